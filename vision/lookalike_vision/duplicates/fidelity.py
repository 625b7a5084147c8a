"""Estimation of which of two matching frames is closer to their common original.

Conclusive tests come first: a JPEG's quantization lattice survives in its descendants, and a frame that another
predicts exactly was derived from it. After several lossy edits these tests fail, and a logistic model of weaker
features decides. The finer frame is the one with the higher resolution.
"""

import math
from dataclasses import dataclass

import numpy as np

from lookalike_vision.duplicates.evidence import Evidence

EXACT_ERROR = 0.5  # In levels. Rounding to 8 bits twice gives 0.41.
EXACT_RATIO = 2.0
MIN_LATTICE_SCORE = 0.5  # Sharpening and tone curves can give a lower score by accident.
MIN_RESIZED_LATTICE_SCORE = 0.25  # Resampling adds noise, and moves the other frame's blocks off the grid.
MAX_OUTLIER_RATE = 0.06  # The largest rate for a JPEG that was encoded directly from the other frame.
MAX_REDUCED_OUTLIER_RATE = 0.15  # The same after a reduction, whose kernel is only approximated.
# The largest rate above the other frame's passband for a JPEG that is only an enlargement.
MAX_EXTRA_OUTLIER_RATE = 0.35
MAX_ENLARGEMENT_ERROR_RATIO, MAX_ENLARGEMENT_DETAIL = 1.3, 0.12
SIMILAR_ERROR_RATIO = 1.4  # A reduction usually loses far more than this, and a lossy enlargement adds less.
MIN_CLEAR_RATIO = 1.2
PROOF_LOG_ODDS = 10.0
MIN_LOG_ODDS = 0.5  # Separate captures of one scene, which differ only in sensor noise, stay below.
MIN_COARSER_LOG_ODDS = 1.0  # For a frame to replace a finer or a clearly sharper one, where an error loses detail.
MIN_UNBLURRED_SHARPNESS = 0.7
# A wider frame, color or metadata overrules up to these log odds for the opposite direction.
MAX_OVERRULED_LOG_ODDS = 1.5
SAME_SCALE = 1.02
THUMBNAIL_SCALE = 2.5  # From this scale on, the frames share too few DCT frequencies for the logistic model.

# The weights of `get_direction_features`, from a logistic regression on derivation chains: `python -m
# benchmarks.duplicates --fit`.
FEATURE_WEIGHTS = {
    ("photo", "same scale"): (0.0, 1.7, -5.8, 1.2, 0.1, -1.3, -0.9, 1.4, -6.1, -0.3, -1.5, 7.4, 4.3, 0.4, 0.0),
    ("photo", "resized"): (-1.9, 2.4, -3.7, 1.5, -0.8, -0.1, -0.8, -7.9, -1.8, -0.8, -1.4, 5.7, 2.8, -0.6, 0.6),
    ("drawing", "same scale"): (0.0, 2.0, -1.1, 1.0, 5.3, 1.9, -0.2, 1.7, 3.6, 0.1, 2.2, -0.3, -0.7, -0.4, -1.3),
    ("drawing", "resized"): (-0.4, 0.1, 1.1, 1.3, 1.3, 1.1, -0.9, 1.4, 2.2, -0.1, 0.9, 0.0, -1.0, -0.6, -0.9),
}
DRAWING_ENTROPY_BITS, DRAWING_FLAT_FRACTION = 3.5, 0.25
PALETTE_LOG_ODDS = 3.0  # The prior against a frame with a palette, beside a photo without one.
# Priors that the training chains lack, since they draw every edit equally often.
SLIGHT_SCALE, SLIGHT_SCALE_LOG_ODDS = 1.2, 2.0  # Images are often reduced by so little, and hardly ever enlarged.
LOSSLESS_LOG_ODDS = 0.5  # For a lossless frame beside an equally sharp WebP, HEIF or AVIF, which has no known lattice.
MAX_SHARPNESS_CHANGE = 0.05


@dataclass(frozen=True)
class Fidelity:
    """The verdict on the direction of derivation between frames 0 and 1."""

    preference: float = 0.0
    """The log odds that the second frame derives from the first, as opposed to the reverse."""
    is_equivalent: bool = False
    """Whether each frame predicts the other exactly, so that either could be kept."""
    is_incomparable: bool = False
    """Whether one has more detail and the other less compression."""
    finer_index: int | None = None
    advantage: str = "less loss from compression or editing"
    """What the preferred frame has, as a noun phrase for a group's `reason`."""

    def favors(self, index: int) -> bool:
        return self._get_log_odds(index) >= MIN_LOG_ODDS

    def allows(self, index: int, has_other_advantage: bool) -> bool:
        """Return whether frame `index` may replace the other. In doubt, a coarser frame never replaces a finer.

        `has_other_advantage` says whether it has more extent, alpha, color or metadata.
        """
        if self.is_incomparable:
            return False
        if self.is_equivalent or self.favors(index):
            return True
        if self.finer_index == 1 - index:
            return False
        if has_other_advantage:
            return self._get_log_odds(index) > -MAX_OVERRULED_LOG_ODDS
        return self.finer_index == index and self._get_log_odds(index) > 0

    def _get_log_odds(self, index: int) -> float:
        return -self.preference if index else self.preference


EQUAL = Fidelity(is_equivalent=True)


def judge_fidelity(first: Evidence, second: Evidence) -> Fidelity:
    """Return the verdict from `first` and `second`, which each describe one frame as predicted from the other."""
    finer_index = _find_finer_index(first, second)
    is_equivalent = max(first.error, second.error) <= EXACT_ERROR
    preference = (_break_tie if is_equivalent else _estimate_preference)(first, second, finer_index)
    if preference is None:
        return Fidelity(is_incomparable=True)
    if finer_index is None:
        advantage = "the original encoding" if is_equivalent else Fidelity.advantage
    else:
        advantage = "more detail" if finer_index == (preference < 0) else "all the real detail of an enlarged copy"
    return Fidelity(preference, is_equivalent, False, finer_index, advantage)


def find_proof(first: Evidence, second: Evidence) -> float:
    """Return PROOF_LOG_ODDS if `second` provably derives from `first`, its negative for the reverse, or else 0."""
    for prove in (_carries_lattice, _is_quantization_of, _is_exactly_predicted):
        if verdict := int(prove(second, first)) - int(prove(first, second)):
            return PROOF_LOG_ODDS * verdict
    return 0.0


def get_direction_features(evidence: Evidence) -> list[float]:
    """Return the features of `evidence` for the logistic model, in the order of FEATURE_WEIGHTS."""
    is_finer, is_coarser = evidence.scale < 1 / SAME_SCALE, evidence.scale > SAME_SCALE
    return [
        float(is_finer),
        math.log(evidence.error + 0.3),
        evidence.erased,
        math.log(evidence.extra_detail / 0.2 + 0.1) * (not is_coarser),
        math.log(evidence.sharpness),
        math.tanh(3 * math.log(evidence.sharpness)),  # A slight gain suggests sharpening, and a large one a blur.
        evidence.spectral_slope**2,
        evidence.smoothing,
        evidence.flatness,
        math.log(evidence.clipped_fraction + 0.002),
        math.log(evidence.roughness + 0.02),
        evidence.lattice_score,
        evidence.outlier_rate or 0.0,
        float(evidence.step is not None),
        float(evidence.is_lossy),
    ]


def classify_pair(first: Evidence, second: Evidence) -> tuple[str, str]:
    """Return the key in FEATURE_WEIGHTS for a pair. Compression denoises a photo but adds noise to a drawing."""
    is_flat = min(first.flat_fraction, second.flat_fraction) > DRAWING_FLAT_FRACTION
    kind = "drawing" if is_flat and min(first.entropy, second.entropy) < DRAWING_ENTROPY_BITS else "photo"
    return kind, "same scale" if _find_finer_index(first, second) is None else "resized"


def _estimate_preference(first: Evidence, second: Evidence, finer_index: int | None) -> float | None:
    """Return the log odds that `second` derives from `first`, or None if the frames are incomparable.

    Log odds that are too low to risk a loss of detail become 0.
    """
    if _is_larger_but_poorer(first) or _is_larger_but_poorer(second):
        return None
    preference = find_proof(first, second) or _estimate_log_odds(first, second)
    strength = abs(preference)
    if finer_index is None:
        is_blurred = (first if preference > 0 else second).sharpness < MIN_UNBLURRED_SHARPNESS
        return 0.0 if is_blurred and strength < MIN_COARSER_LOG_ODDS else preference
    finer, coarser = (second, first) if finer_index else (first, second)
    may_be_enlargement = coarser.scale >= SLIGHT_SCALE and finer.error < SIMILAR_ERROR_RATIO * coarser.error
    if finer_index == (preference < 0):  # The finer frame is preferred.
        return 0.0 if may_be_enlargement and strength <= MAX_OVERRULED_LOG_ODDS else preference
    if strength == PROOF_LOG_ODDS or not _has_real_detail(finer, coarser):
        return 0.0 if coarser.scale >= SLIGHT_SCALE and strength < MIN_COARSER_LOG_ODDS else preference
    if coarser.scale < THUMBNAIL_SCALE and (may_be_enlargement or strength > MAX_OVERRULED_LOG_ODDS):
        return None
    return -MIN_LOG_ODDS if finer_index else MIN_LOG_ODDS


def _find_finer_index(first: Evidence, second: Evidence) -> int | None:
    return 0 if second.scale > SAME_SCALE else 1 if first.scale > SAME_SCALE else None


def _carries_lattice(copy: Evidence, source: Evidence) -> bool:
    """Return whether the coefficients of the frame `copy` lie on the lattice of the JPEG `source`."""
    min_score = MIN_LATTICE_SCORE if _find_finer_index(copy, source) is None else MIN_RESIZED_LATTICE_SCORE
    return source.lattice_score >= max(min_score, 2 * copy.lattice_score)


def _is_quantization_of(copy: Evidence, source: Evidence) -> bool:
    """Return whether quantizing the frame `source` reproduces the JPEG `copy`, and not the reverse."""
    if copy.outlier_rate is None:
        return False
    if copy.lattice_score > source.lattice_score:  # The other lies in its cells because it descends from it.
        return False
    if copy.outlier_rate > MAX_OUTLIER_RATE:
        is_reduced = copy.scale > SAME_SCALE and copy.outlier_rate <= MAX_REDUCED_OUTLIER_RATE
        return is_reduced and (source.outlier_rate or 0) > 1.5 * copy.outlier_rate
    return source.outlier_rate is None or source.outlier_rate > 2 * copy.outlier_rate + 0.01


def _is_exactly_predicted(copy: Evidence, source: Evidence) -> bool:
    if copy.scale > SAME_SCALE and source.extra_detail < MAX_ENLARGEMENT_DETAIL / 2:
        return False  # A lossless enlargement can be undone, so it predicts its own source.
    return copy.error <= EXACT_ERROR and source.error > EXACT_RATIO * copy.error


def _is_larger_but_poorer(evidence: Evidence) -> bool:
    """Return whether the JPEG of `evidence` has more detail than the other frame, but also more quantization."""
    if evidence.scale > SAME_SCALE:  # The highest octave of a slight reduction also lies above the passband.
        return False
    is_within_cells = evidence.outlier_rate is not None and evidence.outlier_rate <= 2 * MAX_OUTLIER_RATE
    return is_within_cells and not evidence.lattice_score and evidence.extra_outlier_rate > MAX_EXTRA_OUTLIER_RATE


def _has_real_detail(finer: Evidence, coarser: Evidence) -> bool:
    """Return whether `finer` has detail that `coarser` does not predict, beyond the noise of both predictions."""
    error = finer.error * min(coarser.sharpness, 1)  # Sharpening amplifies noise.
    return error > MAX_ENLARGEMENT_ERROR_RATIO * coarser.error and finer.extra_detail > MAX_ENLARGEMENT_DETAIL


def _estimate_log_odds(first: Evidence, second: Evidence) -> float:
    """Return the log odds that `second` derives from `first`, for a pair without a proof."""
    if first.step and second.step and max(first.outlier_rate or 0, second.outlier_rate or 0) <= MAX_OUTLIER_RATE:
        # Each lies within the other's quantization cells, so the finer quantization holds nothing of its own.
        return math.copysign(MIN_LOG_ODDS, first.step - second.step)
    kind = classify_pair(first, second)
    is_photo = kind[0] == "photo"
    prior = _get_prior(first, second, is_photo) - _get_prior(second, first, is_photo)
    return (
        float(np.subtract(get_direction_features(first), get_direction_features(second)) @ FEATURE_WEIGHTS[kind])
        + prior
    )


def _get_prior(source: Evidence, copy: Evidence, is_photo: bool) -> float:
    """Return the log odds that the formats and sizes alone give for `copy` deriving from `source`."""
    is_same_sharpness = _find_finer_index(source, copy) is None and abs(copy.sharpness - 1) < MAX_SHARPNESS_CHANGE
    return (
        PALETTE_LOG_ODDS * (is_photo and copy.has_palette)
        + SLIGHT_SCALE_LOG_ODDS * (SAME_SCALE < copy.scale < SLIGHT_SCALE)
        + LOSSLESS_LOG_ODDS * (is_same_sharpness and not source.is_lossy and copy.is_lossy and copy.step is None)
    )


def _compare_with_margin(first: float, second: float) -> int:
    return int(first > MIN_CLEAR_RATIO * second) - int(second > MIN_CLEAR_RATIO * first)


def _break_tie(first: Evidence, second: Evidence, finer_index: int | None) -> float:
    """Return a preference between the equivalent frames `first` and `second`, by the first test that differs."""
    is_exact = max(first.error, second.error) < 0.1
    preferences = [
        int(_carries_lattice(second, first)) - int(_carries_lattice(first, second)),
        0 if finer_index is None else 2 * finer_index - 1,
        # A JPEG that is saved again at a higher quality still lies on the lattice of its original.
        _compare_with_margin(first.lattice_score, second.lattice_score)
        * (min(first.lattice_score, second.lattice_score) > 0),
        _compare_with_margin(second.roughness + 0.02, first.roughness + 0.02) * (not is_exact),
        _compare_with_margin(first.error + 0.1, second.error + 0.1),
        # Pixels this near to a lossy file's were decoded from it, unless it is a JPEG of the finest quality.
        (first.is_lossy - second.is_lossy) * (-1 if not is_exact and (first.step or second.step) else 1),
    ]
    return MIN_LOG_ODDS * next(filter(None, preferences), 0)
