-- For each recorded directory: one of its paths, its indexed images, and those listed with the same size or renamed.
SELECT counted.*, d.lineage FROM (
    SELECT i.directory_id, min(i.path) AS path, count(*) AS image_count,
        count(*) FILTER (WHERE i.size = covered.size) AS remaining_count
    FROM (
        SELECT id, CASE WHEN moves.image_id IS NOT NULL THEN size END AS size
        FROM missing_images LEFT JOIN moves ON image_id = id
        UNION ALL SELECT image_id, size FROM listing
    ) covered
    JOIN images i USING (id)
    WHERE i.content_id IS NOT NULL OR i.error IS NULL
    GROUP BY i.directory_id, left(i.path, -strpos(reverse(i.path), '/'))
) counted
LEFT JOIN directories d ON (d.collection_id, d.id) = (:collection_id, counted.directory_id)
