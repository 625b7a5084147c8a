"""Decoding of Pillow images and NumPy arrays."""

from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from lookalike_core.box import Box
from lookalike_core.errors import InvalidRequest
from lookalike_vision.decoding import decode, decode_from_memory
from synthetic.format_samples import encode_with_orientation, encode_with_profile, make_photo
from tests.unit.decoding.pixel_difference import measure_difference

PHOTO = make_photo()
ARRAY = np.asarray(PHOTO)


@pytest.mark.parametrize(
    "data",
    [
        encode_with_orientation(PHOTO, "PNG", 6),
        encode_with_orientation(PHOTO, "TIFF", 8),
        encode_with_profile(PHOTO, "PNG", "prophoto"),
    ],
    ids=range(3),
)
def test_pillow_image_decodes_like_its_file(data):
    crop = Box(10, 20, 100, 60)
    from_memory, from_file = decode_from_memory(Image.open(BytesIO(data)), 32, crop), decode(data, 32, crop)
    assert np.array_equal(from_memory.pixels, from_file.pixels)
    assert from_memory.metadata == from_file.metadata


def test_input_image_is_not_modified():
    data = encode_with_orientation(PHOTO, "JPEG", 6)
    image, reference = Image.open(BytesIO(data)), Image.open(BytesIO(data))
    first, second = decode_from_memory(image, 24), decode_from_memory(image, 24)
    assert (image.size, image.info, image.tobytes()) == (reference.size, reference.info, reference.tobytes())
    assert np.array_equal(first.pixels, second.pixels)


def test_result_does_not_alias_input_array():
    array = ARRAY.copy()
    decode_from_memory(array, 500).pixels[:] = 0
    assert np.array_equal(array, ARRAY)


@pytest.mark.parametrize("mode", ["RGBA", "RGBa", "RGBX", "YCbCr", "HSV", "CMYK", "LAB"])
def test_in_memory_mode_is_converted(mode):
    image = PHOTO.convert("RGBA").convert(mode) if mode == "RGBa" else PHOTO.convert(mode)
    assert measure_difference(decode_from_memory(image, 48).pixels, PHOTO) < 2


@pytest.mark.parametrize(
    "array",
    [
        ARRAY,
        np.asfortranarray(ARRAY),
        ARRAY.astype(np.int64),
        ARRAY.astype(np.uint16) * 257,
        ARRAY / 255,
        ARRAY.astype(np.float16),
        np.dstack([ARRAY / 255, np.ones(ARRAY.shape[:2])]),
    ],
)
def test_color_array_is_scaled_to_8_bits(array):
    assert np.array_equal(decode_from_memory(array, 500).pixels, ARRAY)


@pytest.mark.parametrize("array", [np.ones((4, 6), bool), np.ones((4, 6, 1)), np.zeros((4, 6, 2), np.uint8)])
def test_gray_array_is_converted_to_rgb(array):
    """The two-channel `array` is fully transparent, so it is composited on white."""
    assert np.array_equal(decode_from_memory(array, 500).pixels, np.full((4, 6, 3), 255))


@pytest.mark.parametrize("array", [np.zeros(9), np.zeros((3, 64, 64)), np.zeros((0, 4)), np.array([["a"]])])
def test_invalid_array_is_rejected(array):
    with pytest.raises(InvalidRequest, match=r"not an image|no pixels"):
        decode_from_memory(array, 64)
