-- A probe is missed if the nearest vector that the index returns is not the probe itself.
SELECT coalesce(avg(CAST(distance > 0 AS integer)), 0)::float
FROM {vectors} probe TABLESAMPLE BERNOULLI (:percent) REPEATABLE (0),
    LATERAL (SELECT embedding <-> probe.embedding AS distance FROM {vectors} ORDER BY 1 LIMIT 1) nearest
