SELECT set_config('hnsw.iterative_scan', 'strict_order', :is_local),
    set_config('hnsw.ef_search', :ef_search, :is_local)
