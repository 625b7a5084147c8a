"""Resampling of two aligned images onto one pixel grid, so that they can be compared pixel by pixel."""

import math
from contextlib import suppress
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from lookalike_vision.verification.features import get_image_size, resize_by_factor
from lookalike_vision.verification.ransac import Transform, create_resize_transform, get_corners, transform_points

ECC_TERMINATION_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 1e-4)
MAX_ECC_SHIFT = 0.15  # A refinement that moves a corner by this fraction of the longer side has diverged.


@dataclass(frozen=True)
class WarpedPair:
    """Two images on one grid, which spans the bounding box of the target within the query."""

    query: NDArray[np.float32]
    target: NDArray[np.float32]
    overlap_mask: NDArray[np.bool_]
    """True where both images have pixels."""
    transform: Transform
    """From the input query to the input target, including any refinement."""


def warp_pair(
    query: NDArray, target: NDArray, transform: Transform, max_size: float, refine: bool = False
) -> WarpedPair | None:
    """Resample `query` and `target` onto one grid, or return None if they do not overlap under `transform`.

    The grid's longer side is at most `max_size`, and neither image is upscaled. `refine` adjusts `transform` to the
    pixel values, and requires grayscale images.
    """
    target_outline = transform_points(np.linalg.inv(transform), get_corners(get_image_size(target))) + 0.5
    left, top = np.floor(target_outline.min(axis=0).clip(0)).astype(int)
    right, bottom = np.ceil(np.minimum(target_outline.max(axis=0), get_image_size(query))).astype(int)
    if min(right - left, bottom - top) < 1:
        return None
    crop = query[top:bottom, left:right]
    crop_size, crop_to_query = get_image_size(crop), np.array([[1, 0, left], [0, 1, top], [0, 0, 1]], float)
    crop_outline = transform_points(transform @ crop_to_query, get_corners(crop_size))
    scale = math.sqrt(cv2.contourArea(crop_outline) / math.prod(crop_size))
    factor = min(max_size / max(crop_size), scale, 1)
    small_query = resize_by_factor(crop, factor)
    small_target = resize_by_factor(target, min(factor / max(scale, 1e-6), 1))
    grid_size = get_image_size(small_query)
    grid_to_query = crop_to_query @ create_resize_transform(grid_size, crop_size)
    target_to_small = create_resize_transform(get_image_size(target), get_image_size(small_target))
    warp = target_to_small @ transform @ grid_to_query
    if refine:
        warp = _refine_warp(small_query, small_target, warp)
    inverse = cv2.WARP_INVERSE_MAP
    warped = cv2.warpPerspective(small_target, warp, grid_size, None, inverse | cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)
    overlap_mask = cv2.warpPerspective(np.ones(small_target.shape[:2], np.uint8), warp, grid_size, None, inverse) > 0
    transform = np.linalg.inv(target_to_small) @ warp @ np.linalg.inv(grid_to_query)
    return WarpedPair(small_query.astype(np.float32), warped.astype(np.float32), overlap_mask, transform)


def _refine_warp(query: NDArray, target: NDArray, warp: Transform) -> Transform:
    """Refine an affine `warp` by ECC maximization (Evangelidis and Psarakis 2008). Return a homography unchanged."""
    if np.abs(warp[2, :2]).max() > 1e-12:
        return warp
    with suppress(cv2.error):  # Raised if ECC does not converge.
        initial, mask = warp[:2].astype(np.float32), np.ones_like(target)
        affine = cv2.findTransformECC(query, target, initial, cv2.MOTION_AFFINE, ECC_TERMINATION_CRITERIA, mask, 3)[1]
        refined, corners = np.vstack([affine, [0, 0, 1]]), get_corners(get_image_size(query))
        corner_shift = np.abs(transform_points(refined, corners) - transform_points(warp, corners)).max()
        if corner_shift < MAX_ECC_SHIFT * max(query.shape):
            return refined
    return warp
