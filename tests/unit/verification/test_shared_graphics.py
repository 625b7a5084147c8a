"""A watermark, logo, caption bar or page that two photos share must not confirm them as a match."""

from functools import cache
from itertools import combinations

import numpy as np
import pytest
from PIL import ImageOps

from lookalike_vision.decoding import decode
from lookalike_vision.verification.features import WORKING_SIZE, extract_local_features
from lookalike_vision.verification.pair_verification import verify_pair, verify_transitive_match
from synthetic.overlays import OVERLAYS, apply_overlay
from tests.support.image_factory import load_sample

UNRELATED_NAMES = ["astronaut.png", "chelsea.png", "rocket.jpg", "motorcycle_left.png"]


@cache
def extract_overlaid_features(kind, name, seed=0, bleed=0.0):
    """Return the features of the sample photo `name` under the overlay `kind`, or without one if `kind` is None.

    `bleed` is the fraction that is cropped from each side before the overlay is applied.
    """
    photo = ImageOps.fit(load_sample(name), (640, 480), bleed=bleed)
    return extract_local_features(
        decode(apply_overlay(kind, photo, seed), WORKING_SIZE).pixels if kind else np.asarray(photo)
    )


def is_confirmed(result):
    return bool(result and result.is_confirmed)


@pytest.mark.parametrize("seed", [101, 102])
@pytest.mark.parametrize("kind", OVERLAYS)
def test_unrelated_photos_with_same_graphic_are_not_confirmed(kind, seed):
    for query_name, target_name in combinations(UNRELATED_NAMES, 2):
        result = verify_pair(
            extract_overlaid_features(kind, query_name, seed), extract_overlaid_features(kind, target_name, seed)
        )
        assert not is_confirmed(result), (query_name, target_name)


@pytest.mark.parametrize("kind", OVERLAYS)
def test_overlaid_copy_is_confirmed_with_original_and_other_overlaid_copy(kind):
    overlaid, original = (
        extract_overlaid_features(kind, "chelsea.png", 101),
        extract_overlaid_features(None, "chelsea.png"),
    )
    assert is_confirmed(verify_pair(overlaid, original))
    assert is_confirmed(verify_pair(original, overlaid))
    assert is_confirmed(verify_pair(overlaid, extract_overlaid_features(kind, "chelsea.png", 102)))


@pytest.mark.parametrize("kind", OVERLAYS)
def test_other_view_with_same_graphic_is_confirmed(kind):
    left, right = (extract_overlaid_features(kind, f"motorcycle_{side}.png", 101) for side in ("left", "right"))
    assert is_confirmed(verify_pair(left, right))


def test_crop_on_same_page_is_aligned_by_photo():
    crop, uncropped = (extract_overlaid_features("page", "astronaut.png", 101, bleed) for bleed in (0.2, 0.0))
    assert verify_pair(crop, uncropped).transform[0, 0] == pytest.approx(0.6, abs=0.03)  # 1 - 2 * bleed.


def test_transitive_match_ignores_graphic_of_intermediate_image():
    view = extract_overlaid_features("caption bar", "motorcycle_right.png", 101)
    intermediate = verify_pair(extract_overlaid_features(None, "motorcycle_left.png"), view)
    assert is_confirmed(intermediate)
    assert not is_confirmed(
        verify_transitive_match(intermediate, extract_overlaid_features("caption bar", "astronaut.png", 101))
    )
