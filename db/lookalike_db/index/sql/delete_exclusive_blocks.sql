-- Delete the blocks that only this model uses.
WITH unused AS (
    SELECT value::bigint AS fingerprint FROM models, jsonb_each_text(fingerprints) WHERE id = :model_id
    EXCEPT
    SELECT value::bigint FROM models, jsonb_each_text(fingerprints)
    WHERE collection_id = :collection_id AND id <> :model_id
)
DELETE FROM blocks b USING contents c, unused
WHERE EXISTS (SELECT FROM unused)
    AND c.collection_id = :collection_id AND b.content_id = c.id AND b.fingerprint = unused.fingerprint
