SELECT m.* FROM models m
WHERE (
    -- Retired, and no snapshot is old enough to see it as current. The modulus 2^32 converts xid8 to xid.
    m.state = 'retired' AND NOT EXISTS (
        SELECT FROM pg_stat_activity
        WHERE datname = current_database() AND backend_type IS DISTINCT FROM 'autovacuum worker'
            AND pid <> pg_backend_pid() AND age(backend_xmin) >= age((m.retired_xid % 4294967296)::text::xid))
    -- Or a draft of a failed or canceled job. It is kept for resuming until a later model is published.
    OR m.state IN ('draft', 'closing')
        AND m.id < (SELECT model_id FROM collections WHERE id = m.collection_id)
        AND NOT EXISTS (SELECT FROM jobs WHERE id = m.job_id AND state = 'running')
)
-- A draft that is still sampling has no fingerprints yet, and may reuse this model's blocks.
AND NOT EXISTS (
    SELECT FROM models draft JOIN jobs ON jobs.id = draft.job_id
    WHERE draft.collection_id = m.collection_id AND draft.state = 'draft' AND draft.fingerprints IS NULL
        AND jobs.state = 'running')
ORDER BY m.id
