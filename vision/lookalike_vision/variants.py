"""Encodes many blocks from one descriptor extraction, for experiments that compare aggregators and vocabularies."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from lookalike_core.block_config import Block, LocalBlock
from lookalike_vision.encoder import Encoder
from lookalike_vision.image_types import Pixels
from lookalike_vision.vocabulary import fit_vocabulary

CHUNK_SIZE = 32  # The number of decoded images in memory at a time.


class VariantEncoder(Encoder):
    """Encodes `variants`: blocks that differ only in aggregator and word count, and so share their descriptors."""

    def __init__(self, variants: Sequence[Block], device: torch.device) -> None:
        super().__init__({block.key: block for block in variants}, {}, device)

    def fit_vocabularies(self, images: Sequence[Pixels]) -> None:
        """Fit one vocabulary on `images` for each distinct word count among the variants."""
        local_blocks = {key: block for key, block in self.blocks.items() if isinstance(block, LocalBlock)}
        keys_by_word_count = {block.words: key for key, block in local_blocks.items()}
        keys = list(keys_by_word_count.values())
        samples = self._map_variants(keys, images, self._subsample_descriptors) if keys else {}
        vocabularies = {
            count: fit_vocabulary(local_blocks[key], samples[key]) for count, key in keys_by_word_count.items()
        }
        self.vocabularies = {key: vocabularies[block.words] for key, block in local_blocks.items()}

    def encode_variants(self, images: Iterator[Pixels]) -> dict[str, list[bytes]]:
        """Return, by block key, the serialized block of each of `images`."""
        encoded: dict[str, list[bytes]] = {key: [] for key in self.blocks}
        while chunk := list(islice(images, CHUNK_SIZE)):
            for key, serialized in self._map_variants(list(encoded), chunk, self._serialize_batch).items():
                encoded[key] += serialized
        return encoded

    def _map_variants(
        self, keys: Sequence[str], images: Sequence[Pixels], process_batch: Callable[[str, NDArray, Tensor], list[Any]]
    ) -> dict[str, Sequence[Any]]:
        """Extract the descriptors of `images` once, and return by key what `process_batch` gives for each of `keys`."""

        def process_variants(batch: NDArray, descriptors: Tensor) -> list[tuple[Any, ...]]:
            return list(zip(*(process_batch(key, batch, descriptors) for key in keys), strict=True))

        results_by_image = self._map_batches(keys[0], images, process_variants)
        return dict(zip(keys, zip(*results_by_image, strict=True), strict=True))
