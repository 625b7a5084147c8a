-- Hash order is random, and reproducible.
WITH sample AS (
    SELECT c.id, v.embedding
    FROM contents c JOIN {vectors} v ON v.content_id = c.id
    WHERE c.collection_id = (SELECT collection_id FROM models WHERE id = (SELECT model_id FROM {vectors} LIMIT 1))
    ORDER BY c.hash LIMIT :sample_size
)
SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY a.embedding <-> b.embedding)
FROM sample a JOIN sample b ON a.id < b.id
WHERE (SELECT count(*) FROM sample) = :sample_size
