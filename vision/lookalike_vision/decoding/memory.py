"""Estimation of a decoder's peak memory from the header, and a per-process budget of MAX_DECODE_BYTES."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any

from PIL import Image
from PIL.ExifTags import Base

from lookalike_core.errors import ImageTooLarge
from lookalike_core.limits import MAX_DECODE_BYTES, TOO_MUCH_MEMORY
from lookalike_vision.decoding.containers import read_item_properties

PIXEL_BYTES = {"1": 1, "L": 1, "P": 1, "I;16": 2, "I;16L": 2, "I;16B": 2}  # Any other mode takes 4 bytes.
ROW_BYTES, COLUMN_BYTES = 8, 32  # Row pointers and line buffers, which dominate in a strip one pixel across.
JPEG_COEFFICIENT_BYTES = 2
JPEG_XL_EXTRA_PIXEL_BYTES = 32  # Two sets of four 32-bit planes.
AV1_HIGH_BIT_DEPTH, AV1_VERTICAL_SUBSAMPLING = 0x40, 0x04  # In the third byte of an av1C box.
TIFF_YCBCR = 6

_condition = threading.Condition()
_reserved_bytes = 0


class ReadOnlyFile(BytesIO):
    """A BytesIO whose `getbuffer` makes no copy. Pillow calls that method to get a file's size."""

    def getbuffer(self) -> memoryview:
        return memoryview(self.getvalue())


@contextmanager
def reserve_memory(byte_count: int, size: tuple[int, int], format_name: str | None) -> Iterator[None]:
    """Block until `byte_count` bytes of the process's budget are available, and reserve them. Must not be nested.

    Raises ImageTooLarge, which names `size` and `format_name`, if `byte_count` exceeds the whole budget.
    """
    global _reserved_bytes
    if byte_count > MAX_DECODE_BYTES:
        raise ImageTooLarge(
            f"decoding this {size[0]:,} x {size[1]:,} {format_name} image needs about {byte_count // 10**6:,} MB, "
            + TOO_MUCH_MEMORY
        )
    with _condition:
        _condition.wait_for(lambda: _reserved_bytes + byte_count <= MAX_DECODE_BYTES)
        _reserved_bytes += byte_count
    try:
        yield
    finally:
        with _condition:
            _reserved_bytes -= byte_count
            _condition.notify_all()


def estimate_memory(image: Any, data: bytes, stored_size: tuple[int, int] | None = None) -> int:
    """Return the peak memory of `image.load()` in bytes, including the image's file `data`.

    `stored_size` is the size before `image.draft`. The `decoding_memory` benchmark checks the estimates.
    """
    width, height = image.size
    overhead = len(data) + ROW_BYTES * height + COLUMN_BYTES * width
    if image.format in ("JXL", "PSD"):
        needed_bytes = overhead + image.estimate_memory()
        # Some JPEG XL features need far more memory than the header indicates. The decoder enforces the limit.
        extra_bytes = JPEG_XL_EXTRA_PIXEL_BYTES * width * height if image.format == "JXL" else 0
        return max(needed_bytes, min(needed_bytes + extra_bytes, MAX_DECODE_BYTES))
    pixel_count = width * height
    image_bytes = pixel_count * PIXEL_BYTES.get(image.mode, 4)
    band_count = len(image.getbands())
    match image.format:
        case "JPEG" | "MPO":
            working_bytes = _estimate_jpeg_coefficients(image, data, stored_size or image.size)
        case "TIFF":
            working_bytes = _estimate_tiff_buffers(image, image_bytes)
        case "WEBP":  # Two canvases, and a copy of the frame and of the file.
            working_bytes = 12 * pixel_count + 2 * len(data)
        case "AVIF" | "HEIF":
            working_bytes = int(pixel_count * _estimate_video_codec_pixel_bytes(image, data)) + len(data)
        case "JPEG2000":  # 32-bit coefficients, and the tile's samples.
            working_bytes = pixel_count * band_count * 7 + len(data)
        case "GIF":  # The area that the next frame restores.
            working_bytes = image_bytes
        case "PNG":
            working_bytes = image_bytes if image.is_animated else 0
        case _:  # BMP and PPM. Pillow decodes their rarer variants in Python, through two copies.
            working_bytes = 0 if all(tile.codec_name == "raw" for tile in image.tile) else 2 * image_bytes
    return overhead + image_bytes + working_bytes


def _estimate_jpeg_coefficients(image: Any, data: bytes, stored_size: tuple[int, int]) -> int:
    """Return the bytes of DCT coefficients that libjpeg buffers: all of a multi-scan file, at any output scale."""
    # Pillow has read up to the end of the first scan's header, which has 8 bytes plus 2 per component. The
    # start-of-scan marker (FF DA) is therefore at `scan_start` only if that scan contains all components.
    scan_start = image.fp.tell() - 8 - 2 * image.layers if image.fp else -1
    if data.startswith(b"\xff\xda", scan_start) and not image.info.get("progressive"):
        return 0
    sampling = [horizontal * vertical for _, horizontal, vertical, _ in image.layer]
    return stored_size[0] * stored_size[1] * JPEG_COEFFICIENT_BYTES * sum(sampling) // max(*sampling, 1)


def _estimate_tiff_buffers(image: Any, image_bytes: int) -> int:
    """Return the bytes of one decompressed strip or tile, or of the rotated copy if that is larger."""
    tags = image.tag_v2
    rotated_bytes = image_bytes if tags.get(Base.Orientation, 1) != 1 else 0
    if not image.use_load_libtiff:
        return rotated_bytes
    width = tags.get(Base.TileWidth) or tags[Base.ImageWidth]
    height = tags.get(Base.TileLength) or min(tags.get(Base.RowsPerStrip) or 2**32, tags[Base.ImageLength])
    pixel_bits = max(tags.get(Base.BitsPerSample, (1,))) * tags.get(Base.SamplesPerPixel, 1)
    if tags.get(Base.PhotometricInterpretation) == TIFF_YCBCR:  # libtiff converts it through an RGBA buffer.
        pixel_bits += 32
    return max(rotated_bytes, width * height * pixel_bits // 8)


def _estimate_video_codec_pixel_bytes(image: Image.Image, data: bytes) -> float:
    """Return the bytes per pixel, beyond Pillow's image, for the planes and interleaved samples of HEIF or AVIF."""
    if image.format == "HEIF":
        is_high_bit_depth, is_subsampled = image.info["bit_depth"] > 8, image.info.get("chroma") == 420
    else:
        configurations = (box for box in read_item_properties(data).values() if box.kind == b"av1C")
        flags = [data[box.start + 2] for box in configurations] or [AV1_HIGH_BIT_DEPTH]
        is_high_bit_depth = any(flag & AV1_HIGH_BIT_DEPTH for flag in flags)
        is_subsampled = all(flag & AV1_VERTICAL_SUBSAMPLING for flag in flags)
    has_alpha, sample_bytes = image.mode.endswith("A"), 2 if is_high_bit_depth else 1
    plane_bytes = ((1.5 if is_subsampled else 3) + has_alpha) * sample_bytes
    interleaved_bytes = (3 + has_alpha) * sample_bytes
    decoding_bytes = 2 * plane_bytes + interleaved_bytes - PIXEL_BYTES.get(image.mode, 4)
    return max(decoding_bytes, interleaved_bytes + (plane_bytes if image.format == "AVIF" else 0)) + 0.75
