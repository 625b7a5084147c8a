"""The SIFT, Opponent SIFT, ORB and BRISK descriptors of OpenCV, at any sampler's keypoints."""

import math
from abc import abstractmethod
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from lookalike_vision.extractors.sampled import SampledExtractor
from lookalike_vision.image_types import Pixels
from lookalike_vision.samplers.keypoints import Keypoints
from lookalike_vision.samplers.opencv_detectors import (
    BRISK_MAGNIFICATION,
    MIN_IMAGE_SIZE,
    ORB_MAGNIFICATION,
    SIFT_MAGNIFICATION,
    get_shared_brisk,
)

# Red-green, yellow-blue and intensity (van de Sande et al., 2010), each scaled and shifted into 0..255.
OPPONENT_CHANNELS = np.array([[1 / 2, -1 / 2, 0, 127.5], [1 / 4, 1 / 4, -1 / 2, 127.5], [1 / 3, 1 / 3, 1 / 3, 0]])
# The smallest size that the SIFT detector reports. On much smaller keypoints, OpenCV 4.10 corrupts memory.
MIN_KEYPOINT_SIZE = 1.6


class OpenCvExtractor(SampledExtractor):
    magnification: float

    def describe_keypoints(self, pixels: Pixels, keypoints: Keypoints) -> NDArray:
        shorter_side = min(pixels.shape[:2])
        if shorter_side < MIN_IMAGE_SIZE:
            return np.zeros((0, self.dimension))
        sizes = np.maximum(keypoints.window_size / self.magnification, MIN_KEYPOINT_SIZE)
        angles = np.zeros(len(keypoints)) if keypoints.angle is None else keypoints.angle
        rows = np.column_stack([keypoints.x, keypoints.y, sizes, angles]).tolist()
        octaves = self.get_octaves(sizes, shorter_side / MIN_IMAGE_SIZE).tolist()
        cv_keypoints = [
            cv2.KeyPoint(x, y, size, angle, 0, octave)
            for (x, y, size, angle), octave in zip(rows, octaves, strict=True)
        ]
        return self.compute_descriptors(pixels, cv_keypoints)

    def get_octaves(self, sizes: NDArray, max_downscale: float) -> NDArray:
        """Return `cv2.KeyPoint.octave` for keypoints of `sizes`, in a pyramid that shrinks by up to `max_downscale`."""
        return np.zeros(len(sizes), int)

    @abstractmethod
    def compute_descriptors(self, pixels: Pixels, cv_keypoints: list[cv2.KeyPoint]) -> NDArray:
        """Return the descriptors (descriptor_count, dimension) of `pixels` at `cv_keypoints`."""


class Sift(OpenCvExtractor):
    """SIFT, scaled so that the 128 values of each channel have approximately unit norm."""

    dimension = 128
    magnification = SIFT_MAGNIFICATION

    def get_octaves(self, sizes: NDArray, max_downscale: float) -> NDArray:
        # Each octave has three layers, and octave 0 starts at size 3.2. Octave -1 is the image at twice its size.
        octave, layer = np.divmod(_compute_pyramid_levels(sizes / 3.2, 2 ** (1 / 3), -3, max_downscale), 3)
        return octave & 255 | layer << 8  # OpenCV packs the octave into the low byte, and the layer into the next.

    def compute_descriptors(self, pixels: Pixels, cv_keypoints: list[cv2.KeyPoint]) -> NDArray:
        channels = self.split_channels(pixels)
        # OpenCV scales each descriptor to a norm of 512.
        return np.hstack([cv2.SIFT.create().compute(channel, cv_keypoints)[1] for channel in channels]) / 512

    def split_channels(self, pixels: Pixels) -> Sequence[NDArray]:
        return [cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)]


class OpponentSift(Sift):
    dimension = 384

    def split_channels(self, pixels: Pixels) -> Sequence[NDArray]:
        return cv2.split(cv2.transform(pixels, OPPONENT_CHANNELS))


class Orb(OpenCvExtractor):
    dimension = 256
    magnification = ORB_MAGNIFICATION

    def get_octaves(self, sizes: NDArray, max_downscale: float) -> NDArray:
        # The patch size is 31 pixels, and each pyramid level is 1.2 times smaller.
        return _compute_pyramid_levels(sizes / 31, 1.2, 0, max_downscale)

    def compute_descriptors(self, pixels: Pixels, cv_keypoints: list[cv2.KeyPoint]) -> NDArray:
        return _compute_binary_descriptors(cv2.ORB.create(), pixels, cv_keypoints)


class Brisk(OpenCvExtractor):
    dimension = 512
    magnification = BRISK_MAGNIFICATION

    def compute_descriptors(self, pixels: Pixels, cv_keypoints: list[cv2.KeyPoint]) -> NDArray:
        return _compute_binary_descriptors(get_shared_brisk(), pixels, cv_keypoints)


def _compute_pyramid_levels(downscales: NDArray, level_ratio: float, min_level: int, max_downscale: float) -> NDArray:
    levels = np.round(np.log(downscales) / math.log(level_ratio))
    return levels.clip(min_level, math.log(max_downscale, level_ratio)).astype(int)


def _compute_binary_descriptors(descriptor: cv2.Feature2D, pixels: Pixels, cv_keypoints: list[cv2.KeyPoint]) -> NDArray:
    """Return one value per bit, so that squared Euclidean distance equals Hamming distance.

    `descriptor` drops those of `cv_keypoints` that are near a border.
    """
    _, packed = descriptor.compute(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv_keypoints)
    if packed is None:
        return np.zeros((0, 8 * descriptor.descriptorSize()))
    return np.unpackbits(np.asarray(packed, np.uint8), axis=1)
