"""Scaling of samples with more than 8 bits to 8 bits. Files rarely declare their range, so it is inferred."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.ExifTags import Base

HIGH_BIT_DEPTH_MODES = ("I", "I;16", "I;16L", "I;16B", "I;16N", "F")
WHITE_LEVELS = (255, 1023, 4095, 16383, 65535)  # The maxima of common sensor bit depths, from 8 to 16.
COLOR_WHITE_LEVELS = (255, 1023, 4095, 65535)  # Omits 14 bits: an ordinary dark 16-bit photo also fits that range.
FLOAT_OVERSHOOT = 0.25  # The margin by which resampling and sharpening push float samples outside [0, 1].
HDR_PERCENTILE = 90  # HDR highlights far exceed 1, and scaling to them would leave the rest of the image black.
MAX_SUBSAMPLED_SIZE = 1024  # The range is inferred from at most this many rows and columns.
BAND_ROWS = 64  # Rows that are converted at a time, which bounds the size of the floating-point temporaries.
MIN_IS_WHITE = 0  # The TIFF photometric interpretation in which 0 is white.

Levels = tuple[float, float]
"""The sample values that map to black and to white."""


def find_levels(samples: np.ndarray) -> Levels:
    """Return the narrowest standard range that contains `samples`, or else their actual range extended to 0."""
    subsampled = samples[:: len(samples) // MAX_SUBSAMPLED_SIZE + 1, :: samples.shape[1] // MAX_SUBSAMPLED_SIZE + 1]
    finite = subsampled[np.isfinite(subsampled)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
    has_highlights = samples.dtype.kind == "f" and finite.size and 0 < np.percentile(finite, HDR_PERCENTILE) <= 1
    if low >= -FLOAT_OVERSHOOT and (high <= 1 + FLOAT_OVERSHOOT or has_highlights):
        return 0, 1
    if low >= 0 and WHITE_LEVELS[0] / 8 < high <= WHITE_LEVELS[-1]:
        return 0, next(white for white in WHITE_LEVELS if high <= white)
    return min(low, 0), max(high, 0)


def find_image_levels(image: Image.Image) -> Levels:
    """Return the levels of the high-bit-depth gray `image`, swapped if the file stores white as 0."""
    size = min(image.width, MAX_SUBSAMPLED_SIZE), min(image.height, MAX_SUBSAMPLED_SIZE)
    levels = find_levels(np.asarray(image.resize(size, Image.Resampling.NEAREST)))
    # Pillow inverts a MinIsWhite TIFF only up to 8 bits.
    is_inverted = getattr(image, "tag_v2", {}).get(Base.PhotometricInterpretation) == MIN_IS_WHITE
    return levels[::-1] if is_inverted else levels


def scale_to_8_bits(samples: np.ndarray, levels: Levels) -> NDArray[np.uint8]:
    """Map `samples` linearly from `levels` to [0, 255], with clipping. NaN becomes 0."""
    black, white = levels
    result = np.empty(samples.shape, np.uint8)
    with np.errstate(all="ignore"):
        for top in range(0, len(samples), BAND_ROWS):
            scaled = (samples[top : top + BAND_ROWS].astype(np.float64) - black) * (255 / (white - black))
            result[top : top + BAND_ROWS] = np.nan_to_num(scaled).clip(0, 255).round()
    return result


def convert_16_bit_samples(samples: np.ndarray, has_alpha: bool | None = None) -> NDArray[np.uint8]:
    """Return `samples` (height, width, channels) in 8 bits. Color and alpha may each use only 8, 10 or 12 bits.

    `has_alpha` says whether the last channel is alpha. The default is True for 2 or 4 channels.
    """
    if has_alpha is None:
        has_alpha = samples.shape[2] in (2, 4)
    pixels = np.empty(samples.shape, np.uint8)
    for channels in (slice(-1), slice(-1, None)) if has_alpha else (slice(None),):
        max_value = samples[..., channels].max()
        white = next(white for white in COLOR_WHITE_LEVELS if max_value <= white)
        for top in range(0, len(samples), BAND_ROWS):
            band = np.s_[top : top + BAND_ROWS, :, channels]
            pixels[band] = scale_to_8_bits(samples[band], (0, white))
    return pixels
