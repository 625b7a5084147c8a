"""Integral images, which give the sum over any rectangle in four lookups."""

import cv2
import numpy as np
from numpy.typing import NDArray

from lookalike_vision.backends.numba_compilation import compile_kernel

IntegralImage = NDArray[np.float64]
"""(height + 1, width + 1, channels): the sum of all pixels above and to the left. Exact at any image size."""


def compute_integral_image(image: NDArray) -> IntegralImage:
    return np.atleast_3d(cv2.integral(image, sdepth=cv2.CV_64F))


@compile_kernel
def sum_box(integral: IntegralImage, left: int, top: int, width: int, height: int, channel: int) -> float:
    right, bottom = left + width, top + height
    return (
        integral[bottom, right, channel]
        - integral[bottom, left, channel]
        - integral[top, right, channel]
        + integral[top, left, channel]
    )
