-- The contents of the job's images, and those that the replaced model can search, that have no vector yet.
SELECT content_id FROM (
    SELECT content_id FROM images WHERE job_id = :job_id AND error IS NULL AND content_id IS NOT NULL
    UNION
    SELECT content_id FROM {replaced_vectors} v WHERE EXISTS (SELECT FROM images WHERE content_id = v.content_id)
) required
WHERE NOT EXISTS (SELECT FROM {vectors} v WHERE v.content_id = required.content_id)
