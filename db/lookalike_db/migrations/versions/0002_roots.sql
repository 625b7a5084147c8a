ALTER TABLE sources ADD roots bytea[] NOT NULL DEFAULT '{}';
