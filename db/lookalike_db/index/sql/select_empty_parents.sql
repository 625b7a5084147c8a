SELECT relname FROM pg_class
WHERE relnamespace = 'lookalike'::regnamespace AND relkind = 'p' AND relname LIKE :pattern
    AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = pg_class.oid)
