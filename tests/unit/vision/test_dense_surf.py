import itertools

import numpy as np
import pytest
import torch
from PIL import Image

from lookalike_core.block_config import LocalBlock
from lookalike_vision.extractors.dense_surf import CELL_SIZE, MIN_NORM, DenseSurf
from tests.support.image_factory import create_photo


def extract_surf(pixels, **settings):
    extractor = DenseSurf(LocalBlock(sampler="dense", descriptor="surf", **settings), torch.device("cpu"))
    return extractor.extract_descriptors(torch.tensor(pixels.copy())[None])[0].numpy()


def compute_reference_surf(pixels, scale):
    """Compute the descriptors of `pixels` at `scale` with explicit loops over windows, cells and Haar wavelets."""
    gray = Image.fromarray((pixels @ [0.299, 0.587, 0.114]).astype(np.float32))
    row_count, column_count = round(gray.height / scale), round(gray.width / scale)
    gray = np.asarray(gray.resize((column_count * CELL_SIZE + 1, row_count * CELL_SIZE + 1), Image.Resampling.BILINEAR))

    def compute_cell(row, column):
        total, weight_sum = np.zeros(4), 0
        for y, x in itertools.product(range(row_count * CELL_SIZE), range(column_count * CELL_SIZE)):
            weight = np.prod(
                [
                    max(0, 1 - abs((position + 0.5) / CELL_SIZE - cell_index - 0.5))
                    for position, cell_index in [(y, row), (x, column)]
                ]
            )
            if weight:
                box = gray[y : y + 2, x : x + 2]
                dx, dy = box[:, 1].mean() - box[:, 0].mean(), box[1].mean() - box[0].mean()
                total += weight * np.array([dx, dy, abs(dx), abs(dy)])
                weight_sum += weight
        return total / weight_sum

    cells = np.array([[compute_cell(row, column) for column in range(column_count)] for row in range(row_count)])
    windows = [cells[y : y + 4, x : x + 4].ravel() for y in range(row_count - 3) for x in range(column_count - 3)]
    return [window / max(np.linalg.norm(window), MIN_NORM) for window in windows]


def test_surf_matches_reference_implementation():
    pixels = np.asarray(create_photo(1, (38, 30)))
    expected = compute_reference_surf(pixels, 5) + compute_reference_surf(pixels, 7)
    np.testing.assert_allclose(extract_surf(pixels, scales=(5, 7)), expected, atol=1e-4)


def test_ramp_responds_only_along_gradient():
    ramp = np.broadcast_to(np.arange(0, 240, 5, dtype=np.uint8)[None, :, None], (48, 48, 3))
    dx, dy, abs_dx, abs_dy = extract_surf(ramp, scales=(6,)).reshape(-1, 4).T
    assert (dx > 0.1).all()
    np.testing.assert_allclose(abs_dx, dx)
    np.testing.assert_allclose([dy, abs_dy], 0, atol=1e-4)


@pytest.mark.parametrize("transform", [np.fliplr, np.flipud, np.rot90])
@pytest.mark.parametrize("upright", [True, False])
def test_only_upright_descriptors_change_under_flips_and_rotation(transform, upright):
    pixels = np.asarray(create_photo(2, (90, 70)))
    original, transformed = (
        torch.tensor(extract_surf(image, upright=upright)) for image in (pixels, transform(pixels))
    )
    unchanged_fraction = (torch.cdist(original, transformed).amin(1) < 0.01).float().mean()
    assert unchanged_fraction < 0.1 if upright else unchanged_fraction > 0.99


def test_image_smaller_than_window_has_no_descriptors():
    assert extract_surf(np.zeros((10, 300, 3), np.uint8)).shape == (0, 64)
