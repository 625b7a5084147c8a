"""The row type, errors, text decoding and column detection that all manifest formats share.

In every function, `path_column` is the lowercase name of the column that holds the path, or None to detect it.
"""

import codecs
import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, BinaryIO, TextIO

PATH_COLUMN_PATTERN = re.compile(
    r"(?:(?:image|img|photo|file)[ _-]?)?(?:path|url|uri|file|file[ _-]?name)|image|img|photo"
)
ESCAPED_BYTE_PATTERN = re.compile("[\udc80-\udcff]")
"""Matches a surrogate that `surrogateescape` substituted for an undecodable byte."""
MAX_REPORTED_NAME_COUNT, MAX_REPORTED_NAME_LENGTH = 10, 40  # Limits on the column names in an error message.

ManifestRow = tuple[bytes, dict[str, Any]]
"""The image's path or URL, which is empty if the row has none, and the other columns by lowercase name."""


class ManifestError(Exception):
    """The manifest is invalid. The message gives the position, cause and remedy. The caller adds the file name."""


class MissingPathColumnError(ManifestError):
    """The manifest has no header, or its header has no path column."""


class ManifestEncodingError(ManifestError):
    """The text at `position`, such as `line 3`, is invalid in the manifest's encoding."""

    def __init__(self, position: str) -> None:
        super().__init__(f"{position} can't be decoded. Save the file as UTF-8; in Excel, as CSV UTF-8.")
        self.position = position


@contextmanager
def open_text(file: BinaryIO, encoding: str) -> Iterator[TextIO]:
    """Decode `file` as `encoding`. Undecodable bytes become surrogates, because they may be part of a file name."""
    codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    try:
        with io.TextIOWrapper(file, encoding=codec, errors="surrogateescape") as text:
            yield text
    except UnicodeError:  # Invalid UTF-16 may include bytes below 128, which `surrogateescape` cannot represent.
        raise ManifestEncodingError("it") from None


def is_path_column(name: str, path_column: str | None) -> bool:
    """Return True if the column `name` is `path_column`, or is a conventional name when `path_column` is None."""
    name = name.strip().lower()
    return name == path_column if path_column else bool(PATH_COLUMN_PATTERN.fullmatch(name))


def describe_path_column(path_column: str | None) -> str:
    """Return the end of an error message that lists the accepted column names, and the remedy."""
    accepted_names = path_column or "path, file, image or url"
    return f"named {accepted_names}. Name the images' column {path_column or 'path'!r}."


@lru_cache(maxsize=64)
def parse_header(header: tuple[str, ...], path_column: str | None) -> tuple[Sequence[str], str]:
    """Return the lowercase column names of `header`, and the name of its path column.

    Raise ManifestError if a name is duplicated, or if the path column is missing or ambiguous.
    """
    names = [name.strip().lower() for name in header]
    if duplicates := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ManifestError(f"two columns are named {duplicates[0]!r}. Rename one.")
    candidates = [name for name in names if is_path_column(name, path_column)]
    if not candidates:
        raise MissingPathColumnError(
            f"none of the columns {_format_names(names)} is {describe_path_column(path_column)}"
        )
    if "path" in candidates:
        return names, "path"
    if len(candidates) > 1:
        raise ManifestError(
            f"any of the columns {_format_names(candidates)} could be the path column. Rename that column to 'path'."
        )
    return names, candidates[0]


def make_manifest_row(record: Mapping[str, Any], position: str, path_column: str | None) -> ManifestRow:
    """Split `record` into its path and its other columns, omitting those without a name or a value.

    `position`, such as `line 3`, identifies the record in error messages.
    """
    try:
        names, path_name = parse_header(tuple(record), path_column)
    except ManifestError as error:
        raise type(error)(f"in {position}, {error}") from None
    columns = {name: value for name, value in zip(names, record.values(), strict=True) if value not in (None, "")}
    columns.pop("", None)
    path = columns.pop(path_name, "")
    if not isinstance(path, str | bytes):
        raise ManifestError(f"in {position}, the column {path_name!r} is not text. It must contain a path or a URL.")
    if ESCAPED_BYTE_PATTERN.search("".join([text for text in (*columns, *columns.values()) if isinstance(text, str)])):
        raise ManifestEncodingError(position)
    return encode_path(path) if isinstance(path, str) else path, columns


def encode_path(text: str) -> bytes:
    """Encode the cell `text` as UTF-8, restoring the undecodable bytes that `open_text` escaped."""
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeError:  # A JSON escape can produce any unpaired surrogate.
        return text.encode(errors="backslashreplace")


def _format_names(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:MAX_REPORTED_NAME_LENGTH]) for name in names[:MAX_REPORTED_NAME_COUNT])
