-- `is_exact_match` marks a source of several files whose location equals the `location` parameter.
DELETE FROM sources
WHERE collection_id = :collection_id
    AND (location = :location OR position(rtrim(:location, '/'::bytea) || '/'::bytea IN location) = 1)
RETURNING id, rtrim(location, '/'::bytea) = rtrim(:location, '/'::bytea) AND kind <> 'file' AS is_exact_match
