"""The contract of all extractors. It covers every extractor that `block_config` or the registry names."""

import numpy as np
import pytest
import torch

from lookalike_core.block_config import LocalBlock, NetworkBlock
from lookalike_vision.batching import resize_image
from lookalike_vision.extractors.registry import get_cached_extractor
from tests.support.image_factory import create_photo
from tests.unit.vision.blocks import BLOCKS

BATCHED_BLOCK_NAMES = ["dense-surf", "turned-surf", "dense-color_names"]
BATCHED_BLOCK_NAMES += [name for name, block in BLOCKS.items() if isinstance(block, NetworkBlock)]


@pytest.fixture(params=BLOCKS)
def extractor(request):
    return get_cached_extractor(BLOCKS[request.param], torch.device("cpu"))


def extract_batch(extractor, *images):
    size = extractor.get_input_size(*images[0].shape[1::-1])
    with torch.inference_mode():
        return extractor.extract_descriptors(
            torch.from_numpy(np.array([resize_image(pixels, size) for pixels in images]))
        )


def test_descriptors_are_deterministic_and_differ_between_photos(extractor):
    first, second = np.asarray(create_photo(1)), np.asarray(create_photo(2))
    descriptors = extract_batch(extractor, first)
    other_descriptors = extract_batch(extractor, second)

    assert descriptors.dtype == torch.float32
    assert descriptors.shape[::2] == (1, extractor.dimension)
    assert descriptors.shape[1] >= 1 if isinstance(extractor.block, LocalBlock) else descriptors.shape[1] == 1
    assert descriptors.half().isfinite().all()
    assert torch.equal(extract_batch(extractor, first), descriptors)
    assert not torch.equal(other_descriptors, descriptors)


@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (900, 3), (17, 17), (120, 160)])
def test_tiny_and_flat_images_yield_finite_descriptors(extractor, shape):
    for pixels in np.zeros((*shape, 3), np.uint8), np.random.default_rng(0).integers(256, size=(*shape, 3), dtype="u1"):
        descriptors = extract_batch(extractor, pixels)
        assert descriptors.shape[::2] == (1, extractor.dimension)
        assert descriptors.isfinite().all()


@pytest.mark.parametrize("name", BATCHED_BLOCK_NAMES)
def test_descriptors_do_not_depend_on_batch(name):
    extractor = get_cached_extractor(BLOCKS[name], torch.device("cpu"))
    pixels = np.asarray(create_photo(1))
    unbatched = extract_batch(extractor, pixels)[0]
    batched = extract_batch(extractor, np.full_like(pixels, 255), pixels, np.asarray(create_photo(2)))[1]
    assert torch.cosine_similarity(unbatched.flatten(), batched.flatten(), dim=0) > 0.998
