"""Fits a local block's visual vocabulary by k-means.

The word count selects the implementation. OpenCV fits a small vocabulary in less time than scikit-learn takes to
import, during which all other workers wait. For 512 or 2,048 words, OpenCV takes four times scikit-learn's CPU time.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from lookalike_core.block_config import Block, LocalBlock

MAX_DESCRIPTORS_PER_WORD = 200
ITERATION_COUNT = 15
MAX_OPENCV_WORDS = 256


def fit_vocabulary(block: Block, samples: Sequence[NDArray]) -> NDArray[np.float32]:
    """Return the vocabulary (`block.words`, dimension) fitted on `samples`.

    `samples` has one array (descriptor_count, dimension) per image, and its order does not affect the result. If there
    are fewer distinct descriptors than words, the words repeat. That is harmless, because a descriptor is assigned to
    the first of equally near words.
    """
    assert isinstance(block, LocalBlock), "only local blocks have vocabularies"
    descriptors = np.concatenate(samples).astype(np.float32)
    dimension = descriptors.shape[1]
    row_bytes = descriptors.view(np.dtype((np.void, descriptors.itemsize * dimension))).ravel()
    _, unique_indices, counts = np.unique(row_bytes, return_index=True, return_counts=True)
    if len(unique_indices) <= block.words:
        return np.resize(descriptors[unique_indices], (block.words, dimension))

    selection = np.random.default_rng(0).permutation(len(unique_indices))[: MAX_DESCRIPTORS_PER_WORD * block.words]
    run_kmeans = _run_opencv_kmeans if block.words <= MAX_OPENCV_WORDS else _run_sklearn_kmeans
    return run_kmeans(descriptors[unique_indices[selection]], counts[selection], block.words)


def _run_opencv_kmeans(descriptors: NDArray, counts: NDArray, word_count: int) -> NDArray:
    """Cluster `descriptors`, weighted by `counts`, with k-means++ initialization."""
    cv2.setRNGSeed(0)
    rows, labels = descriptors.repeat(counts, axis=0), np.zeros((counts.sum(), 1), np.int32)
    criteria = cv2.TERM_CRITERIA_COUNT, ITERATION_COUNT, 0
    return cv2.kmeans(rows, word_count, labels, criteria, 1, cv2.KMEANS_PP_CENTERS)[2]


def _run_sklearn_kmeans(descriptors: NDArray, counts: NDArray, word_count: int) -> NDArray:
    """Cluster `descriptors`, weighted by `counts`, from random centers: k-means++ would cost more than iterating."""
    from sklearn.cluster import KMeans  # Slow to import.

    kmeans = KMeans(word_count, init="random", n_init=1, max_iter=ITERATION_COUNT, random_state=0)
    with threadpool_limits(1):  # Threads would sum in a nondeterministic order, and other workers may use the cores.
        return kmeans.fit(descriptors, sample_weight=counts).cluster_centers_
