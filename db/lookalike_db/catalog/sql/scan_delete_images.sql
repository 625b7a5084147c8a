-- Return the number of removed images that were searchable. If a table still lists a deleted file,
-- its image is retained as a failed image.
WITH unlisted AS (
    DELETE FROM images USING missing_images WHERE images.id = missing_images.id AND NOT is_protected
    RETURNING content_id
), deleted AS (
    UPDATE images i SET content_id = NULL FROM listing l
    WHERE i.id = l.image_id AND l.deleted AND i.content_id IS NOT NULL RETURNING i.id
)
SELECT (SELECT count(content_id) FROM unlisted) + (SELECT count(*) FROM deleted)
