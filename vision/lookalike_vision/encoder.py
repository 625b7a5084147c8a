"""Encodes decoded images into blocks, the per-image descriptions that the database stores."""

import hashlib
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property, partial
from itertools import starmap
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lookalike_core.block_config import Block, LocalBlock
from lookalike_core.feature_version import FEATURE_VERSION
from lookalike_core.recipes import Recipe
from lookalike_vision.aggregators.registry import AGGREGATORS
from lookalike_vision.aggregators.vlad import normalize_words
from lookalike_vision.backends.devices import choose_device, is_out_of_memory, synchronize_stream
from lookalike_vision.batching import (
    PixelArray,
    copy_images_to_device,
    get_image_size,
    group_indices,
    resize_image,
    stack_images,
)
from lookalike_vision.extractors.base import Extractor
from lookalike_vision.extractors.registry import get_cached_extractor
from lookalike_vision.image_types import Pixels
from lookalike_vision.reduction.block_serialization import serialize_blocks

MIN_SAMPLE_DESCRIPTORS = 96  # Per image. 256 images then give 384 descriptors for each of 64 visual words.
WORDS_PER_SAMPLE_DESCRIPTOR = 8  # 256 images then give 32 descriptors for each visual word of a large vocabulary.

T = TypeVar("T")


class Encoder:
    """Computes blocks from pixels. Blocks are identified by `Block.key` throughout.

    Extractors load on first use, and all encoders of a process share them.
    """

    def __init__(
        self,
        blocks: Recipe | Mapping[str, Block],
        vocabularies: Mapping[str, NDArray],
        device: torch.device | None = None,
        edition: str = "",
        required_weights: Mapping[str, str] | None = None,
        feature_version: int = FEATURE_VERSION,
    ) -> None:
        """Create an encoder for `blocks`, which is a recipe or the block settings by key.

        A local block can be encoded only if `vocabularies` has its key; until then it can only be sampled.
        `edition` identifies the `refit --vocabularies` job, if any. Like `feature_version`, it affects only the
        fingerprints, so that blocks stored under another value are not reused.
        `required_weights` holds the `weight_hashes` of an earlier encoder, so that networks load the same revision.
        """
        self._required_weights = required_weights or {}
        self.edition = edition
        self.feature_version = feature_version
        self.blocks = blocks.blocks_by_key if isinstance(blocks, Recipe) else dict(blocks)
        self.vocabularies = {key: np.array(words, np.float32) for key, words in vocabularies.items()}
        self.device = device or choose_device()
        self.max_size = max(block.decoded_max_size for block in self.blocks.values())
        """The longer side, in pixels, at which to decode images."""

    @cached_property
    def weight_hashes(self) -> dict[str, str]:
        """By key, the SHA-256 of the network weights or color table of each block that loads such a file."""
        return {key: sha256 for key in self.blocks if (sha256 := self._get_extractor(key).weights_hash)}

    @cached_property
    def fingerprints(self) -> dict[str, int]:
        """By key, a signed 64-bit hash of everything that determines the values of each encodable block."""
        return {key: self._compute_fingerprint(key) for key in self._list_encodable_keys()}

    def sample_descriptors(self, images: Sequence[Pixels], keys: Iterable[str]) -> dict[str, list[NDArray]]:
        """Return, for each local block in `keys`, a subset of the descriptors of each of `images`.

        A subset is a float16 array (descriptor_count, dimension), for `fit_vocabulary`.
        """
        return {key: self._map_batches(key, images, partial(self._subsample_descriptors, key)) for key in keys}

    def encode_images(self, images: Sequence[Pixels], keys: Iterable[str] | None = None) -> dict[str, list[bytes]]:
        """Return, for each of `keys`, the serialized block of each of `images`.

        `keys` defaults to all encodable blocks.
        """
        keys = list(self._list_encodable_keys() if keys is None else keys)
        gpu_keys = [key for key in keys if self.device.type == "cuda" and self._get_extractor(key).batch_size > 1]
        encoded = self._encode_on_gpu(images, gpu_keys) if gpu_keys and images else {}
        # Blocks with the same input size share one resized copy.
        get_resized_image = cache(lambda index, size: resize_image(images[index], size))
        for key in [key for key in keys if key not in encoded]:
            sizes = (self._get_extractor(key).get_input_size(*get_image_size(pixels)) for pixels in images)
            resized_images = list(starmap(get_resized_image, enumerate(sizes)))
            encoded[key] = self._map_batches(key, resized_images, partial(self._serialize_batch, key))
        return encoded

    def _encode_on_gpu(self, images: Sequence[Pixels], keys: Sequence[str]) -> dict[str, list[bytes]]:
        """Enqueue the kernels of all `keys`, and synchronize once: on a shared GPU, each wait costs a time slice.

        Return an empty dictionary if `images` do not fit in GPU memory together.
        """
        try:
            device_images = copy_images_to_device(images, self.device)
        except RuntimeError as error:
            if is_out_of_memory(error):
                return {}
            raise
        vectors = {key: self._map_batches(key, device_images, partial(self._enqueue_cpu_copy, key)) for key in keys}
        synchronize_stream(self.device)
        return {key: serialize_blocks(self.blocks[key], np.stack(vectors[key])) for key in keys}

    def _list_encodable_keys(self) -> list[str]:
        return [
            key for key, block in self.blocks.items() if key in self.vocabularies or not isinstance(block, LocalBlock)
        ]

    def _get_extractor(self, key: str) -> Extractor:
        return get_cached_extractor(self.blocks[key], self.device, self._required_weights.get(key, ""))

    def _compute_fingerprint(self, key: str) -> int:
        weights_hash = self.weight_hashes.get(key, "")
        digest = hashlib.sha256(f"{self.feature_version} {key} {weights_hash} {self.edition}".encode())
        if key in self.vocabularies:
            digest.update(self.vocabularies[key].tobytes())
        return int.from_bytes(digest.digest()[:8], signed=True)

    def _subsample_descriptors(self, key: str, batch: NDArray, descriptors: Tensor) -> list[NDArray]:
        """Select random `descriptors` of each image of `batch`, seeded by its pixels, not by its index."""
        block = self.blocks[key]
        assert isinstance(block, LocalBlock), "only local blocks have vocabularies"
        sample_size = max(MIN_SAMPLE_DESCRIPTORS, block.words // WORDS_PER_SAMPLE_DESCRIPTOR)
        return [
            rows[np.random.default_rng(zlib.crc32(pixels)).permutation(len(rows))[:sample_size]].astype(np.float16)
            for pixels, rows in zip(batch, descriptors.cpu().numpy(), strict=True)
        ]

    def _serialize_batch(self, key: str, _batch: NDArray, descriptors: Tensor) -> list[bytes]:
        return serialize_blocks(self.blocks[key], self._aggregate_descriptors(key, descriptors).cpu().numpy())

    def _enqueue_cpu_copy(self, key: str, _batch: Tensor, descriptors: Tensor) -> list[NDArray]:
        """Aggregate `descriptors`, and return one array per image that is valid only after `synchronize_stream`."""
        return list(self._aggregate_descriptors(key, descriptors).to("cpu", non_blocking=True).numpy())

    def _aggregate_descriptors(self, key: str, descriptors: Tensor) -> Tensor:
        """Reduce `descriptors` (image_count, descriptor_count, dimension) to one vector per image."""
        block = self.blocks[key]
        if isinstance(block, LocalBlock):
            vocabulary = torch.from_numpy(self.vocabularies[key])
            vocabulary = vocabulary.to(descriptors.device, non_blocking=descriptors.is_cuda)
            descriptors = AGGREGATORS[block.aggregator](descriptors, vocabulary)
            if block.normalize_words:
                descriptors = normalize_words(descriptors)
        return descriptors.flatten(1)

    def _map_batches(
        self, key: str, images: Sequence[PixelArray], process_batch: Callable[[PixelArray, Tensor], list[T]]
    ) -> list[T]:
        """Extract the descriptors of block `key` in batches, and return one result for each of `images`, in order.

        `process_batch` receives the pixels and descriptors of equally sized images, and returns their results.
        An out-of-memory error halves the batch size for the rest of this call only, since it may be transient.
        """
        extractor = self._get_extractor(key)
        batch_size = extractor.batch_size
        results: dict[int, T] = {}
        input_sizes = (extractor.get_input_size(*get_image_size(pixels)) for pixels in images)
        for size, pending_indices in group_indices(input_sizes).items():
            while indices := pending_indices[:batch_size]:
                try:
                    batch = stack_images([images[index] for index in indices], size)
                    with torch.inference_mode():
                        batch_results = process_batch(batch, extractor.extract_descriptors(torch.as_tensor(batch)))
                except (RuntimeError, MemoryError) as error:
                    if len(indices) == 1 or not is_out_of_memory(error):
                        raise
                    batch_size = len(indices) // 2
                else:
                    results.update(zip(indices, batch_results, strict=True))
                    del pending_indices[: len(indices)]
        return [results[index] for index in range(len(images))]
