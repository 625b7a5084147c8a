"""Full-resolution comparison of two corresponding frames."""

from functools import cached_property

import cv2
import numpy as np

from lookalike_vision.duplicates.colors import PHOTO_TONE_SHIFT, ColorModel, fit_color_model, get_max_tone_shift
from lookalike_vision.duplicates.differences import differs_beyond_noise, has_local_edit
from lookalike_vision.duplicates.evidence import Evidence, collect_evidence
from lookalike_vision.duplicates.fidelity import EQUAL, Fidelity, judge_fidelity
from lookalike_vision.duplicates.headers import Header
from lookalike_vision.duplicates.prediction import Prediction
from lookalike_vision.duplicates.rasters import PREVIEW_SIZE, Raster
from lookalike_vision.duplicates.resampling import Mapping

EDGE_TOLERANCE = 0.75  # In pixels of the coarser frame. OpenCV's nearest-neighbor resize shifts by half a pixel.
MIN_FLATTENED_CONTRAST = 8  # In levels. Every white logo gives the same blank image on white.
MIN_REPUBLISHED_SIZE = 96
WHITE = (255, 255, 255)
GIF_TICK_MS = 10  # The resolution of a GIF's frame durations.
REPUBLISHED_TONE_SHIFT = 24.0  # In levels. It lets a republished drawing have other levels, but not another color.


class FramePair:
    """Two aligned frames. The `index` of a method, 0 or 1, selects the frame that is treated as the source."""

    def __init__(self, frames: tuple[Raster, Raster], headers: tuple[Header, Header], mapping: Mapping) -> None:
        """`mapping` is the approximate position of `frames[1]` in `frames[0]`. `headers` are their files'."""
        self._originals, self._headers, self._rough_mapping = frames, headers, mapping
        self._predictions: dict[int, tuple[Prediction, Prediction]] = {}
        self._colors: dict[int, ColorModel | None] = {}
        first, second = frames
        self._is_identical = np.array_equal(first.pixels, second.pixels) and np.array_equal(first.alpha, second.alpha)  # type: ignore[arg-type]

    def list_advantages(self, index: int) -> list[str] | None:
        """Return the extent, alpha and color that frame `index` has over the other, or None if the other has more."""
        source, copy = self._originals[index], self._originals[1 - index]
        if copy.duration and abs(copy.duration - source.duration) >= GIF_TICK_MS:
            return None
        if self._is_identical:
            return []
        if self._extends_beyond_other(1 - index) or (copy.alpha is not None and source.alpha is None):
            return None
        if (self._frames[index].is_gray and not copy.is_gray) or not self._fit_colors(index):
            return None
        if source.alpha is not None and copy.alpha is None and np.ptp(copy.gray) < MIN_FLATTENED_CONTRAST:
            return None
        advantages = {
            "the uncropped frame": self._extends_beyond_other(index),
            "transparency": source.alpha is not None and copy.alpha is None,
            "color": copy.is_gray and not source.is_gray,
        }
        return [advantage for advantage, is_present in advantages.items() if is_present]

    def predicts(self, index: int) -> bool:
        """Return whether frame `index` predicts every pixel of the other, up to noise."""
        return self._is_identical or self._is_within_noise(self._predict_other(index)[1])

    def compare_fidelity(self) -> Fidelity:
        if self._is_identical and not any(header.is_lossy for header in self._headers):
            return EQUAL
        return judge_fidelity(*self.collect_evidence())

    def collect_evidence(self) -> list[Evidence]:
        """Return, for each frame, the measurements of its prediction from the other."""
        first, second = self._frames
        if first.alpha is not None and 2 * first.pixels.mean() < first.alpha.mean():
            # The evidence is luma composited on black, where dark artwork shows no outline.
            frames = first.flatten_alpha(WHITE), second.flatten_alpha(WHITE)
            return FramePair(frames, self._headers, self._mappings[0]).collect_evidence()
        return [collect_evidence(*self._predict_other(1 - index), self._headers[index]) for index in (0, 1)]

    def agree_in_overlap(self) -> bool:
        """Return whether the frames differ nowhere in the part that both show, at the coarser resolution."""
        if self._is_identical:
            return True
        index = self._finer_index
        source, target = self._frames[index], self._frames[1 - index]
        max_shift = max(get_max_tone_shift(source, target), REPUBLISHED_TONE_SHIFT)
        if source.is_gray and not target.is_gray and max_shift >= PHOTO_TONE_SHIFT:
            target = target.convert_to_gray()
        if not (colors := fit_color_model(target, source, self._mappings[index], max_shift)):
            return False
        if max_shift >= PHOTO_TONE_SHIFT:  # The aliasing of two resamplers differs, and lies in the highest octave.
            target = target.downscale(max(max(target.size) // 2, MIN_REPUBLISHED_SIZE))
        prediction = Prediction(target, source, self._mappings[index], colors).fit_kernel().fit_filter()
        return self._is_within_noise(prediction, is_source_republished=True)

    def _is_within_noise(self, prediction: Prediction, is_source_republished: bool = False) -> bool:
        if not any(header.is_lossy for header in self._headers) and has_local_edit(prediction):
            return False
        return not differs_beyond_noise(prediction, is_source_republished)

    @cached_property
    def _frames(self) -> tuple[Raster, Raster]:
        """The frames, with one composited on the other's background if only that one has alpha."""
        return flatten_like(*self._originals), flatten_like(*self._originals[::-1])

    @cached_property
    def _finer_index(self) -> int:
        return int(np.prod(self._rough_mapping.get_scales(self._frames[1].size, self._frames[0].size)) < 1)

    @cached_property
    def _mappings(self) -> tuple[Mapping, Mapping]:
        """For each frame, the refined position of the other frame in it."""
        if self._is_identical:
            return Mapping(), Mapping()
        index = self._finer_index
        rough = self._rough_mapping.invert() if index else self._rough_mapping
        mapping = Prediction(self._frames[1 - index], self._frames[index], rough).fit_mapping().mapping
        return (mapping.invert(), mapping) if index else (mapping, mapping.invert())

    def _extends_beyond_other(self, index: int) -> bool:
        """Return whether frame `index` shows a strip that lies outside the other."""
        mapping, size, other_size = self._mappings[1 - index], self._frames[index].size, self._frames[1 - index].size
        axes = zip(
            (mapping.x, mapping.y), mapping.orient(other_size), mapping.get_scales(size, other_size), strict=True
        )
        return any(
            max(-min(span), max(span) - 1) * length > EDGE_TOLERANCE * max(scale, 1) for span, length, scale in axes
        )

    def _fit_colors(self, index: int) -> ColorModel | None:
        if index not in self._colors:
            source, target = self._frames[index], self._frames[1 - index]
            max_shift = get_max_tone_shift(source, target)
            self._colors[index] = fit_color_model(target, source, self._mappings[index], max_shift)
        return self._colors[index]

    def _predict_other(self, index: int) -> tuple[Prediction, Prediction]:
        """Return the other frame as predicted from frame `index`, without and with a fitted filter."""
        if index not in self._predictions:
            source, target, mapping = self._frames[index], self._frames[1 - index], self._mappings[index]
            # If the source lacks the target's color, their lumas still tell which has more detail.
            colors = self._fit_colors(index) or fit_color_model(
                target.downscale(PREVIEW_SIZE).convert_to_gray(), source, mapping, PHOTO_TONE_SHIFT
            )
            quantization = self._headers[1 - index].quantization
            origin = quantization.origin if quantization else (0, 0)
            plain = Prediction(target, source, mapping, colors or ColorModel(), block_origin=origin).fit_kernel()
            self._predictions[index] = plain, plain.fit_filter()
        return self._predictions[index]


def flatten_like(frame: Raster, other: Raster) -> Raster:
    """Return `frame` composited on the background color of `other`, if only `frame` has alpha.

    That color is estimated from `other` at the pixels where `frame` is most transparent.
    """
    if frame.alpha is None or other.alpha is not None:
        return frame
    layer = frame.downscale(PREVIEW_SIZE)
    assert layer.alpha is not None
    observed = cv2.resize(other.downscale(PREVIEW_SIZE).pixels, layer.size, interpolation=cv2.INTER_AREA)
    transparency = 1 - layer.alpha / 255
    is_clearest = transparency >= 0.9 * transparency.max()
    estimates = (observed[is_clearest] - layer.pixels[is_clearest].astype(float)) / (
        transparency[is_clearest, None] + 1e-6
    )
    red, green, blue = np.median(estimates, axis=0).clip(0, 255).round().tolist()
    return frame.flatten_alpha((red, green, blue))
