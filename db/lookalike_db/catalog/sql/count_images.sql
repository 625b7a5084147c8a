-- Counting the searchable images directly would read every row. So all images are counted, in the small index on
-- source_id, and those without a vector are subtracted: each of these has failed, or belongs to an unfinished job.
SELECT listed.count - failed.without_content - unfinished.count AS images, contents.count AS contents,
    failed.count AS failed
FROM
    (SELECT count(*) FROM images
        WHERE source_id = ANY(ARRAY(SELECT id FROM sources WHERE collection_id = :collection_id))) listed,
    (SELECT count(*),
            count(*) FILTER (WHERE content_id IS NULL AND source_id IN (SELECT id FROM sources)) AS without_content
        FROM images WHERE collection_id = :collection_id AND error IS NOT NULL) failed,
    (SELECT count(*) FROM images i
        WHERE job_id = ANY(CAST(:unfinished_job_ids AS integer[])) AND (content_id IS NOT NULL OR error IS NULL)
            AND NOT EXISTS (SELECT FROM {vectors} v WHERE v.content_id = i.content_id)) unfinished,
    (SELECT count(*) FROM {vectors} v) contents
