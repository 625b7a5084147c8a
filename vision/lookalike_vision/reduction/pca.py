"""PCA with partial whitening that is well defined for any number of images, down to one."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lookalike_vision.backends.onednn import apply_linear
from lookalike_vision.reduction.fusion import Vectors, normalize_rows

# Up to this many images, each image is a large part of the mean, so only a fraction of the mean is subtracted.
FULL_CENTERING_IMAGES = 32
MAX_EXACT_RANK = 1024  # Up to this many images or dimensions, exact PCA is as fast as randomized PCA.
OVERSAMPLED_COMPONENTS = 80  # Extra components of randomized PCA, which make the last requested components accurate.
CHUNK_SIZE = 256  # The number of vectors in memory at a time.
EIGENVALUE_TOLERANCE = 1e-6  # An eigenvalue below this fraction of the largest is float32 rounding error.


class Pca(NamedTuple):
    mean: Vectors
    """(input_dimension,)"""
    matrix: Vectors
    """(output_dimension, input_dimension)"""

    def transform(self, vectors: Vectors) -> Vectors:
        """Project `vectors` (image_count, input_dimension) to L2-normalized (image_count, output_dimension)."""
        centered = torch.from_numpy(vectors - self.mean)
        return normalize_rows(apply_linear(centered, torch.from_numpy(self.matrix)).numpy())


class LazyMatrix(NamedTuple):
    """One vector per image, recomputed in chunks on every pass so that memory does not grow with `row_count`."""

    row_count: int
    read_rows: Callable[[slice], Vectors]

    def iter_chunks(self) -> Iterator[Vectors]:
        return (self.read_rows(slice(start, start + CHUNK_SIZE)) for start in range(0, self.row_count, CHUNK_SIZE))


def fit_pca(sample: LazyMatrix, output_dimension: int, whitened_count: int, unwhitened_variance: float = 0.0) -> Pca:
    """Fit a PCA to `output_dimension` components on `sample`, and whiten the first `whitened_count` of them.

    Whitening scales those components down to the variance of the next component. The trailing components that hold
    the fraction `unwhitened_variance` of the variance are never whitened.
    """
    sums = np.sum([chunk.sum(axis=0) for chunk in sample.iter_chunks()], axis=0)
    input_dimension = len(sums)
    mean = sums * np.float32(min(1, (sample.row_count - 1) / FULL_CENTERING_IMAGES) / sample.row_count)
    centered = LazyMatrix(sample.row_count, lambda rows: sample.read_rows(rows) - mean)
    eigenvalues, components = _compute_principal_components(centered, input_dimension, output_dimension)
    rank = len(components)

    matrix = torch.zeros(output_dimension, input_dimension)
    matrix[:rank] = components
    if rank:
        trailing_fractions = eigenvalues.flip(0).cumsum(0) / eigenvalues.sum()
        eigenvalue_floor = eigenvalues[min(whitened_count, int((trailing_fractions >= unwhitened_variance).sum()) - 1)]
        matrix[:rank] *= (eigenvalue_floor / eigenvalues.clamp_min(eigenvalue_floor)).sqrt()[:, None]

    # Images that are added later differ in directions that the sample does not span. The remaining rows are a random
    # projection of those directions, scaled to preserve norms.
    max_rank = min(output_dimension, input_dimension)
    if max_rank > rank:
        random_rows = _create_random_rows(max_rank - rank, input_dimension)
        complement = _orthonormalize_rows(random_rows - random_rows @ components.T @ components)
        matrix[rank:max_rank] = complement * (input_dimension / max_rank) ** 0.5
    return Pca(mean, matrix.numpy())


def _compute_principal_components(sample: LazyMatrix, dimension: int, max_count: int) -> tuple[Tensor, Tensor]:
    """Return up to `max_count` eigenvalues of the centered `sample`, descending, and their unit row vectors."""
    if min(sample.row_count, dimension) > max(MAX_EXACT_RANK, 2 * max_count):
        rows = _sketch_rows(sample, dimension, max_count + OVERSAMPLED_COMPONENTS)
    elif sample.row_count <= dimension:
        rows = torch.from_numpy(sample.read_rows(slice(None)))
    else:
        scatter = torch.zeros(dimension, dimension)
        for chunk in map(torch.from_numpy, sample.iter_chunks()):
            scatter += apply_linear(chunk.T, chunk.T)
        return _compute_eigenpairs(scatter, max_count)
    # The Gram matrix is smaller than the scatter matrix, and has the same nonzero eigenvalues.
    eigenvalues, coefficients = _compute_eigenpairs(apply_linear(rows, rows), max_count)
    return eigenvalues, apply_linear(coefficients, rows.T) / eigenvalues.sqrt()[:, None]


def _compute_eigenpairs(matrix: Tensor, max_count: int) -> tuple[Tensor, Tensor]:
    """Return up to `max_count` significant eigenvalues of the symmetric `matrix`, descending, and their row vectors."""
    eigenvalues, eigenvectors = torch.linalg.eigh(matrix.double())
    eigenvalues, eigenvectors = eigenvalues.flip(0)[:max_count].float(), eigenvectors.flip(1)[:, :max_count].T.float()
    is_significant = eigenvalues > max(EIGENVALUE_TOLERANCE * float(eigenvalues[0]), 1e-9)
    return eigenvalues[is_significant], eigenvectors[is_significant]


def _sketch_rows(sample: LazyMatrix, dimension: int, row_count: int) -> Tensor:
    """Return `row_count` linear combinations of the rows of `sample` that approximate its principal components.

    This is the randomized subspace iteration of Halko, Martinsson and Tropp.
    """
    rows = _create_random_rows(row_count, dimension)
    for _ in range(2):
        projections = torch.cat([apply_linear(torch.from_numpy(chunk), rows) for chunk in sample.iter_chunks()])
        coefficients = _orthonormalize_rows(projections.T)
        rows.zero_()
        for chunk, chunk_coefficients in zip(sample.iter_chunks(), coefficients.split(CHUNK_SIZE, dim=1), strict=True):
            rows += apply_linear(chunk_coefficients, torch.from_numpy(chunk).T)
    return rows


def _create_random_rows(row_count: int, dimension: int) -> Tensor:
    return torch.randn(row_count, dimension, generator=torch.Generator().manual_seed(0))


def _orthonormalize_rows(rows: Tensor) -> Tensor:
    return torch.linalg.qr(rows.T).Q.T
