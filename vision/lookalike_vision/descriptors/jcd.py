"""The Joint Composite Descriptor (JCD): CEDD and FCTH, with their common textures averaged."""

import numpy as np
from numpy.typing import NDArray

from lookalike_vision.descriptors.base import Rectangles
from lookalike_vision.descriptors.cedd import compute_cedd
from lookalike_vision.descriptors.fcth import compute_fcth
from lookalike_vision.image_types import Pixels


def compute_jcd(pixels: Pixels, patches: Rectangles) -> NDArray:
    edges = compute_cedd(pixels, patches).swapaxes(0, 1)
    no_edge, non_directional, horizontal, vertical, diagonal_45, diagonal_135 = edges
    textures = compute_fcth(pixels, patches).swapaxes(0, 1)
    low_energy, horizontal_energy, vertical_energy, both_energies = textures[:4] + textures[4:]
    return np.hstack(
        [
            (low_energy + no_edge) / 2,
            (horizontal_energy + horizontal) / 2,
            diagonal_45,
            (vertical_energy + vertical) / 2,
            diagonal_135,
            both_energies,
            non_directional,
        ]
    )
