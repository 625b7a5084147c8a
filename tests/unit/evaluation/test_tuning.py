"""The search for each block's `weight` and `alpha`, and the significance test of its result, on synthetic blocks."""

import numpy as np
import pytest

from lookalike.evaluation import Dataset
from lookalike.evaluation.augmentations import simulate_viewpoint_change
from lookalike.evaluation.datasets.dataset import create_mutual_queries
from lookalike.evaluation.experiments.tuning_samples import TuningSample
from lookalike.evaluation.tuning import (
    MAX_TRIALS_PER_BLOCK,
    compute_standard_error,
    group_queries,
    optimize_recipe,
    tune_on_sample,
)
from lookalike_core.errors import InvalidRequest
from lookalike_core.recipes import Recipe
from lookalike_vision.reduction.block_serialization import serialize_blocks
from tests.support.image_factory import create_photo

RECIPE = Recipe.model_validate(
    {
        "blocks": {"first": {"descriptor": "cedd", "weight": 0.3}, "second": {"descriptor": "fcth", "weight": 0.7}},
        "reduction": {"method": "none"},
    }
)


def create_sample(signal, seed=0, group_count=40):
    """Return a sample of `group_count` groups of three images.

    Both blocks are noise. The first block also contains `signal` times a vector that the images of a group share.
    """
    rng = np.random.default_rng(seed)
    paths = np.array([f"{index:03}" for index in range(3 * group_count)])
    first, second = rng.standard_normal((2, len(paths), 24))
    first += signal * rng.standard_normal((group_count, 24)).repeat(3, axis=0)
    dataset = Dataset("folders", "here", tuple(paths), tuple(create_mutual_queries(paths.reshape(-1, 3).tolist())))
    values = zip(RECIPE.blocks.values(), (first, second), strict=True)
    return TuningSample(dataset, {block.key: serialize_blocks(block, rows) for block, rows in values})


def test_weight_moves_to_informative_block():
    tuning = tune_on_sample(RECIPE, create_sample(signal=2))
    assert tuning.changed
    assert tuning.after > tuning.before + 0.5
    assert tuning.recipe.blocks["first"].weight >= 0.7
    assert tuning.recipe.blocks_by_key.keys() == RECIPE.blocks_by_key.keys()
    assert (tuning.search_queries, tuning.held_out_queries) == (60, 60)


def test_insignificant_gain_rarely_changes_recipe():
    tunings = [tune_on_sample(RECIPE, create_sample(signal=0, seed=seed)) for seed in range(8)]
    assert sum(tuning.best != RECIPE for tuning in tunings) >= 6
    assert sum(tuning.recipe != RECIPE for tuning in tunings) <= 1


def test_too_few_queries_are_rejected():
    with pytest.raises(InvalidRequest, match="needs 20 queries or more, and has 18"):
        tune_on_sample(RECIPE, create_sample(signal=1, group_count=6))


def test_queries_for_same_object_share_group():
    assert group_queries(create_sample(0).dataset.queries).tolist() == np.arange(40).repeat(3).tolist()


def test_repeated_queries_do_not_reduce_standard_error():
    values = np.array([0.1, 0.4, -0.2, 0.3])
    expected = pytest.approx(values.std(ddof=1) / 2)
    assert compute_standard_error(values, np.arange(4)) == expected
    assert compute_standard_error(values.repeat(5), np.arange(4).repeat(5)) == expected


@pytest.mark.parametrize(("weight", "alpha"), [(0.6, 0.3), (0, 1), (1, 0.05)])
def test_optimizer_finds_maximum_within_trial_limit(weight, alpha):
    trials = []

    def score_recipe(recipe):
        trials.append(Recipe.model_validate(recipe.model_dump()))
        return -abs(recipe.blocks["first"].weight - weight) - abs(recipe.blocks["second"].alpha - alpha)

    best = optimize_recipe(RECIPE, score_recipe)
    assert (best.blocks["first"].weight, best.blocks["second"].alpha) == pytest.approx((weight, alpha), abs=0.11)
    assert len(trials) <= 1 + 2 * MAX_TRIALS_PER_BLOCK


@pytest.mark.parametrize("size", [(240, 180), (4, 60)])
def test_viewpoint_change_is_deterministic_per_seed(size):
    pixels = np.array(create_photo(1).resize(size))
    assert simulate_viewpoint_change(pixels, 1).shape == pixels.shape
    assert np.array_equal(simulate_viewpoint_change(pixels, 1), simulate_viewpoint_change(pixels, 1))
    assert not np.array_equal(simulate_viewpoint_change(pixels, 1), simulate_viewpoint_change(pixels, 2))
