"""Estimation of the transform between two images from their keypoint matches.

This is RANSAC with samples of one match, as in Philbin et al. 2007: the positions, scales and orientations of one match
determine a similarity transform. The most distinctive matches are tried in order, so the result is deterministic.
Promising hypotheses are refitted as affine transforms, and a well-supported result as a homography.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from lookalike_vision.backends.numba_compilation import compile_kernel
from lookalike_vision.verification.features import LocalFeatures
from lookalike_vision.verification.matching import match_descriptors

Transform = NDArray[np.floating]
"""A (3, 3) matrix from one image's pixel coordinates to another's. Pixel centers have integer coordinates."""

MIN_INLIERS = 3
CHANCE_INLIERS = 5  # Nine in ten pairs of unrelated photos have at most this many inliers.
MIRROR_PROBE_KEYPOINTS = 400  # This many of the coarsest keypoints decide whether to match the mirrored query in full.
MAX_HYPOTHESES = 100
INLIER_TOLERANCE = 6.0  # In pixels of the image that shows the scene at the smaller scale.
# The additional residual allowed under a one-match hypothesis, as a fraction of the distance from that match.
RELATIVE_TOLERANCE = 0.25
MAX_ROTATION_ERROR = 0.6  # In radians, between a match's rotation and the hypothesis's.
MAX_SCALE_RATIO = 1.7  # Between a match's scale factor and the hypothesis's.
MAX_ANISOTROPY = 3.0  # The ratio of an affine transform's singular values.
MIN_HOMOGRAPHY_INLIERS = 20
MIN_HOMOGRAPHY_INLIER_RATIO = 1.1  # A homography must exceed this multiple of the affine transform's inlier count.
MIN_CORNER_DEPTH = 0.2  # The homogeneous coordinate of a transformed corner, which is negative behind the camera.


@dataclass(frozen=True)
class Alignment:
    """A transform from a query image to a target image, and the positions of its inliers in both."""

    transform: Transform
    query_points: NDArray[np.float32]
    """(inlier_count, 2) of x and y."""
    target_points: NDArray[np.float32]

    @property
    def inlier_count(self) -> int:
        return len(self.query_points)


def estimate_alignment(query: LocalFeatures, target: LocalFeatures) -> Alignment | None:
    """Return the best alignment of `query` or its mirror image with `target`, or None below `MIN_INLIERS`.

    Unrelated images often align too, with up to about `CHANCE_INLIERS` inliers.
    """
    direct = estimate_unmirrored_alignment(query, target)
    direct_count = direct.inlier_count if direct else 0
    if len(query.descriptors) > MIRROR_PROBE_KEYPOINTS:
        coarse_features = query.mirrored.select_keypoints(slice(-MIRROR_PROBE_KEYPOINTS, None))
        probe = estimate_unmirrored_alignment(coarse_features, target)
        probe_inlier_threshold = max(CHANCE_INLIERS, direct_count * MIRROR_PROBE_KEYPOINTS / len(query.descriptors))
        if not probe or probe.inlier_count <= probe_inlier_threshold:
            return direct
    mirrored = estimate_unmirrored_alignment(query.mirrored, target)
    if not mirrored or mirrored.inlier_count <= direct_count:
        return direct
    flip = np.array([[-1, 0, query.size[0] - 1], [0, 1, 0], [0, 0, 1]], float)
    return Alignment(mirrored.transform @ flip, transform_points(flip, mirrored.query_points), mirrored.target_points)


def estimate_unmirrored_alignment(query: LocalFeatures, target: LocalFeatures) -> Alignment | None:
    """Return the best alignment of `query` with `target` that has no reflection, or None below `MIN_INLIERS`."""
    matches = match_descriptors(query.descriptors, target.descriptors)
    if len(matches) < MIN_INLIERS:
        return None
    query_frames, target_frames = query.frames[matches[:, 0]], target.frames[matches[:, 1]]
    affine, is_inlier = _run_ransac(query_frames, target_frames)
    if is_inlier.sum() < MIN_INLIERS:
        return None
    alignment = Alignment(affine, query_frames[is_inlier, :2], target_frames[is_inlier, :2])
    if alignment.inlier_count < MIN_HOMOGRAPHY_INLIERS:
        return alignment
    return _upgrade_to_homography(alignment, query_frames[:, :2], target_frames[:, :2], query.size)


def transform_points(transform: Transform, points: NDArray) -> NDArray[np.float32]:
    """Apply `transform` to `points` (point_count, 2)."""
    return np.asarray(cv2.perspectiveTransform(points[None].astype(np.float32), transform)[0], np.float32)


def get_corners(size: tuple[int, int]) -> NDArray[np.float32]:
    """Return the (4, 2) outer corners of an image of `size` (width, height), clockwise from the top left."""
    width, height = size
    return np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32) - np.float32(0.5)


def compute_overlap_ratio(transform: Transform, query_size: tuple[int, int], target_size: tuple[int, int]) -> float:
    """Return the fraction of an image of `query_size` that `transform` maps inside an image of `target_size`."""
    outline = transform_points(transform, get_corners(query_size))
    overlap_area = max(cv2.intersectConvexConvex(outline, get_corners(target_size))[0], 0)
    return min(overlap_area / (cv2.contourArea(outline) + 1e-6), 1)


def create_resize_transform(input_size: tuple[int, int], output_size: tuple[int, int]) -> Transform:
    """Return the transform from an image of `input_size` (width, height) to its resized copy of `output_size`."""
    scale_x, scale_y = output_size[0] / input_size[0], output_size[1] / input_size[1]
    return np.array([[scale_x, 0, (scale_x - 1) / 2], [0, scale_y, (scale_y - 1) / 2], [0, 0, 1]])


def _upgrade_to_homography(
    affine: Alignment, query_points: NDArray, target_points: NDArray, query_size: tuple[int, int]
) -> Alignment:
    """Return a homography if it has clearly more inliers than `affine`, and otherwise `affine`.

    `query_points` and `target_points` are the positions of all matches. The homography must keep every corner of an
    image of `query_size` in front of the camera.
    """
    tolerance = INLIER_TOLERANCE * min(math.sqrt(abs(np.linalg.det(affine.transform))), 1)
    best = affine
    for tolerance_factor in (3, 2, 1):
        homography = cv2.findHomography(best.query_points, best.target_points)[0]
        if (
            homography is None
            or (get_corners(query_size) @ homography[2, :2] + homography[2, 2]).min() < MIN_CORNER_DEPTH
        ):
            return affine
        residuals = np.linalg.norm(transform_points(homography.astype(float), query_points) - target_points, axis=1)
        is_inlier = residuals < tolerance_factor * tolerance
        best = Alignment(np.asarray(homography, float), query_points[is_inlier], target_points[is_inlier])
        if best.inlier_count < affine.inlier_count:
            return affine
    return best if best.inlier_count > MIN_HOMOGRAPHY_INLIER_RATIO * affine.inlier_count else affine


@compile_kernel
def _run_ransac(sources: NDArray, targets: NDArray) -> tuple[Transform, NDArray[np.bool_]]:
    """Return the affine transform from `sources` to `targets` with the most inliers, and its inlier mask.

    Both are (match_count, 4) of x, y, sigma and orientation. An inlier agrees in position, scale and rotation.
    """
    log_scales = np.log(targets[:, 2] / sources[:, 2])
    rotations = targets[:, 3] - sources[:, 3]
    best_transform, best_mask, best_count = np.eye(3), np.zeros(len(sources), np.bool_), 0
    is_consistent, is_inlier = best_mask.copy(), best_mask.copy()
    cosines, sines = np.cos(rotations), np.sin(rotations)
    for seed in range(min(len(sources), MAX_HYPOTHESES)):
        if best_mask[seed]:
            continue
        scale = math.exp(log_scales[seed])
        tolerance = INLIER_TOLERANCE * min(scale, 1.0)
        transform = np.eye(3)
        transform[0, 0] = transform[1, 1] = scale * cosines[seed]
        transform[1, 0], transform[0, 1] = scale * sines[seed], -scale * sines[seed]
        _set_translation(transform, sources[seed, 0], sources[seed, 1], targets[seed, 0], targets[seed, 1])
        count = 0
        for index in range(len(sources)):
            rotation_agrees = cosines[index] * cosines[seed] + sines[index] * sines[seed] > math.cos(MAX_ROTATION_ERROR)
            scale_agrees = abs(log_scales[index] - log_scales[seed]) < math.log(MAX_SCALE_RATIO)
            is_consistent[index] = rotation_agrees & scale_agrees
            squared_distance = (targets[index, 0] - targets[seed, 0]) ** 2 + (targets[index, 1] - targets[seed, 1]) ** 2
            squared_tolerance = tolerance**2 + RELATIVE_TOLERANCE**2 * squared_distance
            is_near = _compute_squared_residual(transform, sources, targets, index) < squared_tolerance
            is_inlier[index] = is_consistent[index] & is_near
            count += is_inlier[index]
        for tolerance_factor in (3.0, 1.5, 1.0, 1.0):
            if count < max(MIN_INLIERS, best_count // 2):
                break
            _fit_affine(transform, sources, targets, is_inlier)
            count = 0
            for index in range(len(sources)):
                squared_residual = _compute_squared_residual(transform, sources, targets, index)
                is_inlier[index] = is_consistent[index] & (squared_residual < (tolerance_factor * tolerance) ** 2)
                count += is_inlier[index]
        if count > best_count and _is_plausible(transform, scale):
            best_transform, best_mask, best_count = transform, is_inlier.copy(), count
    return best_transform, best_mask


@compile_kernel
def _compute_squared_residual(transform: Transform, sources: NDArray, targets: NDArray, index: int) -> float:
    x, y = sources[index, 0], sources[index, 1]
    dx = transform[0, 0] * x + transform[0, 1] * y + transform[0, 2] - targets[index, 0]
    dy = transform[1, 0] * x + transform[1, 1] * y + transform[1, 2] - targets[index, 1]
    return dx * dx + dy * dy


@compile_kernel
def _set_translation(transform: Transform, x: float, y: float, u: float, v: float) -> None:
    """Set the translation of `transform` so that it maps (`x`, `y`) to (`u`, `v`)."""
    transform[0, 2] = u - transform[0, 0] * x - transform[0, 1] * y
    transform[1, 2] = v - transform[1, 0] * x - transform[1, 1] * y


@compile_kernel
def _fit_affine(transform: Transform, sources: NDArray, targets: NDArray, is_inlier: NDArray) -> None:
    """Overwrite `transform` with the least-squares fit from `sources` (x, y) to `targets` (u, v) over `is_inlier`.

    A ridge term regularizes it toward the best similarity transform, which keeps nearly collinear points well posed.
    """
    n = sx = sy = su = sv = xx = xy = yy = xu = yu = xv = yv = 0.0  # The count, sums and sums of products.
    for index in range(len(sources)):
        if is_inlier[index]:
            x, y = np.float64(sources[index, 0]), np.float64(sources[index, 1])
            u, v = np.float64(targets[index, 0]), np.float64(targets[index, 1])
            n, sx, sy, su, sv = n + 1, sx + x, sy + y, su + u, sv + v
            xx, xy, yy = xx + x * x, xy + x * y, yy + y * y
            xu, yu, xv, yv = xu + x * u, yu + y * u, xv + x * v, yv + y * v
    xx, xy, yy = xx - sx * sx / n, xy - sx * sy / n, yy - sy * sy / n
    xu, yu, xv, yv = xu - sx * su / n, yu - sy * su / n, xv - sx * sv / n, yv - sy * sv / n
    scatter = xx + yy + 1e-6
    cos, sin, ridge = (xu + yv) / scatter, (xv - yu) / scatter, 4 * scatter / n**2
    xx, yy = xx + ridge, yy + ridge
    xu, yu, xv, yv = xu + ridge * cos, yu - ridge * sin, xv + ridge * sin, yv + ridge * cos
    determinant = xx * yy - xy * xy
    transform[0, 0], transform[0, 1] = (xu * yy - yu * xy) / determinant, (yu * xx - xu * xy) / determinant
    transform[1, 0], transform[1, 1] = (xv * yy - yv * xy) / determinant, (yv * xx - xv * xy) / determinant
    _set_translation(transform, sx / n, sy / n, su / n, sv / n)


@compile_kernel
def _is_plausible(transform: Transform, scale: float) -> bool:
    """Return whether `transform` scales by about `scale`, and is no more anisotropic than a change of viewpoint."""
    determinant = transform[0, 0] * transform[1, 1] - transform[0, 1] * transform[1, 0]
    squared_norm = transform[0, 0] ** 2 + transform[0, 1] ** 2 + transform[1, 0] ** 2 + transform[1, 1] ** 2
    scale_agrees = MAX_SCALE_RATIO**-2 < determinant / scale**2 < MAX_SCALE_RATIO**2
    return scale_agrees and squared_norm < determinant * (MAX_ANISOTROPY + 1 / MAX_ANISOTROPY)
