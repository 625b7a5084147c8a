"""Exports a search as an SQL statement on its collection's public view, to run in any PostgreSQL client."""

from collections.abc import Sequence

from sqlalchemy import Connection, column

from lookalike.search.query_image import QueryImage, get_query_content_id
from lookalike.search.searcher import Searcher
from lookalike.search.types import SearchOptions
from lookalike.search.vectors import average_vectors
from lookalike_db.connection import open_driver_cursor
from lookalike_db.index import models
from lookalike_db.index.filters import Filter
from lookalike_db.index.search import FILTER_COLUMNS, TIER_ENDS, get_content_hashes

VIEW_COLUMNS = {name: column(name, table_column.type) for name, table_column in FILTER_COLUMNS.items()}
NO_VERIFICATION_NOTE = "Verification needs the pixels, so this ranks by distance alone."


def build_search_statement(
    searcher: Searcher, collection_name: str, images: Sequence[QueryImage], options: SearchOptions
) -> str:
    """Return SQL that ranks as a search for `images` with `options` does: one row per content, under its first path.

    A query that is one indexed image is referenced by its path, so the statement survives any refit. Any other query is
    written as a vector literal, and the statement raises an error once the collection has another recipe.
    """
    notes = ([NO_VERIFICATION_NOTE] if options.verify else []) + searcher.validate_filters(options.filters)
    vector = average_vectors(searcher.get_query_vectors(images))
    if options.expand:
        vector = searcher.index.expand_query(vector, options)
    query_content_id = get_query_content_id(images, options)
    if options.has_numeric_metadata_filter:
        # Called for its validation: it raises if a row of the result has a non-numeric value in the filtered field.
        searcher.index.find_nearest(vector, options.end_rank, options, query_content_id)
    with searcher.backend.transaction() as db:
        query_hash = get_content_hashes(db, [query_content_id]).get(query_content_id) if query_content_id else None
        if len(images) == 1 and images[0].record and not images[0].crop and not options.expand:
            vector_sql = _bind_parameters(db, "(SELECT lookalike.embedding(%s, %s))", (collection_name, images[0].path))
        else:
            parameters = (collection_name, models.get_public_id(searcher.model), vector)
            vector_sql = _bind_parameters(db, "(SELECT lookalike.saved_embedding(%s, %s, %s))", parameters)
        lines = _build_query_lines(db, collection_name, vector_sql, query_hash, options)
    comments = [f"-- {' '.join(note.splitlines())}" for note in notes]
    return "\n".join([*comments, *lines]) + ";"


def _build_query_lines(
    db: Connection, collection_name: str, vector_sql: str, query_hash: bytes | None, options: SearchOptions
) -> list[str]:
    """Return the lines of a query for the neighbors of `vector_sql`. The content with `query_hash` wins a tie."""
    conditions = [f"({_compile_filter(db, condition)})" for condition in options.filters]
    from_where_lines = [
        f"FROM collections.{db.dialect.identifier_preparer.quote(collection_name)}",
        *(f"{'    AND' if index else 'WHERE'} {condition}" for index, condition in enumerate(conditions)),
    ]
    sort_keys = f"distance, content <> '{query_hash.hex()}', content" if query_hash else "distance, content"
    indexed_distance = f"embedding <-> {vector_sql}"
    exact_distance = f"({indexed_distance}) + 0"  # The addition keeps the planner from using the HNSW index.
    requested_distance = exact_distance if options.exact else indexed_distance
    page_limit = f"LIMIT {options.k:d}" + (f" OFFSET {options.offset:d}" if options.offset else "")

    def build_select(keys: str, distance: str, extra_columns: list[str], limit: str) -> list[str]:
        columns = _indent_lines([*extra_columns, f"{distance} AS distance"])
        order_by = f"ORDER BY {keys}, path, id"
        return [f"SELECT DISTINCT ON ({keys}) id, path,", *columns, *from_where_lines, order_by, limit]

    exceeds_first_tier = not options.exact and options.end_rank > TIER_ENDS[0]
    if exceeds_first_tier:
        # A search takes its first tier, TIER_ENDS[0] rows, from one fixed index scan, so that its pages are consistent.
        # The statement repeats that scan, and ranks the remaining contents exactly.
        first_tier = build_select(sort_keys, indexed_distance, ["content,"], f"LIMIT {TIER_ENDS[0]}")
        is_later = ["content NOT IN (SELECT content FROM (", *_indent_lines(first_tier), ") first_tier) AS is_later,"]
        page = build_select(f"is_later, {sort_keys}", exact_distance, ["content,", *is_later], page_limit)
    elif options.max_distance is None:
        return build_select(sort_keys, requested_distance, [], page_limit)
    else:
        page = build_select(sort_keys, requested_distance, ["content,"], page_limit)
    where_clause = ""
    if options.max_distance is not None:
        where_clause = _bind_parameters(db, " WHERE distance <= %s", (options.max_distance,))
    return [
        "SELECT id, path, distance FROM (",
        *_indent_lines(page),
        f") nearest{where_clause}",
        f"ORDER BY {sort_keys}",
    ]


def _indent_lines(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _compile_filter(db: Connection, condition: Filter) -> str:
    compiled = condition.to_sql(VIEW_COLUMNS, invalid_numbers_pass=False).compile(db)
    return _bind_parameters(db, str(compiled), compiled.params)


def _bind_parameters(db: Connection, sql: str, parameters: object) -> str:
    """Return `sql` with `parameters` as literals, quoted by the driver exactly as for execution."""
    with open_driver_cursor(db) as cursor:
        return cursor.mogrify(sql, parameters).decode()
