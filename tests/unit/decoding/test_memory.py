"""The decoder's memory estimates and limit."""

import struct
import sys
import threading
import zlib

import imagecodecs
import numpy as np
import pytest

from lookalike_core.errors import UnreadableImage
from lookalike_core.limits import MAX_DECODE_BYTES
from lookalike_vision.decoding import arrays, decode, decoder, deep_tiff, jpeg_xl, large_png, memory
from lookalike_vision.decoding.image_file import open_image
from synthetic.decoding_memory import measure_decoding_memory
from synthetic.format_samples import (
    STORAGE_TRANSFORMS,
    VARIANTS,
    encode_image,
    encode_tiff,
    encode_with_orientation,
    make_flat_webp,
    make_photo,
    scale_samples,
)
from tests.unit.decoding.pixel_difference import measure_difference

PHOTO = make_photo()
OVERSIZED_LENGTH = 15_776  # A square of this side has 249 megapixels.
PNG_GRAY, PNG_RGB, PNG_RGBA = 0, 2, 6


def patch_header_size(data, layout="II", width=OVERSIZED_LENGTH, height=OVERSIZED_LENGTH):
    """Replace PHOTO's size in the file `data` with `width` and `height`.

    `layout` is the struct format of the two fields, prefixed by `r` if the height comes first.
    """
    fields, step = ">" + layout.removeprefix("r"), -1 if layout.startswith("r") else 1
    return data.replace(struct.pack(fields, *PHOTO.size[::step]), struct.pack(fields, *(width, height)[::step]))


def make_png_header(width, height, bit_depth, color_type, is_interlaced=False):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, bit_depth, color_type, 0, 0, is_interlaced)
    return b"\x89PNG\r\n\x1a\n\0\0\0\x0d" + header + zlib.crc32(header).to_bytes(4) + b"\0\0\0\0IDAT"


def make_tiff_with_one_huge_tile():
    data = encode_tiff(scale_samples(PHOTO, 65535), tile=(208, 208), compression="zlib")
    return data.replace(struct.pack("<HII", 4, 1, 208), struct.pack("<HII", 4, 1, OVERSIZED_LENGTH))


OVERSIZED_FILES = {
    "WEBP": lambda: make_flat_webp(OVERSIZED_LENGTH),
    "AVIF": lambda: patch_header_size(encode_image(PHOTO, "AVIF", speed=10)),
    "HEIF": lambda: patch_header_size(encode_image(PHOTO, "HEIF")),
    "JPEG2000": lambda: patch_header_size(patch_header_size(encode_image(PHOTO, "JPEG2000")), "rII"),
    "PSD": lambda: patch_header_size(encode_image(PHOTO, "PSD"), "rII"),
    "progressive JPEG": lambda: patch_header_size(encode_image(PHOTO, "JPEG", progressive=True, subsampling=0), "rHH"),
    "interlaced 16-bit PNG": lambda: make_png_header(
        OVERSIZED_LENGTH, OVERSIZED_LENGTH, 16, PNG_RGBA, is_interlaced=True
    ),
    "one-row color PNG": lambda: make_png_header(60_000_000, 1, 8, PNG_RGB),
    "one-column PNG": lambda: make_png_header(1, OVERSIZED_LENGTH * OVERSIZED_LENGTH, 8, PNG_GRAY),
    "one-row PNG": lambda: make_png_header(OVERSIZED_LENGTH * OVERSIZED_LENGTH, 1, 8, PNG_GRAY),
    "TIFF": make_tiff_with_one_huge_tile,
}


@pytest.mark.parametrize("name", OVERSIZED_FILES)
def test_file_over_memory_limit_is_rejected_from_header(name):
    with pytest.raises(UnreadableImage, match=r"image needs about [\d,]+ MB, over the limit of 840 MB"):
        decode(OVERSIZED_FILES[name](), 384)


@pytest.mark.parametrize("name", VARIANTS)
def test_every_decoder_reserves_memory(name, monkeypatch):
    data = VARIANTS[name](make_photo(48, 32))
    monkeypatch.setattr(memory, "MAX_DECODE_BYTES", len(data))
    with pytest.raises(UnreadableImage, match="MB of memory"):
        decode(data, 16)


@pytest.mark.parametrize(
    "data",
    [
        patch_header_size(encode_image(PHOTO, "JPEG", subsampling=0), "rHH", 16_320, 12_240),
        patch_header_size(encode_image(PHOTO, "JPEG", progressive=True), "rHH", 16_320, 12_240),
        make_png_header(16_320, 12_240, 8, PNG_RGB),
    ],
    ids=["JPEG", "progressive JPEG", "PNG"],
)
def test_200_megapixel_photo_is_within_limit(data):
    image = open_image(data)
    image.draft(None, (384, 384))
    assert memory.estimate_memory(image, data, (16_320, 12_240)) < MAX_DECODE_BYTES


def test_jpeg_xl_decoder_enforces_limit(monkeypatch):
    monkeypatch.setattr(jpeg_xl, "MAX_DECODE_BYTES", 200_000)
    with pytest.raises(UnreadableImage, match="JXL image goes over the limit"):
        decode(VARIANTS["lossy.jxl"](PHOTO), 64)


@pytest.mark.parametrize(
    "options",
    [{}, {"compression": "lzw", "rowsperstrip": 7, "bigtiff": True}, {"compression": "zlib", "tile": (80, 112)}],
    ids=["contiguous", "strips", "tiles"],
)
def test_tiff_over_limit_is_subsampled(options, monkeypatch):
    for module in (decoder, deep_tiff):
        monkeypatch.setattr(module, "MAX_DECODE_BYTES", 0)
    monkeypatch.setattr(arrays, "SUBSAMPLED_PIXELS", 30_000)
    photo = make_photo(600, 400)
    orientation_tag = (274, 3, 1, 6, True)
    data = encode_tiff(STORAGE_TRANSFORMS[6](scale_samples(photo, 65535)), extratags=[orientation_tag], **options)
    decoded = decode(data, 600)
    assert (decoded.metadata.width, decoded.metadata.height, decoded.pixels.shape) == (600, 400, (134, 200, 3))
    assert measure_difference(decoded.pixels, photo) < 2


@pytest.mark.parametrize(
    "encode",
    [
        lambda photo: encode_with_orientation(photo, "PNG", 3),
        lambda photo: imagecodecs.png_encode(scale_samples(photo.convert("RGBA"), 65535)),
        VARIANTS["12-in-16-bit.png"],
        VARIANTS["grey-alpha.png"],
        VARIANTS["adobe-rgb.png"],
    ],
)
def test_png_over_limit_is_subsampled(encode, monkeypatch):
    data = encode(make_photo(301, 202))
    full_size = decode(data, 301)
    monkeypatch.setattr(decoder, "MAX_DECODE_BYTES", 0)
    monkeypatch.setattr(arrays, "SUBSAMPLED_PIXELS", 7_000)
    monkeypatch.setattr(large_png, "BAND_BYTES", 20_000)
    decoded = decode(data, 301)
    assert decoded.metadata == full_size.metadata
    assert np.abs(decoded.pixels.astype(int) - full_size.pixels[::3, ::3]).max() <= 2
    with pytest.raises(UnreadableImage, match="truncated"):
        decode(data[: len(data) // 2], 301)


def test_threads_share_memory_budget():
    events = []

    def reserve_second_half():
        with memory.reserve_memory(MAX_DECODE_BYTES // 2 + 1, PHOTO.size, "PNG"):
            events.append("second")

    thread = threading.Thread(target=reserve_second_half)
    with memory.reserve_memory(MAX_DECODE_BYTES // 2, PHOTO.size, "PNG"):
        thread.start()
        thread.join(0.1)
        events.append("first")
    thread.join()
    assert events == ["first", "second"]


@pytest.mark.skipif(sys.platform != "linux", reason="the peak RSS is read from /proc")
@pytest.mark.parametrize("name", ["jpeg-progressive", "webp", "jxl-lossless-alpha", "psd-16", "bmp", "tiff-float"])
def test_estimate_covers_measured_peak(name):
    usage = measure_decoding_memory(name, megapixels=4)
    assert usage.peak_bytes < usage.estimated_bytes + 12e6  # For the downscaled copy and Pillow's plugins.
