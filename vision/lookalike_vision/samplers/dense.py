"""Samples patches on regular grids."""

import math

import numpy as np
from numpy.typing import NDArray

from lookalike_core.block_config import LocalBlock
from lookalike_vision.image_types import Pixels
from lookalike_vision.samplers.keypoints import Keypoints

CELLS_PER_SIDE = 4  # The number of cells along one side of a SURF or SIFT descriptor.


def sample_dense_grids(pixels: Pixels, block: LocalBlock) -> Keypoints:
    """Return one grid for each of `block.scales`, with `block.patches` divided equally among them."""
    height, width = pixels.shape[:2]
    scales = block.scales[: block.patches]
    grids = [
        _create_grid(width, height, min(CELLS_PER_SIDE * scale, width, height), block.patches // len(scales))
        for scale in scales
    ]
    x, y, size = np.hstack(grids)
    return Keypoints(x, y, size)


def _create_grid(width: int, height: int, size: int, max_count: int) -> NDArray:
    """Return the x, y and size (3, patch_count) of up to `max_count` squares of `size`, spread over the image."""
    x_position_count, y_position_count = width - size + 1, height - size + 1
    isotropic_column_count = round(math.sqrt(max_count * x_position_count / y_position_count))
    column_count = max(1, min(isotropic_column_count, x_position_count, max_count))
    row_count = min(max_count // column_count, y_position_count)
    x, y = np.meshgrid(
        _space_evenly(column_count, x_position_count) + size // 2,
        _space_evenly(row_count, y_position_count) + size // 2,
    )
    return np.stack([x.ravel(), y.ravel(), np.full(x.size, size)])


def _space_evenly(count: int, position_count: int) -> NDArray:
    return (2 * np.arange(count) + 1) * position_count // (2 * count)
