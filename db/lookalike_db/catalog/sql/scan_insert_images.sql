-- Ids follow the order within an archive, and then the paths, so that a batch reads adjacent files.
INSERT INTO images (
    collection_id, source_id, key, path, raw_path, byte_offset, size, version_tag, modified_at, metadata,
    pending, error, job_id, directory_id, row_source_id)
SELECT
    :collection_id, source_id, key, path, raw_path, byte_offset, size,
    CASE WHEN error IS NULL THEN version_tag END, to_timestamp(modified),
    metadata, error IS NULL, error, :job_id, directory_id,
    CASE WHEN :is_table AND metadata IS NOT NULL THEN source_id END
FROM listing WHERE image_id IS NULL
ORDER BY CASE WHEN byte_offset IS NOT NULL THEN split_part(path, '::', 1) END, byte_offset, path
