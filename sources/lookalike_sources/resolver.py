"""Resolve a path, glob or URL that the user entered to a source kind and an absolute location."""

# Paths are bytes, which pathlib does not accept.
# ruff: noqa: PTH100, PTH111, PTH112, PTH116, PTH120

import os
import stat

from lookalike_core.enums import SourceKind
from lookalike_core.errors import SourceError, SourceUnavailable
from lookalike_sources import patterns
from lookalike_sources.base import EmptySourceError, SourceSpec
from lookalike_sources.credentials import URL_CREDENTIALS_MESSAGE, has_credentials
from lookalike_sources.locations import (
    REMOTE_SCHEMES,
    convert_file_url,
    format_location,
    get_scheme,
    is_url,
    normalize_location,
)
from lookalike_sources.path_filter import (
    UNSUPPORTED_ARCHIVE_SUFFIXES,
    UNSUPPORTED_MANIFEST_SUFFIXES,
    get_kind_by_suffix,
    has_suffix,
)
from lookalike_sources.registry import open_source
from lookalike_sources.storage import local


def make_absolute_location(text: str) -> bytes:
    """Convert the path or URL `text` to the normalized form of `Entry.path`.

    The location need not exist, and symbolic links are not resolved. Raise SourceError if `text` is not a valid path,
    or is a URL with credentials or an unsupported scheme.
    """
    try:
        location = convert_file_url(os.fsencode(text))
    except UnicodeError:
        location = b""
    if not location or b"\0" in location:
        raise SourceError("A source is empty or is not a valid name. Give a directory, a file, a glob or a URL.")
    if not is_url(location):
        return normalize_location(os.path.abspath(os.path.expanduser(location)))
    if has_credentials(location):
        raise SourceError(f"Can't use {format_location(location)}: {URL_CREDENTIALS_MESSAGE}.")
    host = location.partition(b"://")[2].partition(b"/")[0]
    if get_scheme(location) not in REMOTE_SCHEMES or not host:
        raise SourceError(
            f"Can't use {format_location(location)}. A URL starts with s3://BUCKET, https://HOST or http://HOST."
        )
    return normalize_location(location)


def resolve_source(text: str) -> SourceSpec:
    """Return the source that `text` names. A local source must exist. A URL is classified without any request."""
    location = make_absolute_location(text)
    return _resolve_url(location) if is_url(location) else _resolve_path(location)


def _resolve_url(url: bytes) -> SourceSpec:
    has_query = get_scheme(url) != "s3" and b"?" in url
    if patterns.is_pattern(url) and not has_query:
        return SourceSpec(SourceKind.GLOB, url)
    kind = _get_supported_kind(url) or (SourceKind.FILE if has_query else SourceKind.PREFIX)
    return SourceSpec(kind, url.rstrip(b"/") if kind == SourceKind.PREFIX else url)


def _resolve_path(path: bytes) -> SourceSpec:
    try:
        mode = os.stat(path).st_mode
    except OSError as error:
        if error.errno in local.MISSING_ERRNOS and (glob_spec := _resolve_glob(path)):
            return glob_spec
        raise local.make_unavailable_error(path, error) from error
    if stat.S_ISDIR(mode):
        return SourceSpec(SourceKind.DIRECTORY, path)
    if not stat.S_ISREG(mode):
        raise SourceError(
            f"{format_location(path)} is a pipe or a device, which workers can't read. Save it as a file."
        )
    return SourceSpec(_get_supported_kind(path) or SourceKind.FILE, path)


def _resolve_glob(path: bytes) -> SourceSpec | None:
    """Return the glob source for `path`, or None if it is not a pattern. Raise SourceUnavailable if nothing matches.

    The ancestors of `path` that exist are escaped, so that `*.jpg` works inside a directory named `Photos [2020]`.
    """
    directory = os.path.dirname(path)
    while not os.path.isdir(directory):
        directory = os.path.dirname(directory)
    relative_pattern = path[len(directory) :]
    if not patterns.is_pattern(relative_pattern):
        return None
    spec = SourceSpec(SourceKind.GLOB, patterns.escape_pattern(directory) + relative_pattern)
    try:
        next(open_source(spec).scan_entries(), None)
    except EmptySourceError as error:
        raise SourceUnavailable(f"Nothing matches {format_location(path)}. {local.ACCESS_ADVICE}") from error
    return spec


def _get_supported_kind(location: bytes) -> SourceKind | None:
    """Return the kind that the suffix of `location` indicates, if any. Raise SourceError for an unsupported format."""
    if kind := get_kind_by_suffix(location):
        return kind
    if has_suffix(location, UNSUPPORTED_ARCHIVE_SUFFIXES):
        raise SourceError(
            f"Can't read individual images from {format_location(location)}. "
            "Extract it, or repack it as .tar, .tar.gz or .zip."
        )
    if has_suffix(location, UNSUPPORTED_MANIFEST_SUFFIXES):
        raise SourceError(
            f"Can't read the table {format_location(location)}. Save it as CSV, .xlsx, JSON Lines or Parquet."
        )
    return None
