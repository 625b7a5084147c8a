"""Deleting all but the best file of a group loses no information, for chains of edits and similar distinct images."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageOps

from lookalike.duplicates.partition import DisjointSet
from lookalike_vision.duplicates.comparison import match_republished
from synthetic.derivations import (
    derive_chain,
    generate_original_file,
    group_files,
    load_rgb_image,
    make_distinct_pairs,
    open_file,
    republish_image,
)
from tests.support.image_factory import SAMPLE_NAMES, encode_jpeg, load_sample
from tests.support.shared_data import get_shared_path
from tests.unit.seeding import use_fixed_examples


def make_photo(seed):
    return encode_jpeg(ImageOps.contain(load_sample(SAMPLE_NAMES[seed % 6]), (360, 360)), quality=90)


@pytest.mark.parametrize("seed", range(12))
def test_original_is_best_of_its_derivation_chain(seed):
    original, is_photo = generate_original_file(seed, make_photo(seed))
    chain = derive_chain(original.data, random.Random(seed), is_photo)
    files = [*(file.data for file in chain), original.data]  # The original is last, so that it loses any tie.
    ((best_index, *copy_indices),) = group_files(files)
    assert (best_index, sorted(copy_indices)) == (len(chain), list(range(len(chain)))), chain[-1].history


@pytest.mark.parametrize("seed", range(3))
def test_distinct_images_are_never_grouped(seed):
    pairs = make_distinct_pairs(load_rgb_image(make_photo(seed)), random.Random(seed))
    assert [kind for kind, files in pairs.items() if group_files(files)] == []


@pytest.mark.parametrize("seed", range(4))
def test_two_republished_copies_match(seed):
    photo, rng = load_sample(SAMPLE_NAMES[seed]), random.Random(seed)
    first, second = republish_image(photo, rng), republish_image(photo, rng)
    assert match_republished(open_file(first.data), open_file(second.data)).is_republished


@use_fixed_examples(example_count=15)
@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)), max_size=25))
def test_disjoint_set_matches_naive_merging(pairs):
    disjoint_set, expected = DisjointSet(), []
    for pair in pairs:
        disjoint_set.merge_sets(*pair)
        intersecting_sets = [members for members in expected if members & set(pair)]
        expected = [members for members in expected if members not in intersecting_sets] + [
            set(pair).union(*intersecting_sets)
        ]
    assert sorted(map(sorted, disjoint_set.list_sets())) == sorted(map(sorted, expected))


@pytest.mark.parametrize(
    "seed", [60090, 60100, 70357, 80312], ids=["sharpened reduction", "higher JPEG quality", "enlargement", "blur"]
)
def test_ambiguous_copy_does_not_replace_its_original(seed):
    rng = random.Random(seed)
    photo = rng.choice(sorted(get_shared_path("data/training").rglob("*.jpg"))).read_bytes()
    original, is_photo = generate_original_file(seed, photo)
    chain = derive_chain(original.data, rng, is_photo)
    for copies in chain, chain[-1:]:
        groups = group_files([*(file.data for file in copies), original.data])
        assert all(len(copies) not in redundant_indices for _, *redundant_indices in groups)
