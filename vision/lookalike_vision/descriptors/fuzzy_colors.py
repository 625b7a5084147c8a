"""The 24 fuzzy colors of CEDD and FCTH: white, gray, black, then seven hues in light, normal and dark shades."""

import numpy as np
from numpy.typing import NDArray

from lookalike_vision.backends.numba_compilation import compile_kernel
from lookalike_vision.descriptors.color_spaces import convert_to_hsv
from lookalike_vision.descriptors.quantization import find_nearest_levels
from lookalike_vision.integral_image import IntegralImage, sum_box

COLOR_COUNT = 24


def _build_memberships(input_count: int, *ramps: tuple[int, int]) -> NDArray[np.float64]:
    """Return a membership table (`input_count`, set_count).

    Each of `ramps` is an input range over which one fuzzy set's membership falls to 0 and the next set's rises to 1.
    """
    rises = [np.interp(np.arange(input_count), ramp, (0, 1)) for ramp in ramps]
    return -np.diff([np.ones(input_count), *rises, np.zeros(input_count)], axis=0).T.copy()


# The ramps are those of Chatzichristofis and Boutalis, 2008. The first and the last set of hues are both red.
HUE_MEMBERSHIPS = _build_memberships(360, (5, 10), (35, 50), (70, 85), (150, 165), (195, 205), (265, 280), (315, 330))
SATURATION_MEMBERSHIPS = _build_memberships(256, (10, 75))
VALUE_MEMBERSHIPS = _build_memberships(256, (10, 75), (180, 220))
SHADE_MEMBERSHIPS = _build_memberships(256, (68, 188))
# By hue, the index of the first of the two adjacent fuzzy sets to which the hue can belong.
LOWER_HUE_SET = np.minimum((HUE_MEMBERSHIPS > 0).argmax(1), 6)


@compile_kernel
def compute_tile_color(
    rgb_integral: IntegralImage, left: int, top: int, width: int, height: int
) -> tuple[int, int, int]:
    """Return the hue, saturation and value of a tile's mean color."""
    area = width * height
    red = int(sum_box(rgb_integral, left, top, width, height, 0) / area)
    green = int(sum_box(rgb_integral, left, top, width, height, 1) / area)
    blue = int(sum_box(rgb_integral, left, top, width, height, 2) / area)
    hue, saturation, value = convert_to_hsv(red, green, blue, 360)
    return (hue if red >= green >= blue else hue - 1), saturation, value


@compile_kernel
def add_color(histogram: NDArray[np.float64], texture: int, color: tuple[int, int, int], weight: float) -> None:
    """Add the memberships of the HSV `color`, times `weight`, to row `texture` of `histogram` (texture_count, 24)."""
    hue, saturation, value = color
    unsaturated, saturated = SATURATION_MEMBERSHIPS[saturation, 0], SATURATION_MEMBERSHIPS[saturation, 1]
    dark, medium, bright = VALUE_MEMBERSHIPS[value, 0], VALUE_MEMBERSHIPS[value, 1], VALUE_MEMBERSHIPS[value, 2]
    low_saturation, high_saturation = SHADE_MEMBERSHIPS[saturation, 0], SHADE_MEMBERSHIPS[saturation, 1]
    low_value, high_value = SHADE_MEMBERSHIPS[value, 0], SHADE_MEMBERSHIPS[value, 1]
    for hue_set in range(LOWER_HUE_SET[hue], LOWER_HUE_SET[hue] + 2):
        membership = HUE_MEMBERSHIPS[hue, hue_set]
        if membership == 0:
            continue
        histogram[texture, 0] += weight * min(membership, unsaturated, bright)
        histogram[texture, 1] += weight * min(membership, unsaturated, medium)
        black_membership = min(membership, unsaturated, dark) + min(membership, saturated, dark)
        histogram[texture, 2] += weight * black_membership
        strength = weight * (min(membership, saturated, medium) + min(membership, saturated, bright))
        light_bin = 3 + 3 * (hue_set % 7)
        histogram[texture, light_bin] += strength * min(low_saturation, high_value)
        histogram[texture, light_bin + 1] += strength * min(high_saturation, high_value)
        dark_membership = min(low_saturation, low_value) + min(high_saturation, low_value)
        histogram[texture, light_bin + 2] += strength * dark_membership


def quantize_histograms(histograms: NDArray[np.float64], levels_ppm: NDArray) -> NDArray[np.uint8]:
    """Normalize `histograms` (patch_count, texture_count, 24), and return each bin's nearest level in `levels_ppm`.

    The levels are in parts per million. An empty histogram yields zeros.
    """
    totals = histograms.sum((1, 2), keepdims=True)
    return find_nearest_levels(histograms / np.where(totals > 0, totals, 1), levels_ppm / 1e6)
