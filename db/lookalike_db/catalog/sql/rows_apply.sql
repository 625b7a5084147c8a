-- An unpaired new row becomes another image of its file, and an indexed file is not read again.
-- A paired row replaces its image's metadata. Return the number of such updates.
ANALYZE row_pairs;
WITH unpaired AS (
    SELECT *, row_number() OVER (PARTITION BY path ORDER BY position) AS rank
    FROM new_rows r WHERE duplicate_id IS NULL AND NOT EXISTS (SELECT FROM row_pairs WHERE position = r.position)
), siblings AS (
    SELECT DISTINCT ON (path) * FROM images
    WHERE collection_id = :collection_id AND path IN (SELECT path FROM unpaired) ORDER BY path, row_index DESC
), added AS (
    INSERT INTO images (
        collection_id, source_id, key, path, raw_path, size, version_tag, modified_at, directory_id, content_id,
        pending, error, job_id, metadata, row_source_id, row_index)
    SELECT
        collection_id, source_id, key, path, raw_path, size, version_tag, modified_at, directory_id, content_id,
        pending, error, :job_id, unpaired.metadata, :source_id, row_index + rank
    FROM unpaired JOIN siblings USING (path) ORDER BY path, position
    RETURNING id, path
)
INSERT INTO also_listed
SELECT added.id, a.source_id, a.key FROM added JOIN siblings USING (path)
JOIN also_listed a ON a.image_id = siblings.id;

WITH updated AS (
    UPDATE images i SET metadata = r.metadata, row_source_id = :source_id
    FROM row_pairs JOIN new_rows r USING (position) WHERE i.id = image_id
    RETURNING i.job_id, i.error
)
SELECT count(*) FROM updated WHERE job_id <> :job_id AND error IS NULL
