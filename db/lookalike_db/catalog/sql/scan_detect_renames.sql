-- A new path with the size and version tag of a missing file takes over its images, with their ids and metadata.
-- The file is still hashed again.
WITH old AS (
    SELECT id, size, version_tag, dense_rank() OVER (PARTITION BY size, version_tag ORDER BY reverse(path)) AS rank
    FROM missing_images
), new AS (
    SELECT path, size, version_tag, row_number() OVER (PARTITION BY size, version_tag ORDER BY reverse(path)) AS rank
    FROM listing WHERE image_id IS NULL AND error IS NULL AND EXISTS (SELECT FROM missing_images)
)
INSERT INTO moves SELECT old.id, new.path FROM old JOIN new USING (size, version_tag, rank)
