"""The SIFT, ORB and BRISK detectors of OpenCV."""

from functools import cache
from typing import Any

import cv2
import numpy as np

from lookalike_core.block_config import LocalBlock
from lookalike_vision.image_types import Pixels
from lookalike_vision.samplers.keypoints import Keypoints

# OpenCV 5 moved BRISK to its contributed modules.
BRISK: Any = getattr(cv2, "BRISK", None) or getattr(cv2, "xfeatures2d_BRISK")  # noqa: B009
# The window size of each descriptor, as a multiple of the size of its detector's keypoints.
SIFT_MAGNIFICATION = 6.0
ORB_MAGNIFICATION = 1.0
BRISK_MAGNIFICATION = 2.55
# In pixels, along the shorter side. OpenCV fails if a level of the image pyramid is empty.
MIN_IMAGE_SIZE = 8


def detect_sift(pixels: Pixels, block: LocalBlock) -> Keypoints:
    return _detect_strongest(cv2.SIFT.create(), pixels, block.patches, SIFT_MAGNIFICATION)


def detect_orb(pixels: Pixels, block: LocalBlock) -> Keypoints:
    return _detect_strongest(cv2.ORB.create(block.patches), pixels, block.patches, ORB_MAGNIFICATION)


def detect_brisk(pixels: Pixels, block: LocalBlock) -> Keypoints:
    return _detect_strongest(get_shared_brisk(), pixels, block.patches, BRISK_MAGNIFICATION)


@cache
def get_shared_brisk() -> cv2.Feature2D:
    """Return this process's BRISK instance. Building its sampling pattern costs more than describing an image."""
    return BRISK.create()


def _detect_strongest(detector: cv2.Feature2D, pixels: Pixels, max_count: int, magnification: float) -> Keypoints:
    is_large_enough = min(pixels.shape[:2]) >= MIN_IMAGE_SIZE
    keypoints = detector.detect(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)) if is_large_enough else ()
    # Sorting by every field makes the order independent of OpenCV's threads.
    rows = sorted((-keypoint.response, *keypoint.pt, keypoint.size, keypoint.angle) for keypoint in keypoints)
    _, x, y, size, angle = np.array(rows[:max_count]).reshape(-1, 5).T
    return Keypoints(x, y, size, magnification, angle)
