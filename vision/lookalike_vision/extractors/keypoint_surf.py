"""The upright 64-D SURF descriptor at any keypoint, after Bay, Ess, Tuytelaars and Van Gool, 2008."""

import cv2
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample, normalize

from lookalike_vision.extractors.sampled import SampledExtractor
from lookalike_vision.image_types import Pixels
from lookalike_vision.integral_image import compute_integral_image
from lookalike_vision.samplers.keypoints import Keypoints

# The window holds 20×20 Haar wavelets, one scale apart and two wide, so their corners lie on a 22×22 lattice.
SAMPLES_PER_SIDE = 20
LATTICE_OFFSETS = torch.arange(SAMPLES_PER_SIDE + 2, dtype=torch.float64) - (SAMPLES_PER_SIDE + 1) / 2
GAUSSIAN_WEIGHTS = torch.exp(-(LATTICE_OFFSETS[1:-1] ** 2) / (2 * 3.3**2))  # Bay et al. use a sigma of 3.3 scales.
# Far below any real response, and far above the rounding error of a flat window, which must not be normalized.
MIN_NORM = 1e-3


class KeypointSurf(SampledExtractor):
    dimension = 64

    def describe_keypoints(self, pixels: Pixels, keypoints: Keypoints) -> NDArray:
        height, width = pixels.shape[:2]
        offsets = torch.tensor(keypoints.window_size / SAMPLES_PER_SIDE)[:, None] * LATTICE_OFFSETS
        x, weights_x = _compute_lattice(keypoints.x, offsets, width)
        y, weights_y = _compute_lattice(keypoints.y, offsets, height)
        gray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        integral = torch.from_numpy(compute_integral_image(gray)[None, None, ..., 0])
        grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), dim=-1)
        corners = grid_sample(integral, grid.flatten(0, 1)[None], align_corners=True).view(grid.shape[:-1])
        dx = (corners[:, 2:] - corners[:, :-2]).diff(n=2, dim=2)
        dy = (corners[:, :, 2:] - corners[:, :, :-2]).diff(n=2, dim=1)
        responses = (torch.stack([dx, dy], dim=1) * (weights_y[:, :, None] * weights_x[:, None, :])[:, None]).float()
        cells = avg_pool2d(torch.cat([responses, responses.abs()], dim=1), SAMPLES_PER_SIDE // 4)
        return normalize(cells.movedim(1, -1).flatten(1), eps=MIN_NORM).numpy()


def _compute_lattice(centers: NDArray, offsets: Tensor, extent: int) -> tuple[Tensor, Tensor]:
    """Return the wavelet corners and weights along one axis of `extent` pixels, for `centers` plus `offsets`.

    The corners are scaled so that the image spans [-1, 1]. A wavelet that extends past the image has weight 0.
    """
    corners = (torch.tensor(centers, dtype=torch.float64)[:, None] + 0.5 + offsets) * (2 / extent) - 1
    return corners, GAUSSIAN_WEIGHTS * (corners[:, :-2] >= -1) * (corners[:, 2:] <= 1)
