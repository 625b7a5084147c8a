"""Decides whether a query image appears in a target image: by many inliers, or by few inliers and correlated pixels."""

import math
from dataclasses import dataclass

import numpy as np

from lookalike_core.box import Box
from lookalike_vision.verification.features import LocalFeatures
from lookalike_vision.verification.photometric_similarity import (
    NO_SIMILARITY,
    PhotometricSimilarity,
    measure_similarity,
)
from lookalike_vision.verification.ransac import (
    CHANCE_INLIERS,
    Alignment,
    Transform,
    compute_overlap_ratio,
    create_resize_transform,
    estimate_alignment,
    estimate_unmirrored_alignment,
    get_corners,
    transform_points,
)
from lookalike_vision.verification.shared_graphics import is_shared_graphic, remove_aligned_keypoints
from lookalike_vision.verification.warping import warp_pair

MIN_CONFIRMING_INLIERS = 10
MIN_TRANSITIVE_INLIERS = 14  # Higher, because each intermediate image is another chance of a false positive.
# With fewer inliers, a match is confirmed by a photometric correlation whose threshold falls with each inlier.
BASE_CORRELATION_THRESHOLD, CORRELATION_PER_INLIER = 0.85, 0.05
MIN_COPY_CORRELATION = 0.55  # A copy under a large caption still reaches this correlation.
MIN_REFINEMENT_CORRELATION = 0.2  # The transform is refined only if the correlation is at least this high.
ACCURATE_TRANSFORM_INLIERS = 120  # A transform with this many inliers needs no refinement.
FEW_KEYPOINTS_THRESHOLD = 800  # Nearly every uncropped photo has more keypoints.
COMPARISON_SIZE = 96  # The longer side at which pixels are compared.
MAX_ALIGNMENT_ATTEMPTS = 3  # Each shared graphic, such as a watermark in both images, uses one attempt.
MIN_INLIERS_AFTER_GRAPHIC = 15  # A removed graphic's remaining keypoints yield more chance inliers than a photo's.


@dataclass(frozen=True)
class VerificationResult:
    """An alignment of `query` with `target`, and the evidence for it. It may be a chance alignment."""

    query: LocalFeatures
    target: LocalFeatures
    transform: Transform
    inlier_count: int
    similarity: PhotometricSimilarity = NO_SIMILARITY
    is_transitive: bool = False
    """True if the inliers are between `target` and an intermediate image in which `query` was confirmed."""

    @property
    def is_copy(self) -> bool:
        """True if both images derive from one photo, rather than show one scene from two viewpoints."""
        return self.similarity.correlation >= MIN_COPY_CORRELATION

    @property
    def is_confirmed(self) -> bool:
        if self.is_transitive:
            return self.inlier_count >= MIN_TRANSITIVE_INLIERS
        min_correlation = BASE_CORRELATION_THRESHOLD - CORRELATION_PER_INLIER * self.inlier_count
        return self.inlier_count >= MIN_CONFIRMING_INLIERS or self.similarity.correlation >= min_correlation

    @property
    def strength(self) -> tuple[bool, bool, float]:
        """A sort key that is higher for better matches.

        The photometric term ranks a crop's original above a closer shot of the scene that has more inliers.
        """
        correlation, fidelity = self.similarity
        photometric_score = 5 * max(correlation, 0) + 3 * fidelity * self.is_copy
        overlap_ratio = compute_overlap_ratio(self.transform, self.query.size, self.target.size)
        score = math.log(self.inlier_count) + overlap_ratio * photometric_score
        return self.is_confirmed, not self.is_transitive, score

    def compute_box(self, width: int, height: int) -> Box:
        """Return the query's bounding box, clipped to the target at its original size of `width` × `height`."""
        query_to_original = create_resize_transform(self.target.size, (width, height)) @ self.transform
        outline = transform_points(query_to_original, get_corners(self.query.size))
        points = (outline + 0.5).round().clip(0, (width, height)).astype(int)
        left, top = np.minimum(points.min(axis=0), (width - 1, height - 1)).tolist()
        right, bottom = points.max(axis=0).tolist()
        return Box(left, top, max(right - left, 1), max(bottom - top, 1))


def has_few_keypoints(query: LocalFeatures) -> bool:
    """Return whether `query` is so small or textureless that even its original may yield only chance-level inliers."""
    return len(query.descriptors) < FEW_KEYPOINTS_THRESHOLD


def verify_pair(query: LocalFeatures, target: LocalFeatures) -> VerificationResult | None:
    """Align `query` with `target` and measure the evidence. Return None if there is no alignment.

    An alignment whose inliers lie on a shared graphic, such as a watermark, is discarded, and `query` is aligned again
    without the graphic's keypoints.
    """
    remaining_features = query
    for attempt in range(MAX_ALIGNMENT_ATTEMPTS):
        if not (alignment := estimate_alignment(remaining_features, target)):
            return None
        if attempt > 0 and alignment.inlier_count < MIN_INLIERS_AFTER_GRAPHIC:
            return None
        result = _compare_pixels(query, target, alignment)
        if not result.is_confirmed or not is_shared_graphic(query, target, alignment, result.transform):
            return result
        remaining_features = remove_aligned_keypoints(remaining_features, alignment)
    return None


def _compare_pixels(query: LocalFeatures, target: LocalFeatures, alignment: Alignment) -> VerificationResult:
    """Measure the photometric similarity under `alignment`, and refine its transform if that raises the similarity."""
    transform, inlier_count = alignment.transform, alignment.inlier_count
    if inlier_count <= CHANCE_INLIERS and not has_few_keypoints(query):
        return VerificationResult(query, target, transform, inlier_count)
    similarity = measure_similarity(warp_pair(query.gray, target.gray, transform, COMPARISON_SIZE))
    if similarity.correlation >= MIN_REFINEMENT_CORRELATION and inlier_count < ACCURATE_TRANSFORM_INLIERS:
        refined_pair = warp_pair(query.gray, target.gray, transform, COMPARISON_SIZE, refine=True)
        if refined_pair and (refined_similarity := measure_similarity(refined_pair)) > similarity:
            transform, similarity = refined_pair.transform, refined_similarity
    return VerificationResult(query, target, transform, inlier_count, similarity)


def verify_transitive_match(confirmed: VerificationResult, target: LocalFeatures) -> VerificationResult | None:
    """Locate `confirmed.query` in `target` through `confirmed.target`, whose viewpoint may be closer to `target`'s.

    Only the keypoints of that intermediate image which lie inside the query's region are matched.
    """
    query, intermediate = confirmed.query, confirmed.target
    positions_in_query = transform_points(np.linalg.inv(confirmed.transform), intermediate.frames[:, :2])
    is_inside_query = ((positions_in_query >= 0) & (positions_in_query < query.size)).all(axis=1)
    remaining_features = intermediate.select_keypoints(np.flatnonzero(is_inside_query))
    for _ in range(MAX_ALIGNMENT_ATTEMPTS):
        if not (alignment := estimate_unmirrored_alignment(remaining_features, target)):
            return None
        transform = alignment.transform @ confirmed.transform
        result = VerificationResult(query, target, transform, alignment.inlier_count, is_transitive=True)
        if not result.is_confirmed or not is_shared_graphic(intermediate, target, alignment, alignment.transform):
            return result
        remaining_features = remove_aligned_keypoints(remaining_features, alignment)
    return None
