-- Count the job's files by outcome. The columns are the fields of the public Summary.
-- A foreign file is listed by one of the job's sources, but belongs to another source. Its key is 'borrowed'.
WITH counted AS (
    SELECT
        count(*) FILTER (WHERE job_id = :job_id AND error IS NULL) AS indexed,
        count(*) FILTER (WHERE job_id <> :job_id AND error IS NULL) AS unchanged,
        count(*) FILTER (WHERE error IS NOT NULL) AS failed,
        count(*) FILTER (WHERE source_id <> ALL(CAST(:source_ids AS integer[]))) AS foreign_count
    FROM images
    WHERE job_id = :job_id
        OR source_id = ANY(CAST(:source_ids AS integer[])) AND (SELECT kind FROM jobs WHERE id = :job_id) <> 'upload'
), scanned AS (
    SELECT coalesce(sum((value ->> 'skipped')::bigint), 0)::bigint AS skipped,
        coalesce(sum((value ->> 'updated')::bigint), 0)::bigint AS updated,
        coalesce(sum((value ->> 'borrowed')::bigint), 0)::bigint AS foreign_count
    FROM jobs, jsonb_each(scans) WHERE id = :job_id
), suffixes AS (
    SELECT suffix.key, sum(suffix.value::bigint) AS count
    FROM jobs, jsonb_each(scans) scan, jsonb_each_text(scan.value -> 'skipped_by_suffix') suffix
    WHERE id = :job_id GROUP BY suffix.key
)
SELECT indexed, updated, removed, skipped, failed,
    greatest(unchanged + greatest(scanned.foreign_count - counted.foreign_count, 0) - updated, 0)
        AS unchanged,
    (SELECT coalesce(jsonb_object_agg(key, count), '{}') FROM suffixes) AS skipped_by_suffix
FROM counted, scanned, jobs WHERE jobs.id = :job_id
