"""Measurements of how well a source frame predicts a target frame, mostly in the target's 8 x 8 DCT blocks.

A JPEG's lattice is the set of multiples of its quantization steps, on which its DCT coefficients lie.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dctn

from lookalike_vision.duplicates.headers import Header
from lookalike_vision.duplicates.prediction import Prediction
from lookalike_vision.duplicates.resampling import Plane, compute_rms

FREQUENCIES = np.arange(8) / 8  # As fractions of the target's Nyquist frequency.
IS_AC = np.add.outer(FREQUENCIES, FREQUENCIES) > 0
PASSBAND = 0.75  # A fraction of the source's Nyquist frequency. Resamplers attenuate and alias higher frequencies.
FLAT_PASSBAND = 0.55  # Below this fraction, resamplers are accurate enough to compare single coefficients.
ROUNDING = 0.35  # The error that rounding to 8 bits adds to a coefficient.
MIN_STEP = 3  # Rounding hides a finer quantization.
MIN_COEFFICIENTS = 30
MIN_LATTICE_SCORE, MIN_LATTICE_SIGMAS = 0.08, 4.5


@dataclass(frozen=True)
class Evidence:
    """The measurements for one target frame, as predicted from the other frame of its pair."""

    error: float
    """The RMS error of the predicted luma, in levels."""
    scale: float
    """The source pixels per target pixel, along the axis where they are most."""
    entropy: float
    is_lossy: bool
    has_palette: bool
    step: float | None
    """The mean quantization step, if the target is a JPEG."""
    erased: float = 0.0
    """The fraction of the source's weak coefficients that are zero in the target, as lossy compression leaves them."""
    extra_detail: float = 0.0
    """The amplitude of what the target has above the source's Nyquist frequency, relative to the octave below."""
    sharpness: float = 1.0
    """The target's amplitude relative to the source's, in the highest octave that both have."""
    smoothing: float = 0.0
    """How much more the target attenuates weak texture than strong edges, as a log ratio. Lossy codecs do that."""
    flatness: float = 0.0
    """The fraction of flat pixels in the target, less that in the source. Blur and ringing lower it in a drawing."""
    flat_fraction: float = 0.0
    clipped_fraction: float = 0.0
    """The fraction of the target's samples at 0 or 255. Sharpening and tone changes raise it."""
    roughness: float = 0.0
    """The roughness of the target's histogram. A tone curve on 8-bit levels leaves gaps and spikes."""
    spectral_slope: float = 0.0
    """The log amplitude of the highest octave that both have, relative to the frequencies below."""
    lattice_score: float = 0.0
    """Up to 1, how closely the source's coefficients lie on multiples of the target's JPEG steps. 0 by chance."""
    outlier_rate: float | None = None
    """The fraction of the target's JPEG coefficients that quantizing the source doesn't give."""
    extra_outlier_rate: float = 0.0
    """The outlier rate of the coefficients above the source's passband."""


def collect_evidence(plain: Prediction, filtered: Prediction, header: Header) -> Evidence:
    """Return the measurements for the target of `plain`, whose file has `header`.

    `filtered` is `plain` with a fitted filter. Each error measure takes the better of the two, since a filter that is
    fitted to lossy data is biased.
    """
    error = min(
        compute_rms(prediction.observed_samples - prediction.predicted_samples) for prediction in (plain, filtered)
    )
    quantization = header.quantization
    step = None if quantization is None else float(quantization.steps.mean())
    evidence = Evidence(error, max(plain.scales), plain.target.entropy, header.is_lossy, header.has_palette, step)
    if min(plain.samples[0].size) < 8:
        return evidence
    observed = _transform_blocks(plain.observed_samples)
    unfiltered, predicted = (_transform_blocks(prediction.predicted_samples) for prediction in (plain, filtered))
    x_scale, y_scale = plain.scales
    # As fractions of the source's Nyquist frequency.
    relative_frequency = np.maximum.outer(FREQUENCIES / y_scale, FREQUENCIES / x_scale)
    in_band = IS_AC & ((relative_frequency <= PASSBAND) | (not plain.is_resampled))
    is_weak = in_band & (np.abs(predicted) > 2.5) & (np.abs(predicted) < 10)
    is_top_octave = IS_AC & (relative_frequency >= min(relative_frequency.max(), 1) / 2) & (relative_frequency < 1)
    is_above_band = relative_frequency >= min(relative_frequency.max(), 1)
    is_low_band = IS_AC & ~is_top_octave & ~is_above_band
    top_amplitude = compute_rms(observed[:, is_top_octave if is_top_octave.any() else IS_AC]) + ROUNDING
    flat_fraction = _measure_flatness(plain.observed_samples)
    pixels = np.stack([window.crop(plain.target.pixels) for window in plain.samples])
    histogram = np.bincount(pixels[..., 1].ravel(), minlength=256) / pixels[..., 1].size
    evidence = replace(
        evidence,
        erased=np.count_nonzero(np.abs(observed[is_weak]) < 1) / (np.count_nonzero(is_weak) + MIN_COEFFICIENTS),
        extra_detail=_measure_shared_amplitude(observed[:, is_above_band], (observed - predicted)[:, is_above_band])
        / top_amplitude,
        sharpness=(compute_rms(observed[:, is_top_octave]) + ROUNDING)
        / (compute_rms(unfiltered[:, is_top_octave]) + ROUNDING),
        smoothing=_measure_smoothing(plain, in_band),
        flatness=flat_fraction - _measure_flatness(filtered.predicted_samples),
        flat_fraction=flat_fraction,
        clipped_fraction=float(histogram[[0, -1]].sum()),
        roughness=float(np.abs(np.diff(histogram[1:-1], 2)).sum()),
        spectral_slope=float(np.log(top_amplitude / (compute_rms(observed[:, is_low_band]) + ROUNDING)))
        if is_low_band.any()
        else 0.0,
    )
    if quantization is None:
        return evidence
    steps = np.broadcast_to(quantization.steps, observed.shape)
    lattice = np.round(observed / steps) * steps
    is_active = IS_AC & ((relative_frequency <= FLAT_PASSBAND) | (not plain.is_resampled)) & (lattice != 0)
    is_unclipped = _find_unclipped_blocks(pixels)[:, None, None]
    if np.count_nonzero(is_active & is_unclipped) >= 5 * MIN_COEFFICIENTS:
        is_active &= is_unclipped
    if np.count_nonzero(is_active) < MIN_COEFFICIENTS:
        return evidence
    candidates = [
        coefficients + (lattice - observed) * quantization.is_color_managed for coefficients in (unfiltered, predicted)
    ]
    is_extra = IS_AC & ~in_band & (lattice != 0)
    outliers = [np.abs(coefficients - lattice) > steps / 2 + ROUNDING for coefficients in candidates]
    return replace(
        evidence,
        lattice_score=max(_score_lattice(coefficients[is_active], steps[is_active]) for coefficients in candidates),
        outlier_rate=min(float(mask[is_active].mean()) for mask in outliers),
        extra_outlier_rate=min(mask[is_extra].sum() for mask in outliers) / (is_extra.sum() + MIN_COEFFICIENTS),
    )


def _transform_blocks(tiles: Plane) -> NDArray:
    """Return the (blocks, 8, 8) orthonormal DCT of `tiles` (tiles, height, width)."""
    tile_count, height, width = tiles.shape
    blocks = tiles.reshape(tile_count, height // 8, 8, width // 8, 8).swapaxes(2, 3).reshape(-1, 8, 8)
    return dctn(blocks, axes=(1, 2), norm="ortho")


def _find_unclipped_blocks(pixels: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Return which 8 x 8 blocks of `pixels` have no sample at 0 or 255. Clipping moves luma off the lattice."""
    tile_count, height, width, _ = pixels.shape
    is_clipped = (pixels == 0) | (pixels == 255)
    return ~is_clipped.reshape(tile_count, height // 8, 8, width // 8, 24).any(axis=(2, 4)).ravel()


def _measure_shared_amplitude(observed: NDArray, residual: NDArray) -> float:
    """Return the RMS of the energy in both `observed` and `residual`. Lost detail is only in `residual`."""
    return compute_rms(np.minimum(np.abs(observed), np.abs(residual)))


def _measure_smoothing(plain: Prediction, in_band: NDArray[np.bool_]) -> float:
    """Return the mean log ratio of predicted to observed magnitudes at the frequencies `in_band`.

    The blocks are shifted off the JPEG grid, and each frequency is normalized to equal energy in both.
    """
    if min(plain.samples[0].size) < 16 or not in_band.any():
        return 0.0
    observed, predicted = (
        np.abs(_transform_blocks(tiles[:, 3:-5, 3:-5])[:, in_band])
        for tiles in (plain.observed_samples, plain.predicted_samples)
    )
    gains = np.sqrt((np.square(observed).mean(axis=0) + 0.1) / (np.square(predicted).mean(axis=0) + 0.1))
    return float(np.log((predicted * np.sqrt(gains) + 1) / (observed / np.sqrt(gains) + 1)).mean())


def _measure_flatness(tiles: Plane) -> float:
    return float(np.mean([(np.abs(np.diff(tiles, axis=axis)) < 0.75).mean() for axis in (1, 2)]))


def _score_lattice(coefficients: NDArray, steps: NDArray) -> float:
    """Return the mean cosine of the phases of `coefficients` within their `steps`, or 0 if it is not significant.

    Later edits add noise that hides fine steps first, so the coarser steps are also scored alone.
    """
    # Drawings repeat their blocks.
    coefficients, first_indices = np.unique(np.abs(coefficients).round(3), return_index=True)
    steps, scores = steps[first_indices], [0.0]
    for min_step in np.quantile(steps, [0, 0.5, 0.8]).clip(MIN_STEP):
        phases = (coefficients / steps)[(steps >= min_step) & (coefficients > steps / 2)]
        if len(phases) >= MIN_COEFFICIENTS:
            score = float(np.cos(2 * np.pi * phases).mean())
            scores.append(score * (score >= max(MIN_LATTICE_SCORE, MIN_LATTICE_SIGMAS / np.sqrt(2 * len(phases)))))
    return max(scores)
