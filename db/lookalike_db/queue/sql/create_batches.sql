-- Divide the items into batches, each within one group, and return the number of items.
-- Batches shrink toward the end of a stage, so that no worker waits long for the last one.
WITH numbered AS (
    SELECT id, group_id, row_number() OVER (ORDER BY group_id DESC, id DESC) - 1 AS reverse_index,
        (SELECT greatest(sum(process_count), 2) FROM workers WHERE expires_at > now()) AS process_count
    FROM ({items}) items
), sized AS (
    SELECT *, CASE
        WHEN reverse_index < process_count * :max_batch_size / 4 THEN :max_batch_size / 8
        WHEN reverse_index < process_count * :max_batch_size * 2 THEN :max_batch_size / 4
        ELSE :max_batch_size END AS size
    FROM numbered
), inserted AS (
    INSERT INTO batches (job_id, kind, ids)
    SELECT :job_id, :kind, array_agg(id ORDER BY id) FROM sized
    GROUP BY group_id, size, reverse_index / size ORDER BY max(reverse_index) DESC
    RETURNING cardinality(ids) AS item_count
)
SELECT coalesce(sum(item_count), 0)::bigint FROM inserted
