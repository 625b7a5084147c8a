"""Subsampled decoding of a PNG that exceeds the memory limit, one band of rows at a time."""

import struct
import zlib
from collections.abc import Iterator

import imagecodecs
import numpy as np
from PIL import Image

from lookalike_vision.decoding.arrays import choose_stride, convert_array_to_image
from lookalike_vision.decoding.bit_depth import convert_16_bit_samples
from lookalike_vision.decoding.containers import PNG_SIGNATURE, iterate_png_chunks
from lookalike_vision.decoding.memory import reserve_memory

HEADER, HEADER_OFFSET = struct.Struct(">IIBBBBB"), 16  # The payload of the IHDR chunk.
CHANNEL_COUNTS = {2: 3, 4: 2, 6: 4}  # By color type. Gray and palette images never need subsampling.
BAND_BYTES = 4 << 20
BAND_COPY_COUNT = 8  # The number of copies of a band that the memory estimate allows for.
INPUT_BYTES = 1 << 14  # The compressed bytes per call of zlib, which inflate to at most 17 MB.
PIXEL_BYTES = 32  # Per output pixel: the samples, their 8-bit copy, Pillow's image and its row pointers.


def subsample_png(opened_image: Image.Image, data: bytes) -> Image.Image | None:
    """Return every n-th pixel of the PNG `data`, or None if it is interlaced, gray or has a palette.

    The result has the `info` of `opened_image`, which is Pillow's image for `data`. `info["stored_size"]` is the full
    size.
    """
    width, height, bit_depth, color_type, _, _, is_interlaced = HEADER.unpack_from(data, HEADER_OFFSET)
    if is_interlaced or color_type not in CHANNEL_COUNTS:
        return None
    stride, row_size = choose_stride((width, height)), 1 + width * CHANNEL_COUNTS[color_type] * bit_depth // 8
    row_count = stride * max(BAND_BYTES // (stride * row_size), 1)
    pixel_count = len(range(0, width, stride)) * len(range(0, height, stride))
    byte_count = len(data) + BAND_COPY_COUNT * row_count * row_size + PIXEL_BYTES * pixel_count
    with reserve_memory(byte_count, (width, height), "PNG"):
        bands, previous_row = [], bytes(row_size)
        for filtered_rows in _inflate_bands(data, row_count * row_size, height * row_size):
            # A row's filter refers to the row above, so each band becomes a PNG that starts with that row, unfiltered.
            header = HEADER.pack(width, len(filtered_rows) // row_size + 1, bit_depth, color_type, 0, 0, 0)
            samples = imagecodecs.png_decode(_build_png(header, previous_row + filtered_rows))[1:]
            previous_row = b"\0" + samples[-1].astype(samples.dtype.newbyteorder(">")).tobytes()
            bands.append(samples[::stride, ::stride].copy())
        samples = np.concatenate(bands)
        image = convert_array_to_image(convert_16_bit_samples(samples) if bit_depth == 16 else samples)
    image.info = opened_image.info | {"stored_size": (width, height)}
    image.info.update(
        ("exif", data[chunk.start : chunk.end]) for chunk in iterate_png_chunks(data) if chunk.kind == b"eXIf"
    )
    return image


def _inflate_bands(data: bytes, band_size: int, total_size: int) -> Iterator[bytearray]:
    """Yield the first `total_size` bytes of the filtered rows of the PNG `data`, in pieces of `band_size`."""
    inflater, pending = zlib.decompressobj(), bytearray()
    for chunk in iterate_png_chunks(data):
        for start in range(chunk.start, min(chunk.end, len(data)), INPUT_BYTES) if chunk.kind == b"IDAT" else ():
            pending += inflater.decompress(data[start : min(start + INPUT_BYTES, chunk.end)])
            while len(pending) >= (size := min(band_size, total_size)):
                yield pending[:size]
                del pending[:size]
                if not (total_size := total_size - size):
                    return
    raise OSError("truncated PNG data")


def _build_png(header: bytes, rows: bytes) -> bytes:
    """Return a PNG file with the IHDR payload `header` and the filtered `rows`."""
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows, 0), b"IEND")
    return PNG_SIGNATURE + b"".join(
        (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks
    )
