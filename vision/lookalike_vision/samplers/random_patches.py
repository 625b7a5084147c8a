"""SIMPLE's two random samplers. The patches depend only on the image's size."""

import numpy as np

from lookalike_core.block_config import LocalBlock
from lookalike_vision.image_types import Pixels
from lookalike_vision.samplers.keypoints import Keypoints

# LIRE's patch sizes: in pixels for uniform sampling, and in quarters of the shorter side for Gaussian sampling.
PATCH_SIZES = np.array([20, 40, 64, 92, 120])
RELATIVE_PATCH_SIZES = np.array([0.5, 1, 1.6, 2.3, 3])


def sample_uniform_patches(pixels: Pixels, block: LocalBlock) -> Keypoints:
    """Return uniformly distributed patches.

    A patch that does not fit is reduced to the smallest of `PATCH_SIZES`, or to the image's shorter side if smaller.
    """
    height, width = pixels.shape[:2]
    rng = _create_rng()
    sizes = rng.choice(PATCH_SIZES, block.patches)
    sizes[sizes >= min(width, height)] = min(PATCH_SIZES[0], width, height)
    x, y = ((rng.random(block.patches) * (extent - sizes)).astype(int) + sizes // 2 for extent in (width, height))
    return Keypoints(x, y, sizes)


def sample_gaussian_patches(pixels: Pixels, block: LocalBlock) -> Keypoints:
    """Return patches normally distributed around the center, which reach the border at three standard deviations."""
    height, width = pixels.shape[:2]
    rng = _create_rng()
    sizes = np.maximum(rng.choice(RELATIVE_PATCH_SIZES, block.patches) * (min(width, height) // 4), 1).astype(int)
    image_size = np.array([[width], [height]])
    offsets = rng.standard_normal((2, block.patches)).clip(-3, 3) / 3 * (image_size - sizes) / 2
    x, y = np.maximum(np.floor(offsets + image_size // 2), sizes // 2)
    return Keypoints(x, y, sizes)


def _create_rng() -> np.random.RandomState:
    # Unlike `Generator`, `RandomState` yields the same stream in every NumPy version, so stored vectors stay valid.
    return np.random.RandomState(0)
