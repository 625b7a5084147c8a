"""Converts paths, which may contain any bytes, to text for the database and for terminals."""

import os
import re

ESCAPE_PREFIX = re.compile(rb"\\(?=x(?:5c|[89a-f][0-9a-f]))")
"""A literal backslash that would read as the start of an escape."""


def escape_invalid_utf8(path: bytes | str) -> str:
    r"""Return `path` as valid UTF-8 without NUL, which PostgreSQL and HTML accept. An invalid byte becomes `\xe9`."""
    return os.fsencode(path).decode(errors="backslashreplace").replace("\0", r"\x00")


def encode_path(path: bytes | str) -> str:
    r"""Return the text that identifies `path` in the database. Unlike `escape_invalid_utf8`, it is injective.

    The byte 0xE9 becomes `\xe9`, so the four characters `\xe9` become `\x5cxe9`.
    """
    text = escape_invalid_utf8(path)
    return escape_invalid_utf8(ESCAPE_PREFIX.sub(rb"\\x5c", os.fsencode(path))) if "\\" in text else text


def escape_control_characters(text: str) -> str:
    """Return `text` with its control characters escaped, so that printing it cannot control a terminal."""
    # U+2069 is the last bidirectional control character.
    return "".join(
        char if char.isprintable() or char > "\u2069" else ascii(char)[1:-1] for char in escape_invalid_utf8(text)
    )
