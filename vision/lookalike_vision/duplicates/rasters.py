"""Decoding of all frames of an image file to arrays, with their alpha channels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageSequence

from lookalike_core.errors import UnreadableImage
from lookalike_vision.decoding import decode, decode_from_memory
from lookalike_vision.decoding.image_file import open_image
from lookalike_vision.decoding.memory import estimate_memory, reserve_memory
from lookalike_vision.decoding.orientation import ImageGeometry
from lookalike_vision.image_types import Pixels
from lookalike_vision.verification.features import (
    LocalFeatures,
    extract_local_features,
    get_image_size,
    resize_by_factor,
)

FULL_SIZE = 1 << 30  # A `max_size` at which no image is downscaled.
PREVIEW_SIZE = 512
KEYPOINT_IMAGE_SIZE, KEYPOINT_COUNT = 320, 300  # Fewer than verification uses, since copies match easily.
GRAY_TOLERANCE = 3  # Levels between channels. WebP stores gray with this much chroma noise.

Color = tuple[float, float, float]


@dataclass(frozen=True, eq=False)
class Raster:
    """One upright sRGB frame."""

    pixels: Pixels
    """The (height, width, 3) pixels, composited on black if there is an `alpha`."""
    alpha: NDArray[np.uint8] | None = None
    """None if every pixel is opaque."""
    duration: float = 0
    """The display time in milliseconds, for a frame of an animation."""

    @property
    def size(self) -> tuple[int, int]:
        return get_image_size(self.pixels)

    @cached_property
    def gray(self) -> NDArray[np.uint8]:
        """The luma, over a mid-gray background so that black and white shapes both show."""
        luma = cv2.cvtColor(self.pixels, cv2.COLOR_RGB2GRAY)
        return np.asarray(luma if self.alpha is None else cv2.addWeighted(luma, 1, self.alpha, -0.5, 127.5))

    @cached_property
    def features(self) -> LocalFeatures:
        return extract_local_features(self.gray, KEYPOINT_IMAGE_SIZE, KEYPOINT_COUNT)

    @cached_property
    def entropy(self) -> float:
        """The mean entropy of the channels' histograms, in bits: under 3 for a drawing, and about 7 for a photo."""
        sample = self.pixels[:: len(self.pixels) // PREVIEW_SIZE + 1]
        return float(np.mean([_compute_entropy(sample[..., channel]) for channel in range(3)]))

    @cached_property
    def is_gray(self) -> bool:
        bands = (cv2.split(self.pixels[top : top + 256]) for top in range(0, len(self.pixels), 256))
        return all(
            max(cv2.norm(green, other, cv2.NORM_INF) for other in (red, blue)) <= GRAY_TOLERANCE
            for red, green, blue in bands
        )

    @cached_property
    def _downscaled_cache(self) -> dict[int, "Raster"]:
        return {}

    def downscale(self, max_size: int) -> "Raster":
        """Return this frame with a longer side of at most `max_size`. The result is cached."""
        if max(self.size) <= max_size:
            return self
        if max_size not in self._downscaled_cache:
            source = self.downscale(PREVIEW_SIZE) if max_size < PREVIEW_SIZE else self
            factor = max_size / max(source.size)
            alpha = None if source.alpha is None else resize_by_factor(source.alpha, factor)
            self._downscaled_cache[max_size] = Raster(resize_by_factor(source.pixels, factor), alpha)
        return self._downscaled_cache[max_size]

    def convert_to_gray(self) -> "Raster":
        luma = cv2.cvtColor(self.pixels, cv2.COLOR_RGB2GRAY)
        return Raster(np.asarray(cv2.cvtColor(luma, cv2.COLOR_GRAY2RGB), np.uint8), self.alpha)

    def flatten_alpha(self, background: Color) -> "Raster":
        """Return this frame composited on `background`."""
        if self.alpha is None:
            return self
        channels = zip(cv2.split(self.pixels), background, strict=True)
        planes = [cv2.addWeighted(plane, 1, self.alpha, -level / 255, level) for plane, level in channels]
        return Raster(np.asarray(cv2.merge(planes)))


def read_frames(data: bytes, frame_count: int, max_size: int = FULL_SIZE) -> Iterator[Raster]:
    """Yield the first `frame_count` frames or pages of the file `data`, decoded one at a time.

    The longer side of a large frame is reduced to between `max_size` and twice that.
    """
    try:
        image = open_image(data)
        if image is None or (frame_count == 1 and not image.has_transparency_data):
            yield Raster(decode(data, max_size).pixels)
            return
        for _, frame in zip(range(frame_count), ImageSequence.Iterator(image), strict=False):
            with reserve_memory(estimate_memory(frame, data), ImageGeometry(frame.size).stored_size, frame.format):
                frame.load()
            yield replace(
                _read_frame(frame, max_size), duration=frame.info.get("duration", 0) if frame_count > 1 else 0
            )
    except (UnreadableImage, ImportError):
        raise
    except Exception as error:  # Pillow's plugins raise nearly every built-in exception on damaged input.
        raise UnreadableImage(f"a frame is damaged ({type(error).__name__})") from error


def read_flattened(data: bytes, max_size: int, include_opaque: bool) -> list[Pixels]:
    """Return the image in `data` composited on black and on white if it is transparent, decoded for `max_size`.

    With `include_opaque`, the list starts with the image as indexing decodes it.
    """
    views = [decode(data, max_size).pixels] if include_opaque else []
    image = open_image(data)
    if image and image.has_transparency_data and (raster := next(read_frames(data, 1, max_size))).alpha is not None:
        views += [raster.flatten_alpha((level, level, level)).pixels for level in (0, 255)]
    return views


def _compute_entropy(plane: NDArray[np.uint8]) -> float:
    counts = np.bincount(plane.ravel())
    probabilities = counts[counts > 0] / counts.sum()
    return float(-(probabilities * np.log2(probabilities)).sum())


def _read_frame(frame: Image.Image, max_size: int) -> Raster:
    if not frame.has_transparency_data:
        return Raster(decode_from_memory(frame, max_size).pixels)
    layer = frame.convert("RGBA")
    alpha, premultiplied = layer.getchannel("A"), Image.new("RGB", layer.size)
    premultiplied.paste(layer, mask=alpha)
    del layer
    alpha.info = {name: frame.info[name] for name in ("exif", "xmp") if name in frame.info}  # For the orientation.
    premultiplied.info = alpha.info | {name: frame.info[name] for name in ("icc_profile", "cicp") if name in frame.info}
    pixels = decode_from_memory(premultiplied, max_size).pixels
    del premultiplied
    is_opaque = alpha.getextrema() == (255, 255)
    return Raster(
        pixels, None if is_opaque else np.ascontiguousarray(decode_from_memory(alpha, max_size).pixels[..., 0])
    )
