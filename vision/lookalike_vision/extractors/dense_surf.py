"""SURF (Bay et al.) on a dense grid, as tensor operations.

At each scale the image is resized so that a cell is `CELL_SIZE` pixels wide. Haar responses are computed once and
pooled into cells. Every window of 4 × 4 cells is a descriptor: Σdx, Σdy, Σ|dx|, Σ|dy| for each cell, row by row.
"""

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from lookalike_core.block_config import LocalBlock
from lookalike_vision.extractors.base import Extractor

LUMA_WEIGHTS = (0.299, 0.587, 0.114)
CELL_SIZE = 3  # Haar responses per cell side. Bay et al. use 5, which scores the same at three times the cost.
WINDOW_CELLS = 4
MIN_NORM = 6.0  # The norm for a gradient of one gray level per pixel. Weaker descriptors stay below unit norm.


class DenseSurf(Extractor[LocalBlock]):
    dimension = 64

    def __init__(self, block: LocalBlock, device: torch.device) -> None:
        super().__init__(block, device)
        self.batch_size = 1 if device.type == "cpu" else 64  # One image's descriptors fit in the CPU cache.
        self.luma_weights = torch.tensor(LUMA_WEIGHTS, device=device)
        self.cell_sum_matrix = torch.eye(4, device=device).repeat(1, WINDOW_CELLS**2)
        self.permutations, self.signs = (table.to(device) for table in _build_symmetry_tables())

    def extract_descriptors(self, images: Tensor) -> Tensor:
        gray = images.to(self.device).float() @ self.luma_weights
        finest_scale, *coarser_scales = sorted(self.block.scales)
        parts = [_describe_scale(_crop_center(gray, self.block.focus), finest_scale)]
        parts += [_describe_scale(gray, scale) for scale in coarser_scales]
        descriptors = torch.cat(parts, dim=1)
        if not self.block.upright:
            descriptors = self._normalize_orientation(descriptors)
        return descriptors.div_(descriptors.norm(dim=2, keepdim=True).clamp_min_(MIN_NORM))

    def _normalize_orientation(self, descriptors: Tensor) -> Tensor:
        """Mirror and transpose each window until Σdx ≥ 0, Σdy ≥ 0 and Σ|dx| ≥ Σ|dy| over all of its cells."""
        rows = descriptors.flatten(0, 1)
        dx, dy, abs_dx, abs_dy = self.cell_sum_matrix @ rows.T
        symmetry = (dx < 0) + 2 * (dy < 0) + 4 * (abs_dx < abs_dy)
        if rows.is_cpu:
            # Imported here, so that upright recipes do not load Numba.
            from lookalike_vision.backends.numba_kernels import permute_rows

            permute_rows(rows.numpy(), symmetry.numpy(), self.permutations.numpy(), self.signs.numpy())
            return descriptors
        permuted = rows.gather(1, self.permutations.index_select(0, symmetry))
        return permuted.mul_(self.signs.index_select(0, symmetry)).view_as(descriptors)


def _crop_center(gray: Tensor, fraction: float) -> Tensor:
    """Return the central `fraction` of the height and width of `gray` (image_count, height, width)."""
    _, height, width = gray.shape
    top, left = (int(extent * (1 - fraction) / 2) for extent in (height, width))
    return gray[:, top : height - top, left : width - left]


def _describe_scale(gray: Tensor, scale: int) -> Tensor:
    """Return (image_count, window_count, 64) for `gray` (image_count, height, width), with cells of `scale` pixels.

    The cell size is rounded so that the cells tile the image.
    """
    row_count, column_count = (round(extent / scale) for extent in gray.shape[1:])
    if min(row_count, column_count) < WINDOW_CELLS:
        return gray.new_zeros(len(gray), 0, DenseSurf.dimension)
    resized_shape = row_count * CELL_SIZE + 1, column_count * CELL_SIZE + 1
    gray = interpolate(gray[:, None], resized_shape, mode="bilinear", antialias=True)
    main_diagonal = gray[..., 1:, 1:] - gray[..., :-1, :-1]
    anti_diagonal = gray[..., :-1, 1:] - gray[..., 1:, :-1]
    dx, dy = main_diagonal + anti_diagonal, main_diagonal - anti_diagonal
    # Downscaling weights the responses by a triangular kernel per cell, which tolerates small shifts.
    responses = torch.cat([dx, dy, dx.abs(), dy.abs()], dim=1)
    cells = interpolate(responses, (row_count, column_count), mode="bilinear", antialias=True).div_(2)
    windows = cells.permute(0, 2, 3, 1).contiguous().unfold(1, WINDOW_CELLS, 1).unfold(2, WINDOW_CELLS, 1)
    return windows.permute(0, 1, 2, 4, 5, 3).reshape(len(gray), -1, DenseSurf.dimension)


def _build_symmetry_tables() -> tuple[Tensor, Tensor]:
    """Return the permutations and signs (8, 64) that mirror (bit 0), flip (bit 1) and transpose (bit 2) a window."""
    windows = [torch.arange(1, DenseSurf.dimension + 1).view(WINDOW_CELLS, WINDOW_CELLS, 4)]
    windows += [window.flip(1) * torch.tensor([-1, 1, 1, 1]) for window in windows]
    windows += [window.flip(0) * torch.tensor([1, -1, 1, 1]) for window in windows]
    windows += [window.transpose(0, 1)[..., [1, 0, 3, 2]] for window in windows]
    signed = torch.stack(windows).flatten(1)
    return signed.abs() - 1, signed.sign().float()
