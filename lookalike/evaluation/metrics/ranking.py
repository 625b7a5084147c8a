"""Ranks all images of a dataset for each query by exact Euclidean distance, and scores the rankings."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lookalike.evaluation.datasets.dataset import Dataset, View
from lookalike.evaluation.datasets.image_names import NameResolver
from lookalike.evaluation.metrics.scores import QueryOutcome, Scores
from lookalike.source_selection import Location
from lookalike_core.errors import InvalidRequest

MAX_CHUNK_DISTANCES = 4_000_000  # Bounds the size of the distance matrix in memory.
TOP_RESULT_COUNT = 10  # The results of each query that are kept for the HTML report.
RELEVANT, IGNORED = 1, -1  # The labels of images in a ranking. All others are 0.


class RankingEvaluator:
    """Scores any number of rankings of `dataset`, whose paths it converts to indices only once.

    A ranking is an array that holds every index into `dataset.images`, nearest first.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.row_by_view = {view: row for row, view in enumerate(dataset.views)}
        get_rows = cache(lambda paths: np.array([self.row_by_view[View(path)] for path in paths], np.intp))
        self._labeled_rows = [(get_rows(query.relevant), get_rows(query.ignored)) for query in dataset.queries]
        self._query_rows = np.array([self.row_by_view[query.view] for query in dataset.queries])

    def score_vectors(self, vectors: NDArray) -> Scores:
        """Score `vectors`, which has a row for each of `dataset.views`."""
        return self.score_rankings(self.rank_images(vectors))

    def rank_images(self, vectors: NDArray) -> Iterator[NDArray]:
        """Yield the ranking of each query, given a row of `vectors` for each of `dataset.views`.

        As in a search, the query's own image wins a tie, and other ties are ordered by path.
        """
        vectors = np.ascontiguousarray(vectors, np.float32)
        image_count = len(self.dataset.images)
        image_vectors = vectors[:image_count]
        squared_norms = np.einsum("ij,ij->i", vectors, vectors)
        # A matrix product may round equal rows differently, so equal rows use the distances of the first of them.
        first_row_by_hash: dict[int, int] = {}
        canonical_rows = [
            first_row_by_hash.setdefault(hash(vector.tobytes()), row) for row, vector in enumerate(image_vectors)
        ]
        chunk_count = math.ceil(len(self._query_rows) * image_count / MAX_CHUNK_DISTANCES)
        for query_rows in np.array_split(self._query_rows, chunk_count):
            products = vectors[query_rows] @ image_vectors.T
            squared_distances = np.abs(squared_norms[query_rows, None] + squared_norms[:image_count] - 2 * products)
            # Non-negative floats have the same order as their bit patterns. Sorting integers with the distance in the
            # high half and the image index in the low half is many times faster than a stable argsort.
            sort_keys = squared_distances.view(np.int32)[:, canonical_rows].astype(np.int64, order="C")
            is_indexed = query_rows < image_count
            sort_keys[np.flatnonzero(is_indexed), query_rows[is_indexed]] = -1
            yield from np.sort(sort_keys << 32 | np.arange(image_count)) & 0xFFFFFFFF

    def score_rankings(self, rankings: Iterable[NDArray]) -> Scores:
        """Score `rankings`, which holds a ranking for each of `dataset.queries`."""
        outcomes = []
        for query, (relevant, ignored), ranking in zip(self.dataset.queries, self._labeled_rows, rankings, strict=True):
            labels = np.zeros(len(ranking), np.int8)
            labels[relevant], labels[ignored] = RELEVANT, IGNORED
            results = ranking[labels[ranking] != IGNORED]
            ranks = np.flatnonzero(labels[results]).tolist()
            outcomes.append(QueryOutcome(query, ranks, results[:TOP_RESULT_COUNT].tolist(), int(results[ranks[-1]])))
        return Scores(self.dataset, outcomes)


def score_vectors(
    dataset: Dataset, names: Sequence[Location], vectors: ArrayLike, queries: ArrayLike | None = None
) -> Scores:
    """Score the `vectors` of any method on `dataset`.

    `vectors` has a row for each of `names`, which are image paths or file names. A name that is not in `dataset` is a
    distractor. `queries` has a row for each of `dataset.queries`, and is used for those that are cropped or held out.
    Without it, each query uses the vector of its whole image.
    """
    resolver = NameResolver({view.path for view in dataset.views})
    paths = [resolver.find_path(str(name)) or str(name) for name in names]
    if len(set(paths)) < len(paths):
        raise InvalidRequest("Two entries of `names` resolve to the same image. Give each image once.")
    vector_by_view = dict(zip(map(View, paths), _validate_matrix(vectors, len(paths), "name"), strict=True))
    held_out_paths = {query.path for query in dataset.queries} - set(dataset.images)
    dataset = dataset.add_note("Images without a vector", sorted(set(dataset.images) - set(paths)))
    if queries is None:
        dataset = dataset.remove_crops()
        unencoded_queries = [query for query in dataset.queries if query.view not in vector_by_view]
        dataset = dataset.drop_queries(unencoded_queries, "they have no vector")
    else:
        query_vectors = _validate_matrix(queries, len(dataset.queries), "query")
        if query_vectors.shape[1:] != np.shape(vectors)[1:]:
            raise InvalidRequest(
                f"The rows of `queries` have the length {query_vectors.shape[1]}, and those of `vectors` "
                f"{np.shape(vectors)[1]}. Encode both with the same method."
            )
        query_views = [query.view for query in dataset.queries]
        vector_by_view = dict(zip(query_views, query_vectors, strict=True)) | vector_by_view
    dataset = dataset.restrict_images(set(paths) - held_out_paths)
    return RankingEvaluator(dataset).score_vectors(np.stack([vector_by_view[view] for view in dataset.views]))


def _validate_matrix(values: ArrayLike, row_count: int, row_description: str) -> NDArray:
    """Return `values` as a finite float32 matrix with `row_count` rows, or raise InvalidRequest."""
    matrix = np.asarray(values, np.float32)
    if matrix.ndim != 2 or len(matrix) != row_count or not np.isfinite(matrix).all():
        raise InvalidRequest(
            f"Give a finite matrix with a row for each {row_description}: {row_count:,}. Its shape is {matrix.shape}."
        )
    return matrix
