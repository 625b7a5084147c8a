-- The large tables have no foreign keys. Deleting the collection's row cascades to the other tables.
DELETE FROM blocks USING contents WHERE contents.id = blocks.content_id AND contents.collection_id = :collection_id;
DELETE FROM contents WHERE collection_id = :collection_id;
DELETE FROM images WHERE collection_id = :collection_id;
DELETE FROM collections WHERE id = :collection_id;
