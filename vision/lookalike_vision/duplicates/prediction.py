"""Prediction of a target image from a source: crop and resize, then tone and color, then blur or sharpening."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from lookalike_vision.duplicates.alignment import refine_mapping, solve_least_squares
from lookalike_vision.duplicates.colors import ColorModel, convert_to_ycc
from lookalike_vision.duplicates.rasters import PREVIEW_SIZE, Raster
from lookalike_vision.duplicates.resampling import (
    KERNELS,
    LANCZOS,
    Kernel,
    Mapping,
    Plane,
    Window,
    apply_gaussian_blur,
    compute_rms,
    resample_window,
)

SAMPLE_SIZE, SAMPLE_COUNT = 80, 16  # SAMPLE_SIZE is a multiple of the JPEG block size.
KERNEL_SAMPLE_COUNT = 4
FILTER_SIGMAS = (0.6, 1.2, 2.4)
MIN_FILTER_GAIN = 0.97  # A filter that leaves more of the error is not worth its time at full resolution.
MAX_DIRECT_SCALE = 6  # A source that is finer than this is first reduced, to bound the memory of one window.
BORDER_PIXELS = 2  # Excluded from the comparison, since resamplers differ in their border handling.


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model of how `target` was derived from `source`. `mapping` is the position of `target` in `source`.

    The `fit_` methods return a copy with one part fitted. Every Window is in the target's pixels.
    """

    target: Raster
    source: Raster
    mapping: Mapping
    colors: ColorModel = field(default_factory=ColorModel)
    kernel: Kernel = LANCZOS
    filter_weights: Sequence[float] = ()
    """The weights of the high-pass bands at FILTER_SIGMAS. Empty for no filter."""
    block_origin: tuple[int, int] = (0, 0)
    """Samples are aligned to the 8 x 8 blocks that start here."""

    @cached_property
    def scales(self) -> tuple[float, float]:
        return self.mapping.get_scales(self.target.size, self.source.size)

    @property
    def enlargement(self) -> float:
        return max(1.0, 1 / min(self.scales))

    @property
    def is_resampled(self) -> bool:
        return not np.allclose(self.scales, 1, rtol=0, atol=1e-6)

    @cached_property
    def overlap(self) -> Window:
        return self.mapping.get_overlap(self.target.size, BORDER_PIXELS * self.enlargement * self.is_resampled)

    @property
    def compared_area(self) -> Window:
        """The overlap, less the border in which a filter lacks its neighbors."""
        if self.filter_weights and not self.is_resampled:
            return self.mapping.get_overlap(self.target.size, BORDER_PIXELS)
        return self.overlap

    @cached_property
    def samples(self) -> list[Window]:
        """Windows of equal size, spread over the more detailed half of the overlap. The most detailed is first."""
        starts, lengths = [], []
        for low, high, origin in zip(self.overlap[:2], self.overlap[2:], self.block_origin, strict=True):
            first = low + (origin - low) % 8 if high - low >= 16 else low
            lengths.append(min(SAMPLE_SIZE, (high - first) // 8 * 8 or high - first))
            starts.append(np.arange(first, high - lengths[-1] + 1, lengths[-1]))
        preview = self.target.downscale(PREVIEW_SIZE)
        factor = max(preview.size) / max(self.target.size)
        detail = np.abs(cv2.Laplacian(preview.gray, cv2.CV_32F))
        detail = cv2.blur(detail, [math.ceil(length * factor) for length in lengths])
        x, y = (
            ((start + length / 2) * factor).astype(int).clip(0, limit - 1)
            for start, length, limit in zip(starts, lengths, preview.size, strict=True)
        )
        scores = detail[np.ix_(y, x)].ravel()
        order = np.argsort(-scores, kind="stable")[: max(np.count_nonzero(scores > 0.1) // 2, SAMPLE_COUNT)]
        rows, columns = np.divmod(order[:: max(len(order) // SAMPLE_COUNT, 1)][:SAMPLE_COUNT], len(x))
        corners = zip(starts[0][columns].tolist(), starts[1][rows].tolist(), strict=True)
        return [Window(left, top, left + lengths[0], top + lengths[1]) for left, top in corners]

    @cached_property
    def observed_samples(self) -> Plane:
        """The target's luma in `samples`, as (samples, height, width)."""
        return np.stack([self.observe(window)[..., 0] for window in self.samples])

    @cached_property
    def predicted_samples(self) -> Plane:
        return np.stack([self.predict(window)[..., 0] for window in self.samples])

    def observe(self, window: Window) -> Plane:
        """Return the target's luma and chroma in `window`."""
        return convert_to_ycc(window.crop(self.target.pixels))

    def predict(self, window: Window) -> Plane:
        """Return the luma and chroma that the source predicts for `window`."""
        if not self.filter_weights:
            return self.colors.apply_chroma(self._predict_unfiltered(window))
        padded = self._pad_window(window)
        rgb = filtered = self._predict_unfiltered(padded)
        for weight, band in zip(self.filter_weights, self._split_bands(rgb), strict=True):
            filtered = np.asarray(cv2.scaleAdd(band, weight, filtered), np.float32)
        return self.colors.apply_chroma(_crop_padding(filtered, padded, window).clip(0, 255))

    def predict_alpha(self, window: Window) -> Plane:
        return self._resample_plane(self._get_source().alpha, window)

    def fit_kernel(self) -> "Prediction":
        """Return this prediction with the resampling kernel that best matches the target."""
        if not self.is_resampled:
            return self
        windows = self.samples[:KERNEL_SAMPLE_COUNT]
        return min(
            (replace(self, kernel=kernel) for kernel in KERNELS), key=lambda candidate: candidate.measure_error(windows)
        )

    def fit_mapping(self) -> "Prediction":
        """Return this prediction with the edges refined at full resolution, or on whole pixels if that is as good."""
        refined = refine_mapping(self.target.gray, self._get_source().gray, self.mapping, self.samples)
        full_frame = refined.round_edges((1, 1))
        tolerance = 2 / min(*self.target.size, *self.source.size)
        is_full_frame = np.allclose((*refined.x, *refined.y), (*full_frame.x, *full_frame.y), rtol=0, atol=tolerance)
        rounded = [refined.round_edges(self.source.size), refined.invert().round_edges(self.target.size).invert()]
        candidates = [replace(self, mapping=mapping) for mapping in dict.fromkeys([*rounded, refined])]
        if is_full_frame:  # Another kernel's error can pass for a slight shift.
            candidates.insert(0, replace(self, mapping=full_frame).fit_kernel())
        errors = [candidate.measure_error(self.samples[::2]) for candidate in candidates]
        return next(
            candidate for candidate, error in zip(candidates, errors, strict=True) if error <= 1.03 * min(errors) + 0.02
        )

    def fit_filter(self) -> "Prediction":
        """Return this prediction with the blur or sharpening that best matches the target."""
        bands, luma = [], []
        for window in self.samples:
            padded = self._pad_window(window)
            plane = self.colors.apply_chroma(self._predict_unfiltered(padded))[..., 0]
            bands.append([_crop_padding(band, padded, window) for band in self._split_bands(plane)])
            luma.append(_crop_padding(plane, padded, window))
        observed = self.observed_samples
        pixels = np.stack([window.crop(self.target.pixels) for window in self.samples])
        unclipped = (pixels.min(axis=3) > 1) & (pixels.max(axis=3) < 254)
        unclipped |= unclipped.mean() < 0.02  # A drawing in pure colors.
        terms = [term[unclipped] for term in np.swapaxes(bands, 0, 1)]
        difference = (observed - np.stack(luma))[unclipped]
        weights = solve_least_squares(terms, difference, ridge=1e-3)
        remaining = compute_rms(difference - weights @ terms)
        is_useful = remaining + 0.02 < MIN_FILTER_GAIN * compute_rms(difference)
        return replace(self, filter_weights=weights.tolist()) if is_useful else self

    def measure_error(self, windows: Sequence[Window]) -> float:
        """Return the RMS error of the resampled gray plane in `windows`, apart from a tone curve and a slight blur."""
        observed = np.stack([window.crop(self.target.gray) for window in windows])
        predicted = np.stack([self._resample_plane(self._get_source().gray, window) for window in windows])
        terms: list[NDArray] = [np.ones_like(predicted), predicted / 255, (predicted / 255) ** 2]
        terms.append(np.stack([tile - apply_gaussian_blur(tile, self.enlargement) for tile in predicted]))
        difference = observed - predicted
        return compute_rms(difference - np.tensordot(solve_least_squares(terms, difference, 1e-6), terms, 1))

    def _get_source(self) -> Raster:
        """Return the source, downscaled first if it is more than MAX_DIRECT_SCALE times finer than the target."""
        if not self.kernel.is_antialiased or min(self.scales) <= MAX_DIRECT_SCALE:
            return self.source
        return self.source.downscale(max(self.source.size) // int(min(self.scales) / 3))

    def _resample_plane(self, array: NDArray | None, window: Window) -> Plane:
        assert array is not None
        return resample_window(array, self.mapping, self.target.size, window, self.kernel)

    def _predict_unfiltered(self, window: Window) -> Plane:
        return self.colors.apply_curve(self._resample_plane(self._get_source().pixels, window))

    def _split_bands(self, planes: Plane) -> list[Plane]:
        planes = np.ascontiguousarray(planes)
        return [planes - apply_gaussian_blur(planes, sigma * self._filter_scale) for sigma in FILTER_SIGMAS]

    @property
    def _filter_scale(self) -> float:
        return min(self.enlargement, 4)

    def _pad_window(self, window: Window) -> Window:
        """Return `window` extended by the filter's radius, within the target's bounds."""
        padding, (width, height) = math.ceil(3 * FILTER_SIGMAS[-1] * self._filter_scale), self.target.size
        left, top = max(window.left - padding, 0), max(window.top - padding, 0)
        return Window(left, top, min(window.right + padding, width), min(window.bottom + padding, height))


def _crop_padding(array: NDArray, padded: Window, window: Window) -> Plane:
    return array[window.top - padded.top :, window.left - padded.left :][: window.size[1], : window.size[0]]
