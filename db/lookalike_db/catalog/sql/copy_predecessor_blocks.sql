-- Copy the contents' blocks of the previous model to the fingerprints of the new model, unless they exist.
INSERT INTO blocks
SELECT b.content_id, (new.fingerprints ->> previous_block.key)::bigint, b.head, b.tail
FROM models new
JOIN models previous ON previous.id = new.predecessor_id
CROSS JOIN jsonb_each_text(previous.fingerprints) previous_block
JOIN blocks b ON b.content_id = ANY(CAST(:content_ids AS bigint[])) AND b.fingerprint = previous_block.value::bigint
WHERE new.id = :model_id
ORDER BY 1, 2
ON CONFLICT DO NOTHING
