"""Color space conversions, with the rounding that the descriptors specify."""

import numpy as np
from numpy.typing import NDArray

from lookalike_vision.backends.numba_compilation import compile_kernel
from lookalike_vision.image_types import Pixels


@compile_kernel
def convert_to_hsv(red: int, green: int, blue: int, hue_range: int) -> tuple[int, int, int]:
    """Return the hue in [0, `hue_range`), and the saturation and value in [0, 255], each rounded down."""
    red, green, blue = np.int64(red), np.int64(green), np.int64(blue)  # type: ignore[assignment]
    value = max(red, green, blue)
    chroma = value - min(red, green, blue)
    if chroma == 0:
        return 0, 0, value
    if red == value:
        sixths = green - blue + (6 * chroma if green < blue else 0)
    elif green == value:
        sixths = 2 * chroma + blue - red
    else:
        sixths = 4 * chroma + red - green
    return int(hue_range * sixths / (6 * chroma)), int(255 * chroma / value), value


def convert_to_gray(pixels: Pixels) -> NDArray[np.float64]:
    """Return the unrounded luma (height, width) of `pixels`, in [0, 255]."""
    return 0.114 * pixels[..., 2] + 0.587 * pixels[..., 1] + 0.299 * pixels[..., 0]


@compile_kernel
def convert_to_ycbcr(pixels: Pixels) -> NDArray[np.uint8]:
    """Return `pixels` as YCbCr (height, width, 3) in the BT.601 studio ranges, as MPEG-7 specifies."""
    converted = np.empty(pixels.shape, np.uint8)
    for y in range(pixels.shape[0]):
        for x in range(pixels.shape[1]):
            red, green, blue = pixels[y, x, 0], pixels[y, x, 1], pixels[y, x, 2]
            luma = (0.299 * red + 0.587 * green + 0.114 * blue) / 256
            converted[y, x, 0] = int(219 * luma + 16.5)
            converted[y, x, 1] = int(224 * 0.564 * (blue / 256 - luma) + 128.5)
            converted[y, x, 2] = int(224 * 0.713 * (red / 256 - luma) + 128.5)
    return converted
