"""The decoder's output types: pixels and file metadata."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
"""Upright sRGB pixels of shape (height, width, 3)."""


@dataclass(frozen=True)
class ImageMetadata:
    """The metadata of an image file. `width` and `height` are those of the upright, full-size image."""

    width: int
    height: int
    format: str
    taken_at: datetime | None = None
    """The capture time on the camera's clock, without a time zone."""
    camera: str | None = None
    latitude: float | None = None
    longitude: float | None = None


@dataclass(frozen=True)
class DecodedImage:
    pixels: Pixels
    """May be downscaled or cropped, so its size can differ from the size in `metadata`."""
    metadata: ImageMetadata
