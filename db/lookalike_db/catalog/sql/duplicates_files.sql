-- Several rows of a table may share one file.
SELECT DISTINCT ON (c.collection_id, file.path)
    file.*, c.collection_id, c.hash, c.width, c.height, c.bytes, c.format
FROM ({images_with_sources}) file JOIN contents c ON c.id = file.content_id
WHERE file.content_id = ANY(CAST(:ids AS bigint[]))
ORDER BY c.collection_id, file.path, file.id
