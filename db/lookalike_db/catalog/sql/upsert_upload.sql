WITH image AS (
    INSERT INTO images (collection_id, source_id, key, path, size, modified_at, metadata, pending, job_id)
    VALUES (:collection_id, :source_id, '', :path, :size, now(), :metadata, true, :job_id)
    ON CONFLICT (collection_id, path, row_index) DO UPDATE SET
        metadata = coalesce(excluded.metadata, images.metadata), pending = true, error = NULL,
        job_id = excluded.job_id
    RETURNING id
)
INSERT INTO uploads SELECT id, :data FROM image ON CONFLICT DO NOTHING
