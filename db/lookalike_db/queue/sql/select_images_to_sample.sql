-- The files are not hashed yet, so their sizes serve as a proxy. One file of each size comes first, so that copies
-- do not dominate the sample, and the order depends neither on names nor on insertion order.
SELECT id, group_id FROM (
    SELECT i.id, i.size, CASE s.kind WHEN 'file' THEN 0 ELSE s.id END AS group_id, md5(i.key) AS key_hash,
        row_number() OVER (PARTITION BY i.size ORDER BY md5(i.key), i.id) AS rank
    FROM images i JOIN sources s ON s.id = i.source_id
    WHERE i.collection_id = :collection_id AND i.error IS NULL AND (i.job_id = :job_id OR i.content_id IS NOT NULL)
) candidates
WHERE NOT EXISTS (SELECT FROM samples WHERE model_id = :model_id AND image_id = candidates.id)
ORDER BY rank, md5(size::text), key_hash LIMIT :image_count
