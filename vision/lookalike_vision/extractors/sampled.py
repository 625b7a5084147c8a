"""The base class of the extractors that describe a sampler's keypoints."""

from abc import abstractmethod

import torch
from numpy.typing import NDArray
from torch import Tensor

from lookalike_core.block_config import LocalBlock
from lookalike_vision.extractors.base import Extractor
from lookalike_vision.image_types import Pixels
from lookalike_vision.samplers.keypoints import Keypoints
from lookalike_vision.samplers.registry import sample_keypoints


class SampledExtractor(Extractor[LocalBlock]):
    """Runs on the CPU, one image at a time."""

    def extract_descriptors(self, images: Tensor) -> Tensor:
        (pixels,) = images.contiguous().numpy()
        keypoints = sample_keypoints(pixels, self.block)
        if not keypoints:
            return torch.zeros(1, 0, self.dimension)
        return torch.from_numpy(self.describe_keypoints(pixels, keypoints)).float()[None]

    @abstractmethod
    def describe_keypoints(self, pixels: Pixels, keypoints: Keypoints) -> NDArray:
        """Return the descriptors (descriptor_count, dimension) of `pixels` at the non-empty `keypoints`."""
