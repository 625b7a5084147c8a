-- Delete the images of these table rows. A file's last image is retained for its other sources, without metadata.
WITH selected AS (
    SELECT id, path, count(*) OVER file AS row_count, min(id) OVER file AS first_id
    FROM images JOIN unnest(CAST(:ids AS bigint[])) AS ids (id) USING (id) WINDOW file AS (PARTITION BY path)
), cleared AS (
    UPDATE images SET metadata = NULL, row_source_id = NULL
    WHERE id IN (
        SELECT id FROM selected s WHERE CASE WHEN id = first_id
            THEN row_count = (SELECT count(*) FROM images WHERE collection_id = :collection_id AND path = s.path) END)
    RETURNING id, job_id, error
), deleted AS (
    DELETE FROM images WHERE id IN (SELECT id FROM selected EXCEPT SELECT id FROM cleared) RETURNING content_id
)
SELECT (SELECT count(*) FROM cleared WHERE job_id IS DISTINCT FROM :job_id AND error IS NULL) AS updated_count,
    (SELECT count(content_id) FROM deleted) AS removed_count
