"""Reading of orientation, capture time, camera and GPS position from EXIF. A malformed tag affects only its field."""

from collections.abc import Callable
from datetime import datetime
from typing import TypeVar

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from lookalike_vision.decoding.memory import ReadOnlyFile
from lookalike_vision.decoding.orientation import TRANSPOSE_BY_ORIENTATION, ImageGeometry
from lookalike_vision.image_types import ImageMetadata

MAX_CAMERA_CHARACTERS = 200

Value = TypeVar("Value")


def read_geometry(image: Image.Image) -> ImageGeometry:
    """Return the stored size and the EXIF orientation of `image`. A PNG is decoded in the process."""
    geometry = ImageGeometry(image.size)  # Validates the size before any pixel is decoded.
    if image.format in ("TIFF", "JXL"):  # Their plugins report the upright size, and rotate while loading.
        return geometry
    # EXIF may follow the pixels. Load them here, so that `_read_optional` does not suppress their errors.
    if image.format == "PNG":
        image.load()
    orientation = _read_optional(lambda: int(image.getexif()[Base.Orientation]))
    return ImageGeometry(image.size, orientation) if orientation in TRANSPOSE_BY_ORIENTATION else geometry


def attach_tiff_tags(image: Image.Image, data: bytes) -> None:
    """Make the first directory of the TIFF file `data` the EXIF of `image`."""
    _read_optional(lambda: image.getexif().load_from_fp(ReadOnlyFile(data)))


def read_metadata(image: Image.Image, geometry: ImageGeometry, format_name: str) -> ImageMetadata:
    """Return the metadata of a file, from the EXIF of `image`, its `geometry` and Pillow's `format_name`."""
    exif = _read_optional(image.getexif) or Image.Exif()
    latitude, longitude = _read_optional(lambda: _read_gps_position(exif)) or (None, None)
    return ImageMetadata(
        *geometry.upright_size,
        format="JPEG" if format_name == "MPO" else format_name,
        taken_at=_read_optional(lambda: _read_capture_time(exif)),
        camera=_read_optional(lambda: _read_camera_name(exif)),
        latitude=latitude,
        longitude=longitude,
    )


def _read_optional(read: Callable[[], Value]) -> Value | None:
    """Return the result of `read`, or None if it raises."""
    try:
        return read()
    except Exception:  # A tag can be missing, or hold a value of any type.
        return None


def _clean_text(value: str | bytes) -> str:
    """Return the printable characters of the tag `value`, up to its first NUL."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else value
    return "".join(filter(str.isprintable, text.partition("\0")[0])).strip()


def _read_capture_time(exif: Image.Exif) -> datetime:
    tags = exif.get_ifd(IFD.Exif)
    text = _clean_text(
        tags.get(Base.DateTimeOriginal) or exif.get(Base.DateTimeOriginal) or tags[Base.DateTimeDigitized]
    )
    return datetime.fromisoformat(text[:10].replace(":", "-") + text[10:19]).replace(tzinfo=None)


def _read_camera_name(exif: Image.Exif) -> str | None:
    make, model = _clean_text(exif.get(Base.Make, "")), _clean_text(exif.get(Base.Model, ""))
    repeats_make = model.lower().startswith(make.lower().partition(" ")[0])  # "NIKON CORPORATION", "NIKON D750"
    return (model if repeats_make else f"{make} {model}").strip()[:MAX_CAMERA_CHARACTERS] or None


def _read_gps_position(exif: Image.Exif) -> tuple[float, float] | None:
    gps = exif.get_ifd(IFD.GPSInfo)
    latitude = _convert_to_degrees(gps[GPS.GPSLatitude], gps.get(GPS.GPSLatitudeRef, ""))
    longitude = _convert_to_degrees(gps[GPS.GPSLongitude], gps.get(GPS.GPSLongitudeRef, ""))
    is_in_range = abs(latitude) <= 90 and abs(longitude) <= 180  # False for NaN.
    # (0, 0) means that the receiver had no fix.
    return (latitude, longitude) if is_in_range and (latitude or longitude) else None


def _convert_to_degrees(parts: tuple[float, float, float], hemisphere: str | bytes) -> float:
    """Convert `parts` (degrees, minutes, seconds) to degrees, negative if `hemisphere` is south or west."""
    degrees = sum(float(part) / 60**index for index, part in enumerate(parts))
    return -degrees if _clean_text(hemisphere).upper() in ("S", "W") else degrees
