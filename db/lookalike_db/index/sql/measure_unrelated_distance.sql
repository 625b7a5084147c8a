-- At least 1, since the few contents of a small collection may all be similar.
WITH sample AS (SELECT content_id, embedding FROM {vectors} ORDER BY md5(content_id::text) LIMIT 64)
SELECT greatest(percentile_cont(0.5) WITHIN GROUP (ORDER BY a.embedding <-> b.embedding), 1)
FROM sample a JOIN sample b ON a.content_id < b.content_id
