"""Axis-aligned mappings between two images, and resampling with the separable kernels of common image libraries."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from lookalike_vision.verification.features import get_image_size

Size = tuple[int, int]
Plane = NDArray[np.float32]


class Window(NamedTuple):
    """A rectangle of pixels. `right` and `bottom` are exclusive."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def size(self) -> Size:
        return self.right - self.left, self.bottom - self.top

    def crop(self, array: NDArray) -> NDArray:
        return array[self.top : self.bottom, self.left : self.right]


@dataclass(frozen=True)
class Mapping:
    """The position of a target image in a source image, independent of their resolutions."""

    x: tuple[float, float] = (0, 1)
    """The target's left and right edges, as fractions of the source. They decrease if it is mirrored."""
    y: tuple[float, float] = (0, 1)
    is_transposed: bool = False
    """Whether `x` runs along the source's height, and `y` along its width."""

    def invert(self) -> "Mapping":
        x, y = ((-start / (end - start), (1 - start) / (end - start)) for start, end in (self.x, self.y))
        return Mapping(y, x, True) if self.is_transposed else Mapping(x, y)

    def orient(self, source_size: Size) -> Size:
        """Return `source_size` along the target's axes."""
        return source_size[::-1] if self.is_transposed else source_size

    def get_scales(self, target_size: Size, source_size: Size) -> tuple[float, float]:
        """Return the source pixels per target pixel, along the target's x and y."""
        width, height = self.orient(source_size)
        return abs(self.x[1] - self.x[0]) * width / target_size[0], abs(self.y[1] - self.y[0]) * height / target_size[1]

    def get_coverage(self) -> float:
        """Return the fraction of the target's area that the source shows."""
        return math.prod(max(min(max(span), 1) - max(min(span), 0), 0) / np.ptp(span) for span in (self.x, self.y))

    def get_overlap(self, target_size: Size, margin: float = 0) -> Window:
        """Return the window of a target of `target_size` that is at least `margin` pixels inside both images."""
        bounds = []
        for (start, end), length in zip((self.x, self.y), target_size, strict=True):
            low, high = np.clip(sorted(length * (edge - start) / (end - start) for edge in (0, 1)), 0, length)
            inset = min(margin, (high - low) // 8)
            first = min(math.ceil(low + inset - 0.25), length - 1)
            bounds.append((first, max(math.floor(high - inset + 0.25), first + 1)))
        return Window(bounds[0][0], bounds[1][0], bounds[0][1], bounds[1][1])

    def round_edges(self, source_size: Size) -> Self:
        """Return the nearest mapping whose edges lie on pixel boundaries of a source of `source_size`."""
        spans = zip((self.x, self.y), self.orient(source_size), strict=True)
        x, y = ((round(start * length) / length, round(end * length) / length) for (start, end), length in spans)
        return self if x[0] == x[1] or y[0] == y[1] else replace(self, x=x, y=y)


class Kernel(NamedTuple):
    weigh: Callable[[NDArray, float], NDArray]
    """Returns the weights for distances in units of the kernel's width, given that width in source pixels."""
    radius: float
    is_antialiased: bool = True
    """Whether it widens with the reduction factor."""
    nearest_offset: float | None = None
    """For a nearest-neighbor resize, the point of each target pixel that it samples, as a fraction of the pixel."""


def _weigh_box(distances: NDArray, _width: float) -> NDArray:
    return ((distances > -0.5 + 1e-9) & (distances <= 0.5 + 1e-9)).astype(float)


def _weigh_area(distances: NDArray, width: float) -> NDArray:
    return ((0.5 - np.abs(distances)) * width + 0.5).clip(0, 1)


def _weigh_triangle(distances: NDArray, _width: float) -> NDArray:
    return (1 - np.abs(distances)).clip(0)


def _weigh_cubic(a: float, distances: NDArray, _width: float) -> NDArray:
    x = np.abs(distances).clip(0, 2)
    return np.where(x < 1, ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4))


def _weigh_lanczos(lobe_count: int, distances: NDArray, _width: float) -> NDArray:
    return np.sinc(distances) * np.sinc(distances / lobe_count) * (np.abs(distances) < lobe_count)


def _weigh_hamming(distances: NDArray, _width: float) -> NDArray:
    return np.sinc(distances) * (0.54 + 0.46 * np.cos(np.pi * distances)) * (np.abs(distances) < 1)


LANCZOS, BILINEAR = Kernel(partial(_weigh_lanczos, 3), 3), Kernel(_weigh_triangle, 1)
KERNELS = (
    LANCZOS,
    BILINEAR,
    Kernel(partial(_weigh_cubic, -0.5), 2),
    Kernel(_weigh_hamming, 1),
    Kernel(_weigh_area, 1),
    Kernel(_weigh_box, 0.5),
    Kernel(_weigh_box, 0.5, is_antialiased=False, nearest_offset=0.5),
    Kernel(_weigh_box, 0.5, is_antialiased=False, nearest_offset=0),
    Kernel(_weigh_triangle, 1, is_antialiased=False),
    Kernel(partial(_weigh_cubic, -0.75), 2, is_antialiased=False),
    Kernel(partial(_weigh_lanczos, 4), 4, is_antialiased=False),
)
"""The kernels of Pillow, OpenCV and ImageMagick. A fitted filter approximates the difference to any other."""


def resample_window(
    source: NDArray, mapping: Mapping, target_size: Size, window: Window, kernel: Kernel = LANCZOS
) -> Plane:
    """Return `window` of a target of `target_size`, sampled from `source` through `mapping` with `kernel`.

    `source` is (height, width) or (height, width, channels). Only the rows and columns that contribute are converted,
    so memory is proportional to the size of `window`.
    """
    width, height = mapping.orient(get_image_size(source))
    columns, x_weights = _build_weights(mapping.x, target_size[0], width, window.left, window.right, kernel)
    rows, y_weights = _build_weights(mapping.y, target_size[1], height, window.top, window.bottom, kernel)
    oriented = source.swapaxes(0, 1) if mapping.is_transposed else source
    patch = oriented[:, columns.min() : columns.max() + 1][rows]
    patch = _apply_weights(y_weights, patch).swapaxes(0, 1)[columns - columns.min()]
    return np.ascontiguousarray(_apply_weights(x_weights, patch).swapaxes(0, 1))


def apply_gaussian_blur(plane: NDArray, sigma: float) -> Plane:
    return np.asarray(cv2.GaussianBlur(plane, (0, 0), sigma, borderType=cv2.BORDER_REPLICATE), np.float32)


def compute_rms(values: NDArray) -> float:
    return float(np.sqrt(np.square(values).mean())) if values.size else 0.0


def _apply_weights(weights: csr_array | None, patch: NDArray) -> Plane:
    if weights is None:
        return patch.astype(np.float32, copy=False)
    return (weights @ np.ascontiguousarray(patch, np.float32).reshape(len(patch), -1)).reshape(-1, *patch.shape[1:])


def _build_weights(
    span: tuple[float, float], target_length: int, source_length: int, start: int, stop: int, kernel: Kernel
) -> tuple[NDArray[np.intp], csr_array | None]:
    """Return the source indices and the sparse weights for the target pixels `start` to `stop` along one axis.

    `span` is the target's two edges as fractions of `source_length`. The weights are None if each target pixel is a
    copy of one source pixel.
    """
    step = (span[1] - span[0]) * source_length / target_length
    centers = span[0] * source_length + (np.arange(start, stop) + 0.5) * step - 0.5
    if abs(abs(step) - 1) < 1e-9 and abs(centers[0] - round(centers[0])) < 1e-6:
        return centers.round().astype(np.intp).clip(0, source_length - 1), None
    if kernel.nearest_offset is not None:
        # Pillow adds up its steps, and OpenCV multiplies. That decides a point on the border of two pixels.
        distances = (
            np.cumsum(np.r_[step / 2, np.full(stop - 1, step)]) if kernel.nearest_offset else np.arange(stop) * step
        )
        # A mirror image counts from the other end.
        first_edge, direction = (span[0], 1) if step > 0 else (1 - span[0], -1)
        indices = np.floor(first_edge * source_length + direction * distances[start:]).astype(np.intp)
        return (indices if step > 0 else source_length - 1 - indices).clip(0, source_length - 1), None
    width = max(abs(step), 1) if kernel.is_antialiased else 1
    radius = math.ceil(kernel.radius * width)
    taps = np.floor(centers).astype(np.intp)[:, None] + np.arange(1 - radius, radius + 1)
    weights = kernel.weigh((taps - centers[:, None]) / math.copysign(width, step), width)
    weights /= weights.sum(axis=1, keepdims=True)
    indices, columns = np.unique(taps.clip(0, source_length - 1), return_inverse=True)
    row_starts = np.arange(0, taps.size + 1, taps.shape[1])
    return indices, csr_array((weights.astype(np.float32).ravel(), columns.ravel(), row_starts))
