"""Extractors for the compact descriptors of the SIMPLE paper, on sampled patches or on the whole image."""

from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lookalike_core.block_config import GlobalBlock, LocalBlock, PatchDescriptor
from lookalike_vision.descriptors.registry import DESCRIPTORS
from lookalike_vision.extractors.base import Extractor
from lookalike_vision.extractors.sampled import SampledExtractor
from lookalike_vision.image_types import Pixels
from lookalike_vision.samplers.keypoints import Keypoints


class PatchExtractor(SampledExtractor):
    def __init__(self, block: LocalBlock, device: torch.device) -> None:
        super().__init__(block, device)
        self.descriptor = DESCRIPTORS[cast(PatchDescriptor, block.descriptor)]
        self.dimension = self.descriptor.dimension

    def describe_keypoints(self, pixels: Pixels, keypoints: Keypoints) -> NDArray:
        height, width = pixels.shape[:2]
        return self.descriptor.describe_patches(pixels, keypoints.get_patches(width, height))


class GlobalExtractor(Extractor[GlobalBlock]):
    def __init__(self, block: GlobalBlock, device: torch.device) -> None:
        super().__init__(block, device)
        self.descriptor = DESCRIPTORS[block.descriptor]
        self.dimension = self.descriptor.dimension

    def extract_descriptors(self, images: Tensor) -> Tensor:
        _, height, width, _ = images.shape
        full_image_patch = np.array([[0, 0, width, height]])
        descriptors = [self.descriptor.describe_patches(pixels, full_image_patch) for pixels in images.numpy()]
        return torch.from_numpy(np.stack(descriptors))
