-- The squared distance between the mean vectors of the contents that were added after the fit and of the earlier ones,
-- less the part that sampling noise explains. NULL if either group is empty.
WITH sample AS (
    (SELECT content_id FROM {vectors} WHERE content_id > :last_content_id AND content_id % :added_step = 0
        LIMIT :limit)
    UNION ALL
    (SELECT content_id FROM {vectors} WHERE content_id <= :last_content_id AND content_id % :fitted_step = 0
        LIMIT :limit)
), means AS (
    SELECT content_id > :last_content_id AS is_added, avg(embedding) AS mean, count(*) AS row_count
    FROM sample JOIN {vectors} USING (content_id) GROUP BY 1
)
SELECT (added.mean <-> fitted.mean) ^ 2 / :variance - 1.0 / added.row_count - 1.0 / fitted.row_count
FROM means added, means fitted WHERE added.is_added AND NOT fitted.is_added
