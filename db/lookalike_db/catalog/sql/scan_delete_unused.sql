-- Delete the deleted and moved sources, and the recorded directories, that no image refers to.
DELETE FROM sources s
WHERE collection_id = :collection_id
    AND (id = ANY(CAST(:deleted_source_ids AS integer[])) OR location = ANY(CAST(:moved_locations AS bytea[])))
    AND NOT EXISTS (SELECT FROM images WHERE source_id = s.id)
    AND NOT EXISTS (SELECT FROM images WHERE row_source_id = s.id);

DELETE FROM directories d
WHERE :check_directories AND collection_id = :collection_id
    AND NOT EXISTS (SELECT FROM images WHERE collection_id = :collection_id AND directory_id = d.id);
