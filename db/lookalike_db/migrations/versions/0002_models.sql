ALTER TABLE collections ADD model_source_id integer REFERENCES collections ON DELETE SET NULL;

ALTER TABLE models
    ADD lineage integer[] NOT NULL DEFAULT '{}',
    ADD predecessor_id integer,
    ADD last_content_id bigint NOT NULL DEFAULT 0,
    ADD unrelated_distance double precision NOT NULL DEFAULT sqrt(2);
UPDATE models SET lineage = ARRAY[id] WHERE length IS NOT NULL;

CREATE TABLE retired_vectors (
    collection_id integer NOT NULL REFERENCES collections ON DELETE CASCADE,
    length integer NOT NULL,
    content_id bigint NOT NULL,
    embedding halfvec NOT NULL,
    PRIMARY KEY (collection_id, length, content_id)
);

-- The ids of the models whose vectors the collection's current model was aligned with, followed by its own id.
CREATE FUNCTION get_lineage(collection text) RETURNS integer[]
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT m.lineage FROM lookalike.collections c JOIN lookalike.models m ON m.id = c.model_id WHERE c.name = collection
$$;

-- Distances between the vectors of two unrelated models are meaningless, and halfvec cannot carry its model. So each
-- statement keeps a list of the collections whose vectors it uses, in a transaction-local setting. `kind` is "column"
-- for a view's embedding column and "function" for the vectors that our functions return.
-- The list starts with a key of its statement. Columns are registered during planning, whose statement_timestamp
-- may differ from that of the execution.
CREATE FUNCTION get_statement_key(kind text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE kind WHEN 'column' THEN hashtext(current_query())::text ELSE statement_timestamp()::text END
$$;

CREATE FUNCTION get_used_collections(kind text) RETURNS text[]
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN entry[1] = lookalike.get_statement_key(kind) THEN entry[2:] ELSE '{}' END
    FROM CAST(nullif(current_setting('lookalike.used_by_' || kind, true), '') AS text[]) AS entry
$$;

CREATE FUNCTION add_used_collection(kind text, collection text) RETURNS text
LANGUAGE sql AS $$
    SELECT set_config('lookalike.used_by_' || kind,
        (lookalike.get_statement_key(kind) || lookalike.get_used_collections(kind) || collection)::text, true)
$$;

-- Raise unless `others` is empty or one of them has the model of `collection`.
CREATE FUNCTION require_shared_model(collection text, others text[]) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF cardinality(others) > 0 AND collection <> ALL(others)
        AND current_setting('lookalike.check_models', true) IS DISTINCT FROM 'off'
        AND NOT EXISTS (
            SELECT FROM unnest(others) other WHERE lookalike.get_lineage(other) = lookalike.get_lineage(collection))
    THEN
        RAISE data_exception USING
            MESSAGE = format('The collections %L and %L have different models, so their vectors cannot be compared',
                others[1], collection),
            HINT = 'Make one of them with "lookalike index --model-from NAME". If the statement compares no vectors '
                'across collections, run SET lookalike.check_models = off first.';
    END IF;
END
$$;

-- The current statement's text, with each distance operator and function written as " <-> ".
CREATE FUNCTION get_statement_text() RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT regexp_replace(
        coalesce(
            (SELECT statement FROM pg_prepared_statements
                WHERE name = substring(current_query() FROM '(?i)^\s*execute\s+(\w+)')),
            current_query()),
        '\s*(<->|<=>|<#>|<\+>|\m(l[12]_distance|cosine_distance|inner_product)\s*\([^,]*,)\s*', ' <-> ', 'gi')
$$;

-- A view's embedding column is a CASE on this function. Since it is declared immutable, the planner calls it only if
-- the statement uses that column, and then reduces the CASE to the stored column, which the index serves. It would not
-- remove a COALESCE.
CREATE FUNCTION register_embedding_column(collection text) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    used text[] := lookalike.get_used_collections('column');
    statement text;
    is_comparison boolean;
BEGIN
    IF collection = ANY(used) OR current_setting('lookalike.in_function', true) = 'on' THEN
        RETURN true;
    END IF;
    IF cardinality(used) > 0 THEN
        statement := lookalike.get_statement_text();
        is_comparison := CASE
            -- A UNION of searches is valid. One search over a UNION is not.
            WHEN statement ~* '\munion\M' THEN cardinality(string_to_array(statement, ' <-> ')) = 2
            -- A distance from a literal, a parameter or one of our functions involves no second column.
            ELSE statement ~* ' <-> (?!(\(|\s|select\M|cast\M)*(''|\$\d|array\M|lookalike\.))' END;
        IF is_comparison THEN
            PERFORM lookalike.require_shared_model(collection, used);
        END IF;
    END IF;
    PERFORM lookalike.add_used_collection('column', collection);
    RETURN true;
END
$$;

-- Raise if the statement compares a vector of `collection`, which one of our functions returns, with another model's.
CREATE FUNCTION register_embedding_value(collection text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    columns text[] := lookalike.get_used_collections('column');
    functions text[] := lookalike.get_used_collections('function');
    statement text;
BEGIN
    IF collection = ANY(functions) THEN
        RETURN;
    END IF;
    IF collection <> ALL(columns) OR cardinality(functions) > 0 THEN
        statement := lookalike.get_statement_text();
    END IF;
    IF statement LIKE '% <-> %' AND cardinality(columns) = 0 THEN
        -- A cached plan registers no column, so take the views that the statement names.
        columns := ARRAY(
            SELECT relname FROM regexp_matches(statement, '(?i)\mcollections"?\.("[^"]+"|\w+)', 'g') AS name
            JOIN pg_class ON oid = to_regclass('collections.' || name[1]));
    END IF;
    IF statement ~* 'embedding\s*\([^()]*\)\)* <-> (\(|\s|select\M)*lookalike\.'
        OR statement LIKE '% <-> %' AND cardinality(columns) = 0
    THEN
        PERFORM lookalike.require_shared_model(collection, functions);
    ELSE
        PERFORM lookalike.require_shared_model(collection, columns);
    END IF;
    PERFORM lookalike.add_used_collection('function', collection);
END
$$;

CREATE FUNCTION saved_embedding(collection text, model integer, embedding halfvec) RETURNS halfvec
LANGUAGE plpgsql STABLE COST 10000 AS $$
BEGIN
    IF (model = ANY(lookalike.get_lineage(collection))) IS NOT TRUE THEN
        RAISE data_exception USING
            MESSAGE = format('A vector of model %s cannot be compared with those of the collection %L',
                model, collection),
            HINT = 'The collection has another recipe now, or the model is not its own. Encode the image again.';
    END IF;
    PERFORM lookalike.register_embedding_value(collection);
    RETURN embedding;
END
$$;

CREATE OR REPLACE FUNCTION look_up_embedding(collection text, path text) RETURNS halfvec
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
DECLARE
    result halfvec;
    in_function text := current_setting('lookalike.in_function', true);
BEGIN
    IF collection IS NULL OR to_regclass(format('collections.%I', collection)) IS NULL THEN
        RAISE no_data_found USING MESSAGE = format('There is no searchable collection %L', collection),
            HINT = 'The schema "collections" has a view for each one.';
    END IF;
    PERFORM set_config('lookalike.in_function', 'on', true);
    EXECUTE format('SELECT embedding FROM collections.%I WHERE path = $1', collection) INTO result USING path;
    PERFORM set_config('lookalike.in_function', coalesce(in_function, ''), true);
    IF result IS NULL THEN
        RAISE no_data_found USING MESSAGE = format('The collection %L has no image %L', collection, path),
            HINT = 'Give the path as the view shows it. For a new picture, use the vector from "lookalike encode".';
    END IF;
    RETURN result;
END
$$;

-- In ORDER BY, PostgreSQL calls this again for every row that it looks at. So the result is cached for as long as the
-- statement and its snapshot last, and the high cost steers the planner to the index, which looks at few rows.
CREATE OR REPLACE FUNCTION embedding(collection text, path text) RETURNS halfvec
LANGUAGE plpgsql STABLE COST 10000 AS $$
DECLARE
    cache_key text := format('%s %s %L %L', statement_timestamp(), pg_current_snapshot(), collection, path);
BEGIN
    IF cache_key IS DISTINCT FROM current_setting('lookalike.cache_key', true) THEN
        PERFORM set_config('lookalike.cached_embedding', lookalike.look_up_embedding(collection, path)::text, true),
            set_config('lookalike.cache_key', cache_key, true);
        PERFORM lookalike.register_embedding_value(collection);
    END IF;
    RETURN current_setting('lookalike.cached_embedding');
END
$$;

CREATE OR REPLACE FUNCTION neighbors(collection text, of_path text, k integer DEFAULT 10)
RETURNS TABLE (id bigint, path text, distance double precision)
LANGUAGE plpgsql STABLE ROWS 10 SET search_path FROM CURRENT AS $$
DECLARE
    target halfvec := look_up_embedding(collection, of_path);
    -- Copies are rows of their own in the view, so k contents may take more than k rows.
    row_limit bigint := k;
    -- Adding 0 to the distance hides it from the index.
    exact_suffix text := '';
    query_image record;
    nearest record;
BEGIN
    IF k IS NULL OR k < 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'k must be 0 or more';
    END IF;
    PERFORM set_config('hnsw.iterative_scan', 'strict_order', true), set_config('hnsw.ef_search', '400', true),
        set_config('lookalike.in_function', 'on', true);
    EXECUTE format('SELECT id, content FROM collections.%I WHERE path = $1 ORDER BY id LIMIT 1', collection)
        INTO query_image USING of_path;
    LOOP
        EXECUTE format($sql$
            SELECT count(*) AS contents, coalesce(sum(copies), 0) AS images, array_agg(id) AS ids,
                array_agg(path) AS paths, array_agg(distance) AS distances, array_agg(content) AS hashes
            FROM (
                SELECT DISTINCT ON (content) *, count(*) OVER (PARTITION BY content) AS copies
                FROM (
                    SELECT id, path, content, embedding <-> $1 AS distance FROM collections.%I
                    ORDER BY (embedding <-> $1) %s LIMIT $2
                ) candidates
                ORDER BY content, path, id
            ) distinct_contents
        $sql$, collection, exact_suffix) INTO nearest USING target, row_limit;
        -- The index has failed if it gave up early, or ended in the wrong cluster and missed the image itself.
        IF exact_suffix = '' AND (nearest.images < row_limit OR 0 <> ALL(nearest.distances)) THEN
            exact_suffix := '+ 0';
        ELSIF nearest.contents >= k OR nearest.images < row_limit THEN
            EXIT;
        ELSE
            row_limit := row_limit * 4;
        END IF;
    END LOOP;
    PERFORM set_config('lookalike.in_function', '', true);
    RETURN QUERY
        SELECT CASE n.hash WHEN query_image.content THEN query_image.id ELSE n.id END,
            CASE n.hash WHEN query_image.content THEN of_path ELSE n.path END COLLATE "default", n.distance
        FROM unnest(nearest.ids, nearest.paths, nearest.distances, nearest.hashes) AS n (id, path, distance, hash)
        ORDER BY n.distance, n.hash <> query_image.content, n.hash LIMIT k;
END
$$;

-- PostgreSQL reuses a prepared plan within a transaction even if a partition has been attached since, so a plan can
-- lack the current model's table. This function is declared immutable so that a plan records its partitions.
CREATE FUNCTION list_planned_partitions(parent regclass) RETURNS regclass[]
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
    RETURN ARRAY(SELECT relid FROM pg_catalog.pg_partition_tree(parent));
END
$$;

-- Return `model_id` if its table is among `partitions`, or else its latest aligned predecessor whose table is.
-- to_regclass also processes pending cache invalidations, so the next statement is planned again.
CREATE FUNCTION choose_planned_model(model_id integer, partitions regclass[]) RETURNS integer
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    predecessor_id integer;
BEGIN
    IF to_regclass('lookalike.vectors_' || model_id) = ANY(partitions) THEN
        RETURN model_id;
    END IF;
    SELECT max(earlier.id) INTO predecessor_id FROM lookalike.models earlier, lookalike.models published
    WHERE published.id = model_id AND earlier.lineage[cardinality(earlier.lineage)] = ANY(published.lineage)
        AND to_regclass('lookalike.vectors_' || earlier.id) = ANY(partitions);
    IF predecessor_id IS NULL THEN
        RAISE serialization_failure USING MESSAGE = 'The collection''s model was replaced during this transaction',
            HINT = 'Run the statement again in a new transaction.';
    END IF;
    RETURN predecessor_id;
END
$$;

-- CREATE OR REPLACE keeps the grants on each view, and the user's own views on it.
DO $$
DECLARE
    published record;
BEGIN
    FOR published IN
        SELECT c.id, c.name, m.id AS model_id, m.length, m.projection_images,
            m.recipe #>> '{reduction,method}' = 'none' AS is_unreduced
        FROM collections c JOIN models m ON m.id = c.model_id
    LOOP
        EXECUTE format($sql$
            UPDATE models SET last_content_id = (
                SELECT coalesce(max(content_id), 0) FROM (SELECT content_id FROM vectors_%s ORDER BY 1 LIMIT $2) fitted)
            WHERE id = $1
        $sql$, published.model_id) USING published.model_id, published.projection_images;
        IF published.is_unreduced THEN
            EXECUTE format($sql$
                WITH sample AS (SELECT content_id, embedding FROM vectors_%s ORDER BY md5(content_id::text) LIMIT 64)
                UPDATE models SET unrelated_distance = (
                    SELECT greatest(percentile_cont(0.5) WITHIN GROUP (ORDER BY a.embedding <-> b.embedding), 1)
                    FROM sample a JOIN sample b ON a.content_id < b.content_id)
                WHERE id = $1
            $sql$, published.model_id) USING published.model_id;
        END IF;
        EXECUTE format($sql$
            CREATE OR REPLACE VIEW collections.%2$I AS
            SELECT
                i.id, i.path, encode(c.hash, 'hex') AS content,
                CASE WHEN lookalike.register_embedding_column(%2$L) THEN v.embedding ELSE v.embedding END AS embedding,
                c.width, c.height, c.bytes, c.format, i.modified_at, c.taken_at, c.camera, c.latitude, c.longitude,
                i.metadata,
                (SELECT lineage[cardinality(lineage)] FROM lookalike.models
                    WHERE id = (SELECT model_id FROM lookalike.collections WHERE id = %1$s)) AS model
            FROM lookalike.collection_%1$s_%3$s v
            JOIN lookalike.images i ON i.content_id = v.content_id
            LEFT JOIN lookalike.contents c ON c.id = v.content_id
            WHERE v.model_id = (
                SELECT lookalike.choose_planned_model(
                    model_id, lookalike.list_planned_partitions('lookalike.collection_%1$s_%3$s'))
                FROM lookalike.collections WHERE id = %1$s)
        $sql$, published.id, published.name, published.length);
    END LOOP;
END
$$;
