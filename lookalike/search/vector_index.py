"""Read access to the stored vectors of one model."""

from collections.abc import Sequence

from lookalike.backend import Backend
from lookalike.search.query_image import QueryImage
from lookalike.search.types import EXPANSION_RESULT_COUNT, Hit, SearchOptions, Vector
from lookalike.search.vectors import average_vectors
from lookalike_db.index import filter_validation, search
from lookalike_db.records import ModelRecord


class VectorIndex:
    def __init__(self, backend: Backend, model: ModelRecord) -> None:
        self._backend = backend
        self._model = model
        self._stored_query_vectors: set[Vector] = set()

    def find_stored_vector(self, image: QueryImage) -> Vector | None:
        """Return the stored vector of `image` and set `image.content_id`, or return None if it must be encoded."""
        if not image.is_whole_file:
            return None
        image_id, content_hash = (image.record.id, None) if image.record else (None, image.compute_hash())
        record = self._backend.run_lookup(search.get_stored_vector, self._model, image_id, content_hash)
        if record is None:
            return None
        image.content_id = record.content_id
        self._stored_query_vectors.add(record.embedding)
        return record.embedding

    def load_vectors(self, hits: Sequence[Hit]) -> dict[int, Vector]:
        """Return the vectors of `hits` by content id. A content that was deleted meanwhile is omitted."""
        return self._backend.run_lookup(search.get_stored_vectors, self._model.id, [hit.content_id for hit in hits])

    def find_nearest(
        self, vector: Vector, k: int, options: SearchOptions, query_content_id: int | None = None
    ) -> list[Hit]:
        """Return the `k` contents nearest to `vector` that pass `options.filters`. `query_content_id` wins a tie.

        The ranking does not depend on `k`. The caller applies `options.max_distance`. Raise InvalidRequest if a numeric
        metadata filter meets a non-numeric value in a hit that is within that distance.
        """

        def query_neighbors(exact: bool) -> list[Hit]:
            neighbors = self._backend.run_lookup(
                search.find_nearest, self._model.id, vector, k, options.filters, exact, query_content_id
            )
            return [Hit(neighbor.content_id, neighbor.distance) for neighbor in neighbors]

        hits = query_neighbors(options.exact)
        # An HNSW traversal can end in the wrong cluster. A stored vector then fails to find its own content.
        missed_itself = hits and (hits[0].distance > 0 or query_content_id not in (None, hits[0].content_id))
        if missed_itself and vector in self._stored_query_vectors and not (options.filters or options.exact):
            hits = query_neighbors(exact=True)
        if options.has_numeric_metadata_filter:
            scope = search.build_content_condition([hit.content_id for hit in hits if options.is_in_range(hit)])
            self._backend.run_lookup(filter_validation.validate_numbers, options.filters, scope)
        return hits

    def expand_query(self, vector: Vector, options: SearchOptions) -> Vector:
        """Return the average of `vector` and its first results, which retrieves further views of the same object."""
        hits = self.find_nearest(vector, EXPANSION_RESULT_COUNT, options)
        return average_vectors([vector, *self.load_vectors(hits).values()])
