"""VLAD (Jégou et al.) and weighted VLAD (Wang et al.).

Each aggregator takes `descriptors` (image_count, descriptor_count, dimension) and `vocabulary` (word_count, dimension),
and returns (image_count, word_count, dimension). A word without descriptors yields zeros.
"""

import torch
from torch import Tensor
from torch.nn.functional import embedding, normalize

from lookalike_vision.aggregators.assignment import assign_words, sum_by_word

# Vocabularies are fitted on float16 samples, so a much smaller residual is rounding error and must not be amplified.
MIN_RESIDUAL_NORM = 1e-2


def compute_vlad(descriptors: Tensor, vocabulary: Tensor) -> Tensor:
    """Return the sum of the residuals of each word's descriptors."""
    word_indices = assign_words(descriptors, vocabulary)
    return sum_by_word(_compute_residuals(descriptors, vocabulary, word_indices), word_indices, len(vocabulary))


def compute_weighted_vlad(descriptors: Tensor, vocabulary: Tensor) -> Tensor:
    """Return the mean of the residuals of each word's descriptors, weighted by their norms."""
    return _compute_weighted_means(descriptors, vocabulary, assign_words(descriptors, vocabulary))


def compute_weighted_vlad_sqrt(descriptors: Tensor, vocabulary: Tensor) -> Tensor:
    """Return weighted VLAD times the square root of each word's descriptor count: a mean of few residuals is noisy."""
    word_indices = assign_words(descriptors, vocabulary)
    counts = sum_by_word(torch.ones_like(descriptors[..., :1]), word_indices, len(vocabulary))
    return _compute_weighted_means(descriptors, vocabulary, word_indices) * counts.sqrt()


def normalize_words(vectors: Tensor) -> Tensor:
    """L2-normalize each word's part of `vectors`: the intra-normalization of Arandjelović and Zisserman."""
    return normalize(vectors, dim=2, eps=MIN_RESIDUAL_NORM)


def _compute_weighted_means(descriptors: Tensor, vocabulary: Tensor, word_indices: Tensor) -> Tensor:
    residuals = _compute_residuals(descriptors, vocabulary, word_indices)
    distances = residuals.norm(dim=2, keepdim=True)
    distance_sums = sum_by_word(distances, word_indices, len(vocabulary))
    return sum_by_word(residuals.mul_(distances), word_indices, len(vocabulary)) / distance_sums.clamp_min(1e-12)


def _compute_residuals(descriptors: Tensor, vocabulary: Tensor, word_indices: Tensor) -> Tensor:
    centers = embedding(word_indices, vocabulary)
    return torch.sub(descriptors, centers, out=centers)
