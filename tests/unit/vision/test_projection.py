import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from lookalike_core.errors import RecipeError
from lookalike_core.recipes import Recipe
from lookalike_vision.reduction.block_serialization import get_stored_dimension, serialize_blocks
from lookalike_vision.reduction.fusion import normalize_block
from lookalike_vision.reduction.projection import Projector
from tests.unit.seeding import use_fixed_examples

NO_REDUCTION = {"method": "none"}
WORD_COUNTS = np.array([[10, 0, 1, 5, 0], [0, 0, 100, 5, 0], [1, 3, 0, 700, 0], [0, 0, 2, 1, 0]], np.float32)


def create_recipe(reduction, *blocks):
    """Return a recipe with `reduction` and a block for each dict in `blocks`. Each `side` gives a distinct key."""
    defaults = {"sampler": "dense", "descriptor": "surf", "alpha": 1}
    blocks_by_name = {
        f"block{index}": {**defaults, "side": 100 + index, **block} for index, block in enumerate(blocks or [{}])
    }
    return Recipe.model_validate({"blocks": blocks_by_name, "reduction": reduction})


def serialize_values(recipe, *values):
    blocks = zip(recipe.blocks.values(), values, strict=True)
    return {block.key: serialize_blocks(block, rows.astype(np.float32)) for block, rows in blocks}


def create_decaying_vectors(image_count, dimension, seed=0):
    """Return random vectors with a nonzero mean, whose spectrum decays like that of real blocks."""
    rng = np.random.default_rng(seed)
    return (rng.normal(size=(image_count, dimension)) + 0.5) / np.arange(1, dimension + 1) ** 0.7


@pytest.mark.parametrize("alpha", [0.1, 0.25, 0.5, 1])
def test_eight_bit_serialization_supports_any_alpha(alpha):
    values = np.random.default_rng(0).normal(size=(5, 4096)).astype(np.float32)
    (block,) = create_recipe({}, {"alpha": alpha}).blocks.values()
    serialized = serialize_blocks(block, values)
    expected = normalize(np.sign(values) * np.abs(values) ** alpha)
    assert len(serialized[0]) == 4096
    assert (normalize_block(block, serialized) * expected).sum(1).min() > 0.999


@pytest.mark.parametrize("dimension", [1, 6, 4095])
def test_four_bit_serialization_keeps_fifteen_levels_in_half_the_bytes(dimension):
    levels = np.random.default_rng(0).integers(-7, 8, (5, dimension))
    levels[:, 0] = -7
    (block,) = create_recipe({}, {"alpha": 0.5, "bits": 4}).blocks.values()
    serialized = serialize_blocks(block, (levels * np.abs(levels)).astype(np.float32))
    assert len(serialized[0]) == math.ceil(dimension / 2)
    padded = np.pad(levels, [(0, 0), (0, dimension % 2)])
    assert get_stored_dimension(block, serialized[0]) == padded.shape[1]
    np.testing.assert_allclose(normalize_block(block, serialized), normalize(padded), atol=1e-6)


def test_fusion_scales_blocks_by_weight_ratio():
    recipe = create_recipe(NO_REDUCTION, {"weight": 3}, {"weight": 4, "alpha": 0.5})
    blocks = serialize_values(recipe, np.array([[0, -50.0]]), np.array([[16.0, 0, -9]]))
    vectors = Projector.fit(recipe, blocks).transform(blocks)
    np.testing.assert_allclose(vectors, [[0, -0.6, 0.8 * 0.8, 0, -0.8 * 0.6]], atol=0.005)


@pytest.mark.parametrize("whitening", ["none", "plain"])
@pytest.mark.parametrize("shape", [(60, 200), (200, 60), (1100, 1050)], ids=["wide", "tall", "randomized"])
def test_projection_matches_sklearn_pca(shape, whitening):
    recipe = create_recipe({"length": 16, "whitening": whitening})
    blocks = serialize_values(recipe, create_decaying_vectors(*shape))
    ((key, block),) = recipe.blocks_by_key.items()
    pca = PCA(16, whiten=whitening == "plain", svd_solver="covariance_eigh")
    expected = normalize(pca.fit_transform(normalize_block(block, blocks[key])))
    actual = Projector.fit(recipe, blocks).transform(blocks)
    errors = np.abs(pdist(actual) - pdist(expected))
    assert errors.mean() < 0.02 if shape[0] > 1000 else errors.max() < 1e-3


def test_floored_whitening_scales_only_leading_components():
    recipe = create_recipe({"length": 16})
    blocks = serialize_values(recipe, create_decaying_vectors(80, 200))
    gains = np.linalg.norm(Projector.fit(recipe, blocks).arrays["matrix"], axis=1)
    whitened_count = 80 // 16  # One component per FLOORED_IMAGES_PER_COMPONENT images.
    assert (gains[:whitened_count] < 0.999).all()
    np.testing.assert_allclose(gains[whitened_count:], 1, atol=1e-3)


@pytest.mark.parametrize(
    ("pca", "image_count", "whitened_count"),
    [
        ("unwhitened", 150, 0),
        ("whitened", 60, 10),
        ("whitened", 150, 20),
        ("flattened", 60, 28),
        ("flattened", 150, 80),
    ],
)
def test_block_pca_has_separate_dimension_and_whitening(pca, image_count, whitened_count):
    recipe = create_recipe({"length": 16, "block_length": 100}, {"pca": pca})
    projector = Projector.fit(
        recipe, serialize_values(recipe, np.random.default_rng(0).normal(size=(image_count, 400)))
    )
    gains = np.linalg.norm(projector.arrays["matrix:block0"].astype(float), axis=1)
    assert (len(gains), projector.dimension, (gains < 0.999).sum()) == (100, 16, whitened_count)


def test_flattened_pca_keeps_copies_close_in_small_sample():
    rng = np.random.default_rng(0)
    recipe = create_recipe({}, {"pca": "flattened"})
    blocks = serialize_values(recipe, rng.normal(size=(30, 700)).repeat(4, axis=0) + rng.normal(0, 0.05, (120, 700)))
    vectors = Projector.fit(recipe, blocks).transform(blocks)
    assert np.linalg.norm(vectors[::4] - vectors[1::4], axis=1).max() < 0.5


@pytest.mark.parametrize("weighting", ["nnn", "nnc", "ntn", "ntc", "lnn", "lnc", "ltn", "ltc"])
def test_bag_of_words_matches_weighting_formula(weighting):
    """`weighting` is in SMART notation: l is log term frequency, t is IDF, c is L2 normalization, and n is none."""

    def apply_weighting(counts):
        values = [1 + math.log10(count) if count and weighting[0] == "l" else count for count in counts]
        if weighting[1] == "t":
            idf_weights = [math.log10(4 / 2), math.log10(4 / 1), math.log10(4 / 3), 0, 1]  # No image has the last word.
            values = [value * idf for value, idf in zip(values, idf_weights, strict=True)]
        return np.divide(values, math.hypot(*values) if weighting[2] == "c" else 1)

    recipe = create_recipe(NO_REDUCTION, {"aggregator": "bovw", "words": 5, "weighting": weighting})
    all_counts = np.vstack([WORD_COUNTS, [2, 0, 0, 1, 4]])
    actual = Projector.fit(recipe, serialize_values(recipe, WORD_COUNTS)).transform(
        serialize_values(recipe, all_counts)
    )
    expected = np.array([apply_weighting(counts) for counts in all_counts])
    np.testing.assert_allclose(actual / actual.max(), expected / expected.max(), atol=1e-5)


@pytest.mark.parametrize("pca", [None, "whitened", "flattened"])
@pytest.mark.parametrize("whitening", ["floored", "plain"])
@pytest.mark.parametrize("fitted_count", [1, 2, 3, 20, 60])
def test_small_collection_ranks_unseen_queries(fitted_count, whitening, pca):
    """Half of the images are added after the fit. Each query is a noisy view of one image."""
    recipe = create_recipe({"whitening": whitening}, {"pca": pca})
    rng = np.random.default_rng(fitted_count)
    images = rng.normal(size=(2 * fitted_count, 1000)) + rng.normal(size=1000)
    queries = images + rng.normal(0, 0.5, images.shape)
    unrelated_images = images.mean(0) + rng.normal(size=(10, 1000))
    projector = Projector.fit(recipe, serialize_values(recipe, images[:fitted_count]))
    indexed_vectors, query_vectors, unrelated_vectors = (
        projector.transform(serialize_values(recipe, rows)) for rows in (images, queries, unrelated_images)
    )

    distances = cdist(query_vectors, indexed_vectors)
    assert indexed_vectors.shape == (2 * fitted_count, 256)
    assert distances.argmin(1).tolist() == list(range(2 * fitted_count))
    assert cdist(unrelated_vectors, indexed_vectors).min() > np.median(distances.diagonal())


@use_fixed_examples(40)
@given(
    image_count=st.integers(1, 40),
    dimensions=st.tuples(st.integers(1, 30), st.integers(2, 30)),
    output_dimension=st.integers(2, 40),
    kind=st.sampled_from(["random", "zero", "identical"]),
    whitening=st.sampled_from(["floored", "plain", "none"]),
    pca=st.sampled_from([None, "whitened", "unwhitened", "flattened"]),
)
def test_any_sample_yields_finite_vectors_of_recipe_dimension(
    image_count, dimensions, output_dimension, kind, whitening, pca
):
    bag_of_words = {"aggregator": "bovw", "words": dimensions[1], "weighting": "ntn"}
    recipe = create_recipe({"length": output_dimension, "whitening": whitening}, {"pca": pca}, bag_of_words)
    unseen = [np.abs(100 * create_decaying_vectors(image_count, dimension)) for dimension in dimensions]
    sample = [{"random": rows, "zero": 0 * rows, "identical": rows[[0] * image_count]}[kind] for rows in unseen]
    projector = Projector.fit(recipe, serialize_values(recipe, *sample))
    vectors = projector.transform(serialize_values(recipe, *unseen))

    assert vectors.shape == (image_count, output_dimension) == (image_count, projector.dimension)
    assert vectors.dtype == np.float32
    assert np.isfinite(vectors.astype(np.float16)).all()
    np.testing.assert_array_equal(
        Projector(recipe, projector.arrays).transform(serialize_values(recipe, *unseen)), vectors
    )


def test_unreduced_blocks_above_pgvector_limit_are_rejected():
    recipe = create_recipe(NO_REDUCTION)
    with pytest.raises(RecipeError, match="16,001 values"):
        Projector.fit(recipe, serialize_values(recipe, np.ones((1, 16_001))))
