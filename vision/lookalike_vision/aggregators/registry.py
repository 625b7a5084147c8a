"""The aggregators by recipe name. Each takes the descriptors of a batch of images and a vocabulary."""

from collections.abc import Callable

from torch import Tensor

from lookalike_vision.aggregators.bovw import count_words
from lookalike_vision.aggregators.vlad import compute_vlad, compute_weighted_vlad, compute_weighted_vlad_sqrt

AGGREGATORS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "vlad": compute_vlad,
    "weighted_vlad": compute_weighted_vlad,
    "weighted_vlad_sqrt": compute_weighted_vlad_sqrt,
    "bovw": count_words,
}
