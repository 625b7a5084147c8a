"""The Color and Edge Directivity Descriptor (CEDD): 24 fuzzy colors for each of six edge types.

The tiles cover the whole patch, whereas LIRE stops after 20 or 40 tiles per side.
"""

import numpy as np
from numpy.typing import NDArray

from lookalike_vision.backends.numba_compilation import compile_kernel
from lookalike_vision.descriptors.base import Rectangles
from lookalike_vision.descriptors.color_spaces import convert_to_gray
from lookalike_vision.descriptors.edges import compute_edge_strengths
from lookalike_vision.descriptors.fuzzy_colors import COLOR_COUNT, add_color, compute_tile_color, quantize_histograms
from lookalike_vision.descriptors.quantization import QUANTIZATION_TABLES
from lookalike_vision.image_types import Pixels
from lookalike_vision.integral_image import IntegralImage, compute_integral_image

# From Chatzichristofis and Boutalis, 2008. A texture is an edge type, and texture 0 is no edge.
MIN_EDGE_STRENGTH = 14
# For each result of `compute_edge_strengths`: its texture, and the fraction of the maximum that it must exceed.
EDGE_TEXTURES = np.array([3, 2, 4, 5, 1])
EDGE_THRESHOLDS = np.array([0.98, 0.98, 0.98, 0.98, 0.68])


def compute_cedd(pixels: Pixels, patches: Rectangles) -> NDArray:
    histograms = _compute_histograms(convert_to_gray(pixels), compute_integral_image(pixels), patches)
    return quantize_histograms(histograms, QUANTIZATION_TABLES["cedd_levels_ppm"])


@compile_kernel
def _compute_histograms(
    gray: NDArray[np.float64], rgb_integral: IntegralImage, patches: Rectangles
) -> NDArray[np.float64]:
    histograms = np.zeros((len(patches), 6, COLOR_COUNT))
    for patch in range(len(patches)):
        histogram = histograms[patch]
        left, top, width, height = patches[patch]
        half_width, half_height = _get_quadrant_size(width, height)
        for y in range(top, top + height - 2 * half_height + 1, 2 * half_height):
            for x in range(left, left + width - 2 * half_width + 1, 2 * half_width):
                color = compute_tile_color(rgb_integral, x, y, 2 * half_width, 2 * half_height)
                strengths = compute_edge_strengths(
                    _compute_quadrant_mean(gray, x, y, half_width, half_height),
                    _compute_quadrant_mean(gray, x + half_width, y, half_width, half_height),
                    _compute_quadrant_mean(gray, x, y + half_height, half_width, half_height),
                    _compute_quadrant_mean(gray, x + half_width, y + half_height, half_width, half_height),
                )
                max_strength = max(strengths)
                if max_strength < MIN_EDGE_STRENGTH:
                    add_color(histogram, 0, color, 1.0)
                    continue
                for edge in range(5):
                    if strengths[edge] / max_strength > EDGE_THRESHOLDS[edge]:
                        add_color(histogram, EDGE_TEXTURES[edge], color, 1.0)
    return histograms


@compile_kernel
def _get_quadrant_size(width: int, height: int) -> tuple[int, int]:
    if min(width, height) < 40:
        return 1, 1
    quadrant_count = 80 if min(width, height) >= 80 else 40
    return width // quadrant_count, height // quadrant_count


@compile_kernel
def _compute_quadrant_mean(gray: NDArray[np.float64], left: int, top: int, width: int, height: int) -> float:
    # The descriptor is defined by this order of additions: an integral image would round some means differently.
    total = 0.0
    for y in range(top, top + height):
        for x in range(left, left + width):
            total += gray[y, x]
    return np.floor(total * (1 / (width * height)))
