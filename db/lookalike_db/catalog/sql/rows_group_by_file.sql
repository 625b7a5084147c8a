-- Each file that has both old and new rows.
SELECT old.ids, old.metadata AS old_metadata, new.positions, new.metadata AS new_metadata,
    coalesce(unchanged.metadata, '[]') AS unchanged_metadata,
    cardinality(old.ids) < (SELECT count(*) FROM images WHERE collection_id = :collection_id AND path = old.path)
        AS has_other_rows
FROM (
    SELECT path, array_agg(id ORDER BY id) AS ids, jsonb_agg(metadata ORDER BY id) AS metadata
    FROM old_rows GROUP BY path
) old
JOIN (
    SELECT path, array_agg(position ORDER BY position) AS positions, jsonb_agg(metadata ORDER BY position) AS metadata
    FROM new_rows GROUP BY path
) new USING (path)
LEFT JOIN (
    SELECT path, jsonb_agg(metadata) AS metadata FROM listed_rows r
    WHERE path IN (SELECT path FROM old_rows) AND NOT EXISTS (SELECT FROM new_rows WHERE position = r.position)
    GROUP BY path
) unchanged USING (path)
