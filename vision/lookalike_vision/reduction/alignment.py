"""Maps a refitted model's vectors onto those of its predecessor, so that saved vectors and thresholds stay valid."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from lookalike_vision.reduction.fusion import Vectors, normalize_rows

# A PCA fitted on more images discards more of what distinguishes neighbors, so they move closer. Whitening with
# a small exponent reverses that. An exponent up to 0.5 changes the mAP on the Holidays dataset by less than 0.01, and
# an exponent of 1 lowers it more.
WHITENING_EXPONENTS = (0.0, 0.1, -0.1, 0.2, -0.2, 0.3, 0.4, 0.5)
WHITENED_VARIANCE = 0.9  # A fraction of the total variance. The axes that hold the rest are noise, and share one gain.
MIN_CALIBRATION_VECTORS = 64
MAX_CALIBRATION_VECTORS = 1_000
TIE_TOLERANCE = 1e-3  # Squared distance. Vectors are stored as float16.
ARRAY_PREFIX = "alignment:"


class Alignment(NamedTuple):
    """Scale each axis by its gain, append zeros up to the output dimension, and rotate."""

    gains: Vectors
    """(input dimension,), or empty if the axes and the vectors' norms are unchanged."""
    basis: Vectors
    """(rank, output dimension), orthonormal rows: the subspace that is rotated."""
    rotation: Vectors
    """(rank, rank), orthogonal."""

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray]) -> Self | None:
        """Return the alignment among a projection's `arrays`, or None if it has none."""
        names = [ARRAY_PREFIX + field for field in cls._fields]
        return cls(*(arrays[name] for name in names)) if names[0] in arrays else None

    def to_arrays(self) -> dict[str, NDArray]:
        return {ARRAY_PREFIX + field: array for field, array in self._asdict().items()}

    @property
    def dimension(self) -> int:
        return self.basis.shape[1]

    def transform(self, vectors: Vectors) -> Vectors:
        """Map `vectors` (image_count, input dimension) to (image_count, output dimension)."""
        padded = _pad_columns(_apply_gains(vectors, self.gains), self.dimension)
        coordinates = padded @ self.basis.T
        return padded + (coordinates @ self.rotation - coordinates) @ self.basis


def fit_alignment(vectors: Vectors, targets: Vectors, gains: Vectors | None = None) -> Alignment:
    """Solve the orthogonal Procrustes problem that takes each row of `vectors` nearest to its row of `targets`.

    `targets` may have more columns than `vectors`, and both may have no rows. `gains` come from `fit_gains`.
    The rotation changes no distance between transformed vectors.
    """
    gains = np.empty(0, np.float32) if gains is None else gains
    dimension = targets.shape[1]
    sources = _pad_columns(_apply_gains(vectors, gains), dimension)
    if 2 * len(targets) < dimension:  # The rows span only a subspace, so only that subspace is rotated.
        basis = np.linalg.qr(np.concatenate([sources, targets]).T)[0].T
    else:
        basis = np.eye(dimension, dtype=np.float32)
    left, _, right = np.linalg.svd(((sources @ basis.T).T @ (targets @ basis.T)).astype(np.float64))
    return Alignment(gains, basis, (left @ right).astype(np.float32))


def fit_gains(variances: Vectors, vectors: Vectors, targets: Vectors) -> Vectors | None:
    """Return the per-axis gains that give `vectors` the nearest-pair distances of `targets`.

    `vectors` are L2-normalized, and `targets` are the same images' embeddings under the previous model. `variances` is
    the variance of each axis over the fitted sample. Return None if no gains are needed, or if there are too few rows.
    """
    if len(targets) < MIN_CALIBRATION_VECTORS or not variances.any():
        return None
    vectors = vectors[:MAX_CALIBRATION_VECTORS]
    expected_distances = _compute_nearest_pair_distances(targets[:MAX_CALIBRATION_VECTORS])
    sorted_variances = np.sort(variances)[::-1]
    variance_floor = sorted_variances[
        np.searchsorted(np.cumsum(sorted_variances), WHITENED_VARIANCE * sorted_variances.sum())
    ]

    def compute_gains(exponent: float) -> Vectors:
        return (variances.clip(variance_floor) / variance_floor) ** np.float32(-exponent / 2)

    def measure_error(exponent: float) -> float:
        distances = _compute_nearest_pair_distances(_apply_gains(vectors, compute_gains(exponent)))
        return float(np.square(distances - expected_distances).sum())

    best_exponent = min(WHITENING_EXPONENTS, key=measure_error)
    return compute_gains(best_exponent) if best_exponent else None


def measure_self_retrieval(queries: Vectors, vectors: Vectors) -> float:
    """Return the fraction of `queries` whose nearest row of `vectors` is the row with the same index."""
    squared_distances = _compute_squared_distances(queries, vectors)
    return float((squared_distances.diagonal() <= squared_distances.min(axis=1) + TIE_TOLERANCE).mean())


def _compute_nearest_pair_distances(vectors: Vectors) -> Vectors:
    """Return the 2n smallest distances among n `vectors`, ascending: the range in which users set thresholds."""
    vector_count = len(vectors)
    pair_distances = _compute_squared_distances(vectors, vectors)[~np.tri(vector_count, dtype=bool)]
    return np.sqrt(np.sort(np.partition(pair_distances, 2 * vector_count)[: 2 * vector_count]).clip(0))


def _compute_squared_distances(left: Vectors, right: Vectors) -> Vectors:
    return np.square(left).sum(axis=1)[:, None] + np.square(right).sum(axis=1) - 2 * left @ right.T


def _apply_gains(vectors: Vectors, gains: Vectors) -> Vectors:
    return normalize_rows(vectors * gains) if len(gains) else vectors


def _pad_columns(vectors: Vectors, dimension: int) -> Vectors:
    return np.pad(vectors, [(0, 0), (0, dimension - vectors.shape[1])])
