"""Matches the old and the new table rows of one file, so that image ids survive edits and reordering.

Rows match if they agree on all columns that are not volatile, or else on an identifier column such as a SKU.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Metadata = Mapping[str, Any]

IDENTIFIER_COLUMN_PATTERN = re.compile(
    r"(?:(?:product|item|article|variant|row)[ _-]?)?(?:id|sku|ean|upc|gtin|isbn|asin|uuid|key|code|number)"
)
# Columns that hold an item's current state, and so do not identify it. Short terms must be whole words.
VOLATILE_COLUMN_PATTERN = re.compile(
    r"price|preis|prijs|prezzo|precio|preço|discount|stock|quantit|inventory|availab|bestand|voorraad|cantidad"
    r"|updated|modified|timestamp"
    r"|(?<![^\W_])(?:prix|pris|cost|msrp|rrp|amount|sale|qty|count|units|sold|on.?hand|lager|menge|status|rating)"
    r"(?![^\W\d_])"
)


def match_rows(
    old: Sequence[Metadata | None], new: Sequence[Metadata], unchanged: Sequence[Metadata], has_other_rows: bool
) -> dict[int, int]:
    """Map indexes in `old` to indexes in `new`, one to one. A row without an unambiguous match is omitted.

    `unchanged` holds the table's other rows for the file, and `has_other_rows` is True if any table has such rows.
    None in `old` is an image without a row. That image, and a file's only row, keep their id whatever changes.
    """
    if None in old:
        return {old.index(None): 0}
    if len(old) == len(new) == 1 and not has_other_rows:
        return {0: 0}
    old_rows = [row or {} for row in old]
    old_columns, new_columns = _collect_stable_columns(old_rows), _collect_stable_columns(new)
    columns = sorted(old_columns & new_columns or old_columns | new_columns)
    identifiers = list(filter(IDENTIFIER_COLUMN_PATTERN.fullmatch, columns))
    candidates = list(_pair_by_unique_key(old_rows, new, [], columns))
    for column in identifiers:
        candidates += (
            (old_index, new_index)
            for old_index, new_index in _pair_by_unique_key(old_rows, new, unchanged, [column])
            if column in new[new_index] and not _has_conflict(old_rows[old_index], new[new_index], identifiers)
        )
    pairs: dict[int, int] = {}
    paired_new: set[int] = set()
    for old_index, new_index in candidates:
        if old_index not in pairs and new_index not in paired_new:
            pairs[old_index] = new_index
            paired_new.add(new_index)
    return pairs


def _collect_stable_columns(rows: Sequence[Metadata]) -> set[str]:
    return {column for column in set().union(*rows) if not VOLATILE_COLUMN_PATTERN.search(column)}


def _pair_by_unique_key(
    old: Sequence[Metadata], new: Sequence[Metadata], unchanged: Sequence[Metadata], columns: Sequence[str]
) -> Iterator[tuple[int, int]]:
    """Yield the index pairs whose values in `columns` occur once in `old`, once in `new` and never in `unchanged`."""
    old_keys, new_keys, unchanged_keys = (
        [json.dumps([row.get(column) for column in columns]) for row in rows] for rows in (old, new, unchanged)
    )
    old_counts, new_counts = Counter(old_keys + unchanged_keys), Counter(new_keys)
    new_indexes = {key: index for index, key in enumerate(new_keys)}
    for old_index, key in enumerate(old_keys):
        if old_counts[key] == new_counts[key] == 1:
            yield old_index, new_indexes[key]


def _has_conflict(old: Metadata, new: Metadata, columns: Sequence[str]) -> bool:
    return any(old[column] != new[column] for column in columns if column in old and column in new)
