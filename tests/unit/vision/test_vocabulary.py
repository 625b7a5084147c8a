import numpy as np
import pytest
from scipy.spatial.distance import cdist

from lookalike_core.block_config import LocalBlock
from lookalike_vision.vocabulary import MAX_OPENCV_WORDS, fit_vocabulary

BLOCK = LocalBlock(sampler="dense", descriptor="surf", words=8)


def test_vocabulary_recovers_clusters_in_any_image_order():
    rng = np.random.default_rng(0)
    centers = 10 * np.eye(8)
    samples = [(centers + rng.normal(0, 0.1, (8, 8))).astype(np.float16) for _ in range(300)]
    vocabulary = fit_vocabulary(BLOCK, samples)
    np.testing.assert_allclose(vocabulary[vocabulary.argmax(1).argsort()], centers, atol=0.05)
    np.testing.assert_array_equal(fit_vocabulary(BLOCK, samples[::-1]), vocabulary)


@pytest.mark.parametrize("word_count", [MAX_OPENCV_WORDS, MAX_OPENCV_WORDS + 1])
def test_both_kmeans_implementations_are_deterministic_and_fit_better_than_random_words(word_count):
    rows = np.random.default_rng(0).normal(size=(3000, 4)).astype(np.float16)
    block = BLOCK.model_copy(update={"words": word_count})
    vocabulary = fit_vocabulary(block, [rows])
    assert (vocabulary.shape, vocabulary.dtype) == ((word_count, 4), np.float32)
    assert cdist(rows, vocabulary).min(1).mean() < 0.95 * cdist(rows, rows[:word_count]).min(1).mean()
    np.testing.assert_array_equal(fit_vocabulary(block, [rows[::-1]]), vocabulary)


@pytest.mark.parametrize("word_count", [MAX_OPENCV_WORDS, MAX_OPENCV_WORDS + 1])
def test_duplicate_images_leave_no_word_unused(word_count):
    rows = np.random.default_rng(0).normal(size=(word_count + 20, 4)).astype(np.float16)
    vocabulary = fit_vocabulary(BLOCK.model_copy(update={"words": word_count}), [rows] * 20)
    assert len(set(cdist(rows, vocabulary).argmin(1))) == word_count


@pytest.mark.parametrize("distinct_count", [1, 3, 8])
def test_few_distinct_descriptors_become_vocabulary(distinct_count):
    rows = np.arange(distinct_count * 5, dtype=np.float16).reshape(distinct_count, 5)
    vocabulary = fit_vocabulary(BLOCK, [rows] * 20 + [rows[:0]])
    assert vocabulary.shape == (8, 5)
    np.testing.assert_array_equal(np.unique(vocabulary, axis=0), rows)


def test_empty_samples_yield_zero_vocabulary():
    np.testing.assert_array_equal(fit_vocabulary(BLOCK, [np.zeros((0, 5), np.float16)] * 2), np.zeros((8, 5)))
