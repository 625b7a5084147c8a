SELECT DISTINCT jsonb_object_keys(metadata) AS name
FROM (
    SELECT metadata FROM images WHERE collection_id = :collection_id AND jsonb_typeof(metadata) = 'object' LIMIT 1000
) sample
ORDER BY name
