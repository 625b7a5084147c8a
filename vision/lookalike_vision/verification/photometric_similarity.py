"""The pixelwise similarity of two aligned grayscale images, invariant to brightness and contrast."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from lookalike_vision.verification.warping import WarpedPair

HALF_WEIGHT_PIXEL_COUNT = 200  # Small overlaps correlate by chance, so the correlation is halved at this size.
# Erodes the overlap: where the target ends, the query may continue with a border or a page.
BORDER_KERNEL = np.ones((7, 7))
MAX_COPY_DIFFERENCE = 8.0  # In gray levels. No copy has a median absolute deviation this high.


class PhotometricSimilarity(NamedTuple):
    correlation: float
    """The correlation of the band-pass filtered images, up to 1. It is about 0 for unrelated images."""
    fidelity: float
    """Rises from 0 to about 3 as the median difference falls. Separates a copy from another shot of the same scene."""


NO_SIMILARITY = PhotometricSimilarity(0, 0)


def measure_similarity(pair: WarpedPair | None) -> PhotometricSimilarity:
    """Compare the images of `pair` inside their overlap. Return `NO_SIMILARITY` if there is no overlap."""
    if pair is None or not (mask := cv2.erode(pair.overlap_mask.astype(np.uint8), BORDER_KERNEL) > 0).any():
        return NO_SIMILARITY
    planes = [cv2.GaussianBlur(plane, (0, 0), 0.8) for plane in (pair.query, pair.target)]
    correlation = compute_cosine_similarity(*(_extract_detail(plane)[mask] for plane in planes))
    query, target = (plane[mask] - plane[mask].mean() for plane in planes)
    differences = query - target * (query.std() / (target.std() + 1e-6))
    median_deviation = float(np.median(np.abs(differences - np.median(differences))))
    fidelity = max(math.log(MAX_COPY_DIFFERENCE / (median_deviation + 0.3)), 0)
    return PhotometricSimilarity(correlation * len(query) / (len(query) + HALF_WEIGHT_PIXEL_COUNT), fidelity)


def compute_cosine_similarity(first: NDArray, second: NDArray) -> float:
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-6))


def _extract_detail(plane: NDArray) -> NDArray:
    """High-pass filter `plane` and normalize its local contrast, so that no single strong edge dominates."""
    detail = plane - cv2.GaussianBlur(plane, (0, 0), 1.8)
    return detail / np.sqrt(cv2.blur(detail * detail, (11, 11)) + 1)
