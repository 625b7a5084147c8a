"""Parse and match glob patterns: `*`, `?`, `[a-z]`, `**`, `{a,b}` and `{000..127}`.

wcmatch is not used for two reasons. It has no prefix matching, which is needed to prune directories from listings.
It also expands the brace in `[{]`, which is the escape for a literal brace in stored source locations.
"""

import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import islice

from lookalike_core.errors import SourceError
from lookalike_sources.locations import format_location
from lookalike_sources.path_filter import PathFilter, has_image_suffix, is_archive

MAX_EXPANSION_COUNT = 1_000_000  # The largest public WebDatasets have about 500,000 shards.
ESCAPE_PATTERN = re.compile(rb"\[([*?\[{])\]")
WILDCARD_PATTERN = re.compile(rb"[*?]|\[[^/]+\]")
BRACES_PATTERN = re.compile(rb"(?<!\[)\{(?:(\d{1,18})\.\.(\d{1,18})|([^{}]*,[^{}]*))\}")


def escape_pattern(path: bytes) -> bytes:
    """Return a pattern that matches `path` literally, by enclosing each metacharacter in brackets."""
    return re.sub(rb"([*?\[{])", rb"[\1]", path)


def unescape_pattern(pattern: bytes) -> bytes:
    return ESCAPE_PATTERN.sub(rb"\1", pattern)


def has_wildcard(pattern: bytes) -> bool:
    """Return True if `pattern` has an unescaped `*`, `?` or character class. Braces are not wildcards."""
    return bool(WILDCARD_PATTERN.search(ESCAPE_PATTERN.sub(b"_", pattern)))


def is_pattern(location: bytes) -> bool:
    """Return True if the path of `location` has a wildcard or a brace expression."""
    path = location[_get_origin_length(location) :]
    return has_wildcard(path) or bool(BRACES_PATTERN.search(path))


def split_pattern(location: bytes) -> tuple[bytes, bytes]:
    """Split the pattern `location` into its longest literal directory and the pattern relative to that directory."""
    origin_length = _get_origin_length(location)
    components = location[origin_length:].split(b"/")
    split_index = next((index for index, component in enumerate(components) if not _is_literal(component)), -1)
    directory = location[:origin_length] + unescape_pattern(b"/".join(components[:split_index]))
    return directory or b"/", b"/".join(components[split_index:])


def expand_braces(pattern: bytes) -> list[bytes]:
    """Return the distinct brace expansions of `pattern`, in order. Wildcards are left unchanged."""
    expansions = list(islice(_iterate_expansions(pattern), MAX_EXPANSION_COUNT + 1))
    if len(expansions) > MAX_EXPANSION_COUNT:
        raise SourceError(f"{format_location(pattern)} expands to over {MAX_EXPANSION_COUNT:,} names. Use a * instead.")
    return list(dict.fromkeys(expansions))


class PatternFilter(PathFilter):
    """Selects the images and archives that match any of `patterns`, and the images in matching directories.

    `patterns` are relative to the source, and their braces are already expanded.
    """

    def __init__(self, patterns: Sequence[bytes], exclude: Sequence[str]) -> None:
        super().__init__(exclude)
        self._split_patterns = [os.fsdecode(pattern).split("/") for pattern in patterns]

    def is_in_scope(self, key: bytes) -> bool:
        """Return True if `key` is a match, a descendant of a match, or a possible ancestor of a match."""
        return any(self._match_key(key))

    def is_candidate(self, key: bytes) -> bool:
        if is_archive(key):
            return (0, 0) in self._match_key(key)  # An archive must itself match, not only its directory.
        return has_image_suffix(key) and any(not glob_count for glob_count, _ in self._match_key(key))

    def _match_key(self, key: bytes) -> Iterator[tuple[int, int]]:
        names = os.fsdecode(key).split("/")
        return (remainder for globs in self._split_patterns for remainder in _match_components(globs, names))


def _match_components(globs: list[str], names: list[str]) -> Iterator[tuple[int, int]]:
    """Match the path components `names` against the pattern components `globs` until either list is exhausted.

    Yield (unmatched glob count, unmatched name count) for each way to do so. A full match yields (0, 0).
    """
    if not globs or not names:
        yield len(globs), len(names)
    elif globs[0] == "**":
        yield from _match_components(globs[1:], names)
        yield from _match_components(globs, names[1:])
    elif fnmatchcase(names[0], globs[0]):
        yield from _match_components(globs[1:], names[1:])


def _iterate_expansions(pattern: bytes) -> Iterator[bytes]:
    match = BRACES_PATTERN.search(pattern)
    if not match:
        yield pattern
        return
    first, last, comma_list = match.groups()
    choices = comma_list.split(b",") if comma_list else _iterate_range(first, last)
    for choice in choices:
        yield from _iterate_expansions(pattern[: match.start()] + choice + pattern[match.end() :])


def _iterate_range(first: bytes, last: bytes) -> Iterator[bytes]:
    """Yield the integers from `first` to `last` inclusive, zero-padded to the width of `first`."""
    return (b"%0*d" % (len(first), number) for number in range(int(first), int(last) + 1))


def _is_literal(component: bytes) -> bool:
    return not has_wildcard(component) and b"{" not in ESCAPE_PATTERN.sub(b"", component)


def _get_origin_length(location: bytes) -> int:
    """Return the length of `scheme://host` in `location`. The brackets of an IPv6 host are not a character class."""
    match = re.match(rb"\w+://[^/]*", location)
    return match.end() if match else 0
