"""Decoding of 16-bit color that uses 12 bits or fewer. Pillow keeps only the high byte, which is nearly black."""

import logging
from typing import Any

from PIL import Image
from PIL.ExifTags import Base

from lookalike_vision.decoding.arrays import convert_array_to_image
from lookalike_vision.decoding.bit_depth import convert_16_bit_samples
from lookalike_vision.decoding.memory import reserve_memory

MAX_HIGH_BYTE = 16  # The largest high byte of a 12-bit value, after rounding.
PNG_BIT_DEPTH_OFFSET = 24
JPEG2000_SIZ_MARKER, JPEG2000_PRECISION_OFFSET = b"\xff\x4f\xff\x51", 42
PIXEL_BYTES = {"PNG": 16, "JPEG2000": 28}  # Peak memory per pixel, including the 8-bit copies.

logging.getLogger("imagecodecs").setLevel(logging.CRITICAL)


def needs_low_bits(image: Any, data: bytes) -> bool:
    """Return whether `image`, which Pillow opened from `data`, has 16-bit color and nearly empty high bytes."""
    if image.mode not in ("RGB", "RGBA", "LA"):
        return False
    match image.format:
        case "PNG":
            bit_depth = data[PNG_BIT_DEPTH_OFFSET]
        case "TIFF":
            bit_depth = max(image.tag_v2.get(Base.BitsPerSample, (1,)))
        case "JPEG2000":
            bit_depth = data[data.find(JPEG2000_SIZ_MARKER) + JPEG2000_PRECISION_OFFSET] + 1
        case _:
            return False
    if bit_depth != 16:
        return False
    channel_maxima = [high for _, high in image.getextrema()]
    has_low_bit_depth_alpha = image.mode.endswith("A") and channel_maxima.pop() <= MAX_HIGH_BYTE
    return has_low_bit_depth_alpha or max(channel_maxima) <= MAX_HIGH_BYTE


def estimate_16_bit_memory(data: bytes, format_name: str, size: tuple[int, int]) -> int:
    return len(data) + size[0] * size[1] * PIXEL_BYTES[format_name]


def decode_16_bits(data: bytes, format_name: str, size: tuple[int, int]) -> Image.Image:
    """Decode the PNG or JPEG 2000 file `data` of `size`, and scale it from its effective bit depth to 8 bits."""
    import imagecodecs

    with reserve_memory(estimate_16_bit_memory(data, format_name, size), size, format_name):
        decode = imagecodecs.png_decode if format_name == "PNG" else imagecodecs.jpeg2k_decode
        return convert_array_to_image(convert_16_bit_samples(decode(data)))
