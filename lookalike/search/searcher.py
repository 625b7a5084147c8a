"""Searches one collection: query images → a query vector → the nearest contents → results."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from lookalike.backend import Backend
from lookalike.search.query_encoder import QueryEncoder
from lookalike.search.query_image import Example, QueryImage, get_query_content_id
from lookalike.search.results import Page, Result, get_image_fields
from lookalike.search.types import Hit, SearchOptions, Vector
from lookalike.search.vector_index import VectorIndex
from lookalike.search.vectors import average_vectors, format_vector
from lookalike_core.box import Box
from lookalike_core.enums import JobState
from lookalike_core.errors import InvalidRequest, LookalikeError, NotFound
from lookalike_db.catalog import collections
from lookalike_db.index import filter_validation, models, search
from lookalike_db.index.filters import Filter
from lookalike_db.queue import jobs
from lookalike_db.records import ImageDetails, ModelRecord
from lookalike_services.image_reader import get_image_path

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from lookalike_vision.image_types import Pixels

MAX_QUERY_IMAGES = 100

T = TypeVar("T")


class Searcher:
    """Uses the model that was current at its creation for all of its work, so it never mixes two models' vectors."""

    def __init__(self, backend: Backend, collection_name: str) -> None:
        self.backend = backend
        self.model = _get_current_model(backend, collection_name)
        self.encoder = QueryEncoder(backend, self.model)
        self.index = VectorIndex(backend, self.model)

    @property
    def max_size(self) -> int:
        """The longer side, in pixels, at which to decode the images for `embed_images`."""
        return self.encoder.max_size

    def is_outdated(self) -> bool:
        return not self.backend.run_lookup(models.is_live, self.model.id)

    def embed_images(self, images: Sequence["Pixels"]) -> "NDArray":
        """Return the vectors of `images` as (image_count, dimension)."""
        return self.encoder.embed_images(images)

    def create_query_images(self, query: Example | list[Example], crop: Box | None) -> list[QueryImage]:
        """Wrap each example of `query`, which is one example, or a list, tuple or 1-D array of them."""
        is_sequence = isinstance(query, list | tuple) or (getattr(query, "ndim", 0) == 1 and hasattr(query, "dtype"))
        examples: Any = query if is_sequence else [query]
        if not 1 <= len(examples) <= MAX_QUERY_IMAGES:
            raise InvalidRequest(f"A query has between 1 and {MAX_QUERY_IMAGES} example images.")
        return [QueryImage(self.backend, self.model.collection_id, example, crop) for example in examples]

    def get_query_vectors(self, images: Sequence[QueryImage]) -> list[Vector]:
        """Return a vector for each of `images`: the stored one if it exists. The others are encoded in one batch."""
        stored_vectors = [self.index.find_stored_vector(image) for image in images]
        unindexed_images = [image for image, vector in zip(images, stored_vectors, strict=True) if vector is None]
        pixels = [image.decode(self.max_size).pixels for image in unindexed_images]
        new_vectors = iter(self.embed_images(pixels) if pixels else ())
        return [vector or format_vector(next(new_vectors)) for vector in stored_vectors]

    def validate_filters(self, filters: Sequence[Filter]) -> list[str]:
        """Raise InvalidRequest for an unknown field in `filters`. Return notes on fields that may be unintended."""
        if not filters:
            return []
        return self.backend.run_lookup(filter_validation.validate_fields, self.model.collection_id, filters)

    def search(self, images: Sequence[QueryImage], vectors: Sequence[Vector], options: SearchOptions) -> Page[Result]:
        """Return one page of results for the single query that `images` form together. `vectors` are their vectors."""
        notes = self.validate_filters(options.filters)
        vector = average_vectors(vectors)
        if options.verify:
            from lookalike.search.reranker import find_verified_hits  # A plain search needs neither OpenCV nor Numba.

            ranking = find_verified_hits(self.backend, self.index, images, vector, options)
            hits, notes = ranking[options.offset : options.end_rank], notes + ranking.notes
        else:
            if options.expand:
                vector = self.index.expand_query(vector, options)
            nearest = self.index.find_nearest(vector, options.end_rank, options, get_query_content_id(images, options))
            hits = sorted(filter(options.is_in_range, nearest[options.offset :]), key=lambda hit: hit.distance)
        return Page(self._build_results(hits, options.filters, images), notes)

    def _build_results(
        self, hits: Sequence[Hit], filters: Sequence[Filter], query_images: Sequence[QueryImage]
    ) -> list[Result]:
        """Describe each of `hits` by one of its images that pass `filters`. Omit a hit that has no such image.

        That image is one of `query_images` if possible, and otherwise the first by path.
        """
        query_ids = {image.record.id for image in query_images if image.record}
        query_paths = {image.path for image in query_images}
        images_by_content: defaultdict[int, list[ImageDetails]] = defaultdict(list)
        for image in self.backend.run_lookup(search.get_image_details, [hit.content_id for hit in hits], filters):
            images_by_content[image.content_id].append(image)
        results = []
        for hit in hits:
            if not (images := images_by_content[hit.content_id]):
                continue
            primary_image = min(images, key=lambda image: (image.id not in query_ids, image.path not in query_paths))
            path = get_image_path(primary_image)
            distinct_paths = dict.fromkeys(map(get_image_path, images))  # Several manifest rows may share one path.
            results.append(
                Result(
                    id=primary_image.id,
                    path=path,
                    distance=hit.distance,
                    copies=[copy_path for copy_path in distinct_paths if copy_path != path],
                    inliers=hit.inliers,
                    box=hit.box,
                    verification=hit.verification,
                    score=compute_score(hit.distance, self.model.unrelated_distance),
                    **get_image_fields(primary_image),
                )
            )
        return results


def retry_on_model_change(backend: Backend, collection_name: str, action: Callable[[Searcher], T]) -> T:
    """Return the result of `action`. Repeat it with a new `Searcher` if it fails because the model was replaced."""
    while True:
        searcher = Searcher(backend, collection_name)
        try:
            return action(searcher)
        except LookalikeError:
            if not searcher.is_outdated():
                raise


def compute_score(distance: float, unrelated_distance: float) -> float:
    """Map `distance` to a score from 1 down to 0 at `unrelated_distance`.

    For centered unit vectors the score is their cosine similarity, clipped at 0.
    """
    return round(max(0.0, 1 - (distance / unrelated_distance) ** 2), 4)


def _get_current_model(backend: Backend, collection_name: str) -> ModelRecord:
    if model := backend.run_lookup(models.get_current_model_by_name, collection_name):
        return model
    collection = backend.run_lookup(collections.get_collection_by_name, collection_name)
    unfinished_jobs = backend.run_lookup(jobs.list_unfinished_jobs, collection.id)
    has_running_job = any(job.state == JobState.RUNNING for job in unfinished_jobs)
    advice = "Its first job is unfinished: see `lookalike status`." if has_running_job else "Index images first."
    raise NotFound(f"The collection {collection_name!r} has no images to search yet. {advice}")
