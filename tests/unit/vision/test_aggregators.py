import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lookalike_vision.aggregators.bovw import count_words
from lookalike_vision.aggregators.registry import AGGREGATORS
from lookalike_vision.aggregators.vlad import (
    compute_vlad,
    compute_weighted_vlad,
    compute_weighted_vlad_sqrt,
    normalize_words,
)
from tests.unit.seeding import use_fixed_examples


def compute_reference_vlad(descriptors, vocabulary, weighted):
    """Return Σ w · (x - c) for each word c of `vocabulary`, over the `descriptors` x that are nearest to c.

    If `weighted`, w is ‖x - c‖ divided by the sum of those distances. Otherwise w is 1.
    """
    word_indices = [
        np.argmin([np.linalg.norm(descriptor - center) for center in vocabulary]) for descriptor in descriptors
    ]
    sums = np.zeros_like(vocabulary)
    for word, center in enumerate(vocabulary):
        members = [descriptor for descriptor, index in zip(descriptors, word_indices, strict=True) if index == word]
        distance_sum = sum(np.linalg.norm(descriptor - center) for descriptor in members)
        for descriptor in members:
            sums[word] += (np.linalg.norm(descriptor - center) / distance_sum if weighted else 1) * (
                descriptor - center
            )
    return sums


@use_fixed_examples(example_count=25)
@given(
    seed=st.integers(0, 1000), descriptor_count=st.integers(0, 40), word_count=st.integers(2, 9), weighted=st.booleans()
)
def test_vlad_matches_reference_formula(seed, descriptor_count, word_count, weighted):
    rng = np.random.default_rng(seed)
    images, vocabulary = rng.normal(size=(3, descriptor_count, 5)), rng.normal(size=(word_count, 5))
    actual = (compute_weighted_vlad if weighted else compute_vlad)(
        torch.tensor(images).float(), torch.tensor(vocabulary).float()
    )
    np.testing.assert_allclose(
        actual, [compute_reference_vlad(image, vocabulary, weighted) for image in images], atol=1e-4
    )


def test_weighted_vlad_sqrt_doubles_when_descriptors_repeat_four_times():
    descriptors, vocabulary = torch.tensor([[[1.0, 2], [9, 8]]]), torch.tensor([[0.0, 0], [9, 9]])
    actual = compute_weighted_vlad_sqrt(descriptors.repeat(1, 4, 1), vocabulary)
    np.testing.assert_allclose(actual, [[[2, 4], [0, -2]]], atol=1e-6)


def test_equidistant_descriptor_is_assigned_to_first_word():
    vocabulary = torch.tensor([[0.0, 0], [2, 0], [2, 0], [9, 9]])
    descriptors = torch.tensor([[[1.0, 0], [2, 1], [3, 0]]])
    assert count_words(descriptors, vocabulary).tolist() == [[1, 2, 0, 0]]


@pytest.mark.parametrize("name", AGGREGATORS)
def test_empty_descriptors_yield_zeros(name):
    actual = AGGREGATORS[name](torch.zeros(2, 0, 3), torch.eye(3))
    assert actual.flatten(1).shape == (2, 3 if name == "bovw" else 9)
    assert not actual.any()


def test_zero_residuals_yield_zeros():
    assert compute_weighted_vlad(torch.eye(3)[None], torch.eye(3)).tolist() == torch.zeros(1, 3, 3).tolist()


def test_normalize_words_does_not_amplify_rounding_error():
    norms = normalize_words(torch.tensor([[[3.0, 4], [0.03, 0.04], [1e-4, 0], [0, 0]]])).norm(dim=2)
    np.testing.assert_allclose(norms, [[1, 1, 0.01, 0]], atol=1e-6)
