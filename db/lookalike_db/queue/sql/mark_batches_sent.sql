-- Two batches in flight per worker process keep every process busy, without starving other jobs.
UPDATE batches SET sent_at = now()
WHERE id = ANY(ARRAY(
    SELECT id FROM batches
    WHERE job_id = :job_id AND sent_at IS NULL
        -- Additions to the current model pause until another job's closing draft has their vectors.
        AND NOT (kind IN ('encode', 'project') AND EXISTS (
            SELECT FROM models closing JOIN jobs USING (collection_id)
            WHERE jobs.id = :job_id AND closing.state = 'closing' AND NOT EXISTS (
                SELECT FROM models WHERE job_id = :job_id AND state IN ('draft', 'closing'))))
    ORDER BY id
    LIMIT greatest(
        (SELECT 2 * greatest(sum(process_count), 2) FROM workers WHERE expires_at > now())
            - (SELECT count(*) FROM batches WHERE job_id = :job_id AND sent_at IS NOT NULL),
        0)
    FOR UPDATE SKIP LOCKED))
RETURNING id, (SELECT total FROM jobs WHERE id = :job_id) AS total
