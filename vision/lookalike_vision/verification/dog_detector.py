"""The difference-of-Gaussians (DoG) keypoint detector (Lowe 2004), with keypoints spread over the whole image."""

import cv2
import numpy as np
from numpy.typing import NDArray

from lookalike_vision.backends.numba_compilation import compile_kernel

FloatArray = NDArray[np.float32]

LEVELS_PER_OCTAVE = 2  # One fewer than Lowe's, for speed.
BASE_SIGMA = 1.2  # The blur of an octave's first level, in that octave's pixels.
MIN_OCTAVE_SIZE = 20  # The shorter side of the coarsest octave, in pixels.
MIN_CONTRAST = 0.5  # In gray levels. It is low because a crop may contain only a faint texture.
MAX_CURVATURE_RATIO = 12.0  # An extremum with a higher ratio of principal curvatures lies on an edge.
GRID_CELL_COUNT = 8  # Cells along the longer side, in the grid that spreads the keypoints.


def build_scale_space(gray: NDArray[np.uint8]) -> list[FloatArray]:
    """Return the Gaussian pyramid of `gray`: per octave, (LEVELS_PER_OCTAVE + 3, height, width) of increasing blur."""
    sigmas = BASE_SIGMA * 2 ** (np.arange(LEVELS_PER_OCTAVE + 3) / LEVELS_PER_OCTAVE)
    incremental_sigmas = np.sqrt(np.diff(sigmas**2))
    first_level = _blur_plane(gray.astype(np.float32), BASE_SIGMA * 0.9)  # The input already has some blur.
    octaves = []
    while min(first_level.shape) >= MIN_OCTAVE_SIZE:
        octave = np.empty((LEVELS_PER_OCTAVE + 3, *first_level.shape), np.float32)
        octave[0] = first_level
        for level, sigma in enumerate(incremental_sigmas):
            _blur_plane(octave[level], sigma, octave[level + 1])
        octaves.append(octave)
        first_level = octave[LEVELS_PER_OCTAVE, ::2, ::2]
    return octaves


def _blur_plane(plane: NDArray, sigma: float, output: NDArray | None = None) -> NDArray:
    kernel_size = 2 * round(2.5 * sigma) + 1
    return cv2.GaussianBlur(plane, (kernel_size, kernel_size), sigma, output)


def detect_keypoints(octaves: list[FloatArray], max_count: int) -> list[FloatArray]:
    """Return for each of `octaves` an array (keypoint_count, 4) of x, y, level and contrast, in that octave's pixels.

    At most `max_count` keypoints are selected in total. A keypoint's priority falls with its rank within its grid
    cell, so that one highly textured region cannot supply them all.
    """
    if not octaves:
        return []
    extrema = [_find_extrema(octave) for octave in octaves]
    octave_indices = np.repeat(np.arange(len(extrema)), [len(octave_extrema) for octave_extrema in extrema])
    keypoints = np.concatenate(extrema)
    # Contrast is weighted by scale, because coarse keypoints are more robust to image edits.
    strengths = np.abs(keypoints[:, 3]) * 2 ** (octave_indices + keypoints[:, 2] / LEVELS_PER_OCTAVE)
    positions = keypoints[:, :2] * 2.0 ** octave_indices[:, None]
    columns, rows = (positions * GRID_CELL_COUNT // max(octaves[0].shape[1:])).T
    cells = rows * GRID_CELL_COUNT + columns
    order = np.lexsort((-strengths, cells))
    ranks_in_cell = np.arange(len(order)) - np.searchsorted(cells[order], cells[order])
    selected = order[np.argsort((ranks_in_cell + 1) / np.sqrt(strengths[order]), kind="stable")[:max_count]]
    return [keypoints[selected[octave_indices[selected] == index]] for index in range(len(extrema))]


@compile_kernel
def _find_extrema(octave: FloatArray) -> FloatArray:
    """Return (extremum_count, 4) of x, y, level and contrast for the DoG extrema of `octave`."""
    _, height, width = octave.shape
    extrema = np.empty((height * width // 8, 4), np.float32)
    is_peak = np.zeros(width, np.bool_)
    count = 0
    for level in range(1, LEVELS_PER_OCTAVE + 1):
        for y in range(2, height - 2):
            _mark_peaks(octave[level + 1, y - 1 : y + 2], octave[level, y - 1 : y + 2], is_peak)
            for x in range(2, width - 2):
                if is_peak[x] and count < len(extrema) and _refine_extremum(octave, level, y, x, extrema[count]):
                    count += 1
    return extrema[:count].copy()


@compile_kernel
def _mark_peaks(upper: FloatArray, lower: FloatArray, is_peak: NDArray[np.bool_]) -> None:
    """Set `is_peak` where the middle row of `upper - lower` (3, width) is an extremum among its four neighbors.

    The loop has no branches, so that it is vectorized.
    """
    for x in range(len(is_peak) - 2):
        value = upper[1, x + 1] - lower[1, x + 1]
        left, right = upper[1, x] - lower[1, x], upper[1, x + 2] - lower[1, x + 2]
        above, below = upper[0, x + 1] - lower[0, x + 1], upper[2, x + 1] - lower[2, x + 1]
        is_maximum = (value > MIN_CONTRAST) & (value > left) & (value >= right) & (value > above) & (value >= below)
        is_minimum = (value < -MIN_CONTRAST) & (value < left) & (value <= right) & (value < above) & (value <= below)
        is_peak[x + 1] = is_maximum | is_minimum


@compile_kernel
def _compute_dog(octave: FloatArray, level: int, y: int, x: int) -> float:
    return octave[level + 1, y, x] - octave[level, y, x]


@compile_kernel
def _refine_extremum(octave: FloatArray, level: int, y: int, x: int, output: FloatArray) -> bool:
    """Fit a quadratic to the peak at (`level`, `y`, `x`), and write its x, y, level and contrast to `output`.

    Return False if the peak lies on an edge, or if the extremum belongs to another level or pixel.
    """
    value = _compute_dog(octave, level, y, x)
    finer, coarser = _compute_dog(octave, level - 1, y, x), _compute_dog(octave, level + 1, y, x)
    if (value - finer) * value <= 0 or (value - coarser) * value <= 0:
        return False
    left, right = _compute_dog(octave, level, y, x - 1), _compute_dog(octave, level, y, x + 1)
    above, below = _compute_dog(octave, level, y - 1, x), _compute_dog(octave, level, y + 1, x)
    dxx, dyy = left + right - 2 * value, above + below - 2 * value
    diagonal_sum = _compute_dog(octave, level, y + 1, x + 1) + _compute_dog(octave, level, y - 1, x - 1)
    dxy = (diagonal_sum - _compute_dog(octave, level, y + 1, x - 1) - _compute_dog(octave, level, y - 1, x + 1)) / 4
    determinant = dxx * dyy - dxy * dxy
    if (dxx + dyy) ** 2 * MAX_CURVATURE_RATIO >= (MAX_CURVATURE_RATIO + 1) ** 2 * determinant:
        return False
    offset_x = (dxy * (below - above) - dyy * (right - left)) / (2 * determinant)
    offset_y = (dxy * (right - left) - dxx * (below - above)) / (2 * determinant)
    output[0], output[1] = x + offset_x, y + offset_y
    output[2] = level + (finer - coarser) / (2 * (finer + coarser - 2 * value))
    output[3] = value
    return max(abs(offset_x), abs(offset_y)) < 0.8  # Otherwise a diagonal neighbor is the extremum.
