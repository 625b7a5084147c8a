"""The metadata that the decoder reads from EXIF."""

from datetime import datetime

import pytest
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base
from PIL.TiffImagePlugin import IFDRational

from lookalike_vision.decoding import decode
from lookalike_vision.image_types import ImageMetadata
from synthetic.format_samples import encode_image, make_photo

SYDNEY_GPS_TAGS = {
    GPS.GPSLatitudeRef: "S",
    GPS.GPSLatitude: (33.0, 45.0, 0.0),
    GPS.GPSLongitudeRef: "E",
    GPS.GPSLongitude: (151.0, 15.0, 0.0),
}


def decode_metadata(tags, format_name="JPEG"):
    exif = Image.Exif()
    exif.update(tags)
    return decode(encode_image(make_photo(48, 32), format_name, exif=exif.tobytes()), 16).metadata


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF", "JXL", "PSD"])
def test_capture_time_camera_and_position_are_read(format_name):
    tags = {
        Base.Make: "Apple",
        Base.Model: "iPhone 15",
        IFD.Exif: {Base.DateTimeOriginal: "2024:05:06 07:08:09"},
        IFD.GPSInfo: SYDNEY_GPS_TAGS,
    }
    taken_at = datetime(2024, 5, 6, 7, 8, 9)
    assert decode_metadata(tags, format_name) == ImageMetadata(
        48, 32, format_name, taken_at, "Apple iPhone 15", -33.75, 151.25
    )


@pytest.mark.parametrize(
    ("make", "model", "camera"),
    [
        ("NIKON CORPORATION", "NIKON D750", "NIKON D750"),
        ("SONY  \0\0junk", "A7\0", "SONY A7"),
        ("", "A7", "A7"),
        ("Sony", "", "Sony"),
        ("\0", " ", None),
    ],
)
def test_camera_name_is_normalized(make, model, camera):
    assert decode_metadata({Base.Make: make, Base.Model: model}).camera == camera


@pytest.mark.parametrize("text", ["0000:00:00 00:00:00", "    :  :     :  :  ", "", "2024:13:40 00:00:00"])
def test_invalid_capture_time_is_omitted_and_camera_is_kept(text):
    metadata = decode_metadata({Base.Model: "A7", IFD.Exif: {Base.DateTimeOriginal: text}})
    assert (metadata.taken_at, metadata.camera) == (None, "A7")


def test_capture_time_has_no_time_zone():
    assert decode_metadata({IFD.Exif: {Base.DateTimeOriginal: "2024-05-06T07:08+02"}}).taken_at == datetime(
        2024, 5, 6, 7, 8
    )


@pytest.mark.parametrize("latitude", [(IFDRational(0, 0),) * 3, (91.0, 0.0, 0.0)])
def test_invalid_position_is_omitted(latitude):
    metadata = decode_metadata({IFD.GPSInfo: {**SYDNEY_GPS_TAGS, GPS.GPSLatitude: latitude}})
    assert (metadata.latitude, metadata.longitude) == (None, None)


@pytest.mark.parametrize("orientation", [0, 9, 65535])
def test_unknown_orientation_is_ignored(orientation):
    assert decode_metadata({Base.Orientation: orientation}).width == 48
