"""MPEG-7's five edge filters."""

import math

from lookalike_vision.backends.numba_compilation import compile_kernel

SQRT_2 = math.sqrt(2)


@compile_kernel
def compute_edge_strengths(
    top_left: float, top_right: float, bottom_left: float, bottom_right: float
) -> tuple[float, float, float, float, float]:
    """Return the vertical, horizontal, 45°, 135° and non-directional responses to a tile's four quadrant means."""
    return (
        abs(top_left - top_right + bottom_left - bottom_right),
        abs(top_left + top_right - bottom_left - bottom_right),
        abs(top_left * SQRT_2 - bottom_right * SQRT_2),
        abs(top_right * SQRT_2 - bottom_left * SQRT_2),
        abs(2 * top_left - 2 * top_right - 2 * bottom_left + 2 * bottom_right),
    )
