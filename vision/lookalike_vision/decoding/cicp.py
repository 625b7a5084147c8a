"""Color spaces named by ITU-T H.273 code points (CICP): wide gamuts, and the HDR transfer functions PQ and HLG."""

import struct
from collections.abc import Mapping
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lookalike_vision.decoding.bit_depth import BAND_ROWS
from lookalike_vision.decoding.containers import iterate_png_chunks, read_primary_item_properties

LINEAR, PQ, HLG = 8, 16, 18  # The code points of transfer functions.
BT709, BT2020, DCI_P3, DISPLAY_P3 = 1, 9, 11, 12  # The code points of color primaries.
D65 = (0.3127, 0.3290)  # The white point in CIE xy.
CHROMATICITIES = {  # Red, green and blue in CIE xy.
    BT709: ((0.640, 0.330), (0.300, 0.600), (0.150, 0.060)),
    BT2020: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),
    DCI_P3: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),
    DISPLAY_P3: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),
}
REFERENCE_WHITE_NITS = 203  # ITU-R BT.2408: the HDR luminance that corresponds to SDR white.
PQ_PEAK_NITS, HLG_PEAK_NITS, HLG_SYSTEM_GAMMA = 10_000, 1_000, 1.2  # ITU-R BT.2100.
TONE_CURVE_KNEE = 0.75  # Linear light is unchanged up to this fraction of reference white, and compressed above it.
ICC_TAG_TABLE_OFFSET = 132

Samples = NDArray[np.floating]


class Cicp(NamedTuple):
    primaries: int
    transfer: int


def read_cicp(image: Image.Image, data: bytes) -> Cicp | None:
    """Return the code points of the HEIF, AVIF or PNG file `data`, which Pillow has opened as `image`."""
    if image.format in ("AVIF", "HEIF"):
        for box in read_primary_item_properties(data):
            if box.kind == b"colr" and data.startswith(b"nclx", box.start):
                return Cicp(*struct.unpack_from(">HH", data, box.start + 4))
    if image.format == "PNG":
        for chunk in takewhile(lambda chunk: chunk.kind != b"IDAT", iterate_png_chunks(data)):
            if chunk.kind == b"cICP":
                return Cicp(*struct.unpack_from("BB", data, chunk.start))
    return None


def select_cicp(info: Mapping[Any, Any]) -> Cicp | None:
    """Return the code points to convert with, or None if the ICC profile in `info` or plain sRGB applies.

    `info` is a Pillow image's `info`. An ICC profile takes precedence, except for HDR: Little CMS would map 10,000 nits
    to white.
    """
    profile = info.get("icc_profile")
    declared_cicp: Cicp | None = info.get("cicp")
    if nclx := info.get("nclx_profile"):
        declared_cicp = Cicp(nclx["color_primaries"], nclx["transfer_characteristics"])
    for cicp in (declared_cicp, _read_icc_cicp(profile) if isinstance(profile, bytes) else None):
        if cicp and cicp.transfer in (PQ, HLG):
            return cicp
    if profile or not declared_cicp:
        return None
    return (
        declared_cicp
        if declared_cicp.transfer == LINEAR or declared_cicp.primaries in (BT2020, DCI_P3, DISPLAY_P3)
        else None
    )


def convert_cicp_to_srgb(image: Image.Image, cicp: Cicp) -> Image.Image:
    """Convert `image` from the color space `cicp` to sRGB.

    HDR is tone-mapped with a fixed curve, so that a crop has the same colors as the whole image.
    """
    xyz_matrix = _build_xyz_matrix(cicp.primaries)
    srgb_matrix = np.linalg.solve(_build_xyz_matrix(BT709), xyz_matrix).astype(np.float32)
    linear_by_code = _linearize_signal(np.linspace(0, 1, 256), cicp.transfer).astype(np.float32)
    pixels = np.array(image.convert("RGB"))
    for top in range(0, len(pixels), BAND_ROWS):
        linear = linear_by_code[pixels[top : top + BAND_ROWS]]
        if cicp.transfer == HLG:
            luminance = (linear @ xyz_matrix[1])[..., np.newaxis]
            linear = linear * luminance ** (HLG_SYSTEM_GAMMA - 1) * (HLG_PEAK_NITS / REFERENCE_WHITE_NITS)
        linear = linear @ srgb_matrix.T
        pixels[top : top + BAND_ROWS] = encode_srgb(
            _compress_highlights(linear) if cicp.transfer in (PQ, HLG) else linear
        )
    return Image.fromarray(pixels)


def encode_srgb(linear: Samples) -> NDArray[np.uint8]:
    """Apply sRGB's transfer function to `linear`, clipped to the range 0 to 1."""
    linear = np.nan_to_num(linear).clip(0, 1)
    encoded = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return (255 * encoded).round().astype(np.uint8)


def _linearize_signal(signal: Samples, transfer: int) -> Samples:
    """Invert the transfer function `transfer` on `signal`, which is in [0, 1]. Any SDR curve is treated as sRGB.

    The result is display light with reference white at 1, or scene light for HLG. The PQ and HLG constants are from
    ITU-R BT.2100.
    """
    if transfer == PQ:
        power = signal ** (32 / 2523)
        light = ((power - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * power)) ** (8192 / 1305)
        return light * (PQ_PEAK_NITS / REFERENCE_WHITE_NITS)
    if transfer == HLG:
        return np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    if transfer == LINEAR:
        return signal
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _compress_highlights(linear: Samples) -> Samples:
    """Apply a Reinhard curve above TONE_CURVE_KNEE to each pixel's largest channel, and keep the channel ratios."""
    peak = linear.max(axis=-1, keepdims=True).clip(TONE_CURVE_KNEE)
    excess = (peak - TONE_CURVE_KNEE) / (1 - TONE_CURVE_KNEE)
    return linear * ((TONE_CURVE_KNEE + (1 - TONE_CURVE_KNEE) * excess / (1 + excess)) / peak)


def _build_xyz_matrix(primaries: int) -> Samples:
    """Return the 3 x 3 matrix from linear RGB with `primaries` and a D65 white point to CIE XYZ."""
    points = (*CHROMATICITIES.get(primaries, CHROMATICITIES[BT709]), D65)
    xyz = np.array([(x / y, 1, (1 - x - y) / y) for x, y in points]).T
    return xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3])


def _read_icc_cicp(profile: bytes) -> Cicp | None:
    """Return the `cicp` tag of the ICC 4.4 `profile`, or None if it has none."""
    # A 4-byte count precedes the tag table. Each 12-byte entry holds a signature, an offset and a size.
    tag_count = int.from_bytes(profile[ICC_TAG_TABLE_OFFSET - 4 : ICC_TAG_TABLE_OFFSET])
    entry = profile.find(b"cicp", ICC_TAG_TABLE_OFFSET, ICC_TAG_TABLE_OFFSET + 12 * tag_count)
    if entry < 0:
        return None
    offset = int.from_bytes(profile[entry + 4 : entry + 8])
    code_points = profile[offset + 8 : offset + 10]
    return Cicp(*code_points) if len(code_points) == 2 else None
