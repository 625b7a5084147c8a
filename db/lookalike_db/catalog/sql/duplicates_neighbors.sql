WITH queries AS MATERIALIZED (
    SELECT id, CAST(embedding AS halfvec) AS embedding
    FROM unnest(CAST(:ids AS bigint[]), CAST(:embeddings AS text[])) AS input (id, embedding)
)
SELECT queries.id, neighbor.content_id
FROM queries, LATERAL (
    SELECT content_id, embedding <-> queries.embedding AS distance FROM {vectors}
    ORDER BY embedding <-> queries.embedding LIMIT :k
) neighbor
WHERE neighbor.distance <= :max_distance
ORDER BY queries.id, neighbor.distance, neighbor.content_id
