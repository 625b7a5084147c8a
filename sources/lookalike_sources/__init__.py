"""Image sources: list the files of a directory, glob, manifest, archive or URL, and read them one at a time.

`resolve_source` converts user input to a `SourceSpec`, and `open_source` creates the `Source` for it.
"""

from lookalike_sources.base import EmptySourceError, Source, SourceSpec
from lookalike_sources.registry import get_source_error, open_source
from lookalike_sources.resolver import make_absolute_location, resolve_source

__all__ = [
    "EmptySourceError",
    "Source",
    "SourceSpec",
    "get_source_error",
    "make_absolute_location",
    "open_source",
    "resolve_source",
]
