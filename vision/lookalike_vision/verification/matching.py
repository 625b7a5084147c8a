"""Brute-force matching of binary descriptors by Hamming distance."""

import numpy as np
from numpy.typing import NDArray

from lookalike_vision.backends.numba_compilation import compile_kernel
from lookalike_vision.verification.binary_descriptor import WORD_COUNT, BinaryDescriptors

MAX_MATCHES = 800
INDEX_BITS = 16  # The low bits of a packed (distance, index) value. They must hold any target keypoint's index.


def match_descriptors(query: BinaryDescriptors, target: BinaryDescriptors) -> NDArray[np.intp]:
    """Return (match_count, 2) of indices into `query` and `target`, most distinctive first. No keypoint occurs twice.

    Lowe's ratio orders the matches but rejects none: repeated structures such as windows and tiles fail the ratio
    test, and RANSAC can still identify the correct matches among them.
    """
    if len(query) == 0 or len(target) < 2:
        return np.empty((0, 2), np.intp)
    nearest, second_nearest = _find_two_nearest(np.ascontiguousarray(query.T), target)
    target_indices = nearest & ((1 << INDEX_BITS) - 1)
    ratios = ((nearest >> INDEX_BITS) + 1) / ((second_nearest >> INDEX_BITS) + 1)
    order = np.argsort(ratios, kind="stable")
    order = order[np.sort(np.unique(target_indices[order], return_index=True)[1])][:MAX_MATCHES]
    return np.column_stack([order, target_indices[order]])


@compile_kernel
def _find_two_nearest(
    query_words: NDArray[np.uint64], target: BinaryDescriptors
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the nearest and second nearest row of `target` for each column of `query_words` (WORD_COUNT, count).

    Each neighbor is packed as `distance << INDEX_BITS | index`, so that `min` selects both at once.
    """
    nearest = np.full(query_words.shape[1], 1 << 40, np.int64)  # Greater than any packed value.
    second_nearest = nearest.copy()
    for index in range(len(target)):
        descriptor = target[index]
        for column in range(len(nearest)):
            distance = 0
            for word in range(WORD_COUNT):
                distance += _count_bits(query_words[word, column] ^ descriptor[word])
            packed = (distance << INDEX_BITS) | index
            second_nearest[column] = min(second_nearest[column], max(nearest[column], packed))
            nearest[column] = min(nearest[column], packed)
    return nearest, second_nearest


@compile_kernel
def _count_bits(bits: np.uint64) -> int:
    """Return the population count of `bits`. LLVM recognizes this idiom and emits the CPU's popcount instruction."""
    bits -= (bits >> np.uint64(1)) & np.uint64(0x5555555555555555)
    bits = (bits & np.uint64(0x3333333333333333)) + ((bits >> np.uint64(2)) & np.uint64(0x3333333333333333))
    bits = (bits + (bits >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return int(np.int64((bits * np.uint64(0x0101010101010101)) >> np.uint64(56)))
