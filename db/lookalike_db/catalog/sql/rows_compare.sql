-- A table that was renamed or moved takes over the rows that it had under its old name.
UPDATE images SET row_source_id = :source_id
WHERE row_source_id = ANY(CAST(:missing_source_ids AS integer[])) AND path IN (SELECT path FROM listed_rows);

DELETE FROM shared_rows s USING images i
WHERE s.source_id = :source_id AND i.id = s.image_id AND (
    i.row_source_id = :source_id
    OR NOT EXISTS (SELECT FROM listed_rows r WHERE (r.path, r.metadata) = (i.path, i.metadata)));

-- `duplicate_id` is an identical row that another table added in this job. Both tables may have made the same edit
-- to a shared row, which then keeps its id.
CREATE TEMP TABLE new_rows ON COMMIT DROP AS
SELECT r.*, i.id AS duplicate_id FROM listed_rows r
LEFT JOIN images i ON (i.collection_id, i.path, i.metadata) = (:collection_id, r.path, r.metadata)
LEFT JOIN shared_rows s ON (s.image_id, s.source_id) = (i.id, :source_id)
WHERE i.id IS NULL OR (i.job_id = :job_id AND i.row_source_id <> :source_id AND s.image_id IS NULL);
ANALYZE new_rows;

-- The table's images whose rows changed or were deleted, and the images without metadata of the new rows' files.
CREATE TEMP TABLE old_rows ON COMMIT DROP AS
SELECT id, path, metadata, true AS has_metadata FROM images i
WHERE row_source_id = :source_id
    AND NOT EXISTS (SELECT FROM listed_rows r WHERE (r.path, r.metadata) = (i.path, i.metadata))
UNION ALL
SELECT id, path, NULL, false FROM images
WHERE collection_id = :collection_id AND row_source_id IS NULL AND path IN (SELECT path FROM new_rows);
ANALYZE old_rows;

CREATE TEMP TABLE row_pairs (image_id bigint, position bigint) ON COMMIT DROP;
