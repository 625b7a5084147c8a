"""Draws the bounded sample of a collection on which tuning runs: queries, ground truth and stored blocks."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from random import Random
from typing import NamedTuple

from lookalike.collection import Collection
from lookalike.evaluation.augmentations import simulate_viewpoint_change
from lookalike.evaluation.collection_scoring import restrict_to_indexed_images
from lookalike.evaluation.datasets.dataset import Dataset, Query, create_mutual_queries
from lookalike.evaluation.experiments.projection import BlocksByKey
from lookalike.search.query_image import QueryImage
from lookalike.search.searcher import Searcher
from lookalike_core.errors import InvalidRequest, NotFound, SourceUnavailable, UnreadableImage
from lookalike_core.paths import encode_path
from lookalike_db.catalog import contents
from lookalike_db.index import evaluation_samples
from lookalike_db.index.evaluation_samples import SearchableImage
from lookalike_services.image_reader import get_image_path

SAMPLE_SIZE = 1_500  # Bounds the time of a trial, which fits a projection on all sampled images.
MAX_RELEVANT_PER_QUERY = 20  # Keeps a few large classes from filling the sample.
MAX_EDITED_COPIES = 256  # Each copy requires decoding its original.
ENCODE_BATCH_SIZE = 32

ImagesByPath = Mapping[str, SearchableImage]


class TuningSample(NamedTuple):
    dataset: Dataset
    blocks: BlocksByKey


class TuningSampler:
    """Samples `collection` under the model that is current when the sampler is created."""

    def __init__(self, collection: Collection) -> None:
        self._collection_name = collection.name
        self._backend = collection.backend
        searcher = Searcher(collection.backend, collection.name)
        self._query_encoder = searcher.encoder
        self.model = searcher.model

    def sample_dataset(self, dataset: Dataset) -> TuningSample:
        """Use the queries of `dataset`. No file is read, so a cropped query uses the blocks of its whole image."""
        paths = [encode_path(view.path) for view in dataset.views]
        with self._backend.transaction() as db:
            indexed_images = evaluation_samples.find_images_by_path(db, self.model, paths)
        images = {get_image_path(image): image for image in indexed_images}
        dataset = restrict_to_indexed_images(dataset, self._collection_name, set(images))
        unindexed_queries = [query for query in dataset.queries if query.path not in images]
        dataset = dataset.drop_queries(unindexed_queries, "they aren't indexed")
        return self._sample_queries(dataset.remove_crops(), images)

    def sample_by_label(self, label: str) -> TuningSample:
        """Make each image a query for the images with the same value of `label`, a metadata column or "folder"."""
        with self._backend.transaction() as db:
            images = evaluation_samples.sample_labeled_images(
                db, self.model, label, MAX_RELEVANT_PER_QUERY, SAMPLE_SIZE
            )
        paths_by_value = defaultdict(list)
        for image in images:
            paths_by_value[image.value].append(get_image_path(image))
        if len(paths_by_value) < 2:
            raise InvalidRequest(
                f"Fewer than two values of {label!r} are shared by several images. "
                "Name `folder`, or a column of the collection's metadata that groups its images."
            )
        queries = tuple(create_mutual_queries(paths_by_value.values()))
        dataset = Dataset("label", self._collection_name, images=(), queries=queries)
        return self._sample_queries(dataset, {get_image_path(image): image for image in images})

    def sample_edited_copies(self) -> TuningSample:
        """Encode edited copies of the collection's images, and make each a query for its original."""
        images = self._add_distractors({})
        queries, unreadable_paths = [], []
        query_blocks: BlocksByKey = defaultdict(list)
        originals = islice(enumerate(images.items()), MAX_EDITED_COPIES)
        while batch := list(islice(originals, ENCODE_BATCH_SIZE)):
            edited_copies = []
            for seed, (path, image) in batch:
                try:
                    query_image = QueryImage(self._backend, self.model.collection_id, image.id)
                    pixels = query_image.decode(self._query_encoder.max_size).pixels
                except (UnreadableImage, SourceUnavailable):
                    unreadable_paths.append(path)
                else:
                    edited_copies.append(simulate_viewpoint_change(pixels, seed))
                    queries.append(Query(f"edited:{path}", frozenset([path])))
            for key, blocks in self._query_encoder.encode_blocks(edited_copies).items():
                query_blocks[key] += blocks
        dataset = Dataset("edited", self._collection_name, images=(), queries=tuple(queries))
        dataset = dataset.add_note("Originals that can't be read now", unreadable_paths)
        dataset, image_blocks = self._load_blocks(dataset, images)
        return TuningSample(dataset, {key: image_blocks[key] + query_blocks[key] for key in image_blocks})

    def _sample_queries(self, dataset: Dataset, images: ImagesByPath) -> TuningSample:
        """Take the queries of `dataset` in random order, each with its relevant images, up to SAMPLE_SIZE images."""
        paths: set[str] = set()
        for query in Random(0).sample(dataset.queries, len(dataset.queries)):
            if len(paths) >= SAMPLE_SIZE:
                break
            paths.update([query.path], sorted(query.relevant)[:MAX_RELEVANT_PER_QUERY])
        dataset = replace(dataset, queries=tuple(query for query in dataset.queries if query.path in paths))
        return self._load_blocks(dataset, self._add_distractors({path: images[path] for path in paths}))

    def _add_distractors(self, images: ImagesByPath) -> ImagesByPath:
        """Return `images` and other contents of the collection, up to SAMPLE_SIZE in total."""
        content_ids = {image.content_id for image in images.values()}
        with self._backend.transaction() as db:
            candidates = evaluation_samples.sample_images(db, self.model, SAMPLE_SIZE)
        distractors = [image for image in candidates if image.content_id not in content_ids]
        distractor_count = max(0, SAMPLE_SIZE - len(images))
        return {**images, **{get_image_path(image): image for image in distractors[:distractor_count]}}

    def _load_blocks(self, dataset: Dataset, images: ImagesByPath) -> TuningSample:
        """Restrict `dataset` to `images`, and load their stored blocks in the order of `dataset.images`."""
        dataset = dataset.restrict_images(images)
        content_ids = [images[path].content_id for path in dataset.images]
        with self._backend.transaction() as db:
            loaded_ids, blocks = contents.load_blocks(db, content_ids, self.model.fingerprints)
        if len(loaded_ids) < len(content_ids):
            raise NotFound(f"The collection {self._collection_name!r} changed during tuning. Try again.")
        return TuningSample(dataset, blocks)
