"""Decoding with tifffile, for TIFFs that Pillow cannot load: color of over 8 bits, and pages over the memory limit."""

import logging
import math
from io import BytesIO

import numpy as np
import tifffile
from PIL import Image
from PIL.ExifTags import Base
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from lookalike_core.errors import InvalidRequest
from lookalike_core.limits import MAX_DECODE_BYTES
from lookalike_vision.decoding.arrays import choose_stride, convert_array_to_image
from lookalike_vision.decoding.bit_depth import convert_16_bit_samples
from lookalike_vision.decoding.exif import attach_tiff_tags
from lookalike_vision.decoding.memory import reserve_memory
from lookalike_vision.decoding.orientation import ImageGeometry

COLOR_CHANNEL_COUNTS = {PHOTOMETRIC.RGB: 3, PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.MINISWHITE: 1}
CONVERSION_BYTES = 16  # Per pixel: the 8-bit samples and Pillow's image, each with a copy.
READ_BUFFER_BYTES = 1 << 22

logging.getLogger("tifffile").setLevel(logging.CRITICAL)


def open_deep_tiff(data: bytes, may_subsample: bool = False) -> Image.Image | None:
    """Return the first page of the TIFF file `data` in 8 bits with its profile and EXIF, or None if unsupported.

    With `may_subsample`, a page over the memory limit is subsampled. `info["stored_size"]` is its full size.
    """
    try:
        page = tifffile.TiffFile(BytesIO(data)).pages.first
    except (tifffile.TiffFileError, IndexError):
        return None
    if (
        page.photometric not in COLOR_CHANNEL_COUNTS
        or page.bitspersample < 8
        or page.dtype is None
        or page.imagedepth != 1
    ):
        return None
    size = ImageGeometry((page.imagewidth, page.imagelength)).stored_size
    stride = 1
    if may_subsample and _estimate_memory(page, data, stride) > MAX_DECODE_BYTES:
        stride = choose_stride(size)
    with reserve_memory(_estimate_memory(page, data, stride), size, "TIFF"):
        try:
            image = _convert_samples(page, _read_samples(page, data, stride))
        except (ValueError, KeyError, InvalidRequest):
            return None
    attach_tiff_tags(image, data)
    image.getexif()[Base.Orientation] = int(page.tags.valueof(Base.Orientation, 1))  # Pillow omits it for BigTIFF.
    image.info.update(icc_profile=page.tags.valueof(Base.InterColorProfile), stored_size=size)
    return image


def _estimate_memory(page: tifffile.TiffPage, data: bytes, stride: int) -> int:
    sample_bytes = np.dtype(page.dtype).itemsize
    pixel_count = math.ceil(page.imagewidth / stride) * math.ceil(page.imagelength / stride)
    # A segment (a strip or tile) exists in three copies: as stored, decompressed, and with the predictor undone.
    segment_bytes = 0 if page.is_final else 3 * math.prod(page.chunks) * sample_bytes
    return len(data) + segment_bytes + pixel_count * (page.samplesperpixel * sample_bytes + CONVERSION_BYTES)


def _read_samples(page: tifffile.TiffPage, data: bytes, stride: int) -> np.ndarray:
    """Return every `stride`-th row and column as (height, width, channels), holding one strip or tile at a time."""
    plane_count, _, height, width, channel_count = page.shaped
    if page.is_final:  # Uncompressed and contiguous.
        dtype = np.dtype(page.dtype).newbyteorder(page.parent.byteorder)
        all_samples = np.frombuffer(data, dtype, page.size, page.dataoffsets[0]).reshape(page.shaped)
        planes = all_samples[:, 0, ::stride, ::stride]
    else:
        planes = np.zeros(
            (plane_count, math.ceil(height / stride), math.ceil(width / stride), channel_count), page.dtype
        )
        for segment, (plane, _, top, left, _), _ in page.segments(maxworkers=1, buffersize=READ_BUFFER_BYTES):
            if segment is not None:
                part = segment[0, -top % stride : height - top : stride, -left % stride : width - left : stride]
                row, column = math.ceil(top / stride), math.ceil(left / stride)
                planes[plane, row : row + part.shape[0], column : column + part.shape[1]] = part
    return planes[0] if plane_count == 1 else np.moveaxis(planes[..., 0], 0, -1)


def _convert_samples(page: tifffile.TiffPage, samples: np.ndarray) -> Image.Image:
    """Return `samples` of `page` as an 8-bit image, with straight alpha and with 0 as black."""
    color_count = COLOR_CHANNEL_COUNTS[PHOTOMETRIC(page.photometric)]
    extra_sample = page.extrasamples[0] if page.extrasamples else EXTRASAMPLE.UNASSALPHA
    samples = samples[..., : color_count + (extra_sample != EXTRASAMPLE.UNSPECIFIED)]
    is_16_bit_color = color_count == 3 and samples.dtype.kind == "u" and samples.dtype.itemsize == 2
    image = convert_array_to_image(convert_16_bit_samples(samples) if is_16_bit_color else samples)
    if extra_sample == EXTRASAMPLE.ASSOCALPHA and image.mode.endswith("A"):
        image = Image.merge(image.mode[:-1] + "a", image.split()).convert(image.mode)
    if page.photometric == PHOTOMETRIC.MINISWHITE:  # The lookup table inverts gray and preserves alpha.
        image = image.point([*range(255, -1, -1), *range(256 * image.mode.endswith("A"))])
    return image
