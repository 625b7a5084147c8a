-- The job's pending images, and one image of each content that lacks a block.
-- A batch stays within one source, since a worker may have access to only some sources. Single files share group 0.
SELECT i.id, CASE s.kind WHEN 'file' THEN 0 ELSE s.id END AS group_id
FROM (
    SELECT id, source_id FROM images WHERE job_id = :job_id AND pending
    UNION
    SELECT image.* FROM ({missing_vectors}) missing, LATERAL (
        SELECT id, source_id FROM images WHERE content_id = missing.content_id
        ORDER BY error NULLS FIRST, job_id <> :job_id, id LIMIT 1
    ) image
    WHERE cardinality(CAST(:fingerprints AS bigint[])) > (
        SELECT count(*) FROM blocks
        WHERE content_id = missing.content_id AND fingerprint = ANY(CAST(:fingerprints AS bigint[])))
) i JOIN sources s ON s.id = i.source_id
