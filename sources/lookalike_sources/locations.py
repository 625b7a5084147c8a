"""Parse and format locations.

A location is an absolute path or a URL. It is `bytes`, because a Linux file name need not be valid UTF-8.
"""

import posixpath
import re
from urllib.parse import unquote_to_bytes

from lookalike_sources.credentials import redact_credentials

REMOTE_SCHEMES = ("s3", "http", "https")
SCHEME_PATTERN = re.compile(rb"([a-zA-Z][a-zA-Z0-9+.-]+)://")
FILE_URL_PATTERN = re.compile(rb"file://(?:localhost)?(/.*)", re.IGNORECASE | re.DOTALL)
MEMBER_SEPARATOR = b"::"
"""Separates the location of an archive from the name of a member, as in `/data/shard.tar::0001.jpg`."""


def get_scheme(location: bytes) -> str:
    """Return the lowercase URL scheme of `location`, or an empty string if it is a path."""
    match = SCHEME_PATTERN.match(location)
    return match[1].decode().lower() if match else ""


def is_url(location: bytes) -> bool:
    return bool(get_scheme(location))


def is_http(location: bytes) -> bool:
    return get_scheme(location) in ("http", "https")


def convert_file_url(location: bytes) -> bytes:
    """Return the path of `location` if it is a `file://` URL, and `location` unchanged otherwise."""
    match = FILE_URL_PATTERN.match(location)
    return unquote_to_bytes(match[1]) if match else location


def normalize_location(location: bytes) -> bytes:
    """Lowercase the scheme of `location` if it is a URL. Otherwise collapse its `.`, `..` and repeated slashes."""
    if scheme := get_scheme(location):
        return scheme.encode() + location[len(scheme) :]
    return posixpath.normpath(location).replace(b"//", b"/")  # normpath preserves two leading slashes.


def join_location(directory: bytes, relative_path: bytes) -> bytes:
    return directory.rstrip(b"/") + b"/" + relative_path


def strip_query(location: bytes) -> bytes:
    """Remove the query string if `location` is an HTTP URL. In a path or an S3 key, `?` is an ordinary character."""
    return location.partition(b"?")[0] if is_http(location) else location


def format_location(location: bytes) -> str:
    """Format `location` for a message: redact credentials, and escape NUL bytes and invalid UTF-8."""
    return redact_credentials(location.decode(errors="backslashreplace")).replace("\0", "\\x00")
