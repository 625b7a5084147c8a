"""CPU kernels for the steps between matrix products. Each finishes a row while that row is in the CPU cache."""

import numpy as np
from numpy.typing import NDArray

from lookalike_vision.backends.numba_compilation import compile_vectorized_kernel

# A cubic polynomial for 2^f - 1 on [0, 1], accurate to 1e-4.
EXP2_COEFFICIENTS = np.array([0.6951786, 0.2261273, 0.0781460], np.float32)
MIN_EXPONENT = np.float32(-60)  # Negligible in a sum, yet far above the subnormal range, where arithmetic is slow.
BFLOAT16_MIN_BITS = -129  # The lowest finite bfloat16, viewed as int16.
ZERO, ONE, UINT8_MAX = np.array([0, 1, 255], np.float32)


@compile_vectorized_kernel
def quantize_rows(rows: NDArray, gains: NDArray, offsets: NDArray, norm_epsilon: float) -> NDArray:
    """Return `rows * gains + offsets`, rounded down and clipped to uint8.

    `rows` is float32 (row_count, column_count). A nonzero `norm_epsilon` applies a layer norm to it first.
    """
    row_count, column_count = rows.shape
    result = np.empty(rows.shape, np.uint8)
    for row in range(row_count):
        mean, sum_of_squares, scale = ZERO, ZERO, ONE
        if norm_epsilon:
            for column in range(column_count):
                mean += rows[row, column]
            mean /= np.float32(column_count)
            for column in range(column_count):
                sum_of_squares += (rows[row, column] - mean) * (rows[row, column] - mean)
            scale /= np.sqrt(sum_of_squares / np.float32(column_count) + np.float32(norm_epsilon))
        for column in range(column_count):
            value = (rows[row, column] - mean) * scale * gains[column] + offsets[column]
            result[row, column] = np.int32(min(max(value, ZERO), UINT8_MAX))
    return result


@compile_vectorized_kernel
def apply_softmax(rows: NDArray, valid_count: int, scale: float) -> None:
    """Replace each of `rows` by the softmax of `scale` times its first `valid_count` columns.

    `rows` holds bfloat16 values viewed as int16. The remaining columns are padding, and become almost zero.
    """
    row_count, column_count = rows.shape
    powers, exponent_scale = np.empty(column_count, np.float32), np.float32(scale / np.log(2))
    for row_index in range(row_count):
        row = rows[row_index]
        row[valid_count:] = BFLOAT16_MIN_BITS
        max_key = np.int16(-32768)
        for column in range(column_count):
            max_key = max(max_key, _toggle_sort_key(row[column]))
        max_score, total = _convert_to_float32(_toggle_sort_key(max_key)), ZERO
        for column in range(column_count):
            exponent = max((_convert_to_float32(row[column]) - max_score) * exponent_scale, MIN_EXPONENT)
            powers[column] = power = _approximate_exp2(exponent)
            total += power
        for column in range(column_count):  # Adding 0x8000 rounds the float32 to its upper 16 bits, a bfloat16.
            row[column] = np.uint32(np.float32(powers[column] / total).view(np.uint32) + 0x8000) >> 16


@compile_vectorized_kernel
def permute_rows(rows: NDArray, choices: NDArray, permutations: NDArray, signs: NDArray) -> None:
    """Replace each of `rows` by `row[permutations[choice]] * signs[choice]`, for its element of `choices`."""
    original = np.empty(rows.shape[1], rows.dtype)
    for row, choice in enumerate(choices):
        for column in range(len(original)):
            original[column] = rows[row, column]
        for column in range(len(original)):
            rows[row, column] = original[np.uint64(permutations[choice, column])] * signs[choice, column]


@compile_vectorized_kernel
def _toggle_sort_key(bits: np.int16) -> np.int16:
    """Convert bfloat16 `bits` to an integer with the same order, or back. Only an integer maximum is vectorized."""
    return np.int16(bits ^ ((bits >> 15) & 0x7FFF))


@compile_vectorized_kernel
def _convert_to_float32(bits: np.int16) -> np.float32:
    return np.uint32(np.uint32(bits) << 16).view(np.float32)


@compile_vectorized_kernel
def _approximate_exp2(exponent: np.float32) -> np.float32:
    """Return 2 ** `exponent`. Its integer part is added to the float32 exponent field, which starts at bit 23."""
    integer_part = np.floor(exponent)
    fraction = exponent - integer_part
    power = ONE + fraction * (
        EXP2_COEFFICIENTS[0] + fraction * (EXP2_COEFFICIENTS[1] + fraction * EXP2_COEFFICIENTS[2])
    )
    return np.int32(np.float32(power).view(np.int32) + (np.int32(integer_part) << 23)).view(np.float32)
