"""Conversion and averaging of vectors in pgvector's text format. NumPy is imported only when it is needed."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from lookalike.search.types import Vector

if TYPE_CHECKING:
    from numpy.typing import NDArray


def format_vector(values: "NDArray") -> Vector:
    """Return `values` (dimension,) as text, rounded to half precision like a stored vector."""
    return "[" + ",".join(f"{value:.5g}" for value in values.astype("float16").tolist()) + "]"


def parse_vector(vector: Vector) -> "NDArray":
    import numpy as np

    return np.array(json.loads(vector))


def average_vectors(vectors: Sequence[Vector]) -> Vector:
    """Return the mean of `vectors`, rescaled to their mean norm so that distances from it stay comparable."""
    if len(vectors) == 1:
        return vectors[0]
    import numpy as np

    rows = np.array([parse_vector(vector) for vector in vectors])
    centroid = rows.mean(axis=0)
    return format_vector(centroid * (np.linalg.norm(rows, axis=1).mean() / (np.linalg.norm(centroid) or 1)))
