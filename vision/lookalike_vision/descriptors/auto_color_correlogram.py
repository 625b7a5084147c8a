"""The Auto Color Correlogram: for 64 colors, how often the pixels at distances 1 to 4 have the same color.

Counts are integers, whereas LIRE's float32 counts saturate. Each pixel is compared with its neighbors once, giving one
bit per neighbor. A patch then masks the neighbors outside it and counts the set bits.
"""

import numpy as np
from numpy.typing import NDArray

from lookalike_vision.backends.numba_compilation import compile_kernel
from lookalike_vision.descriptors.base import Rectangles
from lookalike_vision.descriptors.color_spaces import convert_to_hsv
from lookalike_vision.descriptors.histograms import count_bins
from lookalike_vision.image_types import Pixels

COLOR_COUNT = 64
MAX_DISTANCE = 4
OFFSETS = range(-MAX_DISTANCE, MAX_DISTANCE + 1)
# A ring is the 8 * d offsets (dy, dx) at Chebyshev distance d. Matching is symmetric, so half of each ring suffices.
HALF_RINGS = [
    [(dy, dx) for dy in OFFSETS for dx in OFFSETS if max(abs(dy), abs(dx)) == distance and (dy, dx) > (0, 0)]
    for distance in range(1, MAX_DISTANCE + 1)
]
# Indexed by (bottom margin, left margin, right margin, ring): the bits of the offsets that stay within the margins.
INSIDE_MASKS = np.array(
    [
        sum(1 << bit for bit, (dy, dx) in enumerate(ring) if dy <= bottom_margin and -left_margin <= dx <= right_margin)
        for bottom_margin, left_margin, right_margin in np.ndindex(MAX_DISTANCE + 1, MAX_DISTANCE + 1, MAX_DISTANCE + 1)
        for ring in HALF_RINGS
    ],
    np.uint16,
).reshape(MAX_DISTANCE + 1, MAX_DISTANCE + 1, MAX_DISTANCE + 1, MAX_DISTANCE)
POPCOUNT = np.bitwise_count(np.arange(1 << 16))


def compute_auto_color_correlogram(pixels: Pixels, patches: Rectangles) -> NDArray:
    colors = _quantize_colors(pixels)
    match_counts = 2 * _count_pairs(colors, _match_neighbors(colors), patches)
    neighbor_counts = count_bins(colors, patches, COLOR_COUNT)[..., None] * 8 * np.arange(1, MAX_DISTANCE + 1)
    return 16 * match_counts // np.maximum(neighbor_counts, 1)


@compile_kernel
def _quantize_colors(pixels: Pixels) -> NDArray[np.uint8]:
    colors = np.empty(pixels.shape[:2], np.uint8)
    for y in range(pixels.shape[0]):
        for x in range(pixels.shape[1]):
            hue, saturation, value = convert_to_hsv(pixels[y, x, 0], pixels[y, x, 1], pixels[y, x, 2], 8)
            colors[y, x] = 8 * hue + 2 * (saturation // 64) + value // 128
    return colors


def _match_neighbors(colors: NDArray[np.uint8]) -> NDArray[np.uint16]:
    """Return (height, width, ring_count) bit masks of the half-ring offsets at which `colors` has the same value."""
    height, width = colors.shape
    padded = np.pad(colors, MAX_DISTANCE)
    matches = np.zeros((MAX_DISTANCE, height, width), np.uint16)
    for bits, ring in zip(matches, HALF_RINGS, strict=True):
        for bit, (dy, dx) in enumerate(ring):
            bits |= (padded[MAX_DISTANCE + dy :, MAX_DISTANCE + dx :][:height, :width] == colors) * np.uint16(1 << bit)
    return np.stack(list(matches), axis=-1)


@compile_kernel
def _count_pairs(colors: NDArray[np.uint8], matches: NDArray[np.uint16], patches: Rectangles) -> NDArray[np.int64]:
    pair_counts = np.zeros((len(patches), COLOR_COUNT, MAX_DISTANCE), np.int64)
    for patch in range(len(patches)):
        left, top, width, height = patches[patch]
        for y in range(top, top + height):
            bottom_margin = min(top + height - 1 - y, MAX_DISTANCE)
            for x in range(left, left + width):
                left_margin, right_margin = min(x - left, MAX_DISTANCE), min(left + width - 1 - x, MAX_DISTANCE)
                color = colors[y, x]
                for ring in range(MAX_DISTANCE):
                    mask = INSIDE_MASKS[bottom_margin, left_margin, right_margin, ring]
                    pair_counts[patch, color, ring] += POPCOUNT[matches[y, x, ring] & mask]
    return pair_counts
