"""JPEG thumbnails of decoded images."""

import io

from PIL import Image

from lookalike_vision.image_types import DecodedImage

THUMBNAIL_SIZE = 256
JPEG_QUALITY = 82


def encode_thumbnail(image: DecodedImage, max_size: int) -> bytes:
    """Return `image` as a JPEG whose longer side is at most `max_size`."""
    thumbnail = Image.fromarray(image.pixels)
    thumbnail.thumbnail((max_size, max_size))
    buffer = io.BytesIO()
    thumbnail.save(buffer, "JPEG", quality=JPEG_QUALITY)
    return buffer.getvalue()
