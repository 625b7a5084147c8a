-- Lets a filter's field be validated without a scan. The value is {"<collection_id>": [<key>, ...]}.
CREATE FUNCTION list_metadata_keys(collection_id integer, metadata jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT jsonb_set('{}', ARRAY[collection_id::text], jsonb_path_query_array(metadata, '$.keyvalue().key', '{}', true))
$$;

-- Each lookup reads the whole pending list, so it gets the minimum size, in kB.
CREATE INDEX images_metadata_keys ON images USING gin (list_metadata_keys(collection_id, metadata) jsonb_path_ops)
WITH (gin_pending_list_limit = 64) WHERE metadata IS NOT NULL;
