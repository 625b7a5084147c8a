-- Find the missing source whose images best match the new paths, and pair them in `moves`.
-- Its unmatched images are retained.
WITH pairs AS (
    SELECT i.source_id, i.id, l.path
    FROM images i JOIN listing l USING (key, size)
    WHERE i.source_id = ANY(:missing_source_ids) AND l.image_id IS NULL
), moved AS (
    SELECT source_id FROM pairs p GROUP BY source_id
    HAVING count(*) >= :fraction * (SELECT count(*) FROM images WHERE source_id = p.source_id)
    ORDER BY count(*) DESC LIMIT 1
), paired AS (
    INSERT INTO moves SELECT id, path FROM pairs JOIN moved USING (source_id)
)
SELECT location FROM sources JOIN moved ON sources.id = moved.source_id
