"""The patch descriptors. The reference vectors come from LIRE, a Java image retrieval library."""

import json
from typing import get_args

import numpy as np
import pytest
from PIL import Image

from lookalike_core.block_config import PatchDescriptor
from lookalike_vision.descriptors.registry import DESCRIPTORS
from tests.support.shared_data import get_shared_path

parametrize_descriptors = pytest.mark.parametrize("name", get_args(PatchDescriptor))
VALUE_RANGES = {
    "scalable_color": (-255, 255),
    "color_layout": (0, 63),
    "edge_histogram": (0, 7),
    "cedd": (0, 7),
    "fcth": (0, 7),
    "jcd": (0, 14),
    "opponent_histogram": (0, 127),
    "auto_color_correlogram": (0, 15),
}


def describe_image(name, pixels):
    return DESCRIPTORS[name].describe_patches(pixels, np.array([[0, 0, pixels.shape[1], pixels.shape[0]]]))[0]


def create_flat_image(color, size=40):
    return np.full((size, size, 3), color, np.uint8)


def create_noise_image(rng, width, height):
    return rng.integers(0, 256, (height, width, 3), np.uint8)


@pytest.fixture(scope="module")
def references():
    vectors = json.loads(get_shared_path("reference/vectors.json").read_text())
    assert len(vectors) == 48
    return {
        filename: (
            np.array(Image.open(get_shared_path("reference/patches") / filename).convert("RGB")),
            vectors[filename],
        )
        for filename in vectors
    }


def get_expected_vector(name, vectors):
    """Return descriptor `name` from LIRE's reference `vectors`, with LIRE's known defects corrected."""
    expected = np.array(vectors.get(f"{name}_corrected") or vectors.get(f"{name}_all_bins") or vectors[name])
    if name == "edge_histogram":
        # In a cell without tiles, LIRE sets all five bins to the top level, which implies fractions that sum above 1.
        cells = expected.reshape(16, 5)
        cells[(cells == 7).all(1)] = 0
    return expected


@parametrize_descriptors
def test_reference_patches_match_lire(name, references):
    for filename, (pixels, vectors) in references.items():
        np.testing.assert_array_equal(describe_image(name, pixels), get_expected_vector(name, vectors), filename)


@parametrize_descriptors
def test_reference_patches_match_lire_inside_larger_image(name, references):
    rng = np.random.default_rng(0)
    for filename, (pixels, vectors) in references.items():
        height, width, _ = pixels.shape
        left, top = rng.integers(1, 30, 2)
        image = create_noise_image(rng, width + 40, height + 40)
        image[top : top + height, left : left + width] = pixels
        (actual,) = DESCRIPTORS[name].describe_patches(image, np.array([[left, top, width, height]]))
        np.testing.assert_array_equal(actual, get_expected_vector(name, vectors), filename)


@parametrize_descriptors
@pytest.mark.parametrize("grain_size", [1, 9])
def test_patch_descriptor_equals_crop_descriptor_and_is_in_range(name, grain_size):
    rng = np.random.default_rng(grain_size)
    image = create_noise_image(rng, 200, 200).repeat(grain_size, 0).repeat(grain_size, 1)[:200, :200]
    sizes = np.vstack([rng.integers(1, 10, (40, 2)), rng.integers(1, 201, (40, 2)), [[1, 1], [200, 200]]])
    patches = np.hstack([rng.integers(0, 201 - sizes), sizes])

    actual = DESCRIPTORS[name].describe_patches(image, patches)

    np.testing.assert_array_equal(
        actual, [describe_image(name, image[y : y + height, x : x + width]) for x, y, width, height in patches]
    )
    min_value, max_value = VALUE_RANGES[name]
    assert min_value <= actual.min() < actual.max() <= max_value


@parametrize_descriptors
def test_empty_patches_yield_no_vectors(name):
    assert DESCRIPTORS[name].describe_patches(create_flat_image(0), np.zeros((0, 4), int)).shape == (
        0,
        DESCRIPTORS[name].dimension,
    )


@pytest.mark.parametrize("patch", [(-1, 0, 5, 5), (0, 0, 0, 5), (36, 0, 5, 5), (0, 0, 5, 41)])
def test_patch_outside_image_is_rejected(patch):
    with pytest.raises(ValueError, match="outside the 40×40 image"):
        DESCRIPTORS["cedd"].describe_patches(create_flat_image(0), np.array([patch]))


@pytest.mark.parametrize("name", ["cedd", "fcth", "jcd"])
@pytest.mark.parametrize(("color", "bin_index"), [(255, 0), (128, 1), (0, 2), ((255, 0, 0), 4), ((0, 0, 255), 19)])
def test_flat_color_fills_one_untextured_bin(name, color, bin_index):
    assert np.flatnonzero(describe_image(name, create_flat_image(color))).tolist() == [bin_index]


@pytest.mark.parametrize(("name", "size"), [("cedd", 64), ("fcth", 20)])
def test_tiles_cover_bottom_of_patch(name, size):
    pixels = create_flat_image(255, size)
    pixels[-4:] = 0
    assert np.flatnonzero(describe_image(name, pixels)).tolist() == [0, 2]


def test_fcth_haar_coefficient_of_256_does_not_overflow():
    pixels = create_flat_image(0)
    pixels[:, ::2] = 128, 129, 128
    assert np.flatnonzero(describe_image("fcth", pixels).reshape(8, 24).any(1)).tolist() == [2]


def test_edge_histogram_distinguishes_vertical_and_horizontal_stripes():
    pixels = create_flat_image(0)
    pixels[:, ::2] = 255
    assert describe_image("edge_histogram", pixels).tolist() == [7, 0, 0, 0, 0] * 16
    assert describe_image("edge_histogram", pixels.swapaxes(0, 1)).tolist() == [0, 7, 0, 0, 0] * 16


def test_edge_histogram_is_zero_in_cells_without_tiles():
    assert not describe_image("edge_histogram", create_flat_image(90, size=3)).any()


def test_color_layout_of_flat_image_has_only_dc_coefficients():
    assert describe_image("color_layout", create_flat_image(128)).tolist() == [30, *[16] * 20, *([32, *[16] * 5] * 2)]


def test_correlogram_matches_brute_force_count():
    is_white = np.random.default_rng(0).random((11, 14)) < 0.7
    coordinates = np.argwhere(is_white)
    distances = np.abs(coordinates[:, None] - coordinates).max(2)
    expected = [16 * (distances == distance).sum() // (8 * distance * len(coordinates)) for distance in (1, 2, 3, 4)]
    pixels = np.dstack([is_white * np.uint8(255)] * 3)
    assert describe_image("auto_color_correlogram", pixels)[4:8].tolist() == expected


def test_correlogram_counts_do_not_saturate_on_large_image():
    assert describe_image("auto_color_correlogram", create_flat_image(0, size=1024))[:4].tolist() == [15] * 4
