"""The pixel comparison that the decoding tests share."""

import numpy as np
from PIL import Image


def measure_difference(pixels, image):
    """Return the mean absolute difference in 8-bit levels between `pixels` and `image` resized to the same size."""
    expected = image.convert("RGB").resize(pixels.shape[1::-1], Image.Resampling.BOX)
    return np.abs(pixels.astype(int) - np.asarray(expected)).mean()
