"""Opening of files with Pillow in the supported formats, and detection of padded truncated JPEGs."""

import ctypes
import logging
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from io import BytesIO

from PIL import Image, UnidentifiedImageError

from lookalike_core.errors import UnreadableImage
from lookalike_core.limits import MAX_PIXELS
from lookalike_vision.decoding.cicp import read_cicp
from lookalike_vision.decoding.memory import ReadOnlyFile
from lookalike_vision.decoding.truncation import is_truncated

# A plugin is imported only after the plugins before it have rejected the file.
PLUGINS = {
    "JPEG": "PIL.JpegImagePlugin",
    "PNG": "PIL.PngImagePlugin",
    "WEBP": "PIL.WebPImagePlugin",
    "GIF": "PIL.GifImagePlugin",
    "TIFF": "PIL.TiffImagePlugin",
    "BMP": "PIL.BmpImagePlugin",
    "PPM": "PIL.PpmImagePlugin",
    "JPEG2000": "PIL.Jpeg2KImagePlugin",
    "AVIF": "PIL.AvifImagePlugin",
    "LOOKALIKE-JXL": "lookalike_vision.decoding.jpeg_xl",
    "LOOKALIKE-PSD": "lookalike_vision.decoding.photoshop",
}
TRUNCATED_MESSAGE = "truncated: the file ends before the image does"
END_OF_JPEG = b"\xff\xd9"
FILLER_BYTES = bytes(range(1, 255)) * 4  # Replaces a JPEG's padding. It omits 0xFF, which starts a marker.
MIN_ZERO_PADDING_BYTES = 64  # A valid scan ends in fewer zeros. An interrupted download leaves far more.
MISSING_DATA_COLORS = {"L": 128, "RGB": (128, 128, 128)}  # By mode, the gray that libjpeg outputs for missing data.

# Pillow's default limit rejects a 200-megapixel photo. Its warnings concern damage that is reported or harmless.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
logging.getLogger("PIL.TiffImagePlugin").setLevel(logging.CRITICAL)
with suppress(OSError, AttributeError):  # libtiff prints its errors, and Pillow has no setting for that.
    ctypes.CDLL(Image.core.__file__).TIFFSetErrorHandler(None)


def open_image(data: bytes) -> Image.Image | None:
    """Open the file `data` and read only its header. Return None if no supported format matches.

    Raises UnreadableImage if the container is truncated.
    """
    if is_truncated(data):
        raise UnreadableImage(TRUNCATED_MESSAGE)
    for name in _load_plugins(data):
        with suppress(UnidentifiedImageError):
            image = Image.open(ReadOnlyFile(data), formats=[name])
            if cicp := read_cicp(image, data):
                image.info["cicp"] = cicp
            return image
    return None


def _load_plugins(data: bytes) -> Iterator[str]:
    """Import each Pillow plugin that may read `data`, and yield its format id."""
    for name, plugin in PLUGINS.items():
        import_module(plugin)
        yield name
    if data[4:8] == b"ftyp":
        _register_heif()
        yield "HEIF"


def build_unknown_format_error(data: bytes) -> UnreadableImage:
    """Return the error that explains why `open_image` returned None for `data`."""
    if not data:
        return UnreadableImage("the file is empty")
    for name in (*PLUGINS, "HEIF"):
        _, accepts_prefix = Image.OPEN.get(name, (None, None))
        if accepts_prefix and accepts_prefix(data[:16]):
            format_name = name.removeprefix("LOOKALIKE-")
            return UnreadableImage(f"the {format_name} file is truncated, damaged or of an unsupported kind")
    return UnreadableImage("not an image in a supported format, nor the RAW data of a known camera")


def check_jpeg_complete(image: Image.Image, data: bytes) -> None:
    """Raise UnreadableImage if `image`, opened from `data`, is a truncated JPEG padded with zeros or an end marker.

    libjpeg accepts such a file without an error. Replacing the padding with other bytes changes the pixels only if the
    decoder ran out of real data.
    """
    if image.format not in ("JPEG", "MPO"):
        return
    body = data.rstrip(b"\0")
    if body.endswith(END_OF_JPEG):
        may_be_truncated = image.getpixel((-1, -1)) == MISSING_DATA_COLORS.get(image.mode)
    else:
        may_be_truncated = len(data) - len(body) >= MIN_ZERO_PADDING_BYTES
    if may_be_truncated and _decode_jpeg_thumbnail(
        body.removesuffix(END_OF_JPEG) + FILLER_BYTES + END_OF_JPEG
    ) != _decode_jpeg_thumbnail(data):
        raise UnreadableImage(TRUNCATED_MESSAGE)


def _decode_jpeg_thumbnail(jpeg: bytes) -> bytes:
    image = Image.open(BytesIO(jpeg), formats=["JPEG"])
    image.draft(None, (1, 1))
    return image.tobytes()


@cache
def _register_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()
