"""Registration of two images that differ by a crop, a resize, a mirroring or a quarter turn."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import cv2
import numpy as np
from numpy.typing import NDArray

from lookalike_vision.duplicates.rasters import Raster
from lookalike_vision.duplicates.resampling import Mapping, Window, apply_gaussian_blur, compute_rms, resample_window
from lookalike_vision.verification.ransac import CHANCE_INLIERS, estimate_alignment, get_corners, transform_points

SIGNATURE_SIZE = 16
MIN_SIGNATURE_CORRELATION = 0.8
MIN_KEYPOINT_COUNT = 20  # With fewer, an image resembles any plain one that is stretched to its shape.
# A symbol, such as an arrow or a flag, has few tones and few outlines. Mirrored or turned, it is another symbol.
MAX_SYMBOL_ENTROPY_BITS, MAX_SYMBOL_OUTLINES = 2.0, 4
# The largest edge slant of a keypoint alignment, as a fraction of the diagonal. A second hand-held shot rarely has
# less.
MAX_SLANT = 0.02
# For each level: the longer side, and the minimum band-pass correlation of a copy.
PYRAMID_LEVELS = ((48, 0.6), (128, 0.8), (320, 0.8))
FLAT_RMS = 1.0  # In gray levels. Below this RMS, a correlation measures only noise.
MAX_ITERATIONS = 6
CONVERGED_PIXELS = 0.02
FULL_FRAME_MAPPINGS = [
    Mapping(x, y, is_transposed) for is_transposed, y, x in product((False, True), ((0, 1), (1, 0)), ((0, 1), (1, 0)))
]


def find_mapping(target: Raster, source: Raster, min_overlap: float) -> Mapping | None:
    """Return the position of the preview `target` in the preview `source`, or None if they do not match.

    The common region must cover at least the fraction `min_overlap` of each image's area.
    """
    for proposal in _propose_mappings(target, source):
        if _get_overlap_fraction(proposal) >= 0.9 * min_overlap:
            mapping = _refine_on_pyramid(target, source, proposal)
            if mapping and _get_overlap_fraction(mapping) >= min_overlap:
                return mapping
    return None


def refine_mapping(target: NDArray, source: NDArray, mapping: Mapping, windows: Sequence[Window]) -> Mapping:
    """Return `mapping` with its four edges refined by Gauss-Newton iteration.

    The objective is the difference between the gray planes `target` and `source` within `windows` of `target`.
    """
    height, width = target.shape
    sigma = max(1.0, 1 / min(mapping.get_scales((width, height), source.shape[::-1])))
    observed = np.stack([apply_gaussian_blur(window.crop(target).astype(np.float32), sigma) for window in windows])
    u = np.stack([(np.arange(window.left, window.right, dtype=np.float32) + 0.5) / width for window in windows])[
        :, None, :
    ]
    v = np.stack([(np.arange(window.top, window.bottom, dtype=np.float32) + 0.5) / height for window in windows])[
        :, :, None
    ]
    if min(observed.shape[1:]) < 8:
        return mapping
    for _ in range(MAX_ITERATIONS):
        predicted = np.stack(
            [
                apply_gaussian_blur(resample_window(source, mapping, (width, height), window), sigma)
                for window in windows
            ]
        )
        dy, dx = np.gradient(predicted, axis=(1, 2))
        centered = (predicted - predicted.mean()) / 64
        curvature = np.stack([cv2.Laplacian(tile, cv2.CV_32F) for tile in predicted])
        # The last four terms absorb differences of tone and sharpness.
        terms = [dx * (1 - u), dx * u, dy * (1 - v), dy * v, np.ones_like(dx), centered, centered**2, curvature]
        shifts = solve_least_squares(terms, observed - predicted, ridge=0.01)[:4].clip(-2 * sigma, 2 * sigma)
        x = mapping.x + shifts[:2] / width * (mapping.x[1] - mapping.x[0])
        y = mapping.y + shifts[2:] / height * (mapping.y[1] - mapping.y[0])
        mapping = replace(mapping, x=(x[0], x[1]), y=(y[0], y[1]))
        if np.abs(shifts).max() < CONVERGED_PIXELS:
            break
    return mapping


def solve_least_squares(terms: Sequence[NDArray], values: NDArray, ridge: float) -> NDArray[np.float64]:
    """Return the weights of `terms` that best predict `values`, by ridge regression.

    A term whose mean square is below `ridge` gets a weight near 0.
    """
    matrix = np.stack([term.ravel() for term in terms]).astype(np.float64)
    gram = matrix @ matrix.T + ridge * max(values.size, 1) * np.eye(len(terms))
    return np.linalg.solve(gram, matrix @ values.ravel())


def _get_overlap_fraction(mapping: Mapping) -> float:
    return min(mapping.get_coverage(), mapping.invert().get_coverage())


def _propose_mappings(target: Raster, source: Raster) -> Iterator[Mapping]:
    """Yield candidate mappings of `target` in `source`: first a full-frame one, which needs no keypoints."""
    size, window = (SIGNATURE_SIZE, SIGNATURE_SIZE), Window(0, 0, SIGNATURE_SIZE, SIGNATURE_SIZE)
    observed, signature = (
        cv2.resize(raster.downscale(128).gray.astype(np.float32), size, interpolation=cv2.INTER_AREA)
        for raster in (target, source)
    )
    is_symbol = _is_symbol(source)
    mappings = [Mapping()] if is_symbol else FULL_FRAME_MAPPINGS
    scores = [_compute_correlation(observed, resample_window(signature, mapping, size, window)) for mapping in mappings]
    # A symmetric image matches in several orientations, which only its finest detail tells apart.
    tied_mappings = [mapping for mapping, score in zip(mappings, scores, strict=True) if score >= max(scores) - 0.02]
    if max(scores) >= MIN_SIGNATURE_CORRELATION:
        allowed_mappings = [
            candidate
            for candidate in tied_mappings
            if _has_same_shape(target, source, candidate) or _has_keypoints(target)
        ]
        yield from sorted(
            allowed_mappings,
            key=lambda candidate: len(allowed_mappings) > 1 and _measure_error(target, source, candidate),
        )[:1]
    if (mapping := _match_keypoints(target, source)) and (not is_symbol or _is_upright(mapping)):
        yield mapping


def _is_symbol(raster: Raster) -> bool:
    if raster.entropy > MAX_SYMBOL_ENTROPY_BITS:
        return False
    edges = cv2.dilate(cv2.Canny(raster.gray, 40, 120), np.ones((3, 3), np.uint8))
    return cv2.connectedComponents(edges)[0] - 1 <= MAX_SYMBOL_OUTLINES


def _is_upright(mapping: Mapping) -> bool:
    return not mapping.is_transposed and mapping.x[0] < mapping.x[1] and mapping.y[0] < mapping.y[1]


def _has_keypoints(raster: Raster) -> bool:
    return len(raster.features.descriptors) >= MIN_KEYPOINT_COUNT


def _has_same_shape(target: Raster, source: Raster, mapping: Mapping) -> bool:
    """Return whether `target` and `source`, oriented by `mapping`, have one aspect ratio up to pixel rounding."""
    small, large = sorted((target.size, mapping.orient(source.size)), key=max)
    reduced = np.multiply(large, max(small) / max(large))
    return bool(np.allclose(reduced, small, rtol=0.01, atol=min(1.5, min(small) / 3)))


def _measure_error(target: Raster, source: Raster, mapping: Mapping) -> float:
    return compute_rms(resample_window(source.gray, mapping, target.size, Window(0, 0, *target.size)) - target.gray)


def _match_keypoints(target: Raster, source: Raster) -> Mapping | None:
    """Return the axis-aligned mapping that keypoint matches give, or None if there is none or it is slanted."""
    alignment = estimate_alignment(target.features, source.features)
    if not alignment or alignment.inlier_count <= CHANCE_INLIERS:
        return None
    outline = transform_points(alignment.transform, get_corners(target.features.size)) + 0.5
    edge_vectors = np.abs(outline - np.roll(outline, -1, axis=0))
    if edge_vectors.min(axis=1).max() > MAX_SLANT * np.linalg.norm(outline[0] - outline[2]):
        return None
    is_transposed = bool(edge_vectors[0, 1] > edge_vectors[0, 0])
    x, y = (outline.astype(float) / source.features.size).T[:: -1 if is_transposed else 1]
    return Mapping((x[[0, 3]].mean(), x[[1, 2]].mean()), (y[[0, 1]].mean(), y[[2, 3]].mean()), is_transposed)


def _refine_on_pyramid(target: Raster, source: Raster, mapping: Mapping) -> Mapping | None:
    """Refine `mapping` from coarse to fine. Return None at the first level whose correlation is too low."""
    for level_size, min_correlation in PYRAMID_LEVELS:
        observed, reference = target.downscale(level_size), source.downscale(2 * level_size)
        mapping = refine_mapping(observed.gray, reference.gray, mapping, [mapping.get_overlap(observed.size, 2)])
        window = mapping.get_overlap(observed.size, 2)
        sigma = max(1.0, 1 / min(mapping.get_scales(observed.size, reference.size)))
        planes = (
            window.crop(observed.gray).astype(np.float32),
            resample_window(reference.gray, mapping, observed.size, window),
        )
        if (
            _compute_correlation(
                *(apply_gaussian_blur(plane, sigma) - apply_gaussian_blur(plane, 4 * sigma) for plane in planes)
            )
            < min_correlation
        ):
            return None
    return mapping


def _compute_correlation(first: NDArray, second: NDArray) -> float:
    """Return the normalized cross-correlation of `first` and `second`, which is 1 for two flat planes."""
    first, second = first - first.mean(), second - second.mean()
    first_energy, second_energy = (compute_rms(plane) ** 2 + FLAT_RMS**2 for plane in (first, second))
    return float(((first * second).mean() + FLAT_RMS**2) / np.sqrt(first_energy * second_energy))
