"""Conversion of NumPy arrays to 8-bit Pillow images."""

import math

import numpy as np
from PIL import Image

from lookalike_core.errors import InvalidRequest
from lookalike_vision.decoding.bit_depth import find_levels, scale_to_8_bits
from lookalike_vision.decoding.orientation import ImageGeometry

SUBSAMPLED_PIXELS = 4_000_000  # Leaves several samples per output pixel, so that aliasing averages out.


def choose_stride(size: tuple[int, int]) -> int:
    """Return the subsampling stride that reduces an image of `size` to at most about SUBSAMPLED_PIXELS."""
    return math.ceil(math.sqrt(math.prod(size) / SUBSAMPLED_PIXELS))


def convert_array_to_image(array: np.ndarray) -> Image.Image:
    """Return `array` (gray or RGB, with or without alpha, of any real dtype) as an 8-bit image."""
    samples = array[..., np.newaxis] if array.ndim == 2 else array
    if samples.ndim != 3 or not 1 <= samples.shape[2] <= 4 or array.dtype.kind not in "buif":
        raise InvalidRequest(
            f"An array of {array.dtype} with shape {array.shape} is not an image. "
            "Pass a numeric array of shape (height, width) or (height, width, channels), in RGB or RGBA order."
        )
    height, width, channel_count = samples.shape
    ImageGeometry((width, height))  # Validates the size before any copy is made.
    if samples.dtype != np.uint8:
        parts = np.split(samples, [-1], axis=2) if channel_count in (2, 4) else [samples]  # Alpha has its own range.
        samples = np.dstack([scale_to_8_bits(part, find_levels(part)) for part in parts])
    return Image.fromarray(samples[..., 0] if channel_count == 1 else samples)
