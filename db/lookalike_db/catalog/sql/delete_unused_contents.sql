WITH unused AS (
    DELETE FROM contents c
    WHERE id = ANY(CAST(:ids AS bigint[])) AND NOT EXISTS (SELECT FROM images WHERE content_id = c.id)
    RETURNING id
), unused_blocks AS (
    DELETE FROM blocks USING unused WHERE blocks.content_id = unused.id
)
SELECT id FROM unused
