-- A common key is found in the first rows, for which the GIN index would build a bitmap of the whole collection.
-- MATERIALIZED keeps EXISTS from favoring a sequential scan, which reads every row when the key is absent.
SELECT name FROM unnest(CAST(:keys AS text[])) AS requested (name)
WHERE CASE WHEN EXISTS (
    SELECT FROM (SELECT metadata FROM images WHERE collection_id = :collection_id ORDER BY path LIMIT 20) first_rows
    WHERE metadata ? name
) THEN true ELSE EXISTS (
    WITH matches AS MATERIALIZED (
        SELECT FROM images
        WHERE metadata IS NOT NULL
            AND list_metadata_keys(collection_id, metadata) @> jsonb_build_object(:collection_id, ARRAY[name])
    )
    SELECT FROM matches
) END
