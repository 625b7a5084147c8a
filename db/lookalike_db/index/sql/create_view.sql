-- The join to contents is an outer join, so that the planner removes it when no column of contents is used.
-- The planner evaluates register_embedding_column and removes the CASE: see migrations/versions/0002_models.sql.
CREATE VIEW {view} AS
SELECT
    i.id, i.path, encode(c.hash, 'hex') AS content,
    CASE WHEN lookalike.register_embedding_column(:name) THEN v.embedding ELSE v.embedding END AS embedding,
    c.width, c.height, c.bytes, c.format, i.modified_at, c.taken_at, c.camera, c.latitude, c.longitude, i.metadata,
    (SELECT lineage[cardinality(lineage)] FROM lookalike.models
        WHERE id = (SELECT model_id FROM lookalike.collections WHERE id = :collection_id)) AS model
FROM {parent} v
JOIN lookalike.images i ON i.content_id = v.content_id
LEFT JOIN lookalike.contents c ON c.id = v.content_id
WHERE v.model_id = (
    SELECT lookalike.choose_planned_model(model_id, lookalike.list_planned_partitions('{parent}'))
    FROM lookalike.collections WHERE id = :collection_id)
