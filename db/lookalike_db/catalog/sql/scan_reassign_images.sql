-- Reassign each image that the scanned table no longer lists to another source that lists it, if any.
WITH successors AS (
    SELECT DISTINCT ON (image_id) a.* FROM also_listed a JOIN missing_images ON missing_images.id = a.image_id
    ORDER BY image_id, source_id
), reassigned AS (
    UPDATE images i SET source_id = s.source_id, key = s.key FROM successors s WHERE i.id = s.image_id
), deleted_listings AS (
    DELETE FROM also_listed a USING successors s WHERE (a.image_id, a.source_id) = (s.image_id, s.source_id)
)
DELETE FROM missing_images USING successors WHERE missing_images.id = successors.image_id;
