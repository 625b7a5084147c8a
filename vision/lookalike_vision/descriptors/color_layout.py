"""MPEG-7 Color Layout: the lowest frequencies of an 8×8 thumbnail, 21 of luma and 6 of each chroma."""

import numpy as np
from numpy.typing import NDArray

from lookalike_vision.descriptors.base import Rectangles
from lookalike_vision.descriptors.color_spaces import convert_to_ycbcr
from lookalike_vision.image_types import Pixels
from lookalike_vision.integral_image import compute_integral_image

# The orthonormal DCT-II, to the seven digits of MPEG-7's reference software.
DCT = np.array(
    [[float(f"{np.cos((2 * x + 1) * k * np.pi / 16) / (2 if k else 8**0.5):.7g}") for x in range(8)] for k in range(8)]
)
# The flat indices of the first 21 coefficients of an 8×8 DCT, in zigzag order.
ZIGZAG = [
    8 * (y := step if diagonal % 2 else diagonal - step) + diagonal - y
    for diagonal in range(6)
    for step in range(diagonal + 1)
]
# The quantizers are piecewise linear. Each is given as the inputs at its knots, then the outputs at its knots.
LUMA_DC_KNOTS = (0, 64, 96, 160, 192, 256), (0, 8, 16, 48, 56, 64)
CHROMA_DC_KNOTS = (64, 96, 112, 144, 160, 188), (0, 8, 16, 48, 56, 63)
AC_KNOTS = (0, 64, 128, 256), (0, 64, 96, 128)


def compute_color_layout(pixels: Pixels, patches: Rectangles) -> NDArray:
    spectra = np.floor(DCT @ _compute_thumbnails(pixels, patches) @ DCT.T + 0.499999)
    luma, blue, red = spectra.reshape(3, -1, 64)[..., ZIGZAG]
    return np.hstack(
        [
            _quantize_coefficients(luma[:, :1] // 8, LUMA_DC_KNOTS),
            _quantize_ac_coefficients(luma[:, 1:] // 2),
            _quantize_coefficients(blue[:, :1] // 8, CHROMA_DC_KNOTS),
            _quantize_ac_coefficients(blue[:, 1:6]),
            _quantize_coefficients(red[:, :1] // 8, CHROMA_DC_KNOTS),
            _quantize_ac_coefficients(red[:, 1:6]),
        ]
    )


def _compute_thumbnails(pixels: Pixels, patches: Rectangles) -> NDArray:
    """Return (3, patch_count, 8, 8): the mean YCbCr of each cell of `patches`, rounded down, or 0 if it is empty."""
    left, top, width, height = patches.T[..., None]
    rows = (top + (np.arange(9) * height + 7) // 8)[:, :, None]
    columns = (left + (np.arange(9) * width + 7) // 8)[:, None, :]
    corners = np.moveaxis(compute_integral_image(convert_to_ycbcr(pixels))[rows, columns], -1, 0)
    areas = np.diff(rows, axis=-2) * np.diff(columns)
    return np.floor(np.diff(np.diff(corners), axis=-2) / np.maximum(areas, 1))


def _quantize_coefficients(values: NDArray, knots: tuple[tuple[int, ...], tuple[int, ...]]) -> NDArray:
    return np.floor(np.interp(values, *knots))


def _quantize_ac_coefficients(coefficients: NDArray) -> NDArray:
    clamped = coefficients.clip(-256, 255)
    return (128 + np.sign(clamped) * _quantize_coefficients(np.abs(clamped), AC_KNOTS)) // 8
