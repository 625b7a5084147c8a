CREATE TABLE directories (
    collection_id integer NOT NULL REFERENCES collections ON DELETE CASCADE,
    id bigint NOT NULL,
    lineage jsonb NOT NULL,
    PRIMARY KEY (collection_id, id)
);

ALTER TABLE sources ADD encoding text;
ALTER TABLE jobs ADD remove_missing boolean NOT NULL DEFAULT false;
ALTER TABLE images
    ADD directory_id bigint,
    ADD row_source_id integer,
    ADD row_index integer NOT NULL DEFAULT 0,
    DROP CONSTRAINT images_collection_id_path_key;

-- Where several tables supplied an image's metadata, the newest was scanned last.
UPDATE images i SET row_source_id = labels.source_id
FROM (
    SELECT image_id, max(source_id) AS source_id FROM (
        SELECT image_id, source_id FROM also_listed WHERE labelled
        UNION ALL
        SELECT images.id, source_id FROM images JOIN sources ON sources.id = source_id WHERE kind = 'table'
    ) listed GROUP BY image_id
) labels
WHERE i.id = labels.image_id AND i.metadata IS NOT NULL;

ALTER TABLE also_listed DROP labelled;
ALTER TABLE images ADD UNIQUE (collection_id, path, row_index);
CREATE INDEX images_row_source ON images (row_source_id) WHERE row_source_id IS NOT NULL;

CREATE TABLE shared_rows (
    image_id bigint NOT NULL REFERENCES images ON DELETE CASCADE,
    source_id integer NOT NULL REFERENCES sources ON DELETE CASCADE,
    PRIMARY KEY (image_id, source_id)
);
