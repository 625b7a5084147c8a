-- Exempt the images `ids` from deletion and from renaming.
DELETE FROM missing_images USING unnest(CAST(:ids AS bigint[])) AS kept_ids (id)
WHERE missing_images.id = kept_ids.id;
DELETE FROM moves USING unnest(CAST(:ids AS bigint[])) AS kept_ids (id) WHERE image_id = kept_ids.id;
UPDATE listing SET deleted = false FROM unnest(CAST(:ids AS bigint[])) AS kept_ids (id) WHERE image_id = kept_ids.id;
