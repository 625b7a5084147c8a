"""Extractors compute descriptors from pixels. `registry` selects the extractor for a block."""
