DROP TABLE IF EXISTS pg_temp.listed_entries, pg_temp.listed_directories;
CREATE TEMP TABLE listed_entries (
    source_id integer, key bytea, path text COLLATE "C", raw_path bytea, byte_offset bigint, size bigint,
    version_tag text, modified double precision, metadata jsonb, error text, deleted boolean,
    directory_id bigint
);
CREATE TEMP TABLE listed_directories (id bigint, lineage jsonb);
