"""Lists and samples the images that a model can search, for evaluation and tuning."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, text

from lookalike_db.connection import execute_sql
from lookalike_db.index import vector_tables
from lookalike_db.index.filters import list_key_variants
from lookalike_db.records import ImagePath, ModelRecord
from lookalike_db.row_mapping import fetch_all, iterate_records

CHUNK_ROWS = 2_000
IMAGE_COLUMNS = "i.id, i.path, i.raw_path, i.content_id"
DIRECTORY_LABEL = "folder"
"""The label whose value is an image's directory. The filter on directories has the same name."""


@dataclass(frozen=True, kw_only=True)
class SearchableImage(ImagePath):
    content_id: int


@dataclass(frozen=True, kw_only=True)
class LabeledImage(SearchableImage):
    value: str
    """The value of the label, which at least one other image shares."""


@dataclass(frozen=True, kw_only=True)
class ImageVector(SearchableImage):
    embedding: bytes
    """Big-endian float16 values."""


def stream_image_vectors(db: Connection, model: ModelRecord) -> Iterator[ImageVector]:
    sql = f"SELECT {IMAGE_COLUMNS}, {vector_tables.EMBEDDING_BYTES} AS embedding FROM {_join_vectors(model)}"
    return iterate_records(ImageVector, db.execute(text(sql), execution_options={"yield_per": CHUNK_ROWS}))


def find_images_by_path(db: Connection, model: ModelRecord, paths: Sequence[str]) -> list[SearchableImage]:
    """Return the images at `paths`, which are results of `lookalike_core.paths.encode_path`."""
    sql = f"""SELECT {IMAGE_COLUMNS} FROM {_join_vectors(model)}
        WHERE i.collection_id = :collection_id AND i.path = ANY(CAST(:paths AS text[]))"""
    return fetch_all(SearchableImage, execute_sql(db, sql, collection_id=model.collection_id, paths=list(paths)))


def sample_images(db: Connection, model: ModelRecord, sample_size: int) -> list[SearchableImage]:
    """Return one image for each of the `sample_size` contents with the smallest hashes: a uniform sample."""
    sql = f"""SELECT DISTINCT ON (c.hash) {IMAGE_COLUMNS}
        FROM {_join_vectors(model)} JOIN contents c ON c.id = i.content_id
        WHERE c.collection_id = :collection_id ORDER BY c.hash, i.path LIMIT :limit"""
    return fetch_all(SearchableImage, execute_sql(db, sql, collection_id=model.collection_id, limit=sample_size))


def sample_labeled_images(
    db: Connection, model: ModelRecord, label: str, max_per_value: int, sample_size: int
) -> list[LabeledImage]:
    """Return up to `sample_size` images that share their value of `label`, with at most `max_per_value` of each value.

    `label` is a metadata key or DIRECTORY_LABEL. The values come in the order of their hashes.
    """
    keys = {f"key_{index}": key for index, key in enumerate(list_key_variants(label.removeprefix("metadata.")))}
    if label.lower() == DIRECTORY_LABEL:
        value = "regexp_replace(i.path, '/[^/]*$', '')"
    else:
        value = f"coalesce({', '.join(f'i.metadata ->> :{parameter}' for parameter in keys)})"
    sql = f"""SELECT * FROM (
            SELECT {IMAGE_COLUMNS}, value, count(*) OVER same_value AS group_size,
                row_number() OVER (same_value ORDER BY md5(i.path))
            FROM {_join_vectors(model)}, LATERAL (SELECT {value}) AS label (value)
            WHERE value IS NOT NULL WINDOW same_value AS (PARTITION BY value)) labeled
        WHERE group_size > 1 AND row_number <= :max_per_value ORDER BY md5(value), row_number LIMIT :limit"""
    return fetch_all(LabeledImage, execute_sql(db, sql, max_per_value=max_per_value, limit=sample_size, **keys))


def _join_vectors(model: ModelRecord) -> str:
    """Return the FROM clause for the images `i` that have a vector `v` of `model`."""
    return f"images i JOIN {vector_tables.get_table_name(model.id)} v USING (content_id)"
