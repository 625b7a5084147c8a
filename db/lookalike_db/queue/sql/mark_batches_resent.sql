-- The broker may have lost the message of a batch that is still unclaimed after the timeout.
UPDATE batches b SET sent_at = now()
WHERE id = ANY(ARRAY(
    SELECT id FROM batches WHERE lease IS NULL AND sent_at < now() - make_interval(secs => :seconds)
    FOR UPDATE SKIP LOCKED))
RETURNING id, (SELECT total FROM jobs WHERE id = b.job_id) AS total
