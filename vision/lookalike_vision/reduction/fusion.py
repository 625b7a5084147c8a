"""Normalizes stored blocks (exponent α, word weighting) and concatenates them with their weights λ."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from lookalike_core.block_config import Block, LocalBlock
from lookalike_core.recipes import Recipe
from lookalike_vision.reduction.block_serialization import deserialize_counts, deserialize_powers

Vectors = NDArray[np.float32]

# SMART notation: term frequency (n: raw, l: logarithmic), document frequency (n: none, t: inverse), and
# normalization (n: none, c: cosine).
DEFAULT_WEIGHTING = "ltc"


def normalize_rows(vectors: Vectors) -> Vectors:
    """L2-normalize each row of `vectors` in place. A zero row stays zero: a flat image has no descriptors."""
    vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(1e-12)[:, None]
    return vectors


def fit_word_factors(block: Block, serialized: Sequence[bytes]) -> Vectors:
    """Return one factor per word of the bag-of-words `block`, fitted on the `serialized` blocks of a sample.

    A factor includes the inverse document frequency if the weighting uses it. The factors also scale the sample's mean
    norm to 1. That preserves the ranking of an unnormalized weighting, and gives λ the same meaning as in other blocks.
    """
    counts = deserialize_counts(serialized)
    factors = np.ones(counts.shape[1], np.float32)
    if _get_weighting(block)[1] == "t":
        document_frequencies = np.count_nonzero(counts, axis=0)
        is_present = document_frequencies > 0
        factors[is_present] = np.log10(len(counts) / document_frequencies[is_present]) ** block.alpha
    mean_norm = np.linalg.norm(_compute_term_frequencies(block, counts) * factors, axis=1).mean()
    return factors / (mean_norm or np.float32(1))


def normalize_block(block: Block, serialized: Sequence[bytes], factors: Vectors | None = None) -> Vectors:
    """Return `serialized` as (image_count, dimension), raised to `block.alpha` and L2-normalized.

    A bag of words requires `factors` from `fit_word_factors`, and is normalized only if its weighting ends in `c`.
    """
    if factors is None:
        return normalize_rows(deserialize_powers(block, serialized))
    weighted = _compute_term_frequencies(block, deserialize_counts(serialized)) * factors
    return normalize_rows(weighted) if _get_weighting(block)[2] == "c" else weighted


def fuse_blocks(recipe: Recipe, vectors_by_name: Mapping[str, Vectors]) -> Vectors:
    """Concatenate `vectors_by_name`, scaling each block by its weight λ in `recipe`.

    Only the ratios of the weights matter: unit-norm blocks give a unit-norm result.
    """
    weight_norm = math.hypot(*(block.weight for block in recipe.blocks.values()))
    names = sorted(recipe.blocks)
    weights = np.array([recipe.blocks[name].weight / weight_norm for name in names], np.float32)
    fused = np.concatenate([vectors_by_name[name] for name in names], axis=1)
    fused *= weights.repeat([vectors_by_name[name].shape[1] for name in names])
    return fused


def _compute_term_frequencies(block: Block, counts: Vectors) -> Vectors:
    if _get_weighting(block)[0] == "l":
        counts = (counts > 0) + np.log10(counts.clip(1))
    return counts ** np.float32(block.alpha)


def _get_weighting(block: Block) -> str:
    assert isinstance(block, LocalBlock), "only local blocks are bags of words"
    return block.weighting or DEFAULT_WEIGHTING
