"""Orientation assignment and a binarized SIFT descriptor.

Each of SIFT's 128 histogram values is encoded in three bits, one per threshold that it exceeds (a thermometer code).
The Hamming distance between two descriptors is then the L1 distance between their quantized histograms, and costs a
few instructions.
"""

import math

import numpy as np
from numpy.typing import NDArray

from lookalike_vision.backends.numba_compilation import compile_kernel
from lookalike_vision.verification.dog_detector import BASE_SIGMA, LEVELS_PER_OCTAVE, FloatArray

BinaryDescriptors = NDArray[np.uint64]
"""(keypoint_count, WORD_COUNT)."""

# Multiples of the histogram's mean. In photos, 60%, 40% and 20% of the values exceed them.
QUANTIZATION_THRESHOLDS = (0.2, 0.6, 1.4)
WORD_COUNT = 2 * len(QUANTIZATION_THRESHOLDS)  # 64-bit words per descriptor: 128 bits per threshold.
PATCH_SIZE = 12  # Gradient samples along each side of a descriptor's patch.
ORIENTATION_BIN_COUNT = 16


def _create_sampling_grid(size: int, spacing: float, window_sigma: float) -> FloatArray:
    """Return (3, point_count) of x, y and Gaussian weight, for `size` × `size` gradient samples.

    Positions, `spacing` and `window_sigma` are in units of the keypoint's sigma. A border of weight 0 surrounds the
    samples, for their central differences.
    """
    offsets = (np.arange(size + 2) - (size + 1) / 2) * spacing
    x, y = np.meshgrid(offsets, offsets)
    weights = np.pad(np.exp(-(x**2 + y**2) / (2 * window_sigma**2))[1:-1, 1:-1], 1)
    return np.stack([x, y, weights]).reshape(3, -1).astype(np.float32)


ORIENTATION_GRID = _create_sampling_grid(9, 1.0, 2.0)
PATCH_GRID = _create_sampling_grid(PATCH_SIZE, 1.0, 6.0)
# For each row or column of a patch: the first of the two cells that it contributes to, and the second cell's weight.
_CELL_POSITIONS = (np.arange(PATCH_SIZE) + 0.5) * 4 / PATCH_SIZE + 0.5
FIRST_CELLS, NEXT_CELL_WEIGHTS = _CELL_POSITIONS.astype(np.int32), (_CELL_POSITIONS % 1).astype(np.float32)


def mirror_descriptors(descriptors: BinaryDescriptors) -> BinaryDescriptors:
    """Convert `descriptors` to those of the mirrored image, where cell rows and orientation bins are reversed."""
    bits = np.unpackbits(descriptors.view(np.uint8), bitorder="little")
    bits = bits.reshape(-1, len(QUANTIZATION_THRESHOLDS), 4, 4, 8)
    return np.packbits(bits[:, :, ::-1, :, -np.arange(8)], bitorder="little").view(np.uint64).reshape(-1, WORD_COUNT)


@compile_kernel
def compute_descriptors(octave: FloatArray, keypoints: FloatArray) -> tuple[FloatArray, BinaryDescriptors]:
    """Return the frames and descriptors of `keypoints`, whose rows start with x, y and level in `octave`.

    Frames are (keypoint_count, 4) of x, y, sigma and orientation in radians.
    """
    frames = np.empty((len(keypoints), 4), np.float32)
    descriptors = np.zeros((len(keypoints), WORD_COUNT), np.uint64)
    orientation_buffer = np.empty((5, ORIENTATION_GRID.shape[1]), np.float32)
    patch_buffer = np.empty((5, PATCH_GRID.shape[1]), np.float32)
    for index in range(len(keypoints)):
        x, y, level = keypoints[index, 0], keypoints[index, 1], keypoints[index, 2]
        plane, sigma = octave[int(level + 0.5)], BASE_SIGMA * 2 ** (level / LEVELS_PER_OCTAVE)
        gradients = _sample_gradients(plane, x, y, sigma, 0.0, ORIENTATION_GRID, orientation_buffer)
        orientation = _find_dominant_orientation(*gradients)
        rotated_gradients = _sample_gradients(plane, x, y, sigma, orientation, PATCH_GRID, patch_buffer)
        _binarize_histograms(_compute_histograms(*rotated_gradients), descriptors[index])
        frames[index, 0], frames[index, 1], frames[index, 2], frames[index, 3] = x, y, sigma, orientation
    return frames, descriptors


@compile_kernel
def _sample_gradients(
    plane: FloatArray, x: float, y: float, sigma: float, orientation: float, grid: FloatArray, buffer: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the weighted gradient magnitudes of `plane` on `grid`, and their angles in revolutions (0 to 1).

    `grid` is scaled by `sigma`, rotated by `orientation` and centered on (`x`, `y`). Both results are views of `buffer`
    (5, point_count). They start at the grid's first inner point, and keep the row stride of the bordered grid.
    """
    xs, ys, values, magnitudes, angles = buffer[0], buffer[1], buffer[2], buffer[3], buffer[4]
    cos, sin = np.float32(sigma * math.cos(orientation)), np.float32(sigma * math.sin(orientation))
    # Coordinates stay just below the last pixel, because interpolation also reads the next row and column.
    zero, max_x, max_y = np.float32(0), np.float32(plane.shape[1] - 1.01), np.float32(plane.shape[0] - 1.01)
    for index in range(len(xs)):
        xs[index] = min(max(x + cos * grid[0, index] - sin * grid[1, index], zero), max_x)
        ys[index] = min(max(y + sin * grid[0, index] + cos * grid[1, index], zero), max_y)
    _interpolate_bilinear(plane, xs, ys, values)
    stride = int(math.sqrt(len(xs)))
    left, right, above, below = values[stride:], values[stride + 2 :], values[1:], values[2 * stride + 1 :]
    weights = grid[2, stride + 1 :]
    for index in range(len(xs) - 2 * stride - 2):
        dx, dy = right[index] - left[index], below[index] - above[index]
        magnitudes[index], angles[index] = np.sqrt(dx * dx + dy * dy) * weights[index], _approximate_angle(dx, dy)
    return magnitudes[: len(xs) - 2 * stride - 2], angles


@compile_kernel
def _interpolate_bilinear(plane: FloatArray, xs: FloatArray, ys: FloatArray, output: FloatArray) -> None:
    step = np.uint32(1)  # Unsigned indices let Numba omit its check for negative indices.
    for index in range(len(xs)):
        j, i = np.uint32(np.int32(xs[index])), np.uint32(np.int32(ys[index]))
        fraction_x, fraction_y = xs[index] - np.float32(j), ys[index] - np.float32(i)
        upper = plane[i, j] + fraction_x * (plane[i, j + step] - plane[i, j])
        lower = plane[i + step, j] + fraction_x * (plane[i + step, j + step] - plane[i + step, j])
        output[index] = upper + fraction_y * (lower - upper)


@compile_kernel
def _approximate_angle(dx: np.float32, dy: np.float32) -> np.float32:
    """Return atan2(`dy`, `dx`) in revolutions (0 to 1), from a quadratic that is accurate to a quarter of a degree."""
    slope = min(abs(dx), abs(dy)) / (max(abs(dx), abs(dy)) + np.float32(1e-6))
    angle = slope * (np.float32(0.1685) - np.float32(0.0435) * slope)
    angle = np.float32(0.25) - angle if abs(dy) > abs(dx) else angle
    angle = np.float32(0.5) - angle if dx < 0 else angle
    return np.float32(1) - angle if dy < 0 else angle


@compile_kernel
def _find_dominant_orientation(magnitudes: FloatArray, angles: FloatArray) -> float:
    """Return the peak, in radians, of the smoothed histogram of `angles` (in revolutions) weighted by `magnitudes`."""
    histogram = np.zeros(ORIENTATION_BIN_COUNT, np.float32)
    for index in range(len(magnitudes)):
        position = angles[index] * np.float32(ORIENTATION_BIN_COUNT)
        lower_bin = int(position)
        upper_weight = magnitudes[index] * (position - np.float32(lower_bin))
        histogram[lower_bin % ORIENTATION_BIN_COUNT] += magnitudes[index] - upper_weight
        histogram[(lower_bin + 1) % ORIENTATION_BIN_COUNT] += upper_weight
    smoothed = np.empty_like(histogram)
    for index in range(ORIENTATION_BIN_COUNT):
        smoothed[index] = histogram[index - 1] + 2 * histogram[index] + histogram[index + 1 - ORIENTATION_BIN_COUNT]
    peak = smoothed.argmax()
    before, after = smoothed[peak - 1], smoothed[peak + 1 - ORIENTATION_BIN_COUNT]
    offset = (after - before) / (2 * (2 * smoothed[peak] - before - after) + 1e-6)
    return (peak + offset) * 2 * math.pi / ORIENTATION_BIN_COUNT


@compile_kernel
def _compute_histograms(magnitudes: FloatArray, angles: FloatArray) -> FloatArray:
    """Return SIFT's 128 values: 4 × 4 cells of 8 orientation bins, with trilinear interpolation."""
    # A padding cell at each end makes bounds checks unnecessary.
    row_histograms = np.zeros((PATCH_SIZE, 6 * 8), np.float32)
    for column in range(PATCH_SIZE):
        cell_offset, next_weight = np.uint32(8 * FIRST_CELLS[column]), NEXT_CELL_WEIGHTS[column]
        for row in range(PATCH_SIZE):
            sample_index = row * (PATCH_SIZE + 2) + column
            magnitude, position = magnitudes[sample_index], angles[sample_index] * np.float32(8)
            lower_bin = np.int32(position)
            upper_weight = magnitude * (position - np.float32(lower_bin))
            for bin_index, weight in (
                (cell_offset + np.uint32(lower_bin & 7), magnitude - upper_weight),
                (cell_offset + np.uint32(lower_bin + 1 & 7), upper_weight),
            ):
                row_histograms[row, bin_index] += weight - weight * next_weight
                row_histograms[row, bin_index + np.uint32(8)] += weight * next_weight
    cells = np.zeros((6, 4 * 8), np.float32)
    for row in range(PATCH_SIZE):
        cell_row, next_weight = FIRST_CELLS[row], NEXT_CELL_WEIGHTS[row]
        for index in range(4 * 8):
            cells[cell_row, index] += row_histograms[row, 8 + index] * (np.float32(1) - next_weight)
            cells[cell_row + 1, index] += row_histograms[row, 8 + index] * next_weight
    return cells[1:5].ravel()


@compile_kernel
def _binarize_histograms(histograms: FloatArray, output: NDArray[np.uint64]) -> None:
    mean = histograms.mean()
    for word in range(WORD_COUNT):
        threshold, bits = QUANTIZATION_THRESHOLDS[word // 2] * mean, np.uint64(0)
        for bit in range(64):
            bits |= np.uint64(histograms[64 * (word % 2) + bit] > threshold) << np.uint64(bit)
        output[word] = bits
