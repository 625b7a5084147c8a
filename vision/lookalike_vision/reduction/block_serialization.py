"""Serializes blocks to the bytes that are stored, which are independent of `alpha`, `weight` and `weighting`.

Each value is stored in 8 or 4 signed bits, as its square root relative to the block's largest magnitude. The scale is
dropped, because fusion normalizes the block. Bag-of-words counts are stored as uint16, because weightings need exact
counts.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lookalike_core.block_config import Block, LocalBlock

COUNT_DTYPE = np.dtype("<u2")


def is_bag_of_words(block: Block) -> bool:
    return isinstance(block, LocalBlock) and block.aggregator == "bovw"


def get_stored_dimension(block: Block, serialized: bytes) -> int:
    """Return the number of values in one image's `serialized` block, including the zero that pads an odd nibble."""
    return len(serialized) // COUNT_DTYPE.itemsize if is_bag_of_words(block) else len(serialized) * 8 // block.bits


def serialize_blocks(block: Block, vectors: NDArray[np.float32]) -> list[bytes]:
    """Return the bytes of each row of `vectors` (image_count, dimension), in the format of `block`."""
    if is_bag_of_words(block):
        return [row.tobytes() for row in vectors.clip(0, np.iinfo(COUNT_DTYPE).max).astype(COUNT_DTYPE)]
    roots = np.sqrt(np.abs(np.nan_to_num(vectors)))
    roots *= _get_max_code(block) / roots.max(axis=1, keepdims=True).clip(1e-20)
    codes = np.rint(np.copysign(roots, vectors)).astype(np.int8)
    if block.bits == 4:
        codes, low_nibbles = codes[:, ::2] << 4, codes[:, 1::2] & 15
        codes[:, : low_nibbles.shape[1]] |= low_nibbles
    return [row.tobytes() for row in codes]


def deserialize_counts(serialized: Sequence[bytes]) -> NDArray[np.float32]:
    """Return the word counts (image_count, word_count) of the `serialized` bags of words."""
    return _read_matrix(serialized, COUNT_DTYPE).astype(np.float32)


def deserialize_powers(block: Block, serialized: Sequence[bytes]) -> NDArray[np.float32]:
    """Return sign(v) * |v| ** `block.alpha` for `serialized`, as (image_count, dimension) with row maxima of ±1."""
    # `powers` is a lookup table from each byte to its one 8-bit or two 4-bit values.
    codes = np.arange(256, dtype=np.uint8).view(np.int8)[:, None]
    roots = (np.hstack([codes, codes << 4]) >> 4 if block.bits == 4 else codes) / np.float32(_get_max_code(block))
    powers = np.sign(roots) * np.abs(roots) ** np.float32(2 * block.alpha)
    return powers.take(_read_matrix(serialized, np.dtype(np.uint8)), axis=0).reshape(len(serialized), -1)


def _get_max_code(block: Block) -> int:
    return (1 << block.bits - 1) - 1


def _read_matrix(serialized: Sequence[bytes], dtype: np.dtype) -> NDArray:
    return np.frombuffer(b"".join(serialized), dtype).reshape(len(serialized), -1)
