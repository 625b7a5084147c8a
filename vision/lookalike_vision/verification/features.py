"""Extraction of the local features that geometric verification matches."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from lookalike_vision.image_types import Pixels
from lookalike_vision.verification.binary_descriptor import (
    WORD_COUNT,
    BinaryDescriptors,
    compute_descriptors,
    mirror_descriptors,
)
from lookalike_vision.verification.dog_detector import build_scale_space, detect_keypoints

WORKING_SIZE = 512  # The longer side at which features are extracted, in pixels.
MAX_UPSCALE_FACTOR = 2.0  # Upscaling a small image exposes its finest keypoints.
MAX_KEYPOINTS = 1_600


@dataclass(frozen=True)
class LocalFeatures:
    """An image's keypoints and descriptors, with the grayscale image that they were extracted from."""

    gray: NDArray[np.uint8]
    """(height, width), at the working size. All coordinates refer to it."""
    frames: NDArray[np.float32]
    """(keypoint_count, 4) of x, y, sigma and orientation in radians. Finer octaves come first."""
    descriptors: BinaryDescriptors

    @property
    def size(self) -> tuple[int, int]:
        """The width and height of `gray`."""
        return get_image_size(self.gray)

    def select_keypoints(self, selection: slice | NDArray) -> "LocalFeatures":
        """Return the features at `selection`, which is a slice, a boolean mask or an array of indices."""
        return LocalFeatures(self.gray, self.frames[selection], self.descriptors[selection])

    @cached_property
    def mirrored(self) -> "LocalFeatures":
        """The features of the horizontally flipped image, derived without a second extraction."""
        frames = (self.frames * (-1, 1, 1, -1) + (self.size[0] - 1, 0, 0, np.pi)).astype(np.float32)
        return LocalFeatures(np.ascontiguousarray(self.gray[:, ::-1]), frames, mirror_descriptors(self.descriptors))


def extract_local_features(
    pixels: Pixels, max_size: int = WORKING_SIZE, max_keypoints: int = MAX_KEYPOINTS
) -> LocalFeatures:
    """Extract up to `max_keypoints` features from `pixels` (RGB or gray), resized to a longer side of `max_size`."""
    factor = min(max_size / max(get_image_size(pixels)), MAX_UPSCALE_FACTOR)
    gray = resize_by_factor(pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), factor)
    octaves = build_scale_space(gray)
    frames, descriptors = [np.empty((0, 4), np.float32)], [np.empty((0, WORD_COUNT), np.uint64)]
    for index, (octave, keypoints) in enumerate(zip(octaves, detect_keypoints(octaves, max_keypoints), strict=True)):
        octave_frames, octave_descriptors = compute_descriptors(octave, keypoints)
        octave_frames[:, :3] *= 2**index
        frames.append(octave_frames)
        descriptors.append(octave_descriptors)
    return LocalFeatures(gray, np.concatenate(frames), np.concatenate(descriptors))


def resize_by_factor(pixels: NDArray, factor: float) -> NDArray:
    size = [max(round(length * factor), 1) for length in get_image_size(pixels)]
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC)


def get_image_size(pixels: NDArray) -> tuple[int, int]:
    """Return the width and height of `pixels`."""
    return pixels.shape[1], pixels.shape[0]
