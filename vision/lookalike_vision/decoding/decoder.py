"""The decoder's entry points, which select a decoding path for a file and convert its errors to UnreadableImage."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np
from PIL import Image

from lookalike_core.box import Box
from lookalike_core.errors import ImageTooLarge, LookalikeError, UnreadableImage
from lookalike_core.limits import MAX_BYTES, MAX_DECODE_BYTES, TOO_MANY_BYTES, TOO_MANY_PIXELS
from lookalike_vision.decoding import raw
from lookalike_vision.decoding.arrays import convert_array_to_image
from lookalike_vision.decoding.color_conversion import convert_to_srgb
from lookalike_vision.decoding.downscaling import downscale_region, request_reduced_decoding
from lookalike_vision.decoding.exif import read_geometry, read_metadata
from lookalike_vision.decoding.image_file import (
    TRUNCATED_MESSAGE,
    build_unknown_format_error,
    check_jpeg_complete,
    open_image,
)
from lookalike_vision.decoding.low_bits import decode_16_bits, estimate_16_bit_memory, needs_low_bits
from lookalike_vision.decoding.memory import estimate_memory, reserve_memory
from lookalike_vision.decoding.orientation import ImageGeometry
from lookalike_vision.decoding.tiff_directories import TIFF_SIGNATURES
from lookalike_vision.image_types import DecodedImage, Pixels


def decode(data: bytes, max_size: int, crop: Box | None = None) -> DecodedImage:
    """Decode the image file `data`, or only its region `crop`, given in upright full-size coordinates.

    `max_size` is the longer side that the caller will resize to. The image is reduced by an integer factor only, so the
    result's longer side is between `max_size` and twice that. A smaller image keeps its size. The metadata describes
    the whole image. Raises UnreadableImage if `data` is damaged, unsupported or over a limit.
    """
    if len(data) > MAX_BYTES:
        raise UnreadableImage(TOO_MANY_BYTES)
    with _translate_decode_errors():
        image = open_image(data)
        if raw.may_be_raw(data, image) and (raw_result := raw.open_raw(data, max_size, crop)):
            image, geometry, metadata = raw_result
            return DecodedImage(_render_pixels(image, geometry, max_size, crop), metadata)
        if image is not None:
            return _decode_with_pillow(image, data, max_size, crop)
        if decoded := _decode_in_bands(None, data, max_size, crop):
            return decoded
        raise build_unknown_format_error(data)


def decode_from_memory(image: Image.Image | np.ndarray, max_size: int, crop: Box | None = None) -> DecodedImage:
    """Convert `image` as `decode` converts a file, with the same `max_size` and `crop`.

    `image` is a Pillow image, or an array of shape (height, width) or (height, width, 1 to 4) in RGB order.
    """
    with _translate_decode_errors():
        if isinstance(image, np.ndarray):
            image = convert_array_to_image(image)
        return _build_decoded_image(image, image.format or "pixels", max_size, crop)


def _decode_with_pillow(image: Image.Image, data: bytes, max_size: int, crop: Box | None) -> DecodedImage:
    """Decode and close `image`, which Pillow opened from `data`.

    Another decoder is used if the image exceeds the memory limit, or if it needs the low bits of 16-bit samples.
    """
    format_name, size = str(image.format), ImageGeometry(image.size).stored_size
    # Reading a PNG's orientation decodes its pixels, so memory must be reserved first.
    geometry = None if format_name == "PNG" else read_geometry(image)
    if geometry:
        request_reduced_decoding(image, geometry, max_size, crop)
    byte_count = estimate_memory(image, data, size)
    if byte_count > MAX_DECODE_BYTES and (decoded := _decode_in_bands(image, data, max_size, crop)):
        return decoded
    with reserve_memory(byte_count, size, format_name), closing(image):
        geometry = geometry or read_geometry(image)
        metadata = read_metadata(image, geometry, format_name)
        check_jpeg_complete(image, data)
        decoded = DecodedImage(_render_pixels(image, geometry, max_size, crop), metadata)
        if not needs_low_bits(image, data):
            return decoded
    if format_name == "TIFF" or (format_name == "PNG" and estimate_16_bit_memory(data, "PNG", size) > MAX_DECODE_BYTES):
        return _decode_in_bands(image, data, max_size, crop) or decoded
    rescaled = decode_16_bits(data, format_name, size)
    rescaled.info.update((key, image.info[key]) for key in ("icc_profile", "cicp") if key in image.info)
    return DecodedImage(_render_pixels(rescaled, geometry, max_size, crop), metadata)


def _decode_in_bands(
    opened_image: Image.Image | None, data: bytes, max_size: int, crop: Box | None
) -> DecodedImage | None:
    """Decode the TIFF or PNG file `data` in bands of rows, and subsample it if it exceeds the memory limit.

    `opened_image` is None if Pillow could not open `data`. Return None for any other kind of file.
    """
    image = None
    if data.startswith(TIFF_SIGNATURES):
        from lookalike_vision.decoding.deep_tiff import open_deep_tiff

        image, format_name = open_deep_tiff(data, may_subsample=True), "TIFF"
    elif opened_image and opened_image.format == "PNG":
        from lookalike_vision.decoding.large_png import subsample_png

        image, format_name = subsample_png(opened_image, data), "PNG"
    if not image:
        return None
    geometry = ImageGeometry(image.info["stored_size"], read_geometry(image).orientation)
    return DecodedImage(_render_pixels(image, geometry, max_size, crop), read_metadata(image, geometry, format_name))


def _build_decoded_image(image: Image.Image, format_name: str, max_size: int, crop: Box | None) -> DecodedImage:
    geometry = read_geometry(image)
    metadata = read_metadata(image, geometry, format_name)
    return DecodedImage(_render_pixels(image, geometry, max_size, crop), metadata)


def _render_pixels(image: Image.Image, geometry: ImageGeometry, max_size: int, crop: Box | None) -> Pixels:
    """Return `crop` of `image` downscaled for `max_size`, converted to sRGB and rotated upright."""
    downscaled = downscale_region(image, geometry, max_size, crop)
    return np.array(geometry.apply_orientation(convert_to_srgb(downscaled, image.info)))


@contextmanager
def _translate_decode_errors() -> Iterator[None]:
    """Convert exceptions to UnreadableImage: Pillow's plugins raise nearly every built-in type on damaged input."""
    try:
        yield
    except (LookalikeError, ImportError):  # An ImportError is caused by the installation, not by the image.
        raise
    except Image.DecompressionBombError as error:
        raise UnreadableImage(TOO_MANY_PIXELS) from error
    except MemoryError as error:
        raise ImageTooLarge("not enough memory to decode it") from error
    except Exception as error:
        detail = " ".join(ascii(str(error))[1:-1].replace("\\n", " ").split())[:120] or type(error).__name__
        is_truncated = "truncated" in detail.lower()
        raise UnreadableImage(TRUNCATED_MESSAGE if is_truncated else f"damaged image data ({detail})") from error
