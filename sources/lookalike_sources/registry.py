"""The registry that maps each source kind to its `Source` subclass."""

from collections.abc import Sequence
from pkgutil import resolve_name

from lookalike_core.enums import SourceKind
from lookalike_core.errors import SourceError, SourceUnavailable
from lookalike_sources.base import Source, SourceSpec

# Classes are imported on first use, so that indexing a directory does not import the archive and manifest readers.
# SourceKind.UPLOAD has no class: its files are read from the database.
SOURCE_CLASSES = {
    SourceKind.DIRECTORY: "lookalike_sources.kinds.directory:DirectorySource",
    SourceKind.FILE: "lookalike_sources.kinds.single_file:SingleFileSource",
    SourceKind.GLOB: "lookalike_sources.kinds.glob:GlobSource",
    SourceKind.TABLE: "lookalike_sources.kinds.manifest:ManifestSource",
    SourceKind.TAR: "lookalike_sources.kinds.tar:TarSource",
    SourceKind.ZIP: "lookalike_sources.kinds.zip:ZipSource",
    SourceKind.PREFIX: "lookalike_sources.kinds.url_prefix:UrlPrefixSource",
}


def open_source(spec: SourceSpec, exclude: Sequence[str] = (), encoding: str | None = None) -> Source:
    """Create the source for `spec`, without accessing the disk or the network.

    Its scans omit the files that match a glob in `exclude`. `encoding` is the text encoding of a manifest, and defaults
    to UTF-8. Other kinds ignore it.
    """
    if spec.kind not in SOURCE_CLASSES:
        raise SourceError(f"This version of Lookalike has no sources of kind '{spec.kind}'. Upgrade it.")
    source_class = resolve_name(SOURCE_CLASSES[spec.kind])
    options = {"encoding": encoding} if spec.kind == SourceKind.TABLE else {}
    return source_class(bytes(spec.location), exclude, **options)


def get_source_error(spec: SourceSpec) -> SourceUnavailable | None:
    """Return the error that prevents this machine from accessing the source `spec`, or None if it is available."""
    try:
        open_source(spec).check_available()
    except SourceUnavailable as error:
        return error
    return None
