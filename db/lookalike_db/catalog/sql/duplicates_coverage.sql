-- A refit adds no image. A failed or canceled job is ignored once later jobs have finished all of its sources.
SELECT count(*) FILTER (WHERE error IS NOT NULL) AS failed_count,
    count(*) FILTER (
        WHERE error IS NULL AND (pending OR NOT EXISTS (SELECT FROM {vectors} v WHERE v.content_id = i.content_id))
    ) AS unencoded_count,
    ARRAY(
        SELECT DISTINCT state FROM jobs j
        WHERE collection_id = :collection_id AND kind <> 'refit' AND state <> 'done' AND (
            state = 'running' OR EXISTS (
                SELECT FROM sources s WHERE s.id = ANY(j.source_ids) AND NOT EXISTS (
                    SELECT FROM jobs later
                    WHERE later.collection_id = :collection_id AND later.state = 'done' AND later.kind = j.kind
                        AND later.finished_at > j.finished_at AND s.id = ANY(later.source_ids))))
        ORDER BY state
    ) AS job_states
FROM images i WHERE collection_id = :collection_id
