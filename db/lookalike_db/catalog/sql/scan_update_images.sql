-- Update the existing images from their listed entries, and count the changes.
WITH matched AS (
    SELECT l.*, i.source_id AS owner_id, i.key AS owner_key, i.path <> l.path AS is_renamed, i.job_id,
        last_job.state AS job_state,
        -- A file that several sources list belongs to the innermost directory, or else to the first of them.
        (i.source_id = l.source_id OR i.path <> l.path OR :is_directory AND i.source_id NOT IN (
            SELECT id FROM sources WHERE kind = 'directory' AND position(:location || '/'::bytea IN location) = 1
        )) AS is_owner,
        (l.error IS NULL AND (
            (i.path, i.size, i.version_tag) IS DISTINCT FROM (l.path, l.size, l.version_tag)
            OR (i.error IS NOT NULL AND i.version_tag IS NULL)
            -- A failed or canceled job may have left the image without a vector.
            OR (i.error IS NULL AND last_job.state IN ('failed', 'cancelled') IS TRUE)
        )) AS is_changed,
        (i.source_id <> l.source_id OR i.key <> l.key OR i.byte_offset IS DISTINCT FROM l.byte_offset)
            AS is_relocated,
        -- A table's rows are compared afterwards, since several may share a path.
        (NOT :is_table AND l.metadata IS NOT NULL AND i.metadata IS DISTINCT FROM l.metadata) AS has_new_metadata,
        (l.error IS NULL AND i.directory_id IS DISTINCT FROM l.directory_id) AS has_new_directory,
        i.error IS NOT NULL AS had_error,
        (l.error IS NOT NULL AND i.error IS DISTINCT FROM l.error) AS has_new_error
    FROM listing l JOIN images i ON i.id = l.image_id LEFT JOIN jobs last_job ON last_job.id = i.job_id
), shared AS (
    -- Of two sources that list a file, record the non-owner, which takes over if the owner is removed.
    INSERT INTO also_listed
    SELECT image_id, s.id, CASE WHEN is_owner THEN owner_key ELSE key END
    FROM matched JOIN sources s ON s.id = CASE WHEN is_owner THEN owner_id ELSE source_id END
    WHERE owner_id <> source_id AND NOT is_renamed AND s.kind <> 'directory'
        AND NOT EXISTS (
            SELECT FROM also_listed a
            WHERE (a.image_id, a.source_id, a.key) = (matched.image_id, matched.source_id, matched.key))
    ON CONFLICT (image_id, source_id) DO UPDATE SET key = excluded.key
), updated AS (
    UPDATE images i SET
        path = m.path,
        raw_path = m.raw_path,
        source_id = CASE WHEN m.is_owner THEN m.source_id ELSE i.source_id END,
        key = CASE WHEN m.is_owner THEN m.key ELSE i.key END,
        byte_offset = CASE WHEN m.is_owner THEN m.byte_offset ELSE i.byte_offset END,
        size = coalesce(m.size, i.size),
        version_tag = CASE WHEN m.error IS NULL THEN m.version_tag END,
        modified_at = coalesce(to_timestamp(m.modified), i.modified_at),
        metadata = CASE WHEN m.has_new_metadata THEN m.metadata ELSE i.metadata END,
        directory_id = coalesce(m.directory_id, i.directory_id),
        pending = m.error IS NULL AND (m.is_changed OR i.pending),
        error = CASE WHEN m.is_changed THEN NULL ELSE coalesce(m.error, i.error) END,
        job_id = CASE WHEN m.is_changed THEN :job_id ELSE i.job_id END
    FROM matched m
    WHERE i.id = m.image_id
        AND (m.is_changed OR m.has_new_metadata OR m.has_new_error OR m.has_new_directory
            OR (m.is_owner AND m.is_relocated))
)
SELECT
    count(*) FILTER (WHERE is_changed) AS changed_count,
    count(*) FILTER (WHERE has_new_metadata AND NOT is_changed AND NOT had_error AND job_id <> :job_id)
        AS updated_count,
    bool_or(has_new_directory) AS has_new_directories,
    count(*) FILTER (WHERE NOT is_owner AND owner_id <> ALL(:job_source_ids)) AS foreign_count,
    array_agg(DISTINCT job_id) FILTER (WHERE job_state = 'running' AND job_id <> :job_id AND NOT is_changed)
        AS dependency_job_ids
FROM matched
