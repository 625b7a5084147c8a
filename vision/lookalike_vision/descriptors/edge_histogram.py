"""MPEG-7 Edge Histogram: the frequency of five edge types in each of 4×4 cells.

A cell that is too small for a tile has level 0, whereas LIRE reports the highest level.
"""

import math

import numpy as np
from numpy.typing import NDArray

from lookalike_vision.backends.numba_compilation import compile_kernel
from lookalike_vision.descriptors.base import Rectangles
from lookalike_vision.descriptors.color_spaces import convert_to_ycbcr
from lookalike_vision.descriptors.edges import compute_edge_strengths
from lookalike_vision.descriptors.quantization import QUANTIZATION_TABLES, find_nearest_levels
from lookalike_vision.image_types import Pixels
from lookalike_vision.integral_image import IntegralImage, compute_integral_image, sum_box

# MPEG-7's defaults.
TARGET_TILE_COUNT = 1100
MIN_EDGE_STRENGTH = 11
NO_EDGE = 5  # The index after the five edge types.


def compute_edge_histogram(pixels: Pixels, patches: Rectangles) -> NDArray:
    counts = _count_edges(compute_integral_image(convert_to_ycbcr(pixels)[..., 0]), patches)
    fractions = counts[:, :NO_EDGE] / np.maximum(counts.sum(1, keepdims=True), 1)
    return find_nearest_levels(fractions, QUANTIZATION_TABLES["ehd_levels"]).swapaxes(1, 2)


@compile_kernel
def _count_edges(luma_integral: IntegralImage, patches: Rectangles) -> NDArray[np.int64]:
    """Return the tile counts (patch_count, 6, 16) of `patches`, by edge type including `NO_EDGE`, and by cell."""
    counts = np.zeros((len(patches), NO_EDGE + 1, 16), np.int64)
    for patch in range(len(patches)):
        left, top, width, height = patches[patch]
        half_size = max(1, int(math.sqrt(width * height / TARGET_TILE_COUNT)) // 2)
        tile_size = 2 * half_size
        for y in range(0, height - tile_size + 1, tile_size):
            for x in range(0, width - tile_size + 1, tile_size):
                cell = 4 * int(4 * y / height) + int(4 * x / width)
                counts[patch, _classify_edge(luma_integral, left + x, top + y, half_size), cell] += 1
    return counts


@compile_kernel
def _classify_edge(luma_integral: IntegralImage, x: int, y: int, half_size: int) -> int:
    scale = 1 / (half_size * half_size)
    strengths = compute_edge_strengths(
        sum_box(luma_integral, x, y, half_size, half_size, 0) * scale,
        sum_box(luma_integral, x + half_size, y, half_size, half_size, 0) * scale,
        sum_box(luma_integral, x, y + half_size, half_size, half_size, 0) * scale,
        sum_box(luma_integral, x + half_size, y + half_size, half_size, half_size, 0) * scale,
    )
    edge_type, max_strength = 0, strengths[0]
    for candidate in range(1, NO_EDGE):
        if strengths[candidate] > max_strength:
            edge_type, max_strength = candidate, strengths[candidate]
    return edge_type if max_strength >= MIN_EDGE_STRENGTH else NO_EDGE
