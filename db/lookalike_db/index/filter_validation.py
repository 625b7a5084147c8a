"""Checks filters against a collection's data, so that a mistake is reported and never changes the results silently."""

from collections.abc import Sequence
from difflib import get_close_matches

from sqlalchemy import ColumnElement, Connection, select

from lookalike_core.errors import InvalidRequest
from lookalike_db.connection import execute_sql_file
from lookalike_db.index.filters import BUILT_IN_FIELDS, MAX_QUOTED_CHARS, Filter
from lookalike_db.index.search import FILTER_COLUMNS, IMAGES_WITH_CONTENTS, build_conditions, list_image_details
from lookalike_db.tables import images


def validate_fields(db: Connection, collection_id: int, filters: Sequence[Filter]) -> list[str]:
    """Raise InvalidRequest if `filters` name a field that no image has, or give a built-in field an invalid value.

    Return a hint for each built-in field that shadows a metadata key. If only that key would let an image pass
    `filters`, the hint is raised instead.
    """
    keys = {key for image_filter in filters for key in image_filter.to_metadata_filter().metadata_keys}
    rows = execute_sql_file(db, "index/select_present_metadata_keys", collection_id=collection_id, keys=list(keys))
    present_keys = set(rows.scalars())
    hints: dict[Filter, str] = {}
    for image_filter in filters:
        metadata_filter = image_filter.to_metadata_filter()
        has_key = not present_keys.isdisjoint(metadata_filter.metadata_keys)
        if image_filter.metadata_keys and not has_key:
            raise InvalidRequest(_describe_unknown_field(db, collection_id, image_filter.metadata_keys[0]))
        if has_key and not image_filter.metadata_keys:
            hints[image_filter] = (
                f"The filter {image_filter} uses the built-in field {image_filter.field!r}. "
                f"For your own column of that name, write {metadata_filter}."
            )
            try:
                image_filter.to_sql(FILTER_COLUMNS)
            except InvalidRequest as error:
                raise InvalidRequest(f"{error} {hints[image_filter]}") from None
    if hints and not _has_matching_image(db, collection_id, filters):
        rewritten = [original.to_metadata_filter() if original in hints else original for original in filters]
        if _has_matching_image(db, collection_id, rewritten):
            raise InvalidRequest(" ".join(["No image passes.", *hints.values()]))
    return list(hints.values())


def validate_numbers(db: Connection, filters: Sequence[Filter], scope: ColumnElement[bool]) -> None:
    """Raise InvalidRequest if an image in `scope` passes `filters` only because its value is not a number.

    `scope` need only cover the rows up to the end of the requested page: no other row can change that page.
    """
    for image_filter in filters:
        if not image_filter.compares_metadata_number:
            continue
        query = (
            select(images.c.path, image_filter.get_metadata_text(FILTER_COLUMNS).label("value"))
            .select_from(IMAGES_WITH_CONTENTS)
            .where(scope, image_filter.build_invalid_number_condition(FILTER_COLUMNS), *build_conditions(filters))
        )
        if row := db.execute(query.order_by(images.c.path).limit(1)).first():
            field, value = image_filter.field, row.value[:MAX_QUOTED_CHARS]
            raise InvalidRequest(
                f"The filter {image_filter} compares numbers, but {row.path} has {field}={value!r}. Write the "
                f"column as plain numbers such as 1250.5, or exclude the value with the filter {field}!={value}"
            )


def _has_matching_image(db: Connection, collection_id: int, filters: Sequence[Filter]) -> bool:
    return bool(list_image_details(db, collection_id, filters, limit=1, offset=0))


def _describe_unknown_field(db: Connection, collection_id: int, field: str) -> str:
    metadata_keys = execute_sql_file(db, "index/sample_metadata_keys", collection_id=collection_id).scalars()
    fields = {name.lower(): name for name in (*metadata_keys, *BUILT_IN_FIELDS)}
    suggestions = [f" Did you mean {fields[name]!r}?" for name in get_close_matches(field.lower(), fields, 1)]
    return (
        f"No image has a field {field!r}.{''.join(suggestions)} "
        f"Filter by {', '.join(BUILT_IN_FIELDS)}, or by a column of your metadata."
    )
