"""Nearest-neighbor search for the pairs of contents whose pixels are worth comparing."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from lookalike.content_reader import IndexedContent, load_contents
from lookalike.duplicates.comparer import ContentComparer, Pair
from lookalike.search.searcher import Searcher
from lookalike.search.types import Vector
from lookalike.search.vectors import format_vector
from lookalike_core.errors import UnreadableImage
from lookalike_db.catalog import duplicate_candidates
from lookalike_vision.duplicates.rasters import read_flattened
from lookalike_vision.image_types import Pixels

CHUNK_SIZE = 32  # The number of contents per database query.
INITIAL_NEIGHBOR_COUNT = 6  # Within one collection, the first neighbor is the content itself.
NEIGHBOR_GROWTH_FACTOR = 4
# Pairs beyond this fraction of the median distance between unrelated contents are not decoded. Resized copies lie
# within 0.5, and thumbnails within 0.7.
MAX_DISTANCE_RATIO = 0.8
MEDIAN_SAMPLE_SIZE = 200
OPAQUE_FORMATS = ("JPEG", "RAW", "PPM")

Query = tuple[int, Vector]
"""A content id, and one vector to search for it."""


class CandidateSearch:
    """A search for each content of the collection `source` in `target`, which may be the same searcher."""

    def __init__(self, source: Searcher, target: Searcher, comparer: ContentComparer) -> None:
        self._source, self._target, self._comparer, self._backend = source, target, comparer, source.backend
        with self._backend.transaction() as db:
            median_distance = duplicate_candidates.measure_median_distance(db, target.model.id, MEDIAN_SAMPLE_SIZE)
        self._max_distance = MAX_DISTANCE_RATIO * median_distance if median_distance else math.inf

    def propose_pairs(
        self, add_pairs: Callable[[list[Pair]], None], needs_more_neighbors: Callable[[int, Sequence[int]], bool]
    ) -> Iterator[int]:
        """Call `add_pairs` with each batch of candidate pairs, and yield the number of contents processed so far.

        `needs_more_neighbors` takes a content id and its neighbors' ids, nearest first. While it returns True, the
        search for that content is repeated with more neighbors.
        """
        last_id = done_count = 0
        while True:
            with self._backend.transaction() as db:
                page = duplicate_candidates.list_vectors_after(db, self._source.model.id, last_id, CHUNK_SIZE)
            if not page:
                return
            queries, neighbor_count = self._build_queries(dict(page)), INITIAL_NEIGHBOR_COUNT
            while queries:
                results = self._find_neighbors(queries, neighbor_count)
                add_pairs(
                    [
                        (content_id, neighbor_id)
                        for (content_id, _), neighbor_ids in results
                        for neighbor_id in neighbor_ids
                        if neighbor_id != content_id
                    ]
                )
                queries = [
                    query
                    for query, neighbor_ids in results
                    if len(neighbor_ids) == neighbor_count and needs_more_neighbors(query[0], neighbor_ids)
                ]
                neighbor_count *= NEIGHBOR_GROWTH_FACTOR
            last_id, done_count = page[-1][0], done_count + len(page)
            yield done_count

    def _find_neighbors(self, queries: Sequence[Query], neighbor_count: int) -> list[tuple[Query, list[int]]]:
        """Return each of `queries` that has neighbors in range, with the ids of up to `neighbor_count` of them."""
        neighbors, vectors = defaultdict(list), {index: vector for index, (_, vector) in enumerate(queries)}
        with self._backend.transaction() as db:
            for index, neighbor_id in duplicate_candidates.find_neighbors(
                db, self._target.model.id, vectors, neighbor_count, self._max_distance
            ):
                neighbors[index].append(neighbor_id)
        return [(queries[index], neighbor_ids) for index, neighbor_ids in neighbors.items()]

    def _build_queries(self, stored_vectors: dict[int, Vector]) -> list[Query]:
        """Return the queries for the contents in `stored_vectors`, which maps content ids to their vectors.

        Vectors of two models are not comparable, so for another collection every image is encoded again.
        """
        is_same_model = self._source is self._target
        with self._backend.transaction() as db:
            content_ids = (
                duplicate_candidates.exclude_formats(db, list(stored_vectors), OPAQUE_FORMATS)
                if is_same_model
                else list(stored_vectors)
            )
        contents = load_contents(self._backend, content_ids).values() if content_ids else ()
        rendered = zip(contents, self._comparer.pool.map(self._render_views, contents), strict=True)
        views = [(content.id, pixels) for content, all_pixels in rendered for pixels in all_pixels]
        vectors = self._target.embed_images([pixels for _, pixels in views]) if views else ()
        queries = [(content_id, format_vector(vector)) for (content_id, _), vector in zip(views, vectors, strict=True)]
        return [*stored_vectors.items(), *queries] if is_same_model else queries

    def _render_views(self, content: IndexedContent) -> list[Pixels]:
        """Return the renderings of `content` to encode, which for another collection include the image itself.

        A transparent image is rendered on black and on white, since a flattened copy may have a distant vector.
        """
        with suppress(UnreadableImage):
            if data := content.read_bytes(self._comparer.image_reader):
                return read_flattened(data, self._target.max_size, include_opaque=self._source is not self._target)
        self._comparer.record_unreadable(content)
        return []
