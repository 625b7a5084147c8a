"""Detects an alignment of two different photos that matches only a graphic: a watermark, logo, caption or layout.

Two properties distinguish a shared graphic from a copy and from another view. First, a graphic is pasted axis-aligned,
so a scale and a translation map it almost exactly, which camera motion rarely allows. Second, the photos around the
graphic are uncorrelated, even at a coarse scale. The thresholds were tuned on the benchmarks' synthetic overlays and
pairs of views.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from lookalike_vision.verification.features import LocalFeatures
from lookalike_vision.verification.photometric_similarity import compute_cosine_similarity
from lookalike_vision.verification.ransac import Alignment, Transform, transform_points
from lookalike_vision.verification.warping import WarpedPair, warp_pair

Mask = NDArray[np.bool_]

# The lengths in this group are in pixels of `LocalFeatures.gray`.
# The highest median residual of a scale and translation that still indicates a graphic, indexed by the number of other
# indicators: high contrast, and an anchored position (the same position in both images). Text that is rendered for
# another image size has other glyph widths.
MAX_RESIDUALS = (0.9, 1.5, 3.5)
EXACT_RESIDUAL, EXACT_ANCHORED_RESIDUAL = 0.3, 0.6
ANCHOR_TOLERANCE = 10.0
KEYPOINT_MARGIN = 12.0

HIGH_CONTRAST = 120  # The range of gray levels around a typical inlier. Text has more, and most scenes less.
MAX_TEXT_INLIERS = 40  # Unrelated texts in one font reach this many inliers under some transform, axis-aligned or not.

COMPARISON_SIZE = 256  # The longer side at which pixels are compared. The sizes below are in pixels at this size.
WINDOW_SIZE = 15
MIN_GRADIENT_ENERGY = 1.0  # In squared gray levels. JPEG noise on a uniform surface has less.
AGREEING_CORRELATION, DISAGREEING_CORRELATION = 0.6, 0.4
MIN_BACKGROUND_FRACTION = 0.02  # A flat gray level that covers this fraction of the image is a graphic's background.
GRAPHIC_WEIGHT = 0.15  # The weight of a pixel that belongs to a graphic in both images. A photo's pixel has weight 1.
COVERED_WEIGHT = 0.3  # The weight of a disagreeing pixel that belongs to a graphic in only one image.
MIN_COPY_AGREEMENT = 0.42  # The weighted fraction of agreeing pixels from which the images count as copies.
MIN_SCENE_CORRELATION = 0.2  # The coarse correlation outside the agreeing pixels that indicates the same scene.
MIN_SUSPECT_SCENE_CORRELATION = 0.4  # Applies with high contrast, or with an exact and anchored fit.
MAX_SCENE_GRAPHIC_FRACTION = 0.85  # If this fraction of the agreeing pixels is graphic, only a graphic agrees.


def is_shared_graphic(query: LocalFeatures, target: LocalFeatures, alignment: Alignment, transform: Transform) -> bool:
    """Return whether `query` and `target` agree only on a graphic.

    `transform` is `alignment.transform`, or a refinement of it.
    """
    residual, is_anchored = _fit_scale_and_translation(alignment, query.size, target.size)
    contrast = min(_measure_contrast(query, alignment.query_points), _measure_contrast(target, alignment.target_points))
    has_high_contrast = contrast > HIGH_CONTRAST
    indicator_count = is_anchored + has_high_contrast
    is_axis_aligned = residual < MAX_RESIDUALS[indicator_count]
    if not is_axis_aligned and not (has_high_contrast and alignment.inlier_count <= MAX_TEXT_INLIERS):
        return False
    if (pair := warp_pair(query.gray, target.gray, transform, COMPARISON_SIZE)) is None:
        return False
    agrees, disagrees = _compare_detail(pair)
    query_graphic, target_graphic = _find_graphic_pixels(pair.query), _find_graphic_pixels(pair.target)
    is_graphic = query_graphic | target_graphic
    agreement = np.where(is_graphic, GRAPHIC_WEIGHT, 1)[agrees].sum()
    disagreement_weights = np.select([query_graphic & target_graphic, is_graphic], [GRAPHIC_WEIGHT, COVERED_WEIGHT], 1)
    disagreement = disagreement_weights[disagrees].sum()
    if agreement >= MIN_COPY_AGREEMENT * (agreement + disagreement):
        return False
    agrees_on_graphic_only = (agrees & is_graphic).sum() >= MAX_SCENE_GRAPHIC_FRACTION * agrees.sum()
    if agrees_on_graphic_only and (residual < EXACT_RESIDUAL or (is_axis_aligned and indicator_count > 0)):
        return True
    if not is_axis_aligned and not agrees_on_graphic_only:
        return False
    is_suspect = has_high_contrast or (is_anchored and residual < EXACT_ANCHORED_RESIDUAL)
    threshold = MIN_SUSPECT_SCENE_CORRELATION if is_suspect else MIN_SCENE_CORRELATION
    return _compute_coarse_correlation(pair, pair.overlap_mask & ~_dilate_mask(agrees, 3)) < threshold


def remove_aligned_keypoints(query: LocalFeatures, alignment: Alignment) -> LocalFeatures:
    """Return `query` without the keypoints within `KEYPOINT_MARGIN` of an inlier of `alignment`."""
    distances = np.linalg.norm(query.frames[:, None, :2] - alignment.query_points, axis=2)
    return query.select_keypoints(distances.min(axis=1) > KEYPOINT_MARGIN)


def _measure_contrast(features: LocalFeatures, points: NDArray) -> float:
    """Return the median range of gray levels within 4 pixels of `points`."""
    ranges = cv2.morphologyEx(features.gray, cv2.MORPH_GRADIENT, np.ones((9, 9), np.uint8))
    columns, rows = points.clip(0, np.subtract(features.size, 1)).astype(int).T
    return float(np.median(ranges[rows, columns]))


def _fit_scale_and_translation(
    alignment: Alignment, query_size: tuple[int, int], target_size: tuple[int, int]
) -> tuple[float, bool]:
    """Fit a scale and a translation to the inliers of `alignment`, allowing mirroring and 90° rotations.

    Return the inliers' median residual, and whether the inliers are anchored: at the same position in both images.
    """
    sources, targets = alignment.query_points, alignment.target_points
    source_center, target_center = sources.mean(axis=0), targets.mean(axis=0)
    basis_points = transform_points(alignment.transform, source_center + np.array([[0, 0], [1, 0], [0, 1]]))
    axes = basis_points[1:] - basis_points[0]
    orientation = np.sign(axes) * (np.abs(axes) == np.abs(axes).max(axis=1, keepdims=True))
    sources, targets = (sources - source_center) @ orientation, targets - target_center
    is_kept = np.ones(len(sources), bool)
    for _ in range(3):  # Trimmed least squares, because some inliers are chance matches outside the graphic.
        centered_sources, centered_targets = (points - points[is_kept].mean(axis=0) for points in (sources, targets))
        scale = (centered_sources * centered_targets)[is_kept].sum() / ((centered_sources[is_kept] ** 2).sum() + 1e-6)
        residuals = np.linalg.norm(centered_sources * scale - centered_targets, axis=1) / max(scale, 1)
        is_kept = residuals <= np.quantile(residuals, 0.7)
    # A publisher places its graphic at a fixed distance from an edge or the center, or at a fixed relative position.
    anchors = np.array([[0], [0.5], [1]])
    offsets = (source_center - anchors * query_size) * scale - (target_center - anchors * target_size)
    offsets = np.vstack([offsets, source_center / query_size * target_size - target_center])
    return float(np.median(residuals)), bool(np.abs(offsets).min(axis=0).max() < ANCHOR_TOLERANCE)


def _compare_detail(pair: WarpedPair) -> tuple[Mask, Mask]:
    """Return the masks where the fine detail of `pair` agrees and where it disagrees. A uniform surface is in neither.

    Both gradient directions must agree, because any two lines of text correlate vertically.
    """
    planes = [_blur_plane(plane, 1.0) for plane in (pair.query, pair.target)]
    correlation, is_textured = np.ones_like(pair.query), np.zeros_like(pair.overlap_mask)
    for dx, dy in ((1, 0), (0, 1)):
        query_gradient, target_gradient = (cv2.Sobel(plane, cv2.CV_32F, dx, dy, scale=1 / 4) for plane in planes)
        query_energy = cv2.blur(query_gradient * query_gradient, (WINDOW_SIZE, WINDOW_SIZE))
        target_energy = cv2.blur(target_gradient * target_gradient, (WINDOW_SIZE, WINDOW_SIZE))
        cross_energy = cv2.blur(query_gradient * target_gradient, (WINDOW_SIZE, WINDOW_SIZE))
        has_texture = np.maximum(query_energy, target_energy) > MIN_GRADIENT_ENERGY
        directional_correlation = cross_energy / np.sqrt(np.abs(query_energy * target_energy) + 1e-3)
        correlation = np.where(has_texture, np.minimum(correlation, directional_correlation), correlation)
        is_textured |= has_texture
    is_textured &= ~_dilate_mask(~pair.overlap_mask, 7)
    return is_textured & (correlation > AGREEING_CORRELATION), is_textured & (correlation < DISAGREEING_CORRELATION)


def _find_graphic_pixels(plane: NDArray) -> Mask:
    """Return the pixels of `plane` on or next to a flat background, such as a caption bar or a page with its text."""
    gray = plane.astype(np.uint8)
    is_flat = cv2.morphologyEx(gray, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) <= 2
    level_counts = np.convolve(np.bincount(gray[is_flat], minlength=256), [1, 1, 1], "same")
    return _dilate_mask(is_flat & (level_counts[gray] > MIN_BACKGROUND_FRACTION * gray.size), WINDOW_SIZE)


def _compute_coarse_correlation(pair: WarpedPair, region: Mask) -> float:
    """Return the correlation of `pair` within `region`, at a scale that parallax, waves and foliage do not affect."""
    weights = region.astype(np.float32)
    fine_weights, coarse_weights = (_blur_plane(weights, sigma) + 1e-3 for sigma in (2.5, 12))
    bands = []
    for plane in (pair.query * weights, pair.target * weights):
        band = (_blur_plane(plane, 2.5) / fine_weights - _blur_plane(plane, 12) / coarse_weights) * weights
        bands.append((band / np.sqrt(cv2.blur(band * band, (41, 41)) + 4))[region])
    return compute_cosine_similarity(*bands)


def _blur_plane(plane: NDArray, sigma: float) -> NDArray:
    return cv2.GaussianBlur(plane, (0, 0), sigma)


def _dilate_mask(mask: Mask, kernel_size: int) -> Mask:
    return cv2.dilate(mask.astype(np.uint8), np.ones((kernel_size, kernel_size), np.uint8)) > 0
