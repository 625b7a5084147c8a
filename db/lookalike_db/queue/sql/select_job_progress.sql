SELECT j.*, c.name AS collection,
    CASE j.state WHEN 'running' THEN (
        SELECT coalesce(sum(cardinality(ids)), 0) FROM batches WHERE job_id = j.id) ELSE 0 END AS remaining,
    extract(epoch FROM coalesce(j.finished_at, clock_timestamp()) - j.created_at)::float AS seconds,
    extract(epoch FROM clock_timestamp() - j.stage_started_at)::float AS stage_seconds
FROM jobs j JOIN collections c ON c.id = j.collection_id
WHERE j.id = :job_id
    OR CAST(:job_id AS integer) IS NULL AND c.name IS NOT NULL AND c.id = coalesce(:collection_id, c.id)
ORDER BY j.state <> 'running', j.id DESC LIMIT :limit
