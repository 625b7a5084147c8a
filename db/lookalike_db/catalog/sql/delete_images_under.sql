-- Delete the images of the removed sources, and those under the path. An image that a remaining source lists is
-- reassigned to that source, unless it was selected by a path that is not itself a source.
WITH candidates AS (
    SELECT id, source_id, is_under_path AND NOT :is_source AS is_selected
    FROM images, LATERAL (
        SELECT path = :path OR starts_with(path, rtrim(:path, '/') || '/') OR starts_with(path, :path || '::')
    ) AS matched (is_under_path)
    WHERE collection_id = :collection_id AND (source_id = ANY(CAST(:source_ids AS integer[])) OR is_under_path)
), orphaned AS (
    SELECT id FROM candidates c
    WHERE NOT is_selected AND NOT EXISTS (SELECT FROM sources WHERE id = c.source_id AND kind <> 'directory')
), successors AS (
    DELETE FROM also_listed WHERE (image_id, source_id) IN (
        SELECT image_id, min(source_id) FROM also_listed JOIN orphaned ON id = image_id GROUP BY image_id)
    RETURNING *
), reassigned AS (
    UPDATE images i SET source_id = s.source_id, key = s.key FROM successors s WHERE i.id = s.image_id
)
DELETE FROM images WHERE id IN (
    SELECT id FROM candidates WHERE is_selected
    UNION ALL (SELECT id FROM orphaned EXCEPT SELECT image_id FROM successors))
