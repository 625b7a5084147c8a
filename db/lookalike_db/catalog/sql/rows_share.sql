-- An edited row replaces its duplicate (see rows_compare.sql), and the duplicate's tables share the edited row.
WITH duplicates AS (
    DELETE FROM images i USING row_pairs p JOIN new_rows r USING (position) WHERE i.id = r.duplicate_id
    RETURNING i.id, i.row_source_id, p.image_id
)
INSERT INTO shared_rows
SELECT image_id, row_source_id FROM duplicates
UNION SELECT d.image_id, s.source_id FROM duplicates d JOIN shared_rows s ON s.image_id = d.id;

-- Record the listed rows that another table supplies.
INSERT INTO shared_rows
SELECT i.id, :source_id FROM listed_rows r
JOIN images i ON (i.collection_id, i.path, i.metadata) = (:collection_id, r.path, r.metadata)
WHERE i.row_source_id <> :source_id
ON CONFLICT DO NOTHING;
