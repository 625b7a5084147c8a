"""Estimation of the global tone and color transform between two aligned images."""

from dataclasses import dataclass, field, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from lookalike_vision.duplicates.alignment import solve_least_squares
from lookalike_vision.duplicates.rasters import Raster
from lookalike_vision.duplicates.resampling import (
    BILINEAR,
    Mapping,
    Plane,
    apply_gaussian_blur,
    compute_rms,
    resample_window,
)

RGB_TO_YCC = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]], np.float32)
"""The matrix from RGB to JPEG's luma and two chroma channels, which are centered on 0."""
FIT_IMAGE_SIZE, FIT_ITERATIONS = 128, 3
# Pairs of a minimum histogram entropy in bits and the largest tone shift in levels. With few tones, a global curve is
# indistinguishable from the recoloring of one object. Brightening by a third shifts light tones by 64.
PHOTO_TONE_SHIFT = 90.0
MAX_TONE_SHIFTS = ((5.0, PHOTO_TONE_SHIFT), (3.5, 45.0))
MAX_TINT = 16.0
MAX_SATURATION = 2.0
WORSENED_LEVELS, MAX_WORSENED_AREA = 2.0, 0.1  # A fit to a true global tint raises the error almost nowhere.
# Flat areas of a drawing may shift by the quantization error of a JPEG of quality 20. More is a different color.
MAX_DRAWING_SHIFT, MAX_DRAWING_TINT = 3.0, 6.0
MIN_MAIN_COLOR_AREA = 0.12
MIN_DRAWING_SATURATION = 0.6  # Chroma subsampling dulls thin lines.


@dataclass(frozen=True, eq=False)
class ColorModel:
    """A tone curve on RGB, followed by a linear transform to luma and chroma. The default changes nothing."""

    curve: NDArray = field(default_factory=lambda: np.zeros(4))
    """The weights of `_expand_tones`, whose sum is added to each RGB channel."""
    gray_weights: NDArray = field(default_factory=lambda: np.zeros(2))
    """The weight of each chroma channel in the luma. Grayscale conversions differ in these weights."""
    saturation: float = 1.0
    tint: NDArray = field(default_factory=lambda: np.zeros((2, 2)))
    """For each chroma channel, an offset and a multiple of luma / 255."""

    def apply_curve(self, rgb: Plane) -> Plane:
        if self.curve.any():
            curve, x = self.curve.astype(np.float32), rgb / np.float32(127.5) - 1
            rgb = rgb + (curve[0] + x * (curve[1] + x * (curve[2] + x * curve[3])))
        return rgb.clip(0, 255)

    def apply_chroma(self, rgb: Plane) -> Plane:
        """Return the (height, width, 3) luma and transformed chroma of `rgb`, an output of `apply_curve`."""
        matrix = np.zeros((3, 4), np.float32)
        matrix[0, :3] = 1, *self.gray_weights
        matrix[1:, 0], matrix[1:, 3] = self.tint[:, 1] / 255, self.tint[:, 0]
        matrix[1, 1] = matrix[2, 2] = self.saturation
        matrix[:, :3] = matrix[:, :3] @ RGB_TO_YCC
        return np.asarray(cv2.transform(np.ascontiguousarray(rgb), matrix), np.float32)


def convert_to_ycc(rgb: NDArray) -> Plane:
    return np.asarray(cv2.transform(np.ascontiguousarray(rgb, np.float32), RGB_TO_YCC), np.float32)


def get_max_tone_shift(first: Raster, second: Raster) -> float:
    """Return the largest tone shift, in levels, that is tolerated between `first` and `second`."""
    entropy = max(first.entropy, second.entropy)
    return next((shift for min_entropy, shift in MAX_TONE_SHIFTS if entropy >= min_entropy), 0.0)


def fit_color_model(target: Raster, source: Raster, mapping: Mapping, max_tone_shift: float) -> ColorModel | None:
    """Return the color transform from `source` to `target`, or None if it is too large for a copy.

    `mapping` is the position of `target` in `source`. The tone curve may shift a level by up to `max_tone_shift`. If
    that is below PHOTO_TONE_SHIFT, color must be either preserved or converted exactly to JPEG's luma.
    """
    is_photo, loses_color = max_tone_shift >= PHOTO_TONE_SHIFT, target.is_gray and not source.is_gray
    saturation = 0.0 if target.is_gray else 1.0
    target, source = target.downscale(FIT_IMAGE_SIZE), source.downscale(FIT_IMAGE_SIZE)
    window = mapping.get_overlap(target.size, 1)
    sigma = 1.5 * max(1.0, 1 / min(mapping.get_scales(target.size, source.size)))
    sharp_rgb = resample_window(source.pixels, mapping, target.size, window, BILINEAR)
    observed_rgb = window.crop(target.pixels).astype(np.float32)
    observed, source_ycc = (
        convert_to_ycc(apply_gaussian_blur(observed_rgb, sigma)),
        convert_to_ycc(apply_gaussian_blur(sharp_rgb, sigma)),
    )
    if not is_photo:
        model = ColorModel(saturation=saturation)
        is_unchanged = _has_same_flat_colors(
            observed, model.apply_chroma(apply_gaussian_blur(sharp_rgb, sigma)), source_ycc
        )
        if not max_tone_shift or (loses_color and np.abs(source_ycc[..., 1:]).max() > MAX_TINT):
            return model if is_unchanged and not (loses_color and _has_one_main_color(source_ycc)) else None

    # Clipped levels carry no information on the curve, so each iteration excludes those that the last one clipped.
    model, tones = ColorModel(), _expand_tones(sharp_rgb)
    chroma = [source_ycc[..., channel] * loses_color / 64 for channel in (1, 2)]
    in_range = (observed_rgb > 2) & (observed_rgb < 253)
    for _ in range(FIT_ITERATIONS):
        toned_rgb = model.apply_curve(sharp_rgb)
        terms = [apply_gaussian_blur((tone * in_range) @ RGB_TO_YCC[0], sigma) for tone in tones] + chroma
        base = np.where(in_range, sharp_rgb, toned_rgb if model.curve.any() else observed_rgb)
        weights = solve_least_squares(
            terms, observed[..., 0] - apply_gaussian_blur(base @ RGB_TO_YCC[0], sigma), ridge=1e-6
        )
        model = ColorModel(weights[:4], weights[4:] / 64)
        unclipped = sharp_rgb + np.tensordot(model.curve, tones, 1)
        in_range = (unclipped > 0) & (unclipped < 255)
    toned_rgb = model.apply_curve(sharp_rgb)
    if np.abs(toned_rgb - sharp_rgb).max() > max_tone_shift or np.abs(model.gray_weights).max() > 0.5:
        return None
    if not saturation:
        return replace(model, saturation=0.0)
    toned = model.apply_chroma(apply_gaussian_blur(toned_rgb, sigma))
    luma, masks = toned[..., :1] / 255, np.eye(2)[:, None, None] * np.ones_like(toned[..., 1:])
    terms = [toned[..., 1:] / 64, masks[0], masks[0] * luma, masks[1], masks[1] * luma]
    weights = solve_least_squares(terms, (observed - toned)[..., 1:], ridge=1e-5)
    saturation, tint = 1 + float(weights[0]) / 64, weights[1:].reshape(2, 2)
    # A fit to one recolored object would spread its difference over the image, where it would be counted as noise.
    unchanged_error = (observed - toned)[..., 1:]
    fitted_error = unchanged_error - np.tensordot(weights, terms, 1)
    if np.quantile(np.abs(unchanged_error), 0.75) <= np.quantile(np.abs(fitted_error), 0.75):
        return model
    is_worsened = np.abs(fitted_error).max(axis=2) > np.abs(unchanged_error).max(axis=2) + WORSENED_LEVELS
    if is_worsened.mean() > MAX_WORSENED_AREA:
        return model
    min_saturation, max_tint = (0, MAX_TINT) if is_photo else (MIN_DRAWING_SATURATION, MAX_DRAWING_TINT)
    tints = luma * tint[:, 1] + tint[:, 0]
    if not min_saturation <= saturation <= MAX_SATURATION or np.abs(tints).max() > max_tint:
        return None
    return replace(model, saturation=saturation, tint=tint)


def _expand_tones(rgb: NDArray) -> list[NDArray]:
    """Return the powers 0 to 3 of `rgb` scaled to [-1, 1], a basis for levels, contrast and gamma adjustments."""
    x = rgb / 127.5 - 1
    return [np.ones_like(x), x, x * x, x * x * x]


def _has_one_main_color(ycc: Plane) -> bool:
    """Return whether one color dominates a large area of `ycc`. A gray version may then be a different product."""
    colored = ycc[np.abs(ycc[..., 1:]).max(axis=2) > MAX_TINT]
    if len(colored) < MIN_MAIN_COLOR_AREA * ycc[..., 0].size:
        return False
    return bool(np.quantile(np.abs(colored - np.median(colored, axis=0)).max(axis=1), 0.7) < MAX_TINT)


def _has_same_flat_colors(observed: Plane, predicted: Plane, source: Plane) -> bool:
    """Return whether `observed` and `predicted` have equal mean colors in the flat areas of each `source` tone."""
    is_flat = cv2.morphologyEx(source, cv2.MORPH_GRADIENT, np.ones((3, 3))).max(axis=2) < 4
    tones = (source[..., 0] // 32).astype(int)
    for tone in np.unique(tones[is_flat]):
        differences = (observed - predicted)[is_flat & (tones == tone)]
        luma, *chroma = np.abs(differences.mean(axis=0))
        if len(differences) >= tones.size / 100 and (luma > MAX_DRAWING_SHIFT or max(chroma) > MAX_DRAWING_TINT):
            return False
    return compute_rms(observed[..., 1:]) + 1 >= MIN_DRAWING_SATURATION * compute_rms(predicted[..., 1:])
