UPDATE jobs SET
    scans = scans || :scan,
    removed = removed + :removed_count,
    needs_cleanup = needs_cleanup OR :needs_cleanup,
    unscanned_source_ids = unscanned_source_ids || CAST(:rescan_source_ids AS integer[]),
    dependency_job_ids = ARRAY(SELECT DISTINCT unnest(dependency_job_ids || CAST(:dependency_job_ids AS integer[])))
WHERE id = :job_id
