"""Renders self-contained HTML pages from Jinja templates. Every value is escaped, and images are data URLs."""

import base64
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from lookalike.reports.thumbnails import THUMBNAIL_SIZE
from lookalike.search.results import Results
from lookalike_core.errors import LookalikeError
from lookalike_core.paths import escape_invalid_utf8

_environment = Environment(
    loader=PackageLoader("lookalike.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: escape_invalid_utf8(value) if type(value) is str else value,
)


def render_template(template_name: str, **variables: Any) -> str:
    return _environment.get_template(template_name).render(variables)


def create_data_url(get_jpeg: Callable[[], bytes]) -> str | None:
    """Return the result of `get_jpeg` as a data URL, or None if it raises a LookalikeError for an unreadable image."""
    try:
        return "data:image/jpeg;base64," + base64.b64encode(get_jpeg()).decode()
    except LookalikeError:
        return None


def render_contact_sheet(
    searches: Sequence[Results], get_thumbnail: Callable[[int], bytes], fragment: bool = False
) -> str:
    """Return HTML with a row of thumbnails for each of `searches`. `get_thumbnail` maps an image id to a JPEG.

    With `fragment`, omit the surrounding page, for display in a notebook.
    """
    return render_template(
        "results.html" if fragment else "contact_sheet.html",
        searches=searches,
        get_image_url=cache(lambda image_id: create_data_url(lambda: get_thumbnail(image_id))),
        get_query_url=lambda results: results.preview and create_data_url(lambda: results.preview(THUMBNAIL_SIZE)),
    )
