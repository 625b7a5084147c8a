"""The samplers, and every combination of a sampler and a descriptor."""

from itertools import product
from typing import get_args

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from lookalike_core.block_config import GlobalBlock, KeypointDescriptor, LocalBlock, PatchDescriptor, Sampler
from lookalike_vision.extractors.registry import load_extractor
from lookalike_vision.samplers.keypoints import Keypoints
from lookalike_vision.samplers.registry import sample_keypoints
from tests.support.shared_data import get_shared_path

SAMPLER_DESCRIPTOR_PAIRS = [
    pair
    for pair in product(get_args(Sampler), get_args(PatchDescriptor) + get_args(KeypointDescriptor))
    if pair != ("dense", "surf")
]
EDGE_CASE_SIZES = [(1, 1), (2, 3), (1, 90), (300, 2), (7, 7), (8, 8), (9, 200), (20, 20), (21, 33), (64, 63)]


def create_scene(width, height, seed=0):
    """Return an image of overlapping discs of many sizes and colors."""
    rng = np.random.default_rng(seed)
    pixels = np.full((height, width, 3), 128, np.uint8)
    for _ in range(4 + width * height // 150):
        center = rng.integers(0, (width, height)).tolist()
        cv2.circle(pixels, center, int(rng.integers(2, 14)), rng.integers(0, 256, 3).tolist(), -1, cv2.LINE_AA)
    return pixels


def create_blob(x, y, sigma, contrast=100):
    rows, columns = np.mgrid[:300, :320]
    gray = 128 + contrast * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / (2 * sigma**2))
    return np.dstack([gray.round().astype(np.uint8)] * 3)


def detect_keypoints(pixels, sampler, **settings):
    return sample_keypoints(pixels, LocalBlock(sampler=sampler, descriptor="cedd", **settings))


def create_extractor(sampler, descriptor, **settings):
    return load_extractor(LocalBlock(sampler=sampler, descriptor=descriptor, **settings), torch.device("cpu"))


def describe_image(extractor, pixels):
    return extractor.extract_descriptors(torch.from_numpy(pixels)[None])


def measure_repeatability(pixels, zoom=1.5):
    """Return the fraction of keypoints redetected after scaling `pixels` by `zoom`, within 2.5 px and 25% in size."""
    original = detect_keypoints(pixels, "surf")
    zoomed = detect_keypoints(
        cv2.resize(pixels, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC), "surf", patches=20_000
    )
    x, y = (zoomed.x + 0.5) / zoom - 0.5, (zoomed.y + 0.5) / zoom - 0.5
    is_near = np.hypot(original.x[:, None] - x, original.y[:, None] - y) < 2.5
    has_similar_size = np.abs(zoomed.size / zoom / original.size[:, None] - 1) < 0.25
    return (is_near & has_similar_size).any(1).mean()


@pytest.mark.parametrize(("sampler", "descriptor"), SAMPLER_DESCRIPTOR_PAIRS)
def test_every_sampler_descriptor_pair_is_deterministic_and_handles_any_size(sampler, descriptor):
    extractor = create_extractor(sampler, descriptor, patches=30)
    for width, height in EDGE_CASE_SIZES:
        for pixels in create_scene(width, height), np.full((height, width, 3), 200, np.uint8):
            descriptors = describe_image(extractor, pixels)
            assert descriptors.shape[::2] == (1, extractor.dimension)
            assert descriptors.dtype == torch.float32
            assert descriptors.isfinite().all()

    descriptors = describe_image(extractor, create_scene(200, 160))
    assert 0 < descriptors.shape[1] <= 30
    assert descriptors.any()
    assert torch.equal(
        descriptors, describe_image(create_extractor(sampler, descriptor, patches=30), create_scene(200, 160))
    )


@pytest.mark.parametrize("descriptor", get_args(PatchDescriptor))
def test_global_block_has_one_descriptor_at_any_size(descriptor):
    extractor = load_extractor(GlobalBlock(descriptor=descriptor), torch.device("cpu"))
    for size in EDGE_CASE_SIZES:
        descriptors = describe_image(extractor, create_scene(*size))
        assert descriptors.shape == (1, 1, extractor.dimension)
        assert descriptors.isfinite().all()


@pytest.mark.parametrize("sampler", ["dense", "random", "gaussian"])
def test_patch_samplers_yield_unclipped_squares_at_any_size(sampler):
    rng = np.random.default_rng(0)
    for width, height, patch_count in np.exp(rng.uniform(0, 6.5, (300, 3))).astype(int).tolist():
        keypoints = detect_keypoints(np.zeros((height, width, 3), np.uint8), sampler, patches=patch_count)
        assert 0 < len(keypoints) <= patch_count
        assert (keypoints.get_patches(width, height)[:, 2:] == keypoints.size[:, None]).all()


@pytest.mark.parametrize(
    ("sampler", "height", "expected_sizes"),
    [
        ("random", 480, {20, 40, 64, 92, 120}),
        ("random", 64, {20, 40}),
        ("gaussian", 480, {60, 120, 192, 276, 360}),
        ("dense", 480, {16, 24, 32}),
    ],
)
def test_patch_samplers_use_expected_sizes(sampler, height, expected_sizes):
    keypoints = detect_keypoints(np.zeros((height, 640, 3), np.uint8), sampler)
    assert set(keypoints.size.tolist()) == expected_sizes
    assert 560 <= len(keypoints) <= 600
    assert keypoints.x.mean() == pytest.approx(320, abs=20)


def test_patches_are_clipped_at_all_four_borders():
    keypoints = Keypoints(np.array([2.0, 98.0, 50.7]), np.array([3.0, 58.0, 30.2]), np.array([10.0, 10.0, 11.9]))
    assert keypoints.get_patches(100, 60).tolist() == [[0, 0, 7, 8], [93, 53, 7, 7], [45, 25, 11, 11]]


@pytest.mark.parametrize("contrast", [100, -100])
@pytest.mark.parametrize("sigma", [3, 4, 5.5, 7, 10, 14, 20])
@pytest.mark.parametrize("center", [(160, 144), (150.5, 140.5), (163.3, 151.8)])
def test_fast_hessian_recovers_blob_position_and_scale(center, sigma, contrast):
    keypoints = detect_keypoints(create_blob(*center, sigma, contrast), "surf")
    assert (keypoints.x[0], keypoints.y[0]) == pytest.approx(center, abs=0.5)
    # The box filter that fits a Gaussian best has lobes about 1.8 standard deviations wide.
    assert keypoints.size[0] / 3 == pytest.approx(1.8 * sigma, rel=0.15)


def test_fast_hessian_ignores_straight_edge():
    pixels = np.zeros((200, 200, 3), np.uint8)
    pixels[:, 90:] = 255
    assert len(detect_keypoints(pixels, "surf")) == 0


def test_fast_hessian_is_repeatable_under_zoom():
    assert measure_repeatability(create_scene(400, 300)) >= 0.6


def test_fast_hessian_is_repeatable_under_zoom_on_photos():
    paths = sorted(get_shared_path("data/ukbench").glob("*.jpg"))[::60]
    assert np.mean([measure_repeatability(np.array(Image.open(path))) for path in paths]) >= 0.6


@pytest.mark.parametrize(
    ("sampler", "descriptor"),
    [
        ("surf", "surf"),
        ("sift", "sift"),
        ("surf", "sift"),
        ("sift", "opponent_sift"),
        ("orb", "orb"),
        ("brisk", "brisk"),
    ],
)
def test_descriptors_match_across_zoom(sampler, descriptor):
    extractor = create_extractor(sampler, descriptor, patches=300)
    pixels = create_scene(320, 240)
    original, zoomed, unrelated = (
        describe_image(extractor, image)[0]
        for image in (pixels, cv2.resize(pixels, (480, 360)), create_scene(480, 360, seed=1))
    )
    is_closer = torch.cdist(original, zoomed).amin(1) < 0.7 * torch.cdist(original, unrelated).amin(1)
    assert is_closer.float().mean() > 0.3


def test_surf_of_ramp_is_gaussian_weighted_gradient_including_border():
    ramp = np.tile(np.arange(200, dtype=np.uint8)[None, :, None], (200, 1, 3))
    keypoints = Keypoints(np.array([100.0, 2.0]), np.array([100.0, 2.0]), np.array([40.0, 40.0]))
    inside, corner = create_extractor("surf", "surf").describe_keypoints(ramp, keypoints).reshape(2, 4, 4, 4)

    weights = np.exp(-((np.arange(20) - 9.5) ** 2) / (2 * 3.3**2)).reshape(4, 5).sum(1)
    expected = np.outer(weights, weights)[..., None] * [1, 0, 1, 0]
    np.testing.assert_allclose(inside, expected / np.linalg.norm(expected), atol=1e-5)
    np.testing.assert_allclose(corner[..., 1::2], 0, atol=1e-5)


def test_surf_of_flat_image_is_zero():
    assert describe_image(create_extractor("random", "surf"), np.full((240, 320, 3), 255, np.uint8)).abs().max() < 1e-3
