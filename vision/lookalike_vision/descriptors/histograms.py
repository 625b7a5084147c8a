"""Per-patch histograms of an image of bin indices."""

import numpy as np
from numpy.typing import NDArray

from lookalike_vision.backends.numba_compilation import compile_kernel
from lookalike_vision.descriptors.base import Rectangles


@compile_kernel
def count_bins(bins: NDArray[np.uint8], patches: Rectangles, bin_count: int) -> NDArray[np.int64]:
    """Return the histograms (patch_count, `bin_count`) of `bins` (height, width). An empty patch yields zeros."""
    counts = np.zeros((len(patches), bin_count), np.int64)
    for patch in range(len(patches)):
        left, top, width, height = patches[patch]
        for y in range(top, top + height):
            for x in range(left, left + width):
                counts[patch, bins[y, x]] += 1
    return counts
