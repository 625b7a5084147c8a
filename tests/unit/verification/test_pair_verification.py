"""Keypoint detection, matching and RANSAC, tested through the verification of image pairs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from lookalike.evaluation.augmentations import SEARCH_EDITS, apply_edit
from lookalike.evaluation.metrics.boxes import compute_iou
from lookalike_core.box import Box
from lookalike_vision.decoding import decode
from lookalike_vision.verification.features import WORKING_SIZE, extract_local_features
from lookalike_vision.verification.matching import match_descriptors
from lookalike_vision.verification.pair_verification import verify_pair, verify_transitive_match
from tests.support.image_factory import SAMPLE_NAMES, load_sample
from tests.unit.imports import get_imported_modules
from tests.unit.seeding import use_fixed_examples

ASTRONAUT = load_sample("astronaut.png")


def extract_features(image):
    return extract_local_features(np.asarray(image))


@pytest.fixture(scope="module")
def astronaut_features():
    return extract_features(ASTRONAUT)


@pytest.mark.parametrize("kind", SEARCH_EDITS)
def test_edited_copy_is_confirmed_only_in_original(kind, tmp_path):
    original = load_sample("motorcycle_left.png")
    original.save(tmp_path / "original.bmp")
    edited = apply_edit(kind, tmp_path / "original.bmp")
    query = extract_local_features(decode(edited.data, WORKING_SIZE).pixels)
    result, unrelated_result = (
        verify_pair(query, extract_features(original)),
        verify_pair(query, extract_features(load_sample("coffee.png"))),
    )
    assert result.is_confirmed
    assert compute_iou(result.compute_box(*original.size), edited.box or Box(0, 0, *original.size)) > 0.9
    assert not (unrelated_result and unrelated_result.is_confirmed)


@use_fixed_examples(example_count=15)
@given(st.integers(0, 250), st.integers(0, 250), st.integers(140, 260), st.integers(0, 3), st.booleans())
def test_box_of_rotated_or_mirrored_crop_is_accurate(astronaut_features, x, y, size, quarter_turns, mirror):
    crop = ASTRONAUT.crop((x, y, x + size, y + size)).rotate(90 * quarter_turns)
    result = verify_pair(extract_features(ImageOps.mirror(crop) if mirror else crop), astronaut_features)
    assert result.is_confirmed
    assert np.allclose(result.compute_box(1024, 1024), np.multiply((x, y, size, size), 2), atol=4)


def test_unrelated_photos_are_not_confirmed():
    photos = [extract_features(load_sample(name)) for name in SAMPLE_NAMES]
    results = [verify_pair(query, target) for query in photos for target in photos if query is not target]
    assert not any(result.is_confirmed for result in results if result)


def test_crop_matches_its_original_more_strongly_than_other_view():
    left, right = load_sample("motorcycle_left.png"), load_sample("motorcycle_right.png")
    query = extract_features(left.crop((250, 150, 500, 340)))
    original = verify_pair(query, extract_features(left))
    closer_view = verify_pair(query, extract_features(right.crop((150, 100, 550, 400))))
    assert closer_view.is_confirmed
    assert original.strength > closer_view.strength


def test_transitive_match_uses_only_query_region(astronaut_features):
    intermediate = verify_pair(extract_features(ASTRONAUT.crop((130, 50, 330, 250))), astronaut_features)
    result = verify_transitive_match(intermediate, extract_features(ASTRONAUT.crop((100, 0, 512, 400))))
    disjoint_result = verify_transitive_match(intermediate, extract_features(ASTRONAUT.crop((0, 290, 512, 512))))
    assert result.is_confirmed
    assert np.allclose(result.compute_box(412, 400), (30, 50, 200, 200), atol=4)
    assert not (disjoint_result and disjoint_result.is_confirmed)


def test_mirroring_twice_restores_features(astronaut_features):
    once, twice = astronaut_features.mirrored, astronaut_features.mirrored.mirrored
    assert not np.array_equal(once.descriptors, astronaut_features.descriptors)
    assert np.array_equal(twice.descriptors, astronaut_features.descriptors)
    assert np.allclose(twice.frames, astronaut_features.frames, atol=1e-3)


@use_fixed_examples(example_count=15)
@given(st.integers(0, 2**32), st.integers(1, 40), st.integers(2, 40))
def test_matches_are_unique_and_nearest_by_hamming_distance(seed, query_count, target_count):
    rng = np.random.default_rng(seed)
    query, target = (rng.integers(2**64, size=(count, 6), dtype=np.uint64) for count in (query_count, target_count))
    distances = np.bitwise_count(query[:, None] ^ target).sum(axis=2)
    query_indices, target_indices = match_descriptors(query, target).T
    assert np.array_equal(target_indices, distances.argmin(axis=1)[query_indices])
    assert sorted(target_indices) == sorted(set(distances.argmin(axis=1)))


@use_fixed_examples(example_count=15)
@given(st.integers(1, 700), st.integers(1, 60), st.sampled_from([1, 4, 256]))
def test_noise_or_flat_image_of_any_size_is_not_confirmed(astronaut_features, width, height, level_count):
    noise = extract_local_features(
        np.random.default_rng(width).integers(level_count, size=(height, width, 3), dtype=np.uint8)
    )
    assert np.isfinite(noise.frames).all()
    results = verify_pair(noise, astronaut_features), verify_pair(astronaut_features, noise)
    assert not any(result and result.is_confirmed for result in results)


def test_box_is_clipped_to_target(astronaut_features):
    framed = Image.new("RGB", (800, 700), "white")
    framed.paste(ASTRONAUT, (100, 50))
    assert verify_pair(extract_features(framed), astronaut_features).compute_box(512, 512) == (0, 0, 512, 512)


def test_verification_does_not_import_torch():
    assert "torch" not in get_imported_modules("import lookalike.search.reranker, lookalike.duplicates.finding")
