"""Runs duplicate scans in a background thread, one at a time, and keeps the latest reports in memory."""

import logging
import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from lookalike.client import Client
from lookalike.duplicates.groups import DuplicateGroup, DuplicateReport
from lookalike_api.errors import Overloaded
from lookalike_core.enums import JobState
from lookalike_core.errors import LookalikeError, NotFound

MAX_RETAINED_SCANS = 4
STALE_GROUPS_MESSAGE = "Groups were dropped because their files changed after the check. Run it again."

log = logging.getLogger(__name__)


@dataclass
class DuplicateScan:
    """Every field except `report` is also a field of the HTTP response."""

    collection: str
    against: str | None
    state: JobState = JobState.RUNNING
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    error: str | None = None
    done: int = 0
    contents: int = 0
    unreadable: int = 0
    report: DuplicateReport = field(default_factory=DuplicateReport)

    def record_progress(self, done_count: int, content_count: int, unreadable_count: int) -> None:
        self.done, self.contents, self.unreadable = done_count, content_count, unreadable_count

    def get_page(self, limit: int, offset: int) -> dict[str, Any]:
        """Return the response body with `limit` groups and links from `offset`.

        Groups whose local files have changed since the scan are dropped first, so this may block on a disk.
        """
        body = vars(self).copy()
        report = body.pop("report")
        while stale_ids := {id(group) for group in report[offset : offset + limit] if _has_changed_files(group)}:
            groups = [group for group in report if id(group) not in stale_ids]
            problems = dict.fromkeys([*report.problems, STALE_GROUPS_MESSAGE])
            report = self.report = DuplicateReport(groups, report.links, problems)
        if self.against and report.problems:
            body |= {"state": JobState.FAILED, "error": report.warning}
        return body | {
            "problems": report.problems,
            "total": len(report),
            "groups": [group.to_json() for group in report[offset : offset + limit]],
            "total_links": len(report.links),
            "links": report.links[offset : offset + limit],
        }


class DuplicateScanRegistry:
    """The latest scans, by collection name and `against`. Only the event loop calls it, so it needs no lock."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._scans: dict[tuple[str, str | None], DuplicateScan] = {}

    def start_scan(self, collection_name: str, against: str | None) -> DuplicateScan:
        """Start a scan, or return the running scan with the same arguments. Raise Overloaded if another is running."""
        key = collection_name, against
        if running_scan := next((scan for scan in self._scans.values() if scan.state == JobState.RUNNING), None):
            if running_scan is self._scans.get(key):
                return running_scan
            raise Overloaded(
                f"A duplicate scan of {running_scan.collection!r} is running. Try again when it has finished."
            )
        other_entries = [entry for entry in self._scans.items() if entry[0] != key]
        scan = DuplicateScan(*key)
        self._scans = dict([*other_entries, (key, scan)][-MAX_RETAINED_SCANS:])
        threading.Thread(target=_run_scan, args=(self._client, scan), name="duplicates", daemon=True).start()
        return scan

    def get_latest_scan(self, collection_name: str, against: str | None) -> DuplicateScan:
        if scan := self._scans.get((collection_name, against)):
            return scan
        raise NotFound(f"There is no recent duplicate scan of {collection_name!r}. POST to this URL to start one.")

    def discard_scans(self, collection_name: str) -> None:
        """Discard the finished scans that involve `collection_name`, since they may list a removed image."""
        self._scans = {
            key: scan
            for key, scan in self._scans.items()
            if collection_name not in key or scan.state == JobState.RUNNING
        }


def _has_changed_files(group: DuplicateGroup) -> bool:
    from lookalike.duplicates.files import read_signature

    return any(read_signature(path) != signature for path, signature in group.signatures.items())


def _run_scan(client: Client, scan: DuplicateScan) -> None:
    try:
        scan.report = client.operations.scan_for_duplicates(scan.collection, scan.against, scan.record_progress)
    except LookalikeError as error:
        scan.error = str(error)
    except Exception:
        log.exception("The duplicate scan of %r failed.", scan.collection)
        scan.error = "The duplicate scan failed. The server's log has the cause."
    scan.state = JobState.FAILED if scan.error else JobState.DONE
