"""Aligning a refitted projection with its predecessor."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.stats import ortho_group

from lookalike_vision.reduction.alignment import Alignment, fit_alignment, fit_gains, measure_self_retrieval
from lookalike_vision.reduction.fusion import normalize_rows


def create_vectors(rng, vector_count, dimension):
    return normalize_rows(rng.normal(size=(vector_count, dimension)).astype(np.float32))


@pytest.mark.parametrize("seed", range(20))
def test_alignment_inverts_rotation_and_preserves_distances(seed):
    rng = np.random.default_rng(seed)
    vector_count, dimension, padding = rng.integers(1, 80), rng.integers(2, 64), rng.integers(3)
    vectors, unseen_vectors = create_vectors(rng, vector_count, dimension), create_vectors(rng, 20, dimension)
    rotation = ortho_group.rvs(dimension + padding, random_state=rng)
    targets = (np.pad(vectors, [(0, 0), (0, padding)]) @ rotation).astype(np.float32)

    alignment = Alignment.from_arrays(fit_alignment(vectors, targets).to_arrays())

    np.testing.assert_allclose(alignment.transform(vectors), targets, atol=1e-3)
    np.testing.assert_allclose(pdist(alignment.transform(unseen_vectors)), pdist(unseen_vectors), atol=1e-4)


def test_alignment_fitted_on_no_vectors_only_appends_zeros():
    vectors = create_vectors(np.random.default_rng(0), 5, 8)
    alignment = fit_alignment(np.empty((0, 8), np.float32), np.empty((0, 9), np.float32))
    np.testing.assert_array_equal(alignment.transform(vectors), np.pad(vectors, [(0, 0), (0, 1)]))


def test_unrelated_vectors_cannot_be_aligned():
    rng = np.random.default_rng(0)
    vectors, targets = create_vectors(rng, 500, 16), create_vectors(rng, 500, 16)
    assert measure_self_retrieval(targets, fit_alignment(vectors, targets).transform(vectors)) < 0.1


@pytest.mark.parametrize("exponent", [-0.2, 0.3, 0.5])
def test_gains_restore_nearest_pair_distances(exponent):
    variances = np.linspace(1, 0.01, 32, dtype=np.float32) ** 3
    vectors = normalize_rows(create_vectors(np.random.default_rng(0), 300, 32) * np.sqrt(variances))
    targets = normalize_rows(vectors * variances.clip(0.15) ** np.float32(-exponent / 2))

    def count_near_pairs(rows):
        return (pdist(rows) < np.quantile(pdist(targets), 0.01)).sum()

    aligned = fit_alignment(vectors, targets, fit_gains(variances, vectors, targets)).transform(vectors)
    assert count_near_pairs(vectors) != pytest.approx(count_near_pairs(targets), rel=0.2)
    assert count_near_pairs(aligned) == pytest.approx(count_near_pairs(targets), rel=0.15)
    np.testing.assert_allclose(np.linalg.norm(aligned, axis=1), 1, atol=1e-4)
    assert fit_gains(variances, vectors, vectors) is None
