"""One `Source` subclass for each source kind. `lookalike_sources.registry` imports them on first use."""
