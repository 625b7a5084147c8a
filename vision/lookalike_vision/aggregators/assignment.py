"""Assigns descriptors to their nearest visual words."""

import torch
from torch import Tensor

from lookalike_vision.backends.onednn import apply_linear


def assign_words(descriptors: Tensor, vocabulary: Tensor) -> Tensor:
    """Return the index (image_count, descriptor_count) of each descriptor's nearest word, the lowest on a tie.

    `descriptors` is (image_count, descriptor_count, dimension), and `vocabulary` is (word_count, dimension).
    """
    # The squared distance to each word, minus the descriptor's squared norm, which is the same for all words.
    scores = apply_linear(descriptors, -2 * vocabulary, vocabulary.square().sum(1))
    # NumPy's argmin is vectorized, and PyTorch's is not.
    return torch.from_numpy(scores.numpy().argmin(2)) if scores.is_cpu else scores.argmin(2)


def sum_by_word(values: Tensor, word_indices: Tensor, word_count: int) -> Tensor:
    """Sum `values` (image_count, descriptor_count, dimension) by `word_indices`, into `word_count` rows per image."""
    image_count, _, dimension = values.shape
    rows = word_indices + word_count * torch.arange(image_count, device=word_indices.device)[:, None]
    sums = values.new_zeros(image_count * word_count, dimension).index_add_(0, rows.flatten(), values.flatten(0, 1))
    return sums.view(image_count, word_count, dimension)
