-- The table's distinct rows. An entry without metadata only lists its file.
SET LOCAL work_mem = '64MB';
CREATE TEMP TABLE listed_rows ON COMMIT DROP AS
SELECT DISTINCT ON (path, metadata) *
FROM (
    SELECT row_number() OVER () AS position, path, metadata FROM listed_entries WHERE metadata IS NOT NULL
) numbered
WHERE EXISTS (SELECT FROM sources WHERE id = :source_id)
ORDER BY path, metadata, position;
ANALYZE listed_rows;
