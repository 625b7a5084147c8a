-- Copy the moved source's patterns, with its old path replaced by the new one.
UPDATE sources new SET exclude = ARRAY(SELECT replace(unnest(old.exclude), :old_path, :new_path))
FROM sources old
WHERE new.id = ANY(:scanned_source_ids) AND old.collection_id = :collection_id
    AND old.location = :old_location AND old.exclude <> '{}'
