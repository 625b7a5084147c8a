"""Encodes datasets in this process, for experiments that compute many blocks from the same descriptors."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from lookalike.evaluation.datasets.dataset import Dataset, View
from lookalike.evaluation.experiments.projection import BlocksByKey, fit_and_project
from lookalike.evaluation.experiments.vocabulary_sample import load_vocabulary_sample
from lookalike.evaluation.metrics.ranking import RankingEvaluator
from lookalike.evaluation.metrics.scores import Scores
from lookalike.source_selection import Location, resolve_training_source
from lookalike_core.block_config import Block, LocalBlock
from lookalike_core.entries import Entry
from lookalike_core.errors import InvalidRequest
from lookalike_core.recipes import Recipe
from lookalike_core.settings import load_settings
from lookalike_sources import SourceSpec, open_source
from lookalike_sources.storage import files
from lookalike_vision.backends.devices import choose_device
from lookalike_vision.decoding import decode
from lookalike_vision.image_types import Pixels
from lookalike_vision.variants import VariantEncoder

MAX_CACHED_PIXEL_BYTES = 1 << 30  # Images beyond this are decoded again for each descriptor.

MessageCallback = Callable[[str], object]
"""Receives progress messages for the user."""


class DecodedDataset:
    """Decodes the views of `dataset` at `max_size` pixels, and drops those that cannot be read."""

    def __init__(self, dataset: Dataset, max_size: int) -> None:
        self.max_size = max_size
        self._pixel_cache: dict[View, Pixels] = {}
        decoded_bytes, error_by_view = 0, {}
        for view in dataset.views:
            try:
                pixels = self.load_pixels(view)
            except InvalidRequest as error:
                error_by_view[view] = f"{view.path}: {error}"
                continue
            decoded_bytes += pixels.nbytes
            if decoded_bytes <= MAX_CACHED_PIXEL_BYTES:
                self._pixel_cache[view] = pixels
        dataset = dataset.add_note("Files that can't be read", list(error_by_view.values()))
        unreadable_queries = [query for query in dataset.queries if query.view in error_by_view]
        dataset = dataset.drop_queries(unreadable_queries, "they can't be read")
        self.dataset = dataset.restrict_images(path for path in dataset.images if View(path) not in error_by_view)
        self._evaluator = RankingEvaluator(self.dataset)

    def load_pixels(self, view: View) -> Pixels:
        if view in self._pixel_cache:
            return self._pixel_cache[view]
        return decode(files.read_file(os.fsencode(view.path)), self.max_size, view.box).pixels

    def score_recipe(self, recipe: Recipe, blocks: BlocksByKey) -> Scores:
        """Fit the projection of `recipe` on `blocks`, and score the resulting vectors."""
        return self._evaluator.score_vectors(fit_and_project(recipe, blocks, len(self.dataset.images)))

    @cached_property
    def vocabulary_sample(self) -> list[Pixels]:
        """The images on which the workers would fit vocabularies if they indexed the dataset's directory."""
        entries = []
        for path in self.dataset.images:
            key = os.fsencode(os.path.relpath(path, self.dataset.location))
            entries.append(Entry(key, os.fsencode(path), Path(path).stat().st_size))
        return load_vocabulary_sample(entries, lambda entry: files.read_file(entry.path), self.max_size)


class BlockExtractor:
    """Computes blocks for a series of datasets, with the encoder code of the workers.

    If `train` is a source of images, each vocabulary is fitted on it once and used for all datasets. If it is None,
    the vocabularies are fitted on each dataset.
    """

    def __init__(self, train: Location | None, on_message: MessageCallback) -> None:
        self._training_source = resolve_training_source(train)
        self._on_message = on_message
        self._device = choose_device(load_settings().device)
        self._trained_encoders: dict[tuple[str, ...], VariantEncoder] = {}
        self._training_sample_by_size: dict[int, list[Pixels]] = {}

    def decode_dataset(self, dataset: Dataset, max_size: int) -> DecodedDataset:
        self._on_message(f"Decoding {len(dataset.images):,} images of {dataset.location}")
        decoded = DecodedDataset(dataset, max_size)
        for note in decoded.dataset.notes:
            self._on_message(note)
        return decoded

    def extract_blocks(self, decoded: DecodedDataset, variants: Sequence[Block]) -> BlocksByKey:
        """Encode every view of `decoded` with each of `variants`, which must share one extractor."""
        encoder = self.fit_encoder(decoded, variants)
        return encoder.encode_variants(map(decoded.load_pixels, decoded.dataset.views))

    def fit_encoder(self, decoded: DecodedDataset, variants: Sequence[Block]) -> VariantEncoder:
        """Return an encoder for `variants`, with vocabularies from the training source or else from `decoded`."""
        keys = tuple(block.key for block in variants)
        if keys in self._trained_encoders:
            return self._trained_encoders[keys]
        encoder = VariantEncoder(variants, self._device)
        if not isinstance(variants[0], LocalBlock):
            return encoder
        if self._training_source:
            encoder.fit_vocabularies(self._load_training_sample(self._training_source, decoded.max_size))
            self._trained_encoders[keys] = encoder
        else:
            encoder.fit_vocabularies(decoded.vocabulary_sample)
        return encoder

    def _load_training_sample(self, spec: SourceSpec, max_size: int) -> list[Pixels]:
        if max_size not in self._training_sample_by_size:
            source = open_source(spec)
            sample = load_vocabulary_sample(
                source.scan_entries(), lambda entry: source.read_entry(entry.key, entry.offset, entry.size), max_size
            )
            if not sample:
                raise InvalidRequest(
                    f"No image of {os.fsdecode(spec.location)} can be read. Set `train` to another source."
                )
            self._training_sample_by_size[max_size] = sample
        return self._training_sample_by_size[max_size]
