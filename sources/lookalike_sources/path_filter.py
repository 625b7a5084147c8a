"""Classify files by name, and select those to index, without opening them."""

import fnmatch
import os
import re
from collections.abc import Sequence
from functools import lru_cache

from lookalike_core.enums import SourceKind
from lookalike_sources.locations import strip_query

IMAGE_SUFFIXES = tuple(
    b"." + suffix
    for suffix in (
        b"jpg jpeg jpe jfif jif mpo png apng webp gif bmp tif tiff heic heif hif avif avifs "
        b"ppm pgm pbm pnm pfm jp2 j2k j2c jpf jpx jxl psd psb "
        b"dng cr2 cr3 nef nrw arw sr2 srf raf orf rw2 rwl pef srw 3fr iiq raw crw mrw"
    ).split()
)
SUFFIXES_BY_KIND = {
    SourceKind.FILE: IMAGE_SUFFIXES,
    SourceKind.TABLE: tuple(b".csv .tsv .txt .lst .list .xlsx .xlsm .jsonl .ndjson .parquet .pq".split()),
    SourceKind.TAR: (b".tar", b".tar.gz", b".tgz"),
    SourceKind.ZIP: (b".zip", b".cbz"),
}
UNSUPPORTED_ARCHIVE_SUFFIXES = (b".gz", b".bz2", b".tbz2", b".xz", b".txz", b".zst", b".lz4", b".7z", b".rar")
UNSUPPORTED_MANIFEST_SUFFIXES = (b".xls", b".ods", b".numbers", b".json")
ARCHIVE_KINDS = (SourceKind.TAR, SourceKind.ZIP)
# The thumbnail, recycle bin and system directories of Synology, QNAP, Windows and macOS.
IGNORED_NAMES = frozenset(
    b"@eadir #recycle #snapshot @recycle @recently-snapshot $recycle.bin __macosx lost+found".split()
) | {b"system volume information"}
IGNORED_SUFFIXES = (b".lrdata", b".lrcat-data")  # Lightroom's previews and masks.
# In an Apple photo library, every image outside `originals` or `masters` is derived from an original.
APPLE_LIBRARY_PATTERN = re.compile(rb"\.(photoslibrary|photolibrary|aplibrary)/", re.IGNORECASE)
APPLE_PREVIEW_PATTERN = re.compile(APPLE_LIBRARY_PATTERN.pattern + rb"(?!(originals|masters)(/|$))", re.IGNORECASE)


def has_image_suffix(name: bytes) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def has_suffix(location: bytes, suffixes: tuple[bytes, ...]) -> bool:
    """Return True if `location` ends in any of the lowercase `suffixes`, ignoring case and an HTTP query string."""
    return strip_query(location).lower().endswith(suffixes)


def get_kind_by_suffix(location: bytes) -> SourceKind | None:
    """Return the source kind that the suffix of `location` indicates, or None if the suffix is not supported."""
    name = strip_query(location).lower()
    return next((kind for kind, suffixes in SUFFIXES_BY_KIND.items() if name.endswith(suffixes)), None)


def is_archive(location: bytes) -> bool:
    """Return True if `location` has the suffix of a supported tar or zip archive."""
    return get_kind_by_suffix(location) in ARCHIVE_KINDS


def is_ignored_name(name: bytes) -> bool:
    """Return True if the path component `name` is hidden, or is a known preview or system directory."""
    lowercase_name = name.lower()
    is_hidden = name.startswith(b".") and name != b".."  # The name of an archive member may contain `..`.
    return is_hidden or lowercase_name in IGNORED_NAMES or lowercase_name.endswith(IGNORED_SUFFIXES)


class PathFilter:
    """Selects the files of a source by the built-in ignore rules and by the user's `exclude` globs.

    In every method, `key` is the path relative to the source, and `path` is the absolute path or URL.
    """

    def __init__(self, exclude: Sequence[str] = ()) -> None:
        globs = [os.path.expanduser(glob).removeprefix("./").rstrip("/") for glob in exclude]  # noqa: PTH111
        self._relative_pattern = _compile_globs([glob for glob in globs if not _is_absolute(glob)])
        self._absolute_pattern = _compile_globs([glob for glob in globs if _is_absolute(glob)])

    def is_excluded(self, key: bytes, path: bytes) -> bool:
        """Return True if a relative glob matches `key`, or an absolute glob matches `path`, or an ancestor of it."""
        return bool(
            (self._relative_pattern and self._relative_pattern.match(os.fsdecode(key)))
            or (self._absolute_pattern and self._absolute_pattern.match(os.fsdecode(path)))
        )

    def is_ignored(self, key: bytes, path: bytes) -> bool:
        """Return True if a built-in rule or an `exclude` glob omits the file or directory `key`.

        Use this for files that a traversal discovers. Only `is_excluded` applies to a file that the user named.
        """
        directory, _, name = key.rpartition(b"/")
        is_in_ignored_directory, is_in_apple_library = _classify_directory(directory)
        is_preview = is_in_apple_library and bool(APPLE_PREVIEW_PATTERN.search(key))
        return is_in_ignored_directory or is_preview or is_ignored_name(name) or self.is_excluded(key, path)

    def is_in_scope(self, key: bytes) -> bool:
        """Return True if the file or directory `key` belongs to the source. Only such keys count as skipped."""
        return True

    def is_candidate(self, key: bytes) -> bool:
        """Return True if the file `key` is of a type that the source lists."""
        return has_image_suffix(key)

    def should_index(self, key: bytes, path: bytes) -> bool:
        return self.is_candidate(key) and not self.is_ignored(key, path)


@lru_cache(maxsize=256)
def _classify_directory(key: bytes) -> tuple[bool, bool]:
    """Return whether the directory `key` has an ignored component, and whether it is in an Apple photo library."""
    return any(map(is_ignored_name, key.split(b"/"))), bool(APPLE_LIBRARY_PATTERN.search(key + b"/"))


def _is_absolute(glob: str) -> bool:
    return glob.startswith("/") or "://" in glob


def _compile_globs(globs: list[str]) -> re.Pattern[str] | None:
    """Compile a regex that matches any of `globs` at any depth, and all paths below. Return None for no globs."""
    stems = [glob.removeprefix("**/").removeprefix("*/") for glob in globs]
    variants = [f"{prefix}{stem}{suffix}" for stem in stems for prefix in ("", "*/") for suffix in ("", "/*")]
    return re.compile("|".join(map(fnmatch.translate, variants))) if variants else None
