"""Camera RAW decoding with rawpy: the embedded preview, or the sensor data if the preview is missing or too small."""

from contextlib import suppress
from io import BytesIO
from typing import Any

from PIL import Image
from PIL.ExifTags import Base

from lookalike_core.box import Box
from lookalike_core.errors import UnreadableImage
from lookalike_vision.decoding.arrays import convert_array_to_image
from lookalike_vision.decoding.downscaling import request_reduced_decoding
from lookalike_vision.decoding.exif import attach_tiff_tags, read_metadata
from lookalike_vision.decoding.image_file import check_jpeg_complete
from lookalike_vision.decoding.memory import estimate_memory, reserve_memory
from lookalike_vision.decoding.orientation import ImageGeometry
from lookalike_vision.decoding.tiff_directories import TIFF_SIGNATURES, Directory, get_tag, iterate_directories
from lookalike_vision.decoding.truncation import declares_extent
from lookalike_vision.image_types import ImageMetadata

ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)  # The EXIF orientation for each value of LibRaw's `flip`.
LINEAR_RAW = 34892  # DNG's photometric interpretation for demosaiced data, which LibRaw can't develop at half size.
GRAY_OR_RGB = (0, 1, 2)  # TIFF's photometric interpretations.
HALF_SIZE_PIXEL_BYTES, FULL_SIZE_PIXEL_BYTES = 7, 24  # The sensor data, LibRaw's 16-bit image and the 8-bit result.


def may_be_raw(data: bytes, opened_image: Image.Image | None) -> bool:
    """Return whether LibRaw should be tried on `data`. `opened_image` is None if Pillow could not open `data`.

    Most RAW formats are TIFF containers, of which Pillow reads a small thumbnail or nothing. Others have no signature.
    """
    if not data.startswith(TIFF_SIGNATURES):
        return opened_image is None and bool(data)
    tags: Directory = next(iterate_directories(data), {})
    if Base.DNGVersion in tags or Base.SubIFDs in tags or _is_cr2(data):
        return True
    # LibRaw would mistake some plain 16-bit TIFFs for sensor data.
    return opened_image is None and get_tag(tags, Base.PhotometricInterpretation, LINEAR_RAW) not in GRAY_OR_RGB


def open_raw(data: bytes, max_size: int, crop: Box | None) -> tuple[Image.Image, ImageGeometry, ImageMetadata] | None:
    """Return the decoded image of the RAW file `data` in its stored orientation, or None if it is not RAW.

    The embedded preview is used if the longer side of `crop` in it reaches `max_size` or half the sensor's resolution.
    """
    import rawpy

    with rawpy.RawPy() as raw:
        try:
            raw.open_buffer(BytesIO(data))
        except rawpy.LibRawError:
            if _is_cr2(data):
                raise UnreadableImage("the CR2 file is truncated, damaged or of an unsupported kind") from None
            return None
        geometry = ImageGeometry((raw.sizes.width, raw.sizes.height), ORIENTATIONS[raw.sizes.flip & 7])
        # If the container does not declare its extent, only reading the sensor data detects truncation.
        image = preview = _decode_preview(raw, data, geometry, max_size, crop) if declares_extent(data) else None
        if preview is None or geometry.get_longer_side(crop, preview.size) < min(
            max_size, geometry.get_longer_side(crop) // 2
        ):
            with suppress(rawpy.LibRawError):
                image = _demosaic_sensor_data(raw, data, half_size=geometry.get_longer_side(crop) >= 2 * max_size)
    if image is None:
        raise UnreadableImage("a RAW file whose sensor data is truncated, damaged or of an unsupported kind")
    exif_image = Image.new("1", (1, 1))
    if data.startswith(TIFF_SIGNATURES):
        attach_tiff_tags(exif_image, data)
    elif preview:
        exif_image.info["exif"] = preview.info.get("exif")
    return image, geometry, read_metadata(exif_image, geometry, "RAW")


def _is_cr2(data: bytes) -> bool:
    return data.startswith(TIFF_SIGNATURES) and data[8:11] == b"CR\2"


def _decode_preview(
    raw: Any, data: bytes, geometry: ImageGeometry, max_size: int, crop: Box | None
) -> Image.Image | None:
    """Return the preview embedded in the rawpy file `raw`, or None if it is missing or unreadable."""
    import rawpy

    with suppress(rawpy.LibRawError, OSError):
        thumbnail = raw.extract_thumb()
        if thumbnail.format == rawpy.ThumbFormat.BITMAP:
            return convert_array_to_image(thumbnail.data)
        preview = Image.open(BytesIO(thumbnail.data), formats=["JPEG"])
        size = ImageGeometry(preview.size).stored_size  # Validates the size before any pixel is decoded.
        request_reduced_decoding(preview, geometry, max_size, crop)
        with reserve_memory(len(data) + estimate_memory(preview, thumbnail.data, size), size, "RAW"):
            preview.load()
            check_jpeg_complete(preview, thumbnail.data)
        return preview
    return None


def _demosaic_sensor_data(raw: Any, data: bytes, half_size: bool) -> Image.Image:
    size = raw.sizes.raw_width, raw.sizes.raw_height
    directories = iterate_directories(data) if data.startswith(TIFF_SIGNATURES) else ()
    is_demosaiced = any(get_tag(directory, Base.PhotometricInterpretation) == LINEAR_RAW for directory in directories)
    pixel_bytes = HALF_SIZE_PIXEL_BYTES if half_size and not is_demosaiced else FULL_SIZE_PIXEL_BYTES
    with reserve_memory(len(data) + size[0] * size[1] * pixel_bytes, size, "RAW"):
        return convert_array_to_image(raw.postprocess(half_size=half_size, use_camera_wb=True, user_flip=0))
