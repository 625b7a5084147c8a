"""The value types that the searcher, the reranker and the SQL export share."""

from dataclasses import dataclass
from typing import NamedTuple

from lookalike.arguments import to_float, to_integer
from lookalike.search.results import Verification
from lookalike_core.box import Box
from lookalike_core.errors import InvalidRequest
from lookalike_db.index.filters import Filter

MAX_RESULTS = 100_000  # The limit on k + offset.
MAX_FILTERS = 50
EXPANSION_RESULT_COUNT = 5  # Query expansion averages the query with this many of its first results.

Vector = str
"""An embedding in pgvector's text format, which is also JSON. A plain search therefore does not import NumPy."""


class Hit(NamedTuple):
    """A content that a search found. Verification sets the last three fields, which `Result` describes."""

    content_id: int
    distance: float
    inliers: int | None = None
    box: Box | None = None
    verification: Verification | None = None


@dataclass(frozen=True)
class SearchOptions:
    """The parameters of a search. The constructor raises InvalidRequest for an invalid value."""

    k: int = 10
    offset: int = 0
    exact: bool = False
    """Scan every vector instead of using the HNSW index."""
    expand: bool = False
    """Apply query expansion."""
    verify: bool = False
    """Rerank by geometric verification."""
    max_distance: float | None = None
    filters: tuple[Filter, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "k", to_integer(self.k, "k"))
        object.__setattr__(self, "offset", to_integer(self.offset, "offset"))
        if self.max_distance is not None:
            object.__setattr__(self, "max_distance", to_float(self.max_distance, "max_distance"))
        if self.k < 1 or self.offset < 0 or self.end_rank > MAX_RESULTS:
            raise InvalidRequest(f"k must be 1 or more, the offset 0 or more, and their sum at most {MAX_RESULTS:,}.")
        if self.max_distance is not None and not self.max_distance >= 0:  # This also rejects NaN.
            raise InvalidRequest(f"max_distance={self.max_distance} must be 0 or more.")
        if len(self.filters) > MAX_FILTERS:
            raise InvalidRequest(f"A search takes at most {MAX_FILTERS} filters.")

    @property
    def end_rank(self) -> int:
        """The number of hits up to the end of the requested page."""
        return self.offset + self.k

    @property
    def has_numeric_metadata_filter(self) -> bool:
        return any(condition.compares_metadata_number for condition in self.filters)

    def is_in_range(self, hit: Hit) -> bool:
        return self.max_distance is None or hit.distance <= self.max_distance
