-- The hosts that have requested a backoff, so that every worker honors it.
CREATE TABLE host_backoffs (
    host text PRIMARY KEY,
    cause text NOT NULL,
    retry_at timestamptz NOT NULL,
    pause_count integer NOT NULL
);
