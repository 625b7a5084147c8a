-- A killed process has no session left, so its batches are reclaimed before their leases expire.
UPDATE batches SET
    lease = NULL, lease_owner = NULL, expires_at = NULL, sent_at = NULL,
    lease_loss_count = lease_loss_count + 1, decode_crash_count = decode_crash_count + decoding::integer,
    decoding = false
WHERE id = ANY(ARRAY(
    SELECT id FROM batches
    WHERE sent_at IS NOT NULL AND lease IS NOT NULL
        AND (expires_at < now() OR NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = lease_owner))
    FOR UPDATE SKIP LOCKED))
RETURNING *
