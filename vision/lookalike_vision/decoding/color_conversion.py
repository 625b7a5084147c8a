"""Alpha compositing, and conversion from a file's color space to sRGB."""

from collections.abc import Mapping
from functools import lru_cache
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image, ImageCms

from lookalike_vision.decoding.cicp import convert_cicp_to_srgb, select_cicp
from lookalike_vision.decoding.transparency import WHITE

SRGB_TOLERANCE = 2  # In 8-bit levels. Vendors' sRGB profiles differ from that of Little CMS by up to this much.


def flatten_alpha(image: Image.Image, background: int = WHITE) -> Image.Image:
    """Return `image` as L or RGB, composited on the gray level `background`."""
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    if not image.has_transparency_data:
        return image.convert(mode)
    layer = image.convert(f"{mode}A")
    flattened = Image.new(mode, image.size, (background,) * len(mode))
    flattened.paste(layer, mask=layer)
    return flattened


def convert_to_srgb(image: Image.Image, info: Mapping[Any, Any]) -> Image.Image:
    """Convert `image` to sRGB by the ICC profile or CICP code points in `info`. Without either, assume sRGB."""
    if cicp := select_cicp(info):
        return convert_cicp_to_srgb(image, cicp)
    profile = info.get("icc_profile")
    transform = _build_srgb_transform(profile, image.mode) if isinstance(profile, bytes) else None
    if transform:
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(maxsize=16)
def _build_srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform from the ICC `profile` to sRGB for images of `mode`.

    Return None if the profile is invalid, is for another mode, or is equivalent to sRGB.
    """
    try:
        source = ImageCms.ImageCmsProfile(BytesIO(profile))
        # NOCACHE lets threads share the transform.
        flags = ImageCms.Flags.NOCACHE | ImageCms.Flags.BLACKPOINTCOMPENSATION
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags)
    except (OSError, ImageCms.PyCMSError):
        return None
    return None if mode == "RGB" and _is_identity_transform(transform) else transform


def _is_identity_transform(transform: ImageCms.ImageCmsTransform) -> bool:
    colors = np.mgrid[0:256:51, 0:256:51, 0:256:51].reshape(3, 1, -1).T  # Six levels per channel, from 0 to 255.
    converted = np.asarray(transform.apply(Image.fromarray(colors.astype(np.uint8))))
    return bool(np.abs(converted - colors).max() <= SRGB_TOLERANCE)
