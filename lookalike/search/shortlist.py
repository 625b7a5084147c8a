"""The candidates of a verified search, which query expansion extends and reorders as results are confirmed."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from lookalike.search.types import Hit, SearchOptions, Vector
from lookalike.search.vector_index import VectorIndex
from lookalike.search.vectors import average_vectors, format_vector, parse_vector

INITIAL_CANDIDATE_COUNT = 150
EXPANSION_CANDIDATE_COUNT = 50  # Neighbors that are retrieved after each expansion of the query.
# A vector within this squared distance of the query, relative to the query's squared norm, counts as the query itself.
SAME_VECTOR_TOLERANCE = 1e-3


class Shortlist:
    """The candidates depend on neither k nor the offset, so the pages of a verified search are consistent."""

    def __init__(
        self, index: VectorIndex, vector: Vector, options: SearchOptions, query_content_id: int | None
    ) -> None:
        self._index, self._options = index, options
        self._query, self._query_values = vector, parse_vector(vector)
        self._query_squared_norm = self._query_values @ self._query_values or 1
        self._candidate_vectors: dict[int, NDArray] = {}
        self._expansion_vectors: dict[int, Vector] = {}  # Of the candidates that were added to the query.
        self.hits: dict[int, Hit] = {}
        """The candidates by content id, with their distances from the unexpanded query."""
        self._add_candidates(index.find_nearest(vector, INITIAL_CANDIDATE_COUNT, options, query_content_id))

    def expand_query(self, content_ids: Sequence[int]) -> None:
        """Add the candidates `content_ids` to the query, and add the expanded query's neighbors to the candidates."""
        new_ids = [id for id in content_ids if id not in self._expansion_vectors and not self._equals_query(id)]
        if not new_ids:
            return
        self._expansion_vectors |= {id: format_vector(self._candidate_vectors[id]) for id in new_ids}
        expanded_query = average_vectors(self._list_query_components())
        hits = self._index.find_nearest(expanded_query, EXPANSION_CANDIDATE_COUNT, self._options)
        self._add_candidates([hit for hit in hits if hit.content_id not in self.hits], recompute_distances=True)

    def rank_candidates(self, bonuses: Mapping[int, float] | None = None) -> list[int]:
        """Return the content ids of the candidates, by increasing cost.

        The cost is the squared distance from the expanded query plus the squared distance from the nearest of the
        vectors that it averages, each scaled to about 0 to 1, minus the candidate's entry in `bonuses`.
        """
        if not self._candidate_vectors:
            return []
        candidates, components = np.array(list(self._candidate_vectors.values())), self._list_query_components()
        queries = np.array([parse_vector(vector) for vector in (average_vectors(components), *components)])
        dot_products = np.einsum("ik,jk->ij", candidates, queries)
        squared_distances = (candidates**2).sum(axis=1)[:, None] + (queries**2).sum(axis=1) - 2 * dot_products
        costs = (squared_distances[:, 0] + squared_distances[:, 1:].min(axis=1)) / (2 * self._query_squared_norm)
        bonuses = bonuses or {}
        cost_by_id = {id: cost - bonuses.get(id, 0) for id, cost in zip(self._candidate_vectors, costs, strict=True)}
        return sorted(cost_by_id, key=lambda id: (cost_by_id[id], id))

    def _list_query_components(self) -> list[Vector]:
        return [self._query, *self._expansion_vectors.values()]

    def _equals_query(self, content_id: int) -> bool:
        return bool(self.hits[content_id].distance ** 2 < SAME_VECTOR_TOLERANCE * self._query_squared_norm)

    def _add_candidates(self, hits: Sequence[Hit], recompute_distances: bool = False) -> None:
        """Set `recompute_distances` if the distances of `hits` are from the expanded query."""
        stored_vectors = self._index.load_vectors(hits)
        for hit in hits:
            if vector := stored_vectors.get(hit.content_id):
                self._candidate_vectors[hit.content_id] = values = parse_vector(vector)
                distance = float(np.linalg.norm(values - self._query_values)) if recompute_distances else hit.distance
                self.hits[hit.content_id] = Hit(hit.content_id, distance)
