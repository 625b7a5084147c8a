"""Fetch the size and version tag of many files, with concurrent requests for those that are remote.

A version tag is a string that changes when the file changes, such as its modification time or ETag.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from lookalike_core.entries import Entry
from lookalike_core.errors import SourceUnavailable
from lookalike_sources.locations import format_location, is_url
from lookalike_sources.storage import files
from lookalike_sources.storage.remote import ServerError, ServerUnreachableError

STAT_THREAD_COUNT = 16
CHUNK_ENTRY_COUNT = 256
# A URL list that was crawled from the web has many failed hosts with a few files each. A major host has at least this
# fraction of the list and this many files. It is probably the user's storage, so its failure stops the scan.
MAJOR_HOST_MIN_FRACTION = 0.1
MAJOR_HOST_MIN_FILE_COUNT = 100


def stat_files(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Yield `entries` in order, adding the size and version tag to each that has neither a version tag nor an error.

    A file whose host fails is yielded with an error, so that a few broken links do not stop the scan. An unreachable
    host receives no further requests. After the last entry, raise SourceUnavailable if host failures affected more than
    half of the files, or if a major host failed.
    """
    causes_by_host: dict[bytes, str] = {}
    unreachable_hosts: set[bytes] = set()

    def stat_entry(entry: Entry) -> Entry | None:
        """Return the completed `entry`, or None if its host failed."""
        if entry.error or entry.version_tag:
            return entry
        if (host := _get_origin(entry)) not in unreachable_hosts:
            try:
                return files.stat_file(entry.key, entry.path)._replace(metadata=entry.metadata)
            except ServerError as error:
                causes_by_host[host] = error.cause
                if isinstance(error, ServerUnreachableError):
                    unreachable_hosts.add(host)
        return None

    entry_count, remaining_entries = 0, iter(entries)
    failure_counts: Counter[bytes] = Counter()
    with ThreadPoolExecutor(STAT_THREAD_COUNT) as pool:
        while chunk := list(islice(remaining_entries, CHUNK_ENTRY_COUNT)):
            entry_count += len(chunk)
            needs_requests = any(is_url(entry.path) and not entry.version_tag for entry in chunk)
            results = pool.map(stat_entry, chunk) if needs_requests else map(stat_entry, chunk)
            for entry, result in zip(chunk, results, strict=True):
                if not result:
                    failure_counts[_get_origin(entry)] += 1
                yield result or entry._replace(error=causes_by_host[_get_origin(entry)])
    _check_host_failures(failure_counts, causes_by_host, entry_count)


def _check_host_failures(failure_counts: Counter[bytes], causes_by_host: dict[bytes, str], entry_count: int) -> None:
    """Raise SourceUnavailable if the per-host `failure_counts` are too high for a listing of `entry_count` files."""
    if not failure_counts:
        return
    host, host_failure_count = failure_counts.most_common(1)[0]
    is_major_host = host_failure_count >= max(MAJOR_HOST_MIN_FILE_COUNT, MAJOR_HOST_MIN_FRACTION * entry_count)
    if is_major_host or 2 * failure_counts.total() > entry_count:
        raise SourceUnavailable(
            f"Can't read {failure_counts.total():,} of {entry_count:,} listed files. "
            f"{format_location(host)}: {causes_by_host[host]}. "
            "Check the server and the credentials, or stop waiting with `lookalike cancel`, which removes nothing."
        )


def _get_origin(entry: Entry) -> bytes:
    """Return the `scheme://host` prefix of `entry.path`."""
    return b"/".join(entry.path.split(b"/", 3)[:3])
