"""Truncated and damaged files are rejected with their cause."""

import json
import random
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps

from lookalike_core.errors import UnreadableImage
from lookalike_vision.decoding import decode
from synthetic.format_samples import VARIANTS, encode_cr2, encode_dng, encode_image, encode_psd, make_photo

PHOTO = make_photo()
PSD_VERSION_INFO = 1057  # The fifth byte of this image resource is 0 if the file has no merged image.


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "not an image"),
        (b"\0\0\0\x18ftypmp42" + bytes(100), "not an image"),
        (encode_image(PHOTO, "JPEG")[:20], "(?i)truncated"),
        (encode_image(PHOTO, "PNG")[:2000], "truncated"),
    ],
)
def test_error_names_cause(data, cause):
    with pytest.raises(UnreadableImage, match=cause):
        decode(data, 64)


@pytest.mark.parametrize("ending", [b"", b"\xff\xd9", bytes(20_000)], ids=["no padding", "end marker", "zeros"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("max_size", [24, 192])
def test_truncated_jpeg_is_rejected_despite_padding(ending, mode, max_size):
    data = encode_image(PHOTO.convert(mode), "JPEG")
    with pytest.raises(UnreadableImage, match="truncated"):
        decode(data[: len(data) // 2] + ending, max_size)


@pytest.mark.parametrize("ending", [b"", b"\xff\xd9", bytes(20_000)], ids=["no padding", "end marker", "zeros"])
def test_multi_picture_jpeg_is_rejected_only_if_first_picture_is_truncated(ending):
    data = VARIANTS["stereo.mpo"](PHOTO)
    assert decode(data[: 3 * len(data) // 4] + ending, 64).metadata.width == PHOTO.width
    with pytest.raises(UnreadableImage, match="truncated"):
        decode(data[: len(data) // 4] + ending, 64)


TRUNCATABLE_VARIANTS = {name: encode for name, encode in VARIANTS.items() if name != "stereo.mpo"} | {
    "canon.cr2": encode_cr2,
    "developed.dng": encode_dng,
}


@pytest.mark.parametrize("name", TRUNCATABLE_VARIANTS)
def test_truncated_file_of_any_format_is_rejected(name):
    data = TRUNCATABLE_VARIANTS[name](make_photo(96, 64))
    for fraction in (0.02, 0.1, 0.3, 0.5, 0.7, 0.9):
        with pytest.raises(UnreadableImage, match=r"truncated|damaged"):
            decode(data[: int(fraction * len(data))], 16)


@pytest.mark.parametrize(
    "data",
    [
        encode_cr2(PHOTO)[:-100],
        b"\0\0\0\x10ftypcrx \0\0\0\1" + struct.pack(">I4sQ", 1, b"mdat", 30_000_000) + bytes(1000),
        b"FUJIFILMCCD-RAW ".ljust(84, b"\0") + struct.pack(">6I", 148, 500, 648, 100, 748, 30_000_000) + bytes(1000),
        b"IIU\0" + struct.pack("<IH" + 3 * "HHII" + "1000x", 8, 3, 2, 3, 1, 4000, 3, 3, 1, 3000, 0x118, 4, 1, 100),
    ],
    ids=["CR2", "CR3", "RAF", "RW2"],
)
def test_raw_file_with_truncated_sensor_data_is_rejected(data):
    with pytest.raises(UnreadableImage, match="truncated: the file ends"):
        decode(data, 64)


def test_headerless_raw_is_decoded_only_at_known_size():
    sensor_data = random.Random(0).randbytes(1024 * 768)  # LibRaw recognizes the AVT F-080C by this size.
    assert decode(sensor_data, 64).metadata.format == "RAW"
    with pytest.raises(UnreadableImage, match="RAW data of a known camera"):
        decode(sensor_data[:-1], 64)


def test_overstated_strip_size_and_missing_gif_trailer_are_not_truncation():
    tiff, byte_count = encode_image(PHOTO, "TIFF"), 3 * PHOTO.width * PHOTO.height
    overstated = tiff.replace(struct.pack("<I", byte_count), struct.pack("<I", 2 * byte_count), 1)
    assert overstated != tiff
    assert decode(overstated, 64).metadata.width == decode(encode_image(PHOTO, "GIF")[:-1], 64).metadata.width == 192


def test_psd_without_merged_image_is_rejected_with_remedy():
    with pytest.raises(UnreadableImage, match="Maximize Compatibility"):
        decode(encode_psd(np.asarray(PHOTO), resources={PSD_VERSION_INFO: b"\0\0\0\1\0"}), 64)


def test_gray_border_is_not_truncation():
    padded = ImageOps.expand(PHOTO, 32, (128, 128, 128))
    assert decode(encode_image(padded, "JPEG"), 64).pixels[-1, -1].tolist() == [128, 128, 128]


@pytest.mark.parametrize("trailer", [b"\0\0\0\x18ftypmp42 a motion photo" + bytes(100), bytes(5000)])
def test_data_after_jpeg_is_ignored(trailer):
    assert decode(encode_image(PHOTO, "JPEG") + trailer, 64).metadata.width == 192


def test_memory_error_becomes_unreadable_image(monkeypatch):
    def raise_memory_error(image):
        raise MemoryError

    data = encode_image(Image.new("RGB", (8, 8)), "PNG")
    monkeypatch.setattr(ImageFile.ImageFile, "load", raise_memory_error)
    with pytest.raises(UnreadableImage, match="not enough memory"):
        decode(data, 64)


def decode_damaged_files(round_count):
    """Decode `round_count` corruptions of each variant, and print the counts. Only UnreadableImage is caught."""
    rng = random.Random(0)
    counts = {"decoded": 0, "rejected": 0}
    for encode in VARIANTS.values():
        intact_data = encode(make_photo(48, 32))
        for round_index in range(round_count):
            # The rounds cycle through truncation, two bit flips and four bit flips.
            data = bytearray(intact_data if round_index % 3 else intact_data[: rng.randrange(len(intact_data))])
            for _ in range(round_index % 3 * 2):
                max_offset = rng.choice([min(200, len(data)), len(data)])
                data[rng.choice([1, -1]) * rng.randrange(max_offset)] ^= 1 << rng.randrange(8)
            try:
                assert decode(bytes(data), 16).pixels.shape[2] == 3
                counts["decoded"] += 1
            except UnreadableImage as error:
                assert str(error).isprintable()
                counts["rejected"] += 1
    print(json.dumps(counts))


def test_fuzzed_files_decode_or_raise_without_stderr_output():
    script = "from tests.unit.decoding.test_damage import decode_damaged_files; decode_damaged_files(24)"
    result = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[3], capture_output=True)
    assert (result.stderr, result.returncode) == (b"", 0)
    assert min(json.loads(result.stdout).values()) > 300
