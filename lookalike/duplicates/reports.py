"""Rendering of a DuplicateReport as CSV and as an HTML page."""

import csv
import io
from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

from lookalike.duplicates.groups import DuplicateImage, DuplicateReport, Link
from lookalike.reports.html import create_data_url, render_template
from lookalike_core.paths import escape_invalid_utf8

COLUMNS = ("group", "best", "collection", "path", "width", "height", "bytes", "format", "reason")
MAX_PAGE_THUMBNAILS = 2_000  # About 30 MB. Further groups are listed without thumbnails.


def render_csv(report: DuplicateReport) -> str:
    """Return `report` with a row for each file, link and problem. The byte-order mark makes Excel read UTF-8."""
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, quoting=csv.QUOTE_NONNUMERIC, extrasaction="ignore")
    writer.writeheader()
    for row in _list_rows(report):
        writer.writerow(
            row | {name: _escape_cell(row[name]) for name in ("collection", "path", "reason") if name in row}
        )
    return "\ufeff" + text.getvalue()


def _list_rows(report: DuplicateReport) -> Iterator[dict[str, Any]]:
    """Yield the rows of `report`. The column `best` is "no" only for a file that is safe to delete."""
    for group_number, group in enumerate(report, 1):
        for image in group.images:
            if image.redundant:
                yield vars(image) | {"group": group_number, "best": "no"}
            else:
                best = "yes" if image is group.best else ""
                yield vars(image) | {"group": group_number, "best": best, "reason": group.reason}
        yield from (_build_link_row(link) | {"group": group_number} for link in group.links)
    yield from map(_build_link_row, report.links)
    if report.warning:
        yield {"reason": report.warning}


def _build_link_row(link: Link) -> dict[str, Any]:
    return vars(link) | {"reason": link.description}


def _escape_cell(value: str) -> str:
    """Prefix `value` with an apostrophe if a spreadsheet could parse it as a formula, a number or a date."""
    return escape_invalid_utf8(value if value[:1].isalpha() or value.startswith("/") else "'" + value)


def render_html(report: DuplicateReport, load_thumbnail: Callable[[DuplicateImage], bytes]) -> str:
    """Return `report` as a self-contained page. `load_thumbnail` returns the JPEG bytes for an image."""
    group_count = bisect_right(list(accumulate(len(group.images) for group in report)), MAX_PAGE_THUMBNAILS)
    urls_by_content: dict[str, str | None] = {}

    def get_thumbnail_url(image: DuplicateImage) -> str | None:
        urls_by_content[image.content] = urls_by_content.get(image.content) or create_data_url(
            lambda: load_thumbnail(image)
        )
        return urls_by_content[image.content]

    return render_template(
        "duplicates.html", report=report, thumbnail_group_count=group_count, get_thumbnail_url=get_thumbnail_url
    )
