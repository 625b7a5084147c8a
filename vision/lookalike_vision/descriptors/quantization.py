"""The quantization tables of MPEG-7, CEDD and FCTH, and the lookup of the nearest level."""

import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

# In the table names, `scd` is Scalable Color, `ehd` is Edge Histogram and `ppm` is parts per million.
QUANTIZATION_TABLES = {
    name: np.array(rows) for name, rows in json.loads(Path(__file__).with_name("tables.json").read_text()).items()
}


def find_nearest_levels(values: NDArray, levels: NDArray) -> NDArray[np.uint8]:
    """Return the index of the nearest level for each of `values` (patch_count, type_count, bin_count).

    `levels` is (type_count, level_count), ascending. A tie selects the lower level.
    """
    indices = np.zeros(values.shape, np.uint8)
    for midpoints in (levels[:, :-1] + levels[:, 1:]).T / 2:
        indices += values > midpoints[:, None]
    return indices
