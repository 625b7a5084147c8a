"""The Fuzzy Color and Texture Histogram (FCTH): 24 fuzzy colors for each of eight wavelet energy combinations.

Unlike in LIRE, the last row and column of tiles are included, and a strong edge does not overflow into a weak one.
"""

import math

import numpy as np
from numpy.typing import NDArray

from lookalike_vision.backends.numba_compilation import compile_kernel
from lookalike_vision.descriptors.base import Rectangles
from lookalike_vision.descriptors.color_spaces import convert_to_gray
from lookalike_vision.descriptors.fuzzy_colors import COLOR_COUNT, add_color, compute_tile_color, quantize_histograms
from lookalike_vision.descriptors.quantization import QUANTIZATION_TABLES
from lookalike_vision.image_types import Pixels
from lookalike_vision.integral_image import IntegralImage, compute_integral_image, sum_box


def compute_fcth(pixels: Pixels, patches: Rectangles) -> NDArray:
    gray_integral = compute_integral_image(convert_to_gray(pixels).astype(np.uint8))
    histograms = _compute_histograms(gray_integral, compute_integral_image(pixels), patches)
    return quantize_histograms(histograms, QUANTIZATION_TABLES["fcth_levels_ppm"])


@compile_kernel
def _compute_histograms(
    gray_integral: IntegralImage, rgb_integral: IntegralImage, patches: Rectangles
) -> NDArray[np.float64]:
    histograms = np.zeros((len(patches), 8, COLOR_COUNT))
    for patch in range(len(patches)):
        histogram = histograms[patch]
        left, top, width, height = patches[patch]
        tile_width, tile_height = max(4, width // 80 * 2), max(4, height // 80 * 2)
        for y in range(top, top + height - tile_height + 1, tile_height):
            for x in range(left, left + width - tile_width + 1, tile_width):
                color = compute_tile_color(rgb_integral, x, y, tile_width, tile_height)
                diagonal, vertical, horizontal = _compute_energy_memberships(
                    gray_integral, x, y, tile_width, tile_height
                )
                for texture in range(8):
                    weight = min(
                        diagonal if texture & 4 else 1 - diagonal,
                        vertical if texture & 2 else 1 - vertical,
                        horizontal if texture & 1 else 1 - horizontal,
                    )
                    if weight > 0:
                        add_color(histogram, texture, color, weight)
    return histograms


@compile_kernel
def _compute_energy_memberships(
    gray_integral: IntegralImage, left: int, top: int, width: int, height: int
) -> tuple[float, float, float]:
    """Return the fuzzy membership in "high energy" of a tile's diagonal, vertical and horizontal Haar details."""
    diagonal = vertical = horizontal = 0.0
    for row in range(0, 4, 2):
        y0, y1, y2 = _get_quarter_bounds(top, height, row)
        for column in range(0, 4, 2):
            x0, x1, x2 = _get_quarter_bounds(left, width, column)
            top_left = _compute_box_mean(gray_integral, x0, y0, x1, y1)
            top_right = _compute_box_mean(gray_integral, x1, y0, x2, y1)
            bottom_left = _compute_box_mean(gray_integral, x0, y1, x1, y2)
            bottom_right = _compute_box_mean(gray_integral, x1, y1, x2, y2)
            diagonal += np.floor(abs(-top_left + top_right + bottom_left - bottom_right)) ** 2
            vertical += np.floor(abs(top_left - top_right + bottom_left - bottom_right)) ** 2
            horizontal += np.floor(abs(-top_left - top_right + bottom_left + bottom_right)) ** 2
    # The ramps are those of Chatzichristofis and Boutalis, 2008.
    return _apply_ramp(diagonal, 20.0, 90.0), _apply_ramp(vertical, 20.0, 90.0), _apply_ramp(horizontal, 20.0, 80.0)


@compile_kernel
def _get_quarter_bounds(start: int, extent: int, quarter: int) -> tuple[int, int, int]:
    return start + quarter * extent // 4, start + (quarter + 1) * extent // 4, start + (quarter + 2) * extent // 4


@compile_kernel
def _compute_box_mean(gray_integral: IntegralImage, left: int, top: int, right: int, bottom: int) -> float:
    return sum_box(gray_integral, left, top, right - left, bottom - top, 0) / ((right - left) * (bottom - top))


@compile_kernel
def _apply_ramp(sum_of_squares: float, low: float, high: float) -> float:
    """Map the root mean square of four values, given as `sum_of_squares`, from [`low`, `high`] to [0, 1]."""
    return min(1.0, max(0.0, (math.sqrt(sum_of_squares / 4) - low) / (high - low)))
