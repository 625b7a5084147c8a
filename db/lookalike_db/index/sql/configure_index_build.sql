-- A build is many times slower once the graph exceeds maintenance_work_mem, so allow up to the size of shared_buffers.
SELECT
    set_config('maintenance_work_mem', greatest(
        pg_size_bytes(current_setting('maintenance_work_mem')),
        least(:graph_bytes, pg_size_bytes(current_setting('shared_buffers')))
    ) / 1024 || 'kB', true),
    -- PostgreSQL sizes its parallelism for B-trees, which cost far less per page.
    set_config('min_parallel_table_scan_size', '256kB', true),
    -- NULL restores the server's default, which a worker's session has overridden with 0.
    set_config('max_parallel_maintenance_workers', NULL, true)
