"""Color Names (van de Weijer et al.): each pixel's probabilities of eleven color terms, averaged over patches."""

import hashlib
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from lookalike_core.block_config import LocalBlock
from lookalike_core.errors import ModelUnavailable, RecipeError
from lookalike_vision.extractors.base import Extractor

COLOR_NAMES = ("black", "blue", "brown", "grey", "green", "orange", "pink", "purple", "red", "white", "yellow")
BINS_PER_CHANNEL = 32  # A color's table row is R//8 + 32 · (G//8) + 1024 · (B//8).
PATCH_SIZE = 4  # In pixels, as in Wang et al.
TEMPERATURE = 14.0  # In Lab units. Values from 9 to 18 score the same as the published table.


class ColorNames(Extractor[LocalBlock]):
    dimension = len(COLOR_NAMES)

    def __init__(self, block: LocalBlock, device: torch.device) -> None:
        super().__init__(block, device)
        table = read_table(Path(block.table).expanduser()) if block.table else build_survey_table()
        self.weights_hash = hashlib.sha256(table.tobytes()).hexdigest() if block.table else ""
        self.batch_size = 1 if device.type == "cpu" else 64  # One image's descriptors fit in the CPU cache.
        self.table = torch.from_numpy(table).to(device)

    def get_input_size(self, width: int, height: int) -> tuple[int, int]:
        """Enlarge the default size to at least one patch, so that even a single pixel has a descriptor."""
        width, height = super().get_input_size(width, height)
        return max(PATCH_SIZE, width), max(PATCH_SIZE, height)

    def extract_descriptors(self, images: Tensor) -> Tensor:
        red, green, blue = (images.to(self.device) >> 3).int().unbind(3)
        row_indices = red.add(green, alpha=BINS_PER_CHANNEL).add_(blue, alpha=BINS_PER_CHANNEL**2)
        patches = row_indices.unfold(1, PATCH_SIZE, PATCH_SIZE).unfold(2, PATCH_SIZE, PATCH_SIZE)
        sums = embedding_bag(patches.reshape(-1, PATCH_SIZE**2), self.table, mode="sum")
        return sums.view(len(images), -1, self.dimension).div_(PATCH_SIZE**2)


def build_survey_table() -> NDArray[np.float32]:
    """Return a table (32³, 11) from the public-domain XKCD color survey.

    Each row is a softmax of the distances to the survey's shades, summed by name. This favors names with many shades,
    so that pure white is mostly blue, but correcting that bias lowers retrieval accuracy.
    """
    from matplotlib.colors import XKCD_COLORS, to_rgb  # Slow to import.

    bin_centers = (np.indices((BINS_PER_CHANNEL,) * 3).reshape(3, -1)[::-1].T + 0.5) / BINS_PER_CHANNEL
    bin_colors = _convert_to_lab(bin_centers)
    affinities = []
    for name in COLOR_NAMES:
        shades = [to_rgb(code) for label, code in XKCD_COLORS.items() if label.replace(":", " ").split()[-1] == name]
        affinities.append(torch.cdist(bin_colors, _convert_to_lab(np.array(shades))).div_(-TEMPERATURE).exp_().sum(1))
    return normalize(torch.stack(affinities, dim=1), p=1, dim=1).numpy()


def read_table(path: Path) -> NDArray[np.float32]:
    """Return the table (32³, 11) in `path`, a MATLAB file in the format of the published `w2c.mat`."""
    from scipy.io import loadmat  # Slow to import.

    try:
        file = path.open("rb")
    except OSError as error:
        raise ModelUnavailable(
            f"Can't read the Color Names table {path}: {error.strerror}. Copy it to that path on every worker, "
            "or remove `table` from the recipe."
        ) from error
    shape = BINS_PER_CHANNEL**3, len(COLOR_NAMES)
    message = f"{path} is not a Color Names table. Use a w2c.mat with a {shape[0]} × {shape[1]} array named w2c."
    with file:
        try:
            table = np.ascontiguousarray(loadmat(file)["w2c"], np.float32)
        except Exception as error:  # SciPy's reader raises no specific exception for most malformed files.
            raise RecipeError(message) from error
    if table.shape != shape or not np.isfinite(table).all():
        raise RecipeError(message)
    return table


def _convert_to_lab(colors: NDArray) -> Tensor:
    return torch.from_numpy(cv2.cvtColor(np.ascontiguousarray(colors[None], np.float32), cv2.COLOR_RGB2Lab)[0])
