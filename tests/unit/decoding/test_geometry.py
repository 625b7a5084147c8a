"""Orientation, cropping, output size and size limits."""

import random
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

from lookalike_core.box import Box
from lookalike_core.errors import InvalidRequest, UnreadableImage
from lookalike_core.limits import MAX_PIXELS
from lookalike_vision.decoding import decode, decoder, downscaling
from synthetic.format_samples import STORAGE_TRANSFORMS, encode_dng, encode_image, encode_with_orientation, make_photo
from tests.unit.decoding.pixel_difference import measure_difference

PHOTO = make_photo()


def encode_rotated_photo(format_name, orientation):
    if format_name != "RAW":
        return encode_with_orientation(PHOTO, format_name, orientation)
    stored_image = Image.fromarray(STORAGE_TRANSFORMS[orientation](np.asarray(PHOTO)))
    return encode_dng(stored_image, stored_image, orientation)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format_name", ["JPEG", "WEBP", "TIFF", "PNG", "HEIF", "AVIF", "JXL", "PSD", "RAW"])
def test_pixels_sizes_and_crops_are_upright(format_name, orientation):
    data = encode_rotated_photo(format_name, orientation)
    uncropped, cropped = decode(data, 48), decode(data, 48, Box(16, 8, 96, 48))
    assert uncropped.pixels.shape == (32, 48, 3)
    assert measure_difference(uncropped.pixels, PHOTO) < 3
    assert cropped.pixels.shape == (24, 48, 3)
    assert measure_difference(cropped.pixels, PHOTO.crop((16, 8, 112, 56))) < 3
    assert cropped.metadata == uncropped.metadata
    assert (uncropped.metadata.width, uncropped.metadata.height) == PHOTO.size


@pytest.mark.parametrize("format_name", ["JPEG", "BMP"])
def test_output_size_is_between_max_size_and_its_double(format_name):
    random_int = random.Random(0).randint
    for _ in range(200):
        width, height, max_size = random_int(1, 500), random_int(1, 500), random_int(1, 120)
        x, y = random_int(0, width - 1), random_int(0, height - 1)
        crop = Box(x, y, random_int(1, width - x), random_int(1, height - y)) if random_int(0, 1) else None
        longer_side = max(crop[2:] if crop else (width, height))
        actual_size = max(
            decode(encode_image(Image.new("L", (width, height)), format_name), max_size, crop).pixels.shape[:2]
        )
        if longer_side <= max_size:
            assert actual_size == longer_side, (width, height, max_size, crop)
        else:
            assert max_size <= actual_size <= 2 * max_size, (width, height, max_size, crop)


def test_tiled_conversion_equals_untiled(monkeypatch):
    monkeypatch.setattr(downscaling, "TILE_SIZE", 16)
    crop = Box(7, 5, 170, 111)
    tiled, untiled = (decode(encode_image(PHOTO.convert(mode), "PNG"), 30, crop).pixels for mode in ("RGBA", "RGB"))
    assert np.array_equal(tiled, untiled)


def test_crop_is_clipped_to_image():
    pixels = decode(encode_image(PHOTO, "PNG"), 500, Box(-10, 100, 50, 1000)).pixels
    assert np.array_equal(pixels, np.asarray(PHOTO)[100:, :40])


@pytest.mark.parametrize("crop", [Box(192, 0, 5, 5), Box(-5, 0, 5, 5), Box(0, 0, 0, 5), Box(9, 9, 5, -5)])
def test_crop_outside_image_raises_invalid_request(crop):
    with pytest.raises(InvalidRequest, match="192 x 128") as raised:
        decode(encode_image(PHOTO, "JPEG"), 64, crop)
    assert not isinstance(raised.value, UnreadableImage)


@pytest.mark.parametrize("format_name", ["JPEG", "PNG"])
@pytest.mark.parametrize(
    ("size", "longer_side"), [((1, 1), 1), ((32, 1024), 512), ((1, 9000), 512), ((790, 36861), 512)]
)
def test_extreme_aspect_ratio_keeps_flat_color(format_name, size, longer_side):
    pixels = decode(encode_image(Image.new("L", size, 128), format_name), 512).pixels
    assert longer_side <= max(pixels.shape[:2]) < 2 * longer_side
    assert (pixels == 128).all()


def encode_white_png(width, height, row_count):
    """Return a 1-bit PNG that declares `width` x `height` and has `row_count` rows of data."""
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", width, height, 1, 0, 0, 0, 0),
        b"IDAT": zlib.compress((b"\0" + b"\xff" * (width // 8)) * row_count, 1),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
        for name, body in chunks.items()
    )


def test_200_megapixels_decode_without_warning_or_full_size_copy():
    script = (
        "import sys, psutil, resource; from lookalike_vision.decoding import decode\n"
        "if sys.platform == 'linux':\n"
        "    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 300_000_000, -1))\n"
        "print(decode(sys.stdin.buffer.read(), 512).pixels.min())"
    )
    data = encode_white_png(16320, 12288, 12288)
    result = subprocess.run([sys.executable, "-P", "-c", script], input=data, capture_output=True)
    assert (result.stdout, result.stderr) == (b"255\n", b"")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("size", [16_000, 1_000_000])
def test_pixel_limit_is_enforced_from_header(size):
    with pytest.raises(UnreadableImage, match=f"limit of {MAX_PIXELS:,} pixels"):
        decode(encode_white_png(size, size, row_count=0), 512)


def test_byte_limit_is_enforced(monkeypatch):
    monkeypatch.setattr(decoder, "MAX_BYTES", 100)
    with pytest.raises(UnreadableImage, match=r"limit of [\d,]+ bytes"):
        decode(encode_image(PHOTO, "PNG"), 512)
