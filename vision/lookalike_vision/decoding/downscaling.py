"""Downscaling of a region to an opaque 8-bit image, without a full-size intermediate copy."""

import math
from collections.abc import Callable

import numpy as np
from PIL import Image

from lookalike_core.box import Box
from lookalike_vision.decoding.bit_depth import HIGH_BIT_DEPTH_MODES, find_image_levels, scale_to_8_bits
from lookalike_vision.decoding.color_conversion import flatten_alpha
from lookalike_vision.decoding.orientation import Corners, ImageGeometry
from lookalike_vision.decoding.transparency import choose_background

DIRECTLY_REDUCIBLE_MODES = ("L", "RGB", "CMYK", "LAB")
TILE_SIZE = 1024


def request_reduced_decoding(image: Image.Image, geometry: ImageGeometry, max_size: int, crop: Box | None) -> None:
    """Configure the unloaded `image` to decode at the lowest sufficient resolution.

    The longer side of `crop` stays at least `max_size`. JPEG can decode at down to 1/8 scale, and HEIF may contain a
    thumbnail.
    """
    factor = geometry.get_longer_side(crop, image.size) // max_size
    if factor < 2:
        return
    if image.format == "HEIF":
        image.draft(None, (math.ceil(image.width / factor), math.ceil(image.height / factor)))
    else:
        image.draft(None, (max(image.width // factor, 1), max(image.height // factor, 1)))


def downscale_region(image: Image.Image, geometry: ImageGeometry, max_size: int, crop: Box | None) -> Image.Image:
    """Return `crop` of `image`, reduced by the largest integer factor that keeps its longer side >= `max_size`.

    The result is in the stored orientation, and in one of DIRECTLY_REDUCIBLE_MODES.
    """
    image.load()
    region = geometry.map_crop(crop, image.size)
    factor = max(geometry.get_longer_side(crop, image.size) // max_size, 1)
    if image.mode in HIGH_BIT_DEPTH_MODES:
        levels = find_image_levels(image)
        return _convert_by_tiles(
            image, region, factor, lambda tile: Image.fromarray(scale_to_8_bits(np.asarray(tile), levels))
        )
    if image.mode in DIRECTLY_REDUCIBLE_MODES and not image.has_transparency_data:
        return image.reduce(factor, region)
    background = choose_background(image)
    return _convert_by_tiles(image, region, factor, lambda tile: flatten_alpha(tile, background))


def _convert_by_tiles(
    image: Image.Image, region: Corners, factor: int, convert: Callable[[Image.Image], Image.Image]
) -> Image.Image:
    """Apply `convert` to each tile in `region` of `image`, reduce it by `factor`, and assemble the tiles."""
    left, top, right, bottom = region
    step = factor * math.ceil(TILE_SIZE / factor)
    mode = convert(image.crop((0, 0, 1, 1))).mode
    downscaled = Image.new(mode, (math.ceil((right - left) / factor), math.ceil((bottom - top) / factor)))
    for y in range(top, bottom, step):
        for x in range(left, right, step):
            tile = convert(image.crop((x, y, min(x + step, right), min(y + step, bottom))))
            downscaled.paste(tile.reduce(factor), ((x - left) // factor, (y - top) // factor))
    return downscaled
