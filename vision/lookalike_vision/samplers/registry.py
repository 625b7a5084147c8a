"""The samplers by recipe name."""

from collections.abc import Callable

from lookalike_core.block_config import LocalBlock, Sampler
from lookalike_vision.image_types import Pixels
from lookalike_vision.samplers.dense import sample_dense_grids
from lookalike_vision.samplers.fast_hessian import detect_fast_hessian
from lookalike_vision.samplers.keypoints import Keypoints
from lookalike_vision.samplers.opencv_detectors import detect_brisk, detect_orb, detect_sift
from lookalike_vision.samplers.random_patches import sample_gaussian_patches, sample_uniform_patches

SAMPLERS: dict[Sampler, Callable[[Pixels, LocalBlock], Keypoints]] = {
    "dense": sample_dense_grids,
    "surf": detect_fast_hessian,
    "sift": detect_sift,
    "orb": detect_orb,
    "brisk": detect_brisk,
    "random": sample_uniform_patches,
    "gaussian": sample_gaussian_patches,
}


def sample_keypoints(pixels: Pixels, block: LocalBlock) -> Keypoints:
    """Return at most `block.patches` keypoints inside the image, as a deterministic function of `pixels`."""
    return SAMPLERS[block.sampler](pixels, block)
