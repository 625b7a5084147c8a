"""The Opponent Histogram: 4×4×4 bins of red-green, yellow-blue and intensity, relative to the largest bin."""

import numpy as np
from numpy.typing import NDArray

from lookalike_vision.descriptors.base import Rectangles
from lookalike_vision.descriptors.histograms import count_bins
from lookalike_vision.image_types import Pixels

BORDER_INSET = np.array([1, 1, -2, -2])  # Added to a rectangle, it removes a one-pixel border, as LIRE does.


def compute_opponent_histogram(pixels: Pixels, patches: Rectangles) -> NDArray:
    red, green, blue = np.moveaxis(pixels, -1, 0).astype(np.int16, order="C")
    # Each channel is shifted to start at 0, and quantized to four levels over its full range.
    red_green = _quantize_channel(red - green + 255, 510)
    yellow_blue = _quantize_channel(red + green - 2 * blue + 510, 1020)
    intensity = _quantize_channel(red + green + blue, 765)
    counts = count_bins(red_green + 4 * yellow_blue + 16 * intensity, patches + BORDER_INSET, 64)
    return np.floor(127 * (counts / counts.max(1, keepdims=True, initial=1)))


def _quantize_channel(values: NDArray, max_value: int) -> NDArray[np.uint8]:
    return np.minimum(4 * values // max_value, 3).astype(np.uint8)
