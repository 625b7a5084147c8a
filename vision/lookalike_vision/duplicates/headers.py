"""Reading of the metadata and the encoding parameters that a duplicate comparison needs from an image file."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.ExifTags import IFD, Base

from lookalike_core.errors import UnreadableImage
from lookalike_vision.decoding.color_conversion import convert_to_srgb
from lookalike_vision.decoding.exif import read_geometry
from lookalike_vision.decoding.image_file import open_image
from lookalike_vision.decoding.memory import estimate_memory, reserve_memory

# The other tags of the first directory describe the encoding.
DESCRIPTIVE_TAGS = {
    *(Base.Make, Base.Model, Base.Artist, Base.Copyright, Base.ImageDescription, Base.DocumentName, Base.PageName),
    *(Base.DateTime, Base.DateTimeOriginal, Base.Rating, Base.IPTCNAA),
    *(Base.XPTitle, Base.XPComment, Base.XPAuthor, Base.XPKeywords, Base.XPSubject),
    *(33550, 33922, 34264, 34735),  # GeoTIFF's scale, tie points, transformation and keys.
}
ENCODING_TAGS = {
    *(Base.ExifVersion, Base.FlashPixVersion, Base.ComponentsConfiguration, Base.CompressedBitsPerPixel),
    *(Base.ColorSpace, Base.ExifImageWidth, Base.ExifImageHeight, Base.ExifInteroperabilityOffset),
}
ENCODING_XMP = re.compile(
    r"/xap/1\.0/(mm|sType)/|\}(about|parseType|lang|xmptk|CreatorTool|ModifyDate|MetadataDate|format|Orientation"
    r"|[XY]Resolution|ResolutionUnit|Pixel[XY]Dimension|Image(Width|Length)|ColorSpace|ColorMode|ICCProfile)$"
)
ENCODING_TEXT_KEYS = re.compile(r"(date|exif|jpeg|png|icc|tiff):|XML:com\.adobe\.xmp|Software|Raw profile type exif")
ENCODER_COMMENTS = re.compile(rb"CREATOR: gd-jpeg|Lavc\d|Created with (The )?GIMP|Created by OpenJPEG")
PROBE_COLORS = bytes([180, 70, 60, 70, 180, 90, 60, 90, 180])
IPTC_RESOURCE = 0x0404
MIN_TRAILER_BYTES = 64  # A shorter trailer is padding. A motion photo's video, a gain map or a stereo image is longer.


class MetadataItem(NamedTuple):
    kind: str
    """The kind of metadata, as a group's `reason` names it."""
    digest: bytes


@dataclass(frozen=True, eq=False)
class Quantization:
    """A JPEG's luma quantization, in the coordinates of the upright image."""

    steps: NDArray[np.float32]
    """The (8, 8) quantization steps, by vertical and horizontal frequency."""
    origin: tuple[int, int]
    """The x and y of a block's corner."""
    is_color_managed: bool = False
    """Whether decoding converts the pixels, which moves their coefficients off the multiples of `steps`."""


@dataclass(frozen=True, eq=False)
class Header:
    frame_count: int = 1
    metadata: frozenset[MetadataItem] = frozenset()
    quantization: Quantization | None = None
    is_lossy: bool = False
    has_uncompared_data: bool = False
    """Whether it has layers or samples of over 8 bits. These are not compared, so it is never redundant."""
    has_palette: bool = False


def read_header(data: bytes) -> Header:
    """Return the header of the image file `data`. Raise UnreadableImage if it is damaged."""
    try:
        image = open_image(data)
        if image is None:
            return Header(has_uncompared_data=True)
        # A PNG's text and EXIF may follow its pixels, which Pillow then decodes.
        with reserve_memory(estimate_memory(image, data) * (image.format == "PNG"), image.size, image.format):
            return _read_header(image, data)
    except (UnreadableImage, ImportError):
        raise
    except Exception as error:  # Pillow's plugins raise nearly every built-in exception on damaged input.
        raise UnreadableImage(f"the header is damaged ({type(error).__name__})") from error


def _read_header(image: Image.Image, data: bytes) -> Header:
    is_jpeg, has_layers = image.format in ("JPEG", "MPO"), image.format == "PSD"
    is_high_bit_depth = _get_bit_depth(image, data) > 8
    is_lossless = image.format in ("PNG", "GIF", "BMP", "PPM", "PSD") or (
        image.format == "WEBP" and b"VP8L" in data[:4096]
    )
    is_lossless |= image.format == "TIFF" and "jpeg" not in image.info.get("compression", "")
    profile = _describe_color_space(image)
    items = [
        *_list_metadata(image),
        ("a wider color space", profile),
        ("embedded data", is_jpeg and _find_trailer(data)),
    ]
    return Header(
        frame_count=1 if is_jpeg or has_layers else getattr(image, "n_frames", 1),
        metadata=frozenset(MetadataItem(kind, _compute_digest(value)) for kind, value in items if value),
        quantization=_read_quantization(image, bool(profile)) if is_jpeg and image.mode != "CMYK" else None,
        is_lossy=not is_lossless,
        has_uncompared_data=is_high_bit_depth or has_layers,
        has_palette=image.mode in ("P", "1"),
    )


def _get_bit_depth(image: Image.Image, data: bytes) -> int:
    if image.format == "PNG":
        return data[24]  # In IHDR, which is always the first chunk.
    if image.format == "TIFF":
        return int(np.max(image.getexif().get(Base.BitsPerSample, 1)))
    if image.format == "JXL":
        return image._header.bits_per_sample  # type: ignore[attr-defined]
    if image.format == "PPM":
        return 16 if image.mode.startswith(("I", "F")) or re.match(rb"P[36](\s+\d+){2}\s+\d{4}", data[:64]) else 8
    if image.format == "AVIF" and (start := data.find(b"av1C", 0, 65536)) >= 0:
        return 10 if data[start + 6] & 0x40 else 8  # The codec configuration's high_bitdepth flag.
    return 16 if image.mode.startswith(("I", "F")) else image.info.get("bit_depth", 8)


def _read_quantization(image: Any, is_color_managed: bool) -> Quantization:
    steps = np.array(image.quantization[image.layer[0][3]], np.float32).reshape(8, 8).clip(1)
    orientation = read_geometry(image).orientation
    x = image.width % 8 if orientation in (2, 3, 7, 8) else 0
    y = image.height % 8 if orientation in (3, 4, 6, 7) else 0
    if orientation >= 5:
        return Quantization(steps.T, (y, x), is_color_managed)
    return Quantization(steps, (x, y), is_color_managed)


def _describe_color_space(image: Image.Image) -> bytes | None:
    """Return bytes that identify the color space of `image`, or None for sRGB. Conversion may clip a gamut."""
    if image.mode in ("CMYK", "LAB"):
        return image.mode.encode()
    probe = Image.frombytes("RGB", (3, 1), PROBE_COLORS)
    converted = convert_to_srgb(probe, image.info).tobytes()
    return None if converted == PROBE_COLORS else converted


def _find_trailer(jpeg: bytes) -> bytes | None:
    """Return the bytes after the first image's end marker in `jpeg`, or None if they are only padding."""
    offset = 2
    while jpeg[offset : offset + 1] == b"\xff" and jpeg[offset + 1 : offset + 2] != b"\xda":  # Up to the first scan.
        is_fill_byte = jpeg[offset + 1 : offset + 2] == b"\xff"
        offset += 1 if is_fill_byte else 2 + int.from_bytes(jpeg[offset + 2 : offset + 4])
    end = jpeg.find(b"\xff\xd9", offset)
    trailer = jpeg[end + 2 :].strip(b"\0\xff") if end >= 0 else b""
    return trailer if len(trailer) >= MIN_TRAILER_BYTES else None


def _list_metadata(image: Image.Image) -> Iterator[tuple[str, Any]]:
    """Yield the kind and the value of each descriptive metadata item of `image`. A falsy value is absent."""
    text = getattr(image, "text", {})
    try:
        yield from [("EXIF", tag) for tag in _list_exif_tags(image.getexif())]
    except Exception:  # A tag can hold a value of any type. Damaged EXIF equals only the same bytes.
        yield "EXIF", image.info.get("exif")
    yield from (("XMP", value) for value in _list_xmp_properties(image.info.get("xmp") or b""))
    yield "IPTC", image.info.get("photoshop", {}).get(IPTC_RESOURCE)
    comments = [value for key, value in text.items() if not ENCODING_TEXT_KEYS.match(key)] + [image.info.get("comment")]
    for comment in map(_normalize_value, filter(None, comments)):
        yield "a comment", not ENCODER_COMMENTS.match(comment) and comment
    yield "embedded data", bool(image.info.get("depth_images") or image.info.get("aux")) and image.size


def _list_exif_tags(exif: Image.Exif) -> list[tuple[int, Any]]:
    tags = [(tag, exif[tag]) for tag in DESCRIPTIVE_TAGS if tag in exif]
    tags += [(tag, value) for tag, value in exif.get_ifd(IFD.Exif).items() if tag not in ENCODING_TAGS]
    tags += exif.get_ifd(IFD.GPSInfo).items()
    return [(tag, normalized) for tag, value in tags if (normalized := _normalize_value(value))]


def _list_xmp_properties(packet: bytes | str) -> list[Any]:
    try:
        root = ElementTree.fromstring(_normalize_value(packet))
    except (ElementTree.ParseError, ValueError, LookupError):
        return [_normalize_value(packet)]
    pairs = [pair for element in root.iter() for pair in [(element.tag, element.text or ""), *element.items()]]
    return [(name, value.strip()) for name, value in pairs if value.strip() and not ENCODING_XMP.search(name)]


def _normalize_value(value: Any) -> bytes:
    """Return the tag `value` as canonical bytes: writers differ in text padding and in numeric types."""
    if isinstance(value, tuple):
        return b",".join(map(_normalize_value, value))
    if isinstance(value, bytes | str):
        return (value if isinstance(value, bytes) else value.encode(errors="replace")).strip(b"\0 \r\n")
    return f"{float(value):.9g}".encode()


def _compute_digest(value: Any) -> bytes:
    return hashlib.blake2b(value if isinstance(value, bytes) else repr(value).encode(), digest_size=16).digest()
