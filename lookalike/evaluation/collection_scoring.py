"""Scores a collection end to end: the vectors that the workers stored, ranked as an exact search ranks them."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lookalike.client import Client
from lookalike.collection import Collection
from lookalike.evaluation.datasets.dataset import Dataset, Query, View
from lookalike.evaluation.datasets.image_names import list_images
from lookalike.evaluation.metrics.ranking import RankingEvaluator
from lookalike.evaluation.metrics.scores import Scores
from lookalike.jobs import OnProgress
from lookalike.search.query_image import QueryImage
from lookalike.search.searcher import Searcher
from lookalike.source_selection import Location
from lookalike_core.errors import InvalidRequest, NotFound
from lookalike_core.recipes import Recipe
from lookalike_db.index import evaluation_samples
from lookalike_services.image_reader import get_image_path

RERANKED_RESULT_COUNT = 1_000  # The k of an expanded or verified search. The other images keep their order by distance.


def evaluate(
    client: Client,
    dataset: Dataset,
    *,
    preset: str | None = None,
    recipe: Recipe | Path | str | None = None,
    train: Location | None = None,
    expand: bool = False,
    verify: bool = False,
    on_progress: OnProgress | None = None,
) -> Scores:
    """Index `dataset` into a temporary collection, score that collection, and drop it.

    `preset`, `recipe`, `train` and `on_progress` are passed to `Collection.index`, and `expand` and `verify` to
    `score_collection`.
    """
    with _create_temporary_collection(client) as collection:
        collection.index(*_get_sources(dataset), preset=preset, recipe=recipe, train=train, on_progress=on_progress)
        failures = [f"{failure.path}: {failure.reason}" for failure in collection.failures()]
        dataset = dataset.add_note("Files that can't be read", failures)
        if not collection.status().images:
            raise InvalidRequest(" ".join([f"No image of {dataset.location} could be indexed.", *dataset.notes]))
        return score_collection(collection, dataset, expand=expand, verify=verify)


def score_collection(collection: Collection, dataset: Dataset, *, expand: bool = False, verify: bool = False) -> Scores:
    """Rank all of `collection` for each query of `dataset`. Images that are not in `dataset` are distractors.

    `expand` and `verify` rerank as in `Collection.search`. Identical files share one search result, but each has its
    own rank. All vectors of `collection` are held in memory.
    """
    searcher = Searcher(collection.backend, collection.name)
    with collection.backend.transaction() as db:
        vector_by_view: dict[View, NDArray] = {
            View(get_image_path(image)): np.frombuffer(bytes(image.embedding), ">f2")
            for image in evaluation_samples.stream_image_vectors(db, searcher.model)
        }
    dataset = restrict_to_indexed_images(dataset, collection.name, {view.path for view in vector_by_view})

    unreadable_queries = []
    for query in dataset.queries:
        if query.view not in vector_by_view:  # The query is cropped or held out.
            try:
                image = QueryImage(collection.backend, searcher.model.collection_id, query.path, query.box)
                vector_by_view[query.view] = np.array(json.loads(searcher.get_query_vectors([image])[0]), np.float16)
            except InvalidRequest:
                unreadable_queries.append(query)
    dataset = dataset.drop_queries(unreadable_queries, "they can't be read, or their box is outside the image")
    evaluator = RankingEvaluator(dataset)
    rankings = evaluator.rank_images(np.array([vector_by_view[view] for view in dataset.views], np.float32))

    def rerank_images(query: Query, ranking: NDArray) -> NDArray:
        results = collection.search(
            query.path, RERANKED_RESULT_COUNT, crop=query.box, exact=True, expand=expand, verify=verify
        )
        views = [View(path) for result in results for path in (result.path, *result.copies)]
        row_by_view = evaluator.row_by_view
        reranked = np.array([row_by_view[view] for view in views if view in row_by_view], ranking.dtype)
        return np.concatenate([reranked, ranking[~np.isin(ranking, reranked)]])

    return evaluator.score_rankings(map(rerank_images, dataset.queries, rankings) if expand or verify else rankings)


def restrict_to_indexed_images(dataset: Dataset, collection_name: str, indexed_paths: set[str]) -> Dataset:
    """Return `dataset` with `indexed_paths` as its images. Raise InvalidRequest if the two have no common path."""
    if indexed_paths.isdisjoint(dataset.images):
        raise InvalidRequest(
            f"The collection {collection_name!r} has no image of {dataset.location}. "
            "Index it first, or give the path that `lookalike status --json` shows for the source."
        )
    missing_paths = [path for path in dataset.images if path not in indexed_paths]
    dataset = dataset.add_note("Images that are not indexed, and are excluded from the scores", missing_paths)
    return dataset.restrict_images(indexed_paths)


@contextmanager
def _create_temporary_collection(client: Client) -> Iterator[Collection]:
    collection = client.collection(f"evaluate-{secrets.token_hex(8)}")
    try:
        yield collection
    finally:
        with suppress(NotFound):
            collection.drop()


def _get_sources(dataset: Dataset) -> tuple[str, ...]:
    """Return the directory of `dataset` if it contains exactly its images, and otherwise their paths.

    A temporary list file would be simpler, but workers on other machines could not read it.
    """
    directory = Path(dataset.location)
    is_whole_directory = directory.is_dir() and tuple(list_images(directory)) == dataset.images
    return (dataset.location,) if is_whole_directory else dataset.images
