CREATE TABLE collections (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text UNIQUE,
    recipe jsonb NOT NULL,
    preset text,
    model_id integer,
    frozen boolean NOT NULL DEFAULT false,
    keep_gps boolean NOT NULL DEFAULT false,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE sources (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    collection_id integer NOT NULL REFERENCES collections ON DELETE CASCADE,
    kind text NOT NULL,
    location bytea NOT NULL,
    exclude text[] NOT NULL DEFAULT '{}',
    has_gps boolean NOT NULL DEFAULT false,
    UNIQUE (collection_id, kind, location)
);

CREATE TABLE contents (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    collection_id integer NOT NULL,
    hash bytea NOT NULL,
    bytes bigint NOT NULL,
    width integer NOT NULL,
    height integer NOT NULL,
    format text NOT NULL,
    taken_at timestamp,
    camera text,
    latitude double precision,
    longitude double precision,
    UNIQUE (collection_id, hash)
);

CREATE TABLE images (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    collection_id integer NOT NULL,
    source_id integer NOT NULL,
    key bytea NOT NULL,
    path text COLLATE "C" NOT NULL,
    raw_path bytea,
    byte_offset bigint,
    size bigint,
    stamp text,
    modified_at timestamptz,
    metadata jsonb,
    content_id bigint,
    pending boolean NOT NULL,
    error text,
    job_id integer NOT NULL,
    UNIQUE (collection_id, path)
);
CREATE INDEX images_source ON images (source_id);
CREATE INDEX images_content ON images (content_id) WHERE content_id IS NOT NULL;
CREATE INDEX images_job ON images (job_id);
CREATE INDEX images_failed ON images (collection_id) WHERE error IS NOT NULL;

CREATE TABLE also_listed (
    image_id bigint NOT NULL REFERENCES images ON DELETE CASCADE,
    source_id integer NOT NULL REFERENCES sources ON DELETE CASCADE,
    key bytea NOT NULL,
    labelled boolean NOT NULL,
    PRIMARY KEY (image_id, source_id)
);

CREATE TABLE uploads (
    image_id bigint PRIMARY KEY REFERENCES images ON DELETE CASCADE,
    data bytea NOT NULL
);

CREATE TABLE blocks (
    content_id bigint NOT NULL,
    fingerprint bigint NOT NULL,
    head bytea NOT NULL,
    tail bytea NOT NULL,
    PRIMARY KEY (content_id, fingerprint)
);

CREATE TABLE models (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    collection_id integer NOT NULL REFERENCES collections ON DELETE CASCADE,
    job_id integer NOT NULL,
    base_id integer,
    state text NOT NULL DEFAULT 'draft',
    recipe jsonb NOT NULL,
    signature jsonb NOT NULL DEFAULT '{}',
    fingerprints jsonb,
    length integer,
    vocabulary_images integer,
    projection_images bigint,
    trained_on bytea,
    projection_trained boolean NOT NULL DEFAULT false,
    retired_xid bigint,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE arrays (
    model_id integer NOT NULL REFERENCES models ON DELETE CASCADE,
    part text NOT NULL,
    name text NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (model_id, part, name)
);

CREATE TABLE samples (
    model_id integer NOT NULL REFERENCES models ON DELETE CASCADE,
    image_id bigint NOT NULL,
    hash bytea NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (model_id, image_id)
);

-- These values don't compress, and trying costs more than storing them.
ALTER TABLE uploads ALTER data SET STORAGE EXTERNAL;
ALTER TABLE blocks ALTER head SET STORAGE PLAIN, ALTER tail SET STORAGE EXTERNAL;
ALTER TABLE arrays ALTER data SET STORAGE EXTERNAL;
ALTER TABLE samples ALTER data SET STORAGE EXTERNAL;

CREATE TABLE jobs (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    collection_id integer NOT NULL REFERENCES collections ON DELETE CASCADE,
    kind text NOT NULL,
    state text NOT NULL DEFAULT 'running',
    stage text NOT NULL DEFAULT 'queued',
    source_ids integer[] NOT NULL DEFAULT '{}',
    unscanned integer[] NOT NULL DEFAULT '{}',
    missing_source_ids integer[] NOT NULL DEFAULT '{}',
    recipe jsonb,
    preset text,
    vocabularies text NOT NULL DEFAULT 'auto',
    training_job_id integer,
    reread boolean NOT NULL DEFAULT false,
    awaited integer[] NOT NULL DEFAULT '{}',
    published boolean NOT NULL DEFAULT false,
    untidy boolean NOT NULL DEFAULT false,
    scans jsonb NOT NULL DEFAULT '{}',
    removed bigint NOT NULL DEFAULT 0,
    total bigint NOT NULL DEFAULT 0,
    timings jsonb NOT NULL DEFAULT '{}',
    summary jsonb,
    notes text[] NOT NULL DEFAULT '{}',
    waiting text,
    unfit_workers text[] NOT NULL DEFAULT '{}',
    error text,
    created_at timestamptz NOT NULL DEFAULT now(),
    stage_started_at timestamptz NOT NULL DEFAULT now(),
    progressed_at timestamptz NOT NULL DEFAULT now(),
    finished_at timestamptz
);
CREATE INDEX jobs_running ON jobs (id) WHERE state = 'running';

CREATE TABLE batches (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    job_id integer NOT NULL REFERENCES jobs ON DELETE CASCADE,
    kind text NOT NULL,
    ids bigint[] NOT NULL,
    sent_at timestamptz,
    lease uuid,
    holder text,
    expires_at timestamptz,
    decoding boolean NOT NULL DEFAULT false,
    losses integer NOT NULL DEFAULT 0,
    strikes integer NOT NULL DEFAULT 0,
    errors integer NOT NULL DEFAULT 0
);
CREATE INDEX batches_unsent ON batches (job_id, id) WHERE sent_at IS NULL;
CREATE INDEX batches_sent ON batches (job_id) WHERE sent_at IS NOT NULL;

CREATE TABLE workers (
    name text PRIMARY KEY,
    host text NOT NULL,
    slots integer NOT NULL,
    temporary boolean NOT NULL,
    expires_at timestamptz NOT NULL
);

-- These functions read only the collection's view, with their caller's rights.
CREATE FUNCTION look_up_embedding(collection text, path text) RETURNS halfvec
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
DECLARE
    result halfvec;
BEGIN
    IF collection IS NULL OR to_regclass(format('collections.%I', collection)) IS NULL THEN
        RAISE no_data_found USING MESSAGE = format('There is no searchable collection %L', collection),
            HINT = 'The schema "collections" has a view for each one.';
    END IF;
    EXECUTE format('SELECT embedding FROM collections.%I WHERE path = $1', collection) INTO result USING path;
    IF result IS NULL THEN
        RAISE no_data_found USING MESSAGE = format('The collection %L has no image %L', collection, path),
            HINT = 'Give the path as the view shows it. For a new picture, use the vector from "lookalike encode".';
    END IF;
    RETURN result;
END
$$;

-- In ORDER BY, PostgreSQL calls this again for every row that it looks at. So the answer is remembered for as long as
-- the statement and its snapshot last, and the high cost steers the planner to the index, which looks at few rows.
CREATE FUNCTION embedding(collection text, path text) RETURNS halfvec
LANGUAGE plpgsql STABLE COST 10000 AS $$
DECLARE
    question text := format('%s %s %L %L', statement_timestamp(), pg_current_snapshot(), collection, path);
BEGIN
    IF question IS DISTINCT FROM current_setting('lookalike.question', true) THEN
        PERFORM set_config('lookalike.answer', lookalike.look_up_embedding(collection, path)::text, true),
            set_config('lookalike.question', question, true);
    END IF;
    RETURN current_setting('lookalike.answer');
END
$$;

CREATE FUNCTION neighbors(collection text, of_path text, k integer DEFAULT 10)
RETURNS TABLE (id bigint, path text, distance double precision)
LANGUAGE plpgsql STABLE ROWS 10 SET search_path FROM CURRENT AS $$
DECLARE
    target halfvec := look_up_embedding(collection, of_path);
    -- Copies are rows of their own in the view, so k contents may take more than k rows.
    row_limit bigint := k;
    -- Adding 0 to the distance hides it from the index.
    exactly text := '';
    own record;
    nearest record;
BEGIN
    IF k IS NULL OR k < 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'k must be 0 or more';
    END IF;
    PERFORM set_config('hnsw.iterative_scan', 'strict_order', true), set_config('hnsw.ef_search', '400', true);
    EXECUTE format('SELECT id, content FROM collections.%I WHERE path = $1', collection) INTO own USING of_path;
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
                ORDER BY content, path
            ) one_each
        $sql$, collection, exactly) INTO nearest USING target, row_limit;
        -- The index has failed if it gave up early, or ended in the wrong cluster and missed the image itself.
        IF exactly = '' AND (nearest.images < row_limit OR 0 <> ALL(nearest.distances)) THEN
            exactly := '+ 0';
        ELSIF nearest.contents >= k OR nearest.images < row_limit THEN
            EXIT;
        ELSE
            row_limit := row_limit * 4;
        END IF;
    END LOOP;
    RETURN QUERY
        SELECT CASE n.hash WHEN own.content THEN own.id ELSE n.id END,
            CASE n.hash WHEN own.content THEN of_path ELSE n.path END COLLATE "default", n.distance
        FROM unnest(nearest.ids, nearest.paths, nearest.distances, nearest.hashes) AS n (id, path, distance, hash)
        ORDER BY n.distance, n.hash <> own.content, n.hash LIMIT k;
END
$$;
