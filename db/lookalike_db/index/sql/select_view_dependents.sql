-- The descriptions of the objects that depend on the view, other than its own rewrite rule.
SELECT DISTINCT coalesce(
    pg_describe_object('pg_class'::regclass, rule.ev_class, 0), pg_describe_object(d.classid, d.objid, 0))
FROM pg_depend d
LEFT JOIN pg_rewrite rule ON d.classid = 'pg_rewrite'::regclass AND rule.oid = d.objid
WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = to_regclass(:view) AND d.deptype = 'n'
    AND rule.ev_class IS DISTINCT FROM d.refobjid
