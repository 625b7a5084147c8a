"""The base class of tar and zip sources, which selects the image members and attaches WebDataset sidecar metadata.

In the WebDataset convention, files whose names are equal up to the first dot form a sample: `0001.json` and `0001.txt`
are the sidecars that describe `0001.jpg`.
"""

import json
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, groupby, islice
from typing import Any, NamedTuple

from lookalike_core.entries import Entry
from lookalike_core.errors import LookalikeError, SourceError, UnreadableImage
from lookalike_sources.base import Source
from lookalike_sources.locations import MEMBER_SEPARATOR, format_location
from lookalike_sources.metadata import convert_to_json_value
from lookalike_sources.storage import files

SIDECAR_SUFFIXES = (b".json", b".txt", b".cls")
MAX_SIDECAR_BYTES = 100_000
MAX_SAMPLE_FILE_COUNT = 100  # Bounds memory when thousands of names are equal up to their first dot.
ARCHIVE_CHANGED_MESSAGE = "the archive has changed since it was listed; index it again"


class ArchiveMember(NamedTuple):
    entry: Entry
    """Its `path` and `metadata` are not set yet."""
    read_content: Callable[[], bytes]
    """Valid only until the iterator advances to the next member."""


class ArchiveSource(Source):
    """An archive that is read without extraction. Each key is the name of a member."""

    @abstractmethod
    def iterate_members(self, archive: Entry) -> Iterator[ArchiveMember]:
        """Yield the regular files in `archive`. Members with the same `get_sample_name` must be adjacent."""

    def check_available(self) -> None:
        files.stat_source_file(self.location)

    def iterate_entries(self) -> Iterator[Entry]:
        try:
            members = self.iterate_members(files.stat_source_file(self.location))
            for _, sample in groupby(members, lambda member: get_sample_name(member.entry.key)):
                for first_member in sample:  # Each iteration consumes one bounded chunk of the sample.
                    chunk = chain([first_member], islice(sample, MAX_SAMPLE_FILE_COUNT))  # noqa: B031
                    yield from self._iterate_sample_images(chunk)
        except LookalikeError:
            raise
        except Exception as error:  # On corrupt input, tarfile, zipfile, gzip and zlib raise many unrelated types.
            raise SourceError(
                f"The archive {format_location(self.location)} is truncated or damaged ({error}). "
                "Copy or download it again."
            ) from error

    def _iterate_sample_images(self, members: Iterator[ArchiveMember]) -> Iterator[Entry]:
        """Yield the images among the `members` of one sample, each with the metadata of its sidecars."""
        images = []
        metadata_by_stem: dict[bytes, dict[str, Any]] = {}
        for entry, read_content in members:
            path = self.location + MEMBER_SEPARATOR + entry.key
            if self.path_filter.should_index(entry.key, path):
                images.append(entry._replace(path=path))
                continue
            self.count_skipped(entry.key)
            if entry.key.lower().endswith(SIDECAR_SUFFIXES) and (entry.size or 0) <= MAX_SIDECAR_BYTES:
                stem, _, suffix = entry.key.rpartition(b".")
                # The image is still indexed if its sidecar is invalid.
                with suppress(ValueError, RecursionError, UnreadableImage):
                    sidecar = _parse_sidecar(suffix.decode().lower(), read_content())
                    metadata_by_stem.setdefault(stem, {}).update(sidecar)
        for image in images:
            stem = image.key.rpartition(b".")[0]
            metadata = metadata_by_stem.get(stem) or metadata_by_stem.get(get_sample_name(image.key))
            yield image._replace(metadata=metadata or None)


def make_member_key(name: bytes) -> bytes:
    """Normalize the member `name`: truncate it at a NUL byte, and remove empty and `.` components."""
    return b"/".join(component for component in name.partition(b"\0")[0].split(b"/") if component not in (b"", b"."))


def get_sample_name(key: bytes) -> bytes:
    """Return `key` up to the first dot of its last component."""
    directory, separator, name = key.rpartition(b"/")
    return directory + separator + name.partition(b".")[0]


def _parse_sidecar(suffix: str, data: bytes) -> dict[str, Any]:
    """Return the fields of `data` if it is a JSON object. Return any other content as one field named `suffix`."""
    value = json.loads(data) if suffix == "json" else data.decode("utf-8-sig", "replace").strip()
    return convert_to_json_value(value if isinstance(value, dict) else {suffix: value})
