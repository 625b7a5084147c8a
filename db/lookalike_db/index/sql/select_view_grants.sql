-- The statements that grant a recreated view to the readers of the existing view.
SELECT format('GRANT SELECT ON %s TO %s', :view,
    CASE acl.grantee WHEN 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END)
FROM pg_class, aclexplode(relacl) acl
WHERE oid = to_regclass(:view) AND acl.privilege_type = 'SELECT'
