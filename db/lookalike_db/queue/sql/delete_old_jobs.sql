-- A failed or canceled job is retained while an image refers to it, because scans take over the images of such jobs.
DELETE FROM jobs WHERE id IN (
    SELECT id FROM jobs j
    WHERE collection_id = :collection_id AND state <> 'running' AND finished_at < now() - interval '1 hour'
        AND id < (
            SELECT id FROM jobs WHERE collection_id = :collection_id ORDER BY id DESC OFFSET :retained_count LIMIT 1)
        AND (state = 'done' OR NOT EXISTS (SELECT FROM images WHERE job_id = j.id AND error IS NULL))
    FOR UPDATE SKIP LOCKED)
