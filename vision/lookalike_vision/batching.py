"""Resizes images and stacks them into batches, on the CPU or on a GPU."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import interpolate

from lookalike_vision.image_types import Pixels

Size = tuple[int, int]
"""Width and height."""

PixelArray = TypeVar("PixelArray", NDArray, Tensor)
"""uint8 RGB: an array on the CPU, or a tensor from `copy_images_to_device`."""
K = TypeVar("K", bound=Hashable)


def group_indices(values: Iterable[K]) -> dict[K, list[int]]:
    """Return the indices at which each distinct element of `values` occurs."""
    indices_by_value = defaultdict(list)
    for index, value in enumerate(values):
        indices_by_value[value].append(index)
    return indices_by_value


def get_image_size(pixels: PixelArray) -> Size:
    return pixels.shape[1], pixels.shape[0]


def copy_images_to_device(images: Sequence[Pixels], device: torch.device) -> list[Tensor]:
    """Copy the non-empty `images` to `device` in a single asynchronous transfer."""
    byte_counts = [pixels.size for pixels in images]
    buffer = torch.empty(sum(byte_counts), dtype=torch.uint8, pin_memory=device.type == "cuda")
    np.concatenate([pixels.ravel() for pixels in images], out=buffer.numpy())
    parts = buffer.to(device, non_blocking=True).split(byte_counts)
    return [part.view(pixels.shape) for part, pixels in zip(parts, images, strict=True)]


def stack_images(images: Sequence[PixelArray], size: Size) -> PixelArray:
    """Resize `images` to `size` on their current device, and stack them as (image_count, height, width, 3)."""
    if isinstance(images[0], np.ndarray):
        return np.array([resize_image(pixels, size) for pixels in images], order="C")
    batch = list(images)
    for source_size, indices in group_indices(map(get_image_size, images)).items():
        if source_size != size:
            resized = _resize_on_gpu(torch.stack([images[index] for index in indices]), size)
            for index, image in zip(indices, resized, strict=True):
                batch[index] = image
    return torch.stack(batch)


def resize_image(pixels: Pixels, size: Size) -> NDArray:
    if size == get_image_size(pixels):
        return pixels
    writable_pixels = np.array(pixels, order="C")  # `pixels` may be read-only, which torch does not support.
    return _interpolate_bicubic(torch.from_numpy(writable_pixels)[None], size)[0].numpy()


def _resize_on_gpu(images: Tensor, size: Size) -> Tensor:
    """Resize the uint8 `images` to `size`, rounding after the horizontal and the vertical pass as the CPU does.

    A GPU interpolates only floats. Rounding once would change a sixth of the values, which lowers the cosine
    similarity between some GPU and CPU embeddings below 0.99.
    """
    for pass_size in (size[0], images.shape[1]), size:
        images = _interpolate_bicubic(images.float(), pass_size).add_(0.5).clamp_(0, 255).byte()
    return images


def _interpolate_bicubic(images: Tensor, size: Size) -> Tensor:
    """Resize `images` (image_count, height, width, 3) to `size`, with antialiasing."""
    return interpolate(images.permute(0, 3, 1, 2), size[::-1], mode="bicubic", antialias=True).permute(0, 2, 3, 1)
