-- Insert in hash order, so that concurrent batches with common contents cannot deadlock.
-- xmax is 0 in a row that was inserted rather than updated.
INSERT INTO contents (collection_id, hash, bytes, width, height, format, taken_at, camera, latitude, longitude)
SELECT :collection_id, decode(hash, 'hex'), bytes, width, height, format, taken_at, camera, latitude, longitude
FROM json_to_recordset(:rows) AS new (
    hash text, bytes bigint, width integer, height integer, format text, taken_at timestamp, camera text,
    latitude double precision, longitude double precision)
ORDER BY 2
ON CONFLICT (collection_id, hash) DO UPDATE SET latitude = excluded.latitude, longitude = excluded.longitude
WHERE contents.latitude IS NULL AND excluded.latitude IS NOT NULL
RETURNING hash, id, xmax = 0 AS is_new
