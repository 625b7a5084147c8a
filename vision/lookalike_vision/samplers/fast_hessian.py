"""SURF's Fast-Hessian detector, after Bay, Ess, Tuytelaars and Van Gool, 2008."""

import cv2
import numpy as np
from numpy.typing import NDArray

from lookalike_core.block_config import LocalBlock
from lookalike_vision.backends.numba_compilation import compile_kernel
from lookalike_vision.image_types import Pixels
from lookalike_vision.integral_image import IntegralImage, compute_integral_image, sum_box
from lookalike_vision.samplers.keypoints import Keypoints

OCTAVE_COUNT = 4
# SIMPLE's threshold of 500 assumes filter responses that are divided by the lobe area, which is 15 in the 9×9 filter.
# This module divides them by the filter area, 81.
MIN_RESPONSE = 500 * (15 / 81) ** 2
# The 9×9 filter corresponds to scale 1.2, and the descriptor window is 20 times the scale.
MAGNIFICATION = 20 * 1.2 / 9
UNIT_OFFSETS = np.eye(3, dtype=int)


def detect_fast_hessian(pixels: Pixels, block: LocalBlock) -> Keypoints:
    """Return the `block.patches` strongest blobs, upright. A keypoint's size is that of its strongest filter."""
    integral = compute_integral_image(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))
    peaks = np.hstack([_find_peaks(integral, octave) for octave in range(OCTAVE_COUNT)])
    _, x, y, size = peaks[:, np.argsort(-peaks[0], kind="stable")[: block.patches]]
    return Keypoints(x, y, size, MAGNIFICATION)


def _find_peaks(integral: IntegralImage, octave: int) -> NDArray:
    """Return the response, x, y and size (4, peak_count) of the scale-space maxima in `octave`."""
    step = 2**octave
    # The filter sizes are 9, 15, 21, 27 in the first octave, 15, 27, 39, 51 in the second, and so on.
    responses = np.stack([_compute_determinants(integral, 3 + 6 * step * layer, step) for layer in range(1, 5)])
    indices = np.argwhere(_compute_peak_mask(responses))
    center = responses[*indices.T]
    before, after = (np.stack([responses[*(indices + sign * axis).T] for axis in UNIT_OFFSETS]) for sign in (-1, 1))
    # Refine each coordinate to the vertex of the parabola through three responses.
    layer, row, column = indices.T + (after - before) / (2 * (2 * center - before - after))
    return np.stack([center, column * step, row * step, 3 + 6 * step * (layer + 1)])


@compile_kernel
def _compute_determinants(integral: IntegralImage, filter_size: int, step: int) -> NDArray[np.float64]:
    """Return the determinant of the Hessian for `filter_size`, at every `step`-th pixel.

    It is infinite where the filter extends past the image, so that no adjacent sample is a maximum.
    """
    height, width = integral.shape[0] - 1, integral.shape[1] - 1
    responses = np.full(((height + step - 1) // step, (width + step - 1) // step), np.inf)
    lobe, radius = filter_size // 3, filter_size // 2
    lobe_width = 2 * lobe - 1
    first_index = (radius + step - 1) // step
    for row in range(first_index, (height - radius + step - 1) // step):
        for column in range(first_index, (width - radius + step - 1) // step):
            x, y = column * step, row * step
            dxx = sum_box(integral, x - radius, y - lobe + 1, filter_size, lobe_width, 0)
            dxx -= 3 * sum_box(integral, x - lobe // 2, y - lobe + 1, lobe, lobe_width, 0)
            dyy = sum_box(integral, x - lobe + 1, y - radius, lobe_width, filter_size, 0)
            dyy -= 3 * sum_box(integral, x - lobe + 1, y - lobe // 2, lobe_width, lobe, 0)
            dxy = sum_box(integral, x - lobe, y - lobe, lobe, lobe, 0) + sum_box(integral, x + 1, y + 1, lobe, lobe, 0)
            dxy -= sum_box(integral, x + 1, y - lobe, lobe, lobe, 0) + sum_box(integral, x - lobe, y + 1, lobe, lobe, 0)
            # The weight 0.9 corrects the box approximation of the Gaussian derivatives (Bay et al.).
            responses[row, column] = (dxx * dyy - (0.9 * dxy) ** 2) / filter_size**4
    return responses


@compile_kernel
def _compute_peak_mask(responses: NDArray[np.float64]) -> NDArray[np.bool_]:
    layer_count, row_count, column_count = responses.shape
    peaks = np.zeros(responses.shape, np.bool_)
    for layer in range(1, layer_count - 1):
        for row in range(1, row_count - 1):
            for column in range(1, column_count - 1):
                if MIN_RESPONSE < responses[layer, row, column] < np.inf:
                    peaks[layer, row, column] = _is_local_maximum(responses, layer, row, column)
    return peaks


@compile_kernel
def _is_local_maximum(responses: NDArray[np.float64], layer: int, row: int, column: int) -> bool:
    """Compare a response with its 26 neighbors. The first of equal responses wins, so a blob is detected once."""
    response = responses[layer, row, column]
    for index in range(27):
        neighbor = responses[layer + index // 9 - 1, row + index // 3 % 3 - 1, column + index % 3 - 1]
        if neighbor > response or (neighbor == response and index < 13):  # Index 13 is the center.
            return False
    return True
