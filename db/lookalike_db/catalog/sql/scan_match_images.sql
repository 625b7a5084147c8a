-- Record the listed directories, and derive `listing` and `missing_images` from the loaded entries.
SET LOCAL work_mem = '64MB';
ANALYZE listed_entries;

INSERT INTO directories
SELECT DISTINCT ON (id) :collection_id, id, lineage FROM listed_directories l
WHERE NOT EXISTS (SELECT FROM directories WHERE collection_id = :collection_id AND id = l.id)
    AND EXISTS (SELECT FROM collections WHERE id = :collection_id);
DROP TABLE listed_directories;
CREATE TEMP TABLE moves (image_id bigint, path text COLLATE "C") ON COMMIT DROP;

-- Each listed path, once for each of its images. A source may have been removed while it was being listed.
CREATE TEMP TABLE listing ON COMMIT DROP AS
SELECT l.*, i.id AS image_id
FROM (
    SELECT DISTINCT ON (path) * FROM listed_entries WHERE source_id IN (SELECT id FROM sources) ORDER BY path, ctid
) l
LEFT JOIN images i ON i.collection_id = :collection_id AND i.path = l.path;
DROP TABLE listed_entries;
ANALYZE listing;

-- The sources that this listing covers: the scanned ones, and enclosing or nested directories with the same exclusions.
CREATE TEMP TABLE covered_sources ON COMMIT DROP AS
SELECT other.id, position(:location || '/'::bytea IN other.location) = 1 AS is_nested
FROM sources other
WHERE other.collection_id = :collection_id AND (
    other.id = ANY(:scanned_source_ids)
    OR :is_directory AND other.kind = 'directory'
        AND other.exclude = (SELECT exclude FROM sources WHERE id = ANY(:scanned_source_ids))
        AND (position(other.location || '/'::bytea IN :location) = 1
            OR position(:location || '/'::bytea IN other.location) = 1));

-- Their images that are no longer listed. A nested source with no listed file may be an unmounted drive,
-- so its images are protected: they can be detected as renamed, but are not deleted.
CREATE TEMP TABLE missing_images ON COMMIT DROP AS
WITH empty_sources AS MATERIALIZED (
    SELECT id FROM covered_sources WHERE is_nested AND NOT :remove_missing AND NOT EXISTS (
        SELECT FROM listing l JOIN images i ON i.id = l.image_id WHERE i.source_id = covered_sources.id)
)
SELECT i.id, i.path, i.size, i.version_tag, i.source_id IN (SELECT id FROM empty_sources) AS is_protected
FROM images i
WHERE i.source_id IN (SELECT id FROM covered_sources)
    AND (i.source_id = ANY(:scanned_source_ids) OR starts_with(i.path, :path_prefix))
    AND NOT EXISTS (SELECT FROM listing l WHERE l.image_id = i.id);
CREATE INDEX ON missing_images (path);
ANALYZE missing_images;

-- Retain the images under an unreadable directory or archive. In ASCII, '0' follows '/', and ';' follows ':'.
DELETE FROM missing_images m USING listing l
WHERE l.error IS NOT NULL AND m.path > l.path || '/' AND m.path < l.path || '0';
DELETE FROM missing_images m USING listing l
WHERE l.error IS NOT NULL AND m.path > l.path || '::' AND m.path < l.path || ':;';
