"""A source whose files are listed in a manifest: a text list, or a CSV, Excel, JSON Lines or Parquet table.

One column holds each image's path or URL, and the other columns become its metadata. Messages call a manifest a table,
as the manual does.
"""

import os
import posixpath
import unicodedata
from collections.abc import Iterator, Sequence
from urllib.parse import quote_from_bytes

from lookalike_core.entries import Entry
from lookalike_core.errors import SourceError
from lookalike_sources.base import EmptySourceError, Source
from lookalike_sources.credentials import URL_CREDENTIALS_MESSAGE, has_credentials
from lookalike_sources.file_stats import stat_files
from lookalike_sources.locations import (
    REMOTE_SCHEMES,
    convert_file_url,
    format_location,
    get_scheme,
    is_http,
    is_url,
    normalize_location,
    strip_query,
)
from lookalike_sources.manifests import read_manifest_rows
from lookalike_sources.manifests.rows import ESCAPED_BYTE_PATTERN, ManifestEncodingError, ManifestError
from lookalike_sources.metadata import convert_to_json_value
from lookalike_sources.storage import files

ENCODING_ADVICE = (
    "Give the table's encoding with --encoding: utf-16 for Excel's Unicode Text, "
    "or cp1252 for its CSV in Western European languages."
)


class ManifestSource(Source):
    """Each key is a path or URL as the manifest lists it, so relative keys remain valid when the manifest moves."""

    def __init__(self, location: bytes, exclude: Sequence[str] = (), encoding: str | None = None) -> None:
        super().__init__(location, exclude)
        self._encoding = encoding or "UTF-8"
        self._local_directory = None if is_url(location) else posixpath.dirname(location)
        self.is_remote = True  # A local manifest may also list URLs.

    def check_available(self) -> None:
        files.stat_source_file(self.location)

    def iterate_entries(self) -> Iterator[Entry]:
        return stat_files(self._iterate_listed_entries())

    def read_entry(self, key: bytes, offset: int | None, size: int | None) -> bytes:
        return files.read_file(self._get_path(key))

    def _iterate_listed_entries(self) -> Iterator[Entry]:
        """Yield an entry, without a size or version tag, for each row that has a path and is not excluded."""
        has_paths = False
        manifest_name = format_location(self.location)
        try:
            with files.open_local_copy(self.location) as file:
                for listed_path, columns in read_manifest_rows(file, strip_query(self.location), self._encoding):
                    if listed_path:
                        has_paths = True
                        entry = self._make_entry(listed_path)._replace(metadata=convert_to_json_value(columns) or None)
                        if not self.path_filter.is_excluded(entry.key, entry.path):
                            yield entry
                            continue
                    self.count_skipped(listed_path)
        except ManifestEncodingError as error:
            raise SourceError(
                f"Can't read the table {manifest_name}: {error.position} is not {self._encoding}. {ENCODING_ADVICE}"
            ) from None
        except ManifestError as error:
            # The message may quote a cell and is stored, so it is sanitized like metadata.
            raise SourceError(f"Can't read the table {manifest_name}: {convert_to_json_value(str(error))}") from None
        if not has_paths:
            raise EmptySourceError(f"The table {manifest_name} names no images. Check the file.")

    def _make_entry(self, listed_path: bytes) -> Entry:
        """Return the entry for a row's `listed_path`, with an error if the path is invalid or wrongly encoded."""
        key = normalize_location(convert_file_url(listed_path))
        if error := _get_key_error(key):
            redacted_key = format_location(key).encode()
            return Entry(redacted_key, redacted_key, error=error)
        if (b"\\" in key or not key.isascii()) and not is_url(self._get_path(key)):
            key = next((variant for variant in _iterate_variants(key) if os.path.lexists(self._get_path(variant))), key)
        path = self._get_path(key)
        is_undecodable = not key.isascii() and ESCAPED_BYTE_PATTERN.search(key.decode(errors="surrogateescape"))
        if is_undecodable and (is_url(path) or not os.path.lexists(path)):
            error = f"its name in the table is not {self._encoding}, and no file has those bytes. {ENCODING_ADVICE}"
            return Entry(key, path, error=error.rstrip("."))
        return Entry(key, path)

    def _get_path(self, key: bytes) -> bytes:
        """Resolve `key` against the manifest's directory.

        A path in a remote manifest resolves to a URL on the same server, so it can never name a local file.
        """
        if is_url(key):
            return key
        if self._local_directory:
            return normalize_location(posixpath.join(self._local_directory, key))
        scheme_prefix, _, host, manifest_path = strip_query(self.location).split(b"/", 3)
        quoted_key = quote_from_bytes(key).encode() if is_http(self.location) else key
        url_path = normalize_location(posixpath.join(b"/", posixpath.dirname(manifest_path), quoted_key))
        return scheme_prefix + b"//" + host + url_path


def _iterate_variants(key: bytes) -> Iterator[bytes]:
    """Yield `key`, then its NFC and NFD (macOS) forms with Windows backslashes converted to slashes."""
    yield key
    text = normalize_location(key.replace(b"\\", b"/")).decode(errors="surrogateescape")
    for form in ("NFC", "NFD"):
        yield unicodedata.normalize(form, text).encode(errors="surrogateescape")


def _get_key_error(key: bytes) -> str | None:
    """Return the reason that `key` is not an acceptable path or URL, or None if it is acceptable."""
    if b"\0" in key:
        return "not a valid name"
    if is_url(key) and has_credentials(key):
        return URL_CREDENTIALS_MESSAGE
    if is_url(key) and get_scheme(key) not in REMOTE_SCHEMES:
        return "not a path, or a URL that starts with s3://, https:// or http://"
    return None
