"""The interface of all extractors."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import torch
from torch import Tensor

from lookalike_core.block_config import BaseBlock

B = TypeVar("B", bound=BaseBlock)


class Extractor(ABC, Generic[B]):
    """Computes the descriptors that `block` specifies, as a deterministic function of the pixels."""

    dimension: int
    """The dimension of one descriptor."""
    batch_size = 1
    """The maximum number of images per call. It is 1 if the number of descriptors depends on the pixels."""
    weights_hash = ""
    """The SHA-256 of the network weights or table that the extractor loaded from outside the package, if any."""

    def __init__(self, block: B, device: torch.device) -> None:
        self.block = block
        self.device = device

    def get_input_size(self, width: int, height: int) -> tuple[int, int]:
        """Return the size to which an image of `width` by `height` is resized: by default, to fit `block.side`."""
        scale = min(1.0, self.block.side / max(width, height))
        return max(1, round(width * scale)), max(1, round(height * scale))

    @abstractmethod
    def extract_descriptors(self, images: Tensor) -> Tensor:
        """Return float32 (image_count, descriptor_count, dimension), on any device.

        `images` is uint8 RGB (image_count, height, width, 3). It is on the CPU, or possibly on `device` if `batch_size`
        exceeds 1. A global descriptor or a network yields one descriptor per image. A local descriptor may
        yield none.
        """
