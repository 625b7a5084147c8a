-- Delete the `also_listed` rows of the images that the scanned sources no longer list.
DELETE FROM also_listed a
WHERE source_id = ANY(:scanned_source_ids) AND NOT EXISTS (SELECT FROM listing WHERE image_id = a.image_id)
