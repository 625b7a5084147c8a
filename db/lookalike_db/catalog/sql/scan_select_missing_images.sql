-- The images that this listing would delete or rename, except failed files that were never indexed.
SELECT i.id, i.key, i.path, i.raw_path, d.id AS directory_id, d.lineage, moves.image_id IS NOT NULL AS is_moved
FROM (
    SELECT id FROM missing_images WHERE NOT is_protected UNION ALL SELECT image_id FROM listing WHERE deleted
) missing
JOIN images i USING (id)
LEFT JOIN moves ON moves.image_id = i.id
LEFT JOIN directories d ON (d.collection_id, d.id) = (i.collection_id, i.directory_id)
WHERE i.content_id IS NOT NULL OR i.error IS NULL
