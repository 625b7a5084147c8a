"""Projects stored blocks to the embeddings that are searched."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lookalike_core.block_config import Block
from lookalike_core.errors import RecipeError
from lookalike_core.recipes import MAX_DIMENSION, Recipe, Reduction
from lookalike_vision.reduction.alignment import ARRAY_PREFIX, Alignment
from lookalike_vision.reduction.block_serialization import get_stored_dimension, is_bag_of_words
from lookalike_vision.reduction.fusion import Vectors, fit_word_factors, fuse_blocks, normalize_block
from lookalike_vision.reduction.pca import LazyMatrix, Pca, fit_pca

StoredBlocks = Mapping[str, Sequence[bytes]]
"""By block key, the serialized block of each image."""

# The number of sample images that each whitened component requires, for `whitening = "plain"`, for
# `whitening = "floored"` and for a block's own PCA. Weaker components describe single images, and whitening them makes
# all images equidistant.
PLAIN_IMAGES_PER_COMPONENT, FLOORED_IMAGES_PER_COMPONENT, BLOCK_IMAGES_PER_COMPONENT = 2, 16, 6
MAX_WHITENED_COMPONENTS = 20  # For a block with pca = "whitened". 16 to 40 are equally accurate on 100 or 1,400 images.
MAX_FLATTENED_COMPONENTS, MIN_UNFLATTENED_COMPONENTS = 80, 32  # For a block with pca = "flattened".
MIN_UNFLATTENED_VARIANCE = 0.05  # With a few photos and their copies, the last components hold only JPEG noise.
MAX_SAMPLE_VALUES = 80_000_000  # High-dimensional blocks are fitted on fewer images, which bounds time and memory.
FLOAT16_MAX = float(np.finfo(np.float16).max)


class Projector:
    """The fitted map from a recipe's blocks to embeddings. `recipe` and `arrays` suffice to restore it.

    Each block is weighted, normalized and, if its `pca` is set, reduced separately. The blocks are then fused and
    reduced together. A refitted model finally aligns its embeddings with those of its predecessor.

    The names in `arrays` are stored: `length` (the dimension), `mean` and `matrix` (the final PCA), `mean:BLOCK` and
    `matrix:BLOCK` (a block's PCA), `factors:BLOCK` (a bag of words' factors) and `alignment:FIELD`.
    """

    def __init__(self, recipe: Recipe, arrays: Mapping[str, NDArray]) -> None:
        self.recipe = recipe
        self.arrays = dict(arrays)
        self._pca_cache: dict[str, Pca] = {}
        self._alignment = Alignment.from_arrays(arrays)

    @classmethod
    def fit(cls, recipe: Recipe, blocks: StoredBlocks) -> Self:
        """Fit a projector for `recipe` on the `blocks` of at least one image."""
        self, reduction = cls(recipe, {}), recipe.reduction
        dimensions = {name: get_stored_dimension(block, blocks[block.key][0]) for name, block in recipe.blocks.items()}
        block_dimension = reduction.block_length or reduction.length
        fused_dimension = sum(
            block_dimension if block.pca else dimensions[name] for name, block in recipe.blocks.items()
        )
        if reduction.method == "none" and fused_dimension > MAX_DIMENSION:
            raise RecipeError(
                f"The recipe's blocks have {fused_dimension:,} values, and pgvector stores at most {MAX_DIMENSION:,}. "
                'Use fewer words, or set method = "pca" under [reduction].'
            )
        self.arrays["length"] = np.array([reduction.length if reduction.method == "pca" else fused_dimension])

        stride = math.ceil(self._count_images(blocks) * sum(dimensions.values()) / MAX_SAMPLE_VALUES)
        sample = {key: blocks[key][::stride] for key in recipe.blocks_by_key}
        image_count = self._count_images(sample)
        for name, block in recipe.blocks.items():
            if is_bag_of_words(block):
                self.arrays[f"factors:{name}"] = fit_word_factors(block, blocks[block.key])
            if block.pca:
                normalized = LazyMatrix(image_count, partial(self._read_normalized_rows, name, sample))
                whitening = _choose_block_whitening(block, image_count)
                self._store_pca(f":{name}", fit_pca(normalized, block_dimension, *whitening))
        if reduction.method == "pca":
            fused = LazyMatrix(image_count, partial(self._read_fused_rows, sample))
            if all(block.pca for block in recipe.blocks.values()):  # The rows are then small, and slow to recompute.
                fused = LazyMatrix(image_count, np.concatenate(list(fused.iter_chunks())).__getitem__)
            self._store_pca("", fit_pca(fused, reduction.length, _count_whitened_components(reduction, image_count)))
        return self

    @property
    def dimension(self) -> int:
        return self._alignment.dimension if self._alignment else int(self.arrays["length"][0])

    def with_alignment(self, alignment: Alignment | None) -> "Projector":
        """Return a projector with the same fit, whose alignment is replaced by `alignment`."""
        return Projector(self.recipe, self._get_fitted_arrays() | (alignment.to_arrays() if alignment else {}))

    def has_same_fit(self, other: "Projector") -> bool:
        """Return True if `other` differs at most in its alignment."""
        arrays, other_arrays = self._get_fitted_arrays(), other._get_fitted_arrays()
        return arrays.keys() == other_arrays.keys() and all(
            np.array_equal(arrays[name], other_arrays[name]) for name in arrays
        )

    def transform(self, blocks: StoredBlocks) -> Vectors:
        """Return the embeddings (image_count, dimension) of `blocks`, finite in float16 and L2-normalized after PCA."""
        fused = LazyMatrix(self._count_images(blocks), partial(self._read_fused_rows, blocks))
        chunks = (self._apply_pca("", chunk) for chunk in fused.iter_chunks())
        aligned = map(self._alignment.transform, chunks) if self._alignment else chunks
        return np.concatenate([np.empty((0, self.dimension), np.float32), *aligned]).clip(-FLOAT16_MAX, FLOAT16_MAX)

    def _get_fitted_arrays(self) -> dict[str, NDArray]:
        return {name: array for name, array in self.arrays.items() if not name.startswith(ARRAY_PREFIX)}

    def _read_fused_rows(self, blocks: StoredBlocks, rows: slice) -> Vectors:
        vectors_by_name = {
            name: self._apply_pca(f":{name}", self._read_normalized_rows(name, blocks, rows))
            for name in self.recipe.blocks
        }
        return fuse_blocks(self.recipe, vectors_by_name)

    def _read_normalized_rows(self, name: str, blocks: StoredBlocks, rows: slice) -> Vectors:
        block = self.recipe.blocks[name]
        return normalize_block(block, blocks[block.key][rows], self.arrays.get(f"factors:{name}"))

    def _store_pca(self, suffix: str, pca: Pca) -> None:
        # The matrix is most of a model's size, and float16 is still more precise than the stored blocks.
        self.arrays[f"mean{suffix}"], self.arrays[f"matrix{suffix}"] = pca.mean, pca.matrix.astype(np.float16)

    def _apply_pca(self, suffix: str, vectors: Vectors) -> Vectors:
        """Apply the PCA whose array names end in `suffix`. Return `vectors` unchanged if there is none."""
        if f"matrix{suffix}" not in self.arrays:
            return vectors
        if suffix not in self._pca_cache:
            matrix = self.arrays[f"matrix{suffix}"].astype(np.float32)
            self._pca_cache[suffix] = Pca(self.arrays[f"mean{suffix}"], matrix)
        return self._pca_cache[suffix].transform(vectors)

    def _count_images(self, blocks: StoredBlocks) -> int:
        return len(blocks[next(iter(self.recipe.blocks_by_key))])


def _choose_block_whitening(block: Block, image_count: int) -> tuple[int, float]:
    """Return `fit_pca`'s `whitened_count` and `unwhitened_variance` for `block` and a sample of `image_count`."""
    if block.pca == "flattened":
        return min(MAX_FLATTENED_COMPONENTS, max(image_count - MIN_UNFLATTENED_COMPONENTS, 0)), MIN_UNFLATTENED_VARIANCE
    if block.pca == "whitened":
        return min(MAX_WHITENED_COMPONENTS, image_count // BLOCK_IMAGES_PER_COMPONENT), 0.0
    return 0, 0.0


def _count_whitened_components(reduction: Reduction, image_count: int) -> int:
    if reduction.whitening == "plain" and image_count >= PLAIN_IMAGES_PER_COMPONENT * reduction.length:
        return reduction.length
    return 0 if reduction.whitening == "none" else image_count // FLOORED_IMAGES_PER_COMPONENT
