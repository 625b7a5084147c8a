"""Detection of local differences between a target and its prediction, at full resolution.

Resampling and compression alter all regions of equal contrast about equally. A changed digit, a caption or a moved
object alters a few of them far more. So the noise is estimated from the pair itself for each level of local contrast,
and the largest difference is compared with it. For lossless files, the resulting tolerance is two levels.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from lookalike_vision.duplicates.prediction import Prediction
from lookalike_vision.duplicates.resampling import Plane, Window, apply_gaussian_blur, resample_window

TILE_SIZE, TILE_OVERLAP = 512, 16
BLUR_SIGMA = 1.0  # In pixels. It removes most of what compression adds, and leaves a stroke of small type.
CONTRAST_WINDOW = np.ones((11, 11), np.uint8)  # Ringing extends across a JPEG block.
CONTRAST_BINS = 16  # The bins have equal widths in the square root of the contrast.
BINS_PER_LEVEL = 4
NOISE_QUANTILE = 0.75
PEAK_FACTOR = 6.0  # For Gaussian noise, that is 6.9 standard deviations.
# The minimum tolerance, as a multiple of the noisiest bin's noise. A lossy codec leaves most of a flat area exact, and
# the rest nearly as noisy as that bin.
SPILL_FACTOR = 3.0
MIN_BIN_PIXELS = 500
TYPICAL_BIN_PIXELS = 10_000  # The peak factor grows beyond this count, since the maximum of a larger sample is larger.
# In a document, noise repeats at every glyph. So the largest difference is also held against those that follow it.
GLYPH_PIXELS, TAIL_FLOOR, TAIL_FACTOR = 150, 3.5, 1.7
DOCUMENT_ENTROPY_BITS = 4.5
# Multiples of the tolerance. In a photo, a moved object or a small caption gives 2.5 or more.
MAX_DOCUMENT_EXCESS, MAX_PHOTO_EXCESS = 1.15, 1.4
MAX_SHARPENED_PHOTO_EXCESS = 1.7  # After a resize, sharpening amplifies the aliasing that the prediction lacks.
MAX_EXACT_DIFFERENCE = 3  # Levels. Color management and compositing round differently.


class Tolerance(NamedTuple):
    """The bounds of the tolerated difference, in levels. Each grows linearly with the local contrast.

    The tolerance is the floor plus a multiple of the measured noise, and at most the ceiling.
    """

    reduction: int
    """The planes are averaged over squares of this many pixels."""
    floor: float
    floor_per_contrast: float
    ceiling: float
    ceiling_per_contrast: float


# The ceilings leave room for JPEG at quality 15.
FINE_LUMA = Tolerance(1, 2.0, 0.04, 18, 0.2)
COARSE_LUMA = Tolerance(4, 1.5, 0.04, 8, 0.08)
CHROMA = Tolerance(3, 3.0, 0.07, 16, 0.25)
# A recolored object that is large raises the measured noise itself. Compression hardly changes a region's mean color.
COARSE_CHROMA = Tolerance(8, 6.0, 0.03, 6.0, 0.03)


@dataclass
class DifferenceHistogram:
    """A 2D histogram of pixel differences by local contrast, accumulated over tiles."""

    bounds: Tolerance
    counts: NDArray[np.float64] = field(default_factory=lambda: np.zeros((CONTRAST_BINS, 256 * BINS_PER_LEVEL)))

    def add(self, observed: Plane, predicted: Plane) -> None:
        """Count the differences between the tiles `observed` and `predicted`, binned by the lower contrast.

        A tile is either one plane, or (height, width, 3) luma and chroma, of which only chroma is compared.
        """
        size = [max(length // self.bounds.reduction, 1) for length in observed.shape[1::-1]]
        planes = [
            apply_gaussian_blur(cv2.resize(tile, size, interpolation=cv2.INTER_AREA), BLUR_SIGMA)
            for tile in (observed, predicted)
        ]
        contrast = np.minimum(*(cv2.morphologyEx(plane, cv2.MORPH_GRADIENT, CONTRAST_WINDOW) for plane in planes))
        difference = np.abs(planes[0] - planes[1])
        if difference.ndim == 3:  # Chroma, whose noise also follows the edges of the luma.
            contrast = np.maximum(np.maximum(contrast[..., 1], contrast[..., 2]), contrast[..., 0] / 4)
            difference = np.maximum(difference[..., 1], difference[..., 2])
        images = [np.sqrt(contrast.clip(0, 255)), difference.clip(0, 255)]
        self.counts += cv2.calcHist(images, [0, 1], None, list(self.counts.shape), [0, 16, 0, 256])

    def measure_excess(self, is_complete: bool) -> float:
        """Return the largest ratio of a difference to its tolerance. Unless `is_complete`, use the ceiling."""
        contrast = (np.arange(CONTRAST_BINS) + 0.5) ** 2
        cumulative = self.counts.cumsum(axis=1)
        peaks = (cumulative < cumulative[:, -1:]).sum(axis=1) / BINS_PER_LEVEL
        tolerance = self.bounds.ceiling + self.bounds.ceiling_per_contrast * contrast
        if is_complete:
            noise = (cumulative < NOISE_QUANTILE * cumulative[:, -1:]).sum(axis=1) / BINS_PER_LEVEL
            worst_noise = (noise * (cumulative[:, -1] >= MIN_BIN_PIXELS)).max()
            floor = self.bounds.floor + self.bounds.floor_per_contrast * contrast
            peak_factor = PEAK_FACTOR + np.log10(np.maximum(cumulative[:, -1] / TYPICAL_BIN_PIXELS, 1))
            tolerance = np.minimum(tolerance, floor + np.maximum(peak_factor * noise, SPILL_FACTOR * worst_noise))
        return float((peaks / tolerance).max())

    def measure_isolation(self) -> float:
        """Return the largest difference, relative to a tolerance from the GLYPH_PIXELS-th largest."""
        larger_counts = self.counts.sum(axis=0)[::-1].cumsum()
        rank = min(GLYPH_PIXELS, larger_counts[-1] / 500)
        peak, tail = (np.count_nonzero(larger_counts > count) / BINS_PER_LEVEL for count in (0, rank))
        return float(peak / (TAIL_FLOOR + TAIL_FACTOR * tail))


def has_local_edit(prediction: Prediction) -> bool:
    """Return whether the lossless frames of `prediction` are equal in most detailed pixels, but differ elsewhere."""
    if prediction.is_resampled or (prediction.target.is_gray and not prediction.source.is_gray):
        return False
    peak, detail_count, equal_count = 0.0, 0, 0
    for window in _list_tiles(prediction.overlap):
        observed = window.crop(prediction.target.pixels)
        predicted = resample_window(prediction.source.pixels, prediction.mapping, prediction.target.size, window)
        difference = np.abs(observed - predicted)
        is_detail = cv2.morphologyEx(observed[..., 1], cv2.MORPH_GRADIENT, np.ones((3, 3))) > MAX_EXACT_DIFFERENCE
        peak = max(peak, float(difference.max()))
        detail_count += int(is_detail.sum())
        equal_count += int((difference[is_detail].max(axis=1) == 0).sum())
    return peak > MAX_EXACT_DIFFERENCE and equal_count > 0.6 * detail_count


def differs_beyond_noise(prediction: Prediction, is_source_republished: bool = False) -> bool:
    """Return whether the luma, chroma or alpha error of `prediction` exceeds its tolerance anywhere.

    If `is_source_republished`, both frames may have been sharpened, which the fitted filter does not show.
    """
    is_document = min(prediction.target.entropy, prediction.source.entropy) < DOCUMENT_ENTROPY_BITS
    # A fitted blur gets no extra tolerance: it also hides the misalignment between two shots of a flat subject.
    is_sharpened = prediction.is_resampled and (sum(prediction.filter_weights) > 0 or is_source_republished)
    max_photo_excess = MAX_SHARPENED_PHOTO_EXCESS if is_sharpened else MAX_PHOTO_EXCESS
    max_excess = MAX_DOCUMENT_EXCESS if is_document else max_photo_excess
    histograms = [DifferenceHistogram(bounds) for bounds in (FINE_LUMA, COARSE_LUMA, CHROMA, COARSE_CHROMA, FINE_LUMA)]
    fine, coarse, chroma, coarse_chroma, alpha = histograms
    for window in _list_tiles(prediction.compared_area):
        observed, predicted = prediction.observe(window), prediction.predict(window)
        fine.add(observed[..., 0], predicted[..., 0])
        coarse.add(observed[..., 0], predicted[..., 0])
        chroma.add(observed, predicted)
        coarse_chroma.add(observed, predicted)
        if prediction.target.alpha is not None:
            alpha.add(window.crop(prediction.target.alpha).astype(np.float32), prediction.predict_alpha(window))
        if any(histogram.measure_excess(is_complete=False) > max_excess for histogram in histograms):
            return True
    if is_document and fine.measure_isolation() > 1:
        return True
    # Chroma is too coarse for a photo's aliasing.
    if any(histogram.measure_excess(is_complete=True) > MAX_DOCUMENT_EXCESS for histogram in (chroma, coarse_chroma)):
        return True
    return any(histogram.measure_excess(is_complete=True) > max_excess for histogram in (fine, coarse, alpha))


def _list_tiles(area: Window) -> Iterator[Window]:
    """Yield overlapping tiles that cover `area`."""
    for top in range(area.top, max(area.bottom - TILE_OVERLAP, area.top + 1), TILE_SIZE):
        for left in range(area.left, max(area.right - TILE_OVERLAP, area.left + 1), TILE_SIZE):
            right, bottom = left + TILE_SIZE + TILE_OVERLAP, top + TILE_SIZE + TILE_OVERLAP
            yield Window(left, top, min(right, area.right), min(bottom, area.bottom))
