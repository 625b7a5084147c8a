"""The bag of visual words. Its weightings depend on the collection, so `reduction.fusion` applies them."""

from torch import Tensor

from lookalike_vision.aggregators.assignment import assign_words, sum_by_word


def count_words(descriptors: Tensor, vocabulary: Tensor) -> Tensor:
    """Return the histogram (image_count, word_count) of the nearest words in `vocabulary`.

    `descriptors` is (image_count, descriptor_count, dimension), and `vocabulary` is (word_count, dimension).
    """
    word_indices = assign_words(descriptors, vocabulary)
    return sum_by_word(descriptors.new_ones(*word_indices.shape, 1), word_indices, len(vocabulary)).flatten(1)
