"""A worker whose decoding, encoding and projection are stubs that take no time.

The stubs return random data of the real sizes, so the load on the database and the queue is realistic.
"""

import sys
from collections.abc import Iterable, Sequence
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

from lookalike_core.settings import load_settings
from lookalike_vision.encoder import Encoder
from lookalike_vision.image_types import DecodedImage, ImageMetadata, Pixels
from lookalike_vision.reduction.projection import Projector, StoredBlocks
from lookalike_workers import worker
from lookalike_workers.stages import batch_reader

rng = np.random.default_rng(0)
IMAGE = DecodedImage(rng.integers(0, 256, (120, 160, 3), np.uint8), ImageMetadata(160, 120, "JPEG"))
RANDOM_BYTES = rng.bytes(1 << 20)

real_encode_images, real_sample_descriptors = Encoder.encode_images, Encoder.sample_descriptors
block_size_by_key: dict[str, int] = {}
descriptors_by_key: dict[str, list[NDArray]] = {}


def encode_images(encoder: Encoder, images: Sequence[Pixels], keys: Iterable[str]) -> dict[str, list[bytes]]:
    """Return a random slice of RANDOM_BYTES for each of `images`, with the size of a real block."""
    blocks = {}
    for key in keys:
        if key not in block_size_by_key:
            block_size_by_key[key] = len(real_encode_images(encoder, [IMAGE.pixels], [key])[key][0])
        offsets = rng.integers(0, len(RANDOM_BYTES) // 2, len(images))
        blocks[key] = [RANDOM_BYTES[offset : offset + block_size_by_key[key]] for offset in offsets]
    return blocks


def sample_descriptors(encoder: Encoder, images: Sequence[Pixels], keys: Sequence[str]) -> dict[str, list[NDArray]]:
    """Return the descriptors of IMAGE for each of `images`."""
    for key in keys:
        if key not in descriptors_by_key:
            descriptors_by_key[key] = real_sample_descriptors(encoder, [IMAGE.pixels], [key])[key]
    return {key: descriptors_by_key[key] * len(images) for key in keys}


def transform_blocks(projector: Projector, blocks: StoredBlocks) -> NDArray:
    image_count = len(next(iter(blocks.values())))
    return rng.random((image_count, projector.dimension), np.float32)


if __name__ == "__main__":
    # `patch.object` raises if a target no longer exists, whereas an assignment would silently time the real code.
    with (
        patch.object(batch_reader, "decode", lambda *_: IMAGE),
        patch.object(Encoder, "encode_images", encode_images),
        patch.object(Encoder, "sample_descriptors", sample_descriptors),
        patch.object(Projector, "transform", transform_blocks),
    ):
        sys.exit(worker.run_worker(load_settings()))
