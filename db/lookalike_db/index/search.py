"""Nearest-neighbor search among one model's vectors, and the image rows behind its results."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from pgvector.sqlalchemy import HALFVEC
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Float,
    Select,
    Text,
    all_,
    any_,
    bindparam,
    cast,
    column,
    select,
    table,
)
from sqlalchemy.dialects.postgresql import ARRAY

from lookalike_core.limits import EF_SEARCH
from lookalike_db.connection import execute_sql
from lookalike_db.index import hnsw, vector_tables
from lookalike_db.index.filters import FILTER_COLUMN_NAMES, Filter
from lookalike_db.records import ImageDetails, ModelRecord
from lookalike_db.row_mapping import fetch_all, fetch_first
from lookalike_db.tables import contents, images

FILTER_COLUMNS = {name: images.c[name] if name in images.c else contents.c[name] for name in FILTER_COLUMN_NAMES}
IMAGES_WITH_CONTENTS = images.outerjoin(contents, contents.c.id == images.c.content_id)

# An approximate search returns other neighbors when its LIMIT changes the query plan or ef_search. So the ranking is
# built from tiers that end at fixed ranks, each with a constant query, and an exact search supplies the rest.
# A search reads only as many rows of a tier as it needs.
TIER_ENDS = (EF_SEARCH // 2, 2_000)
# Under a filter, a large LIMIT makes the planner scan the table. The extra tier covers the first page of results.
FILTERED_TIER_ENDS = (32, *TIER_ENDS)


class Neighbor(NamedTuple):
    content_id: int
    distance: float


@dataclass(frozen=True, kw_only=True)
class StoredVector:
    content_id: int
    embedding: str
    """In pgvector's text format."""


class TierQuery(NamedTuple):
    first_rows: Select
    """The tier's first `row_count` rows, where ties come in any order."""
    with_ties: Select
    """The tier's `tier_size` rows, and all rows that tie with the last."""


def find_nearest(
    db: Connection,
    model_id: int,
    vector: str,
    k: int,
    filters: Sequence[Filter] = (),
    exact: bool = False,
    preferred_content_id: int | None = None,
) -> list[Neighbor]:
    """Return the `k` contents nearest to `vector` that have an image which passes `filters`.

    `vector` is in pgvector's text format, and `exact` bypasses the HNSW index. The result for a smaller `k` is a prefix
    of this result. Ties are ordered by content hash, after `preferred_content_id`. A neighbor that the index misses
    comes in a later tier, out of distance order.
    """
    ranking: list[Neighbor] = []
    tier_ends = () if exact else FILTERED_TIER_ENDS if filters else TIER_ENDS
    for tier_end in tier_ends:
        if len(ranking) < tier_end:
            hnsw.set_ef_search(db, max(EF_SEARCH, 2 * tier_end))
            tier = _build_tier_query(model_id, tuple(filters), exact=False, has_exclusions=bool(ranking))
            ranking += _read_tier(db, tier, vector, ranking, tier_end, k, preferred_content_id)
        if len(ranking) >= k:
            return ranking[:k]
        if len(ranking) < tier_end:  # The index scan ended early, as it does under a very selective filter.
            break
    tier = _build_tier_query(model_id, tuple(filters), exact=True, has_exclusions=bool(ranking))
    return (ranking + _read_tier(db, tier, vector, ranking, k + 1, k, preferred_content_id))[:k]


@lru_cache(256)
def _build_tier_query(model_id: int, filters: tuple[Filter, ...], exact: bool, has_exclusions: bool) -> TierQuery:
    """Build the nearest-neighbor statement. With `has_exclusions`, it skips the contents in `:excluded_ids`."""
    schema, table_name = vector_tables.get_table_name(model_id).split(".")
    vectors = table(table_name, column("content_id"), column("embedding"), schema=schema)
    distance = vectors.c.embedding.op("<->", return_type=Float)(cast(bindparam("vector", type_=Text), HALFVEC()))
    matching_images = (
        select(images.c.id)
        .select_from(IMAGES_WITH_CONTENTS)
        .where(images.c.content_id == vectors.c.content_id, *build_conditions(filters))
    )
    query = select(vectors.c.content_id, distance.label("distance")).where(matching_images.exists())
    if has_exclusions:
        query = query.where(vectors.c.content_id != all_(bindparam("excluded_ids", type_=ARRAY(BigInteger))))
    query = query.order_by(distance + 0 if exact else distance)  # The index cannot serve the sum.
    # MATERIALIZED hides `row_count` from the planner. The executor still reads the tier lazily and in order.
    tier = query.limit(bindparam("tier_size")).cte("tier").prefix_with("MATERIALIZED")
    return TierQuery(select(tier).limit(bindparam("row_count")), query.fetch(bindparam("tier_size"), with_ties=True))


def _read_tier(
    db: Connection,
    tier: TierQuery,
    vector: str,
    ranking: Sequence[Neighbor],
    tier_end: int,
    k: int,
    preferred_content_id: int | None,
) -> list[Neighbor]:
    """Return the neighbors that follow `ranking`, at least up to rank `k` or `tier_end`, with no tied group split."""
    tier_size, needed_count = tier_end - len(ranking), k - len(ranking)
    excluded_ids = [neighbor.content_id for neighbor in ranking]
    parameters = {"vector": vector, "excluded_ids": excluded_ids, "tier_size": tier_size}
    if needed_count < tier_size:
        # One extra row shows whether the last needed row is tied.
        neighbors = _fetch_neighbors(db, tier.first_rows, {**parameters, "row_count": needed_count + 1})
        if len(neighbors) <= needed_count or neighbors[-1].distance != neighbors[-2].distance:
            return _sort_ties(db, neighbors, preferred_content_id)
    return _sort_ties(db, _fetch_neighbors(db, tier.with_ties, parameters), preferred_content_id)


def _fetch_neighbors(db: Connection, query: Select, parameters: dict[str, Any]) -> list[Neighbor]:
    return list(map(Neighbor._make, db.execute(query, parameters).all()))


def _sort_ties(db: Connection, neighbors: list[Neighbor], preferred_content_id: int | None) -> list[Neighbor]:
    """Order the `neighbors` with equal distances by content hash, after `preferred_content_id`."""
    distance_counts = Counter(neighbor.distance for neighbor in neighbors)
    tied_ids = [content_id for content_id, distance in neighbors if distance_counts[distance] > 1]
    if not tied_ids:
        return neighbors
    hashes = get_content_hashes(db, tied_ids)

    def get_sort_key(neighbor: Neighbor) -> tuple[float, bool, bytes]:
        return neighbor.distance, neighbor.content_id != preferred_content_id, hashes.get(neighbor.content_id, b"")

    return sorted(neighbors, key=get_sort_key)


def get_content_hashes(db: Connection, content_ids: Sequence[int]) -> dict[int, bytes]:
    sql = "SELECT id, hash FROM contents WHERE id = ANY(CAST(:ids AS bigint[]))"
    return {row.id: bytes(row.hash) for row in execute_sql(db, sql, ids=list(content_ids))}


def build_conditions(filters: Sequence[Filter]) -> list[ColumnElement[bool]]:
    """Return `filters` as conditions on IMAGES_WITH_CONTENTS."""
    return [image_filter.to_sql(FILTER_COLUMNS) for image_filter in filters]


def build_content_condition(content_ids: Sequence[int]) -> ColumnElement[bool]:
    """Return the condition that an image has one of `content_ids`."""
    return images.c.content_id == any_(cast(list(content_ids), ARRAY(BigInteger)))


def get_image_details(db: Connection, content_ids: Sequence[int], filters: Sequence[Filter] = ()) -> list[ImageDetails]:
    """Return the images of `content_ids` that pass `filters`, ordered by path."""
    query = _build_content_images_query(tuple(filters))
    return fetch_all(ImageDetails, db.execute(query, {"content_ids": list(content_ids)}))


def list_image_details(
    db: Connection, collection_id: int, filters: Sequence[Filter], limit: int, offset: int
) -> list[ImageDetails]:
    """Return the collection's indexed images that pass `filters`, ordered by path: at most `limit`, after `offset`."""
    query = _build_collection_images_query(collection_id, filters)
    return fetch_all(ImageDetails, db.execute(query.limit(limit).offset(offset)))


def build_first_rows_condition(collection_id: int, filters: Sequence[Filter], row_count: int) -> ColumnElement[bool]:
    """Return the condition that an image is among the first `row_count` of `list_image_details`."""
    query = _build_collection_images_query(collection_id, filters).with_only_columns(images.c.id)
    return images.c.id.in_(query.limit(row_count).correlate(None))


@lru_cache(256)
def _build_content_images_query(filters: tuple[Filter, ...]) -> Select:
    content_ids = bindparam("content_ids", type_=ARRAY(BigInteger))
    return _build_images_query(filters).where(images.c.content_id == any_(content_ids))


def _build_collection_images_query(collection_id: int, filters: Sequence[Filter]) -> Select:
    return _build_images_query(filters).where(images.c.collection_id == collection_id, images.c.content_id.is_not(None))


def _build_images_query(filters: Sequence[Filter]) -> Select:
    query = select(*FILTER_COLUMNS.values(), images.c.content_id, images.c.raw_path, contents.c.hash)
    query = query.select_from(IMAGES_WITH_CONTENTS).where(*build_conditions(filters))
    return query.order_by(images.c.path, images.c.id)


def get_stored_vector(
    db: Connection, model: ModelRecord, id: int | None = None, hash: bytes | None = None
) -> StoredVector | None:
    """Return the vector of `model` for the image with this `id`, or for the content with this `hash`."""
    content_id = "content_id FROM images WHERE id = :id" if id else "id FROM contents WHERE hash = :hash"
    sql = f"""SELECT content_id, embedding::text FROM {vector_tables.get_table_name(model.id)}
        WHERE content_id = (SELECT {content_id} AND collection_id = :collection_id)"""
    return fetch_first(StoredVector, execute_sql(db, sql, collection_id=model.collection_id, id=id, hash=hash))


def get_stored_vectors(db: Connection, model_id: int, content_ids: Sequence[int]) -> dict[int, str]:
    """Return the vectors of `content_ids` by content id, in pgvector's text format."""
    sql = f"""SELECT content_id, embedding::text FROM {vector_tables.get_table_name(model_id)}
        WHERE content_id = ANY(CAST(:ids AS bigint[]))"""
    return {row.content_id: row.embedding for row in execute_sql(db, sql, ids=list(content_ids))}
