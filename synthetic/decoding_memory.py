"""Measures the peak memory of each image decoder, to check the estimates with which decoding reserves memory.

It reads /proc, and so runs only on Linux.
"""

import math
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import imagecodecs
import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import Image

from synthetic.format_samples import encode_dng, encode_image, encode_psd, encode_tiff, make_photo

# Decodes the file in argv[1], and prints the largest reservation and the growth of the peak RSS, both in bytes.
PROBE_SCRIPT = """
import re, sys
from pathlib import Path
import imagecodecs, pillow_heif, rawpy, tifffile
from lookalike_vision.decoding import decode, memory

def read_peak_rss():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

reservations = [0]
memory._condition.wait_for = lambda fits: reservations.append(sys._getframe(1).f_locals["byte_count"])
initial_rss = read_peak_rss()
decode(Path(sys.argv[1]).read_bytes(), 384)
print(max(reservations), read_peak_rss() - initial_rss)
"""


class MemoryUsage(NamedTuple):
    estimated_bytes: int
    peak_bytes: int
    pixel_count: int


def _shift_samples(image: Image.Image, extra_bit_count: int = 8) -> NDArray:
    """Return the samples of `image` with a depth of 8 + `extra_bit_count` bits."""
    return np.asarray(image).astype(np.uint16) << extra_bit_count


def _add_alpha(image: Image.Image) -> Image.Image:
    return Image.merge("RGBA", [*image.split(), image.getchannel(0)])


def _encode_10_bit_heif(image: Image.Image) -> bytes:
    with tempfile.TemporaryFile() as file:
        heif = pillow_heif.from_bytes("RGBA;16", image.size, _shift_samples(_add_alpha(image)).tobytes())
        heif.save(file, chroma=444, enc_params={"preset": "ultrafast"})
        file.seek(0)
        return file.read()


_encode_jxl = partial(imagecodecs.jpegxl_encode, numthreads=1)
ENCODERS: dict[str, Callable[[Image.Image], bytes | bytearray]] = {
    "jpeg": lambda image: encode_image(image, "JPEG"),
    "jpeg-progressive": lambda image: encode_image(image, "JPEG", progressive=True),
    "jpeg-progressive-444": lambda image: encode_image(image, "JPEG", progressive=True, subsampling=0),
    "png": lambda image: encode_image(image, "PNG", compress_level=1),
    "png-alpha": lambda image: encode_image(_add_alpha(image), "PNG", compress_level=1),
    "png-12-in-16": lambda image: imagecodecs.png_encode(_shift_samples(_add_alpha(image), 4), level=1),
    "gif": lambda image: encode_image(image.convert("L"), "GIF", disposal=2, transparency=0),
    "bmp": lambda image: encode_image(image, "BMP"),
    "webp": lambda image: encode_image(image, "WEBP", method=0),
    "webp-lossless": lambda image: encode_image(_add_alpha(image), "WEBP", method=0, lossless=True, quality=0),
    "tiff-lzw": lambda image: encode_image(image, "TIFF", compression="tiff_lzw"),
    "tiff-16-one-strip": lambda image: encode_tiff(
        _shift_samples(image), compression="zstd", rowsperstrip=image.height
    ),
    "tiff-float": lambda image: encode_tiff(np.asarray(image, np.float32), compression="zstd", photometric="rgb"),
    "avif": lambda image: encode_image(image, "AVIF", speed=10, quality=30),
    "avif-10-alpha": lambda image: imagecodecs.avif_encode(
        _shift_samples(_add_alpha(image), 2), 30, bitspersample=10, speed=10
    ),
    "heif": lambda image: encode_image(image, "HEIF", quality=30, enc_params={"preset": "ultrafast"}),
    "heif-10-alpha": _encode_10_bit_heif,
    "jpeg2000": lambda image: encode_image(image, "JPEG2000", irreversible=True),
    "jpeg2000-16": lambda image: imagecodecs.jpeg2k_encode(_shift_samples(image, 4), 40),
    "jxl": lambda image: _encode_jxl(np.asarray(image), distance=1, effort=3),
    "jxl-lossless-alpha": lambda image: _encode_jxl(np.asarray(_add_alpha(image)), lossless=True, effort=1),
    "jxl-16": lambda image: _encode_jxl(_shift_samples(image), lossless=True, effort=1),
    "psd": lambda image: encode_psd(np.asarray(_add_alpha(image))),
    "psd-16": lambda image: encode_psd(_shift_samples(image), version=2),
    "dng": encode_dng,
}


def measure_decoding_memory(format_name: str, megapixels: float) -> MemoryUsage:
    """Decode a square photo of `megapixels` in a new process, encoded by `ENCODERS[format_name]`.

    Raise RuntimeError with the decoder's message if it fails or refuses the image.
    """
    image = _create_square_photo(megapixels)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "image")
        path.write_bytes(ENCODERS[format_name](image))
        process = subprocess.run([sys.executable, "-c", PROBE_SCRIPT, path], capture_output=True, text=True)
    if process.returncode:
        last_line = process.stderr.strip().rpartition("\n")[2]
        raise RuntimeError(last_line.partition(": ")[2] or f"The decoder exited with the code {process.returncode}.")
    estimated_bytes, peak_bytes = map(int, process.stdout.split())
    return MemoryUsage(estimated_bytes, peak_bytes, image.width * image.height)


@cache
def _create_square_photo(megapixels: float) -> Image.Image:
    size = 2 * round(math.sqrt(megapixels * 1e6) / 2)  # A RAW file's Bayer pattern needs an even size.
    return make_photo(size, size)
