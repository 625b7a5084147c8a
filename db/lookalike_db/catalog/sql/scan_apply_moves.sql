-- Each new path in `moves` takes over the images that it is paired with: one for each table row of the moved file.
ANALYZE moves;
WITH new AS (DELETE FROM listing WHERE path IN (SELECT path FROM moves) RETURNING *)
INSERT INTO listing
SELECT source_id, key, path, raw_path, byte_offset, size, version_tag, modified, metadata, error, deleted,
    directory_id, moves.image_id
FROM new JOIN moves USING (path);
DELETE FROM missing_images USING moves WHERE missing_images.id = moves.image_id;
DELETE FROM moves;
