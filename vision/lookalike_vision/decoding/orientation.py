"""Mapping between an image's stored pixels and the upright, full-size image, by its EXIF orientation."""

import math
from dataclasses import dataclass

from PIL import Image

from lookalike_core.box import Box
from lookalike_core.errors import InvalidRequest, UnreadableImage
from lookalike_core.limits import MAX_PIXELS, TOO_MANY_PIXELS

Corners = tuple[int, int, int, int]
"""Left, top, right and bottom, which is Pillow's form of a region."""

# EXIF orientation 1 is upright. Orientations 5 to 8 swap the width and the height.
TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class ImageGeometry:
    """An image's full (width, height) as stored, and its EXIF orientation. Construction validates the size."""

    stored_size: tuple[int, int]
    orientation: int = 1

    def __post_init__(self) -> None:
        width, height = self.stored_size
        if width * height > MAX_PIXELS:
            raise UnreadableImage(f"{width:,} x {height:,} is {TOO_MANY_PIXELS}")
        if not width or not height:
            raise UnreadableImage("the image has no pixels")

    @property
    def upright_size(self) -> tuple[int, int]:
        return self.stored_size[::-1] if self.orientation >= 5 else self.stored_size

    def apply_orientation(self, image: Image.Image) -> Image.Image:
        return (
            image.transpose(TRANSPOSE_BY_ORIENTATION[self.orientation])
            if self.orientation in TRANSPOSE_BY_ORIENTATION
            else image
        )

    def map_crop(self, crop: Box | None, size: tuple[int, int]) -> Corners:
        """Return the upright `crop` as a region of the stored pixels scaled to `size`. None is the whole image."""
        left, top, right, bottom = self._clip_crop(crop)
        width, height = self.stored_size
        if self.orientation >= 5:
            left, top, right, bottom = top, left, bottom, right
        if self.orientation in (2, 3, 7, 8):
            left, right = width - right, width - left
        if self.orientation in (3, 4, 6, 7):
            top, bottom = height - bottom, height - top
        return (
            left * size[0] // width,
            top * size[1] // height,
            math.ceil(right * size[0] / width),
            math.ceil(bottom * size[1] / height),
        )

    def get_longer_side(self, crop: Box | None, size: tuple[int, int] | None = None) -> int:
        """Return the longer side of `crop`, at full size or with the stored pixels scaled to `size`."""
        left, top, right, bottom = self.map_crop(crop, size or self.stored_size)
        return max(right - left, bottom - top)

    def _clip_crop(self, crop: Box | None) -> Corners:
        """Return `crop` clipped to the upright image. Raise InvalidRequest if they do not intersect."""
        width, height = self.upright_size
        x, y, crop_width, crop_height = crop or (0, 0, width, height)
        left, top, right, bottom = max(x, 0), max(y, 0), min(x + crop_width, width), min(y + crop_height, height)
        if left >= right or top >= bottom:
            raise InvalidRequest(
                f"The crop {x},{y},{crop_width},{crop_height} is outside the image, which is {width} x {height}. "
                "Give X,Y,W,H in pixels of the upright image."
            )
        return left, top, right, bottom
