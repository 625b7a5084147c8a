-- Reassign each image in `ids` whose row another table also lists to that table. Return the reassigned ids.
WITH successors AS (
    DELETE FROM shared_rows WHERE (image_id, source_id) IN (
        SELECT image_id, min(source_id)
        FROM shared_rows JOIN unnest(CAST(:ids AS bigint[])) AS ids (image_id) USING (image_id)
        GROUP BY image_id)
    RETURNING *
)
UPDATE images i SET row_source_id = s.source_id FROM successors s WHERE i.id = s.image_id RETURNING i.id
