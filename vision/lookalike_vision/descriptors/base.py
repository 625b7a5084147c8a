"""The interface of a patch descriptor, with the input validation that all of them share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lookalike_vision.image_types import Pixels

Rectangles = NDArray[np.int64]
"""(patch_count, 4): the left, top, width and height of each patch, in pixels."""


@dataclass(frozen=True)
class Descriptor:
    dimension: int
    compute_descriptors: Callable[[Pixels, Rectangles], NDArray]

    def describe_patches(self, pixels: Pixels, patches: Rectangles) -> NDArray[np.float32]:
        """Return (patch_count, dimension) descriptors. Each of `patches` must be non-empty and inside `pixels`."""
        patches = np.ascontiguousarray(patches, np.int64)
        corners, sizes = patches[:, :2], patches[:, 2:]
        height, width = pixels.shape[:2]
        # The compiled kernels do not check array bounds.
        if (corners < 0).any() or (sizes < 1).any() or (sizes > (width, height) - corners).any():
            raise ValueError(f"A patch is empty or extends outside the {width}×{height} image. Clip `patches` first.")
        # A single memory layout, so that each kernel is compiled once.
        pixels = np.require(pixels, np.uint8, ["C", "W"])
        return self.compute_descriptors(pixels, patches).reshape(len(patches), self.dimension).astype(np.float32)
