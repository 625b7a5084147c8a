"""MPEG-7 Scalable Color: the Haar transform of an HSV histogram, with all 256 bins (LIRE's default keeps 64)."""

import numpy as np
from numpy.typing import NDArray

from lookalike_vision.backends.numba_compilation import compile_kernel
from lookalike_vision.descriptors.base import Rectangles
from lookalike_vision.descriptors.color_spaces import convert_to_hsv
from lookalike_vision.descriptors.histograms import count_bins
from lookalike_vision.descriptors.quantization import QUANTIZATION_TABLES
from lookalike_vision.image_types import Pixels

BIN_INDICES = np.arange(256)
# The bit of the bin index that each level of the Haar transform merges.
HAAR_BITS = (1, 16, 64, 2, 32, 128, 4, 8)
# The 16 coarsest coefficients, then the differences of the first four levels, from the last to the first.
COARSE_TO_FINE = np.argsort(np.select([BIN_INDICES & bit > 0 for bit in HAAR_BITS[:4]], [4, 3, 2, 1]), kind="stable")
# MPEG-7's nonlinear map from a bin's 11-bit fraction to a 4-bit code.
FOUR_BIT_CODES = np.minimum(15, 15 * (np.arange(2048) / 818.8) ** 0.4 + 0.5).astype(np.int16)


def compute_scalable_color(pixels: Pixels, patches: Rectangles) -> NDArray:
    fractions = count_bins(_compute_bin_indices(pixels), patches, 256) / patches[:, 2:].prod(1, keepdims=True)
    values = FOUR_BIT_CODES[(2047 * fractions + 0.49999).astype(np.intp)]
    sum_indices = BIN_INDICES
    for bit in HAAR_BITS:
        sum_indices = sum_indices[sum_indices & bit == 0]
        first, second = values[:, sum_indices], values[:, sum_indices + bit]
        values[:, sum_indices], values[:, sum_indices + bit] = first + second, second - first
    limits = QUANTIZATION_TABLES["scd_limit"]
    return np.clip(values[:, COARSE_TO_FINE] - QUANTIZATION_TABLES["scd_offset"], -limits, limits)


@compile_kernel
def _compute_bin_indices(pixels: Pixels) -> NDArray[np.uint8]:
    bins = np.empty(pixels.shape[:2], np.uint8)
    for y in range(pixels.shape[0]):
        for x in range(pixels.shape[1]):
            red, green, blue = pixels[y, x, 0], pixels[y, x, 1], pixels[y, x, 2]
            hue, saturation, value = convert_to_hsv(red, green, blue, 255)
            if red > green == blue:
                hue = 255
            bins[y, x] = hue // 16 + 16 * (saturation // 64) + 64 * (value // 64)
    return bins
