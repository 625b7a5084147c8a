"""The result type of all samplers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lookalike_vision.descriptors.base import Rectangles


@dataclass(frozen=True)
class Keypoints:
    """Image locations, one per element of each array. Pixel centers have integer coordinates."""

    x: NDArray
    y: NDArray
    size: NDArray
    """The side of the square that a patch descriptor reads."""
    magnification: float = 1.0
    """The ratio of the window of a SURF, SIFT, ORB or BRISK descriptor to `size`."""
    angle: NDArray | None = None
    """Degrees, clockwise as in OpenCV. None means upright."""

    def __len__(self) -> int:
        return len(self.x)

    @property
    def window_size(self) -> NDArray:
        return self.size * self.magnification

    def get_patches(self, width: int, height: int) -> Rectangles:
        """Return each keypoint's axis-aligned square, clipped to an image of `width` by `height` pixels."""
        sizes = np.maximum(self.size.astype(np.int64), 1)[:, None]
        corners = (np.column_stack([self.x, self.y]) - sizes // 2).astype(np.int64)
        clipped_corners = corners.clip(0, (width - 1, height - 1))
        return np.hstack(
            [clipped_corners, (corners + sizes).clip(clipped_corners + 1, (width, height)) - clipped_corners]
        )
