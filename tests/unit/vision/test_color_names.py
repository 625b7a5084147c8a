import numpy as np
import pytest
import torch
from scipy.io import savemat

from lookalike_core.block_config import LocalBlock
from lookalike_core.errors import ModelUnavailable, RecipeError
from lookalike_vision.extractors.color_names import COLOR_NAMES, ColorNames, build_survey_table, read_table
from tests.support.shared_data import get_shared_path

PROTOTYPE_COLORS = {
    "black": (5, 5, 5),
    "blue": (20, 60, 220),
    "brown": (110, 65, 20),
    "grey": (135, 135, 135),
    "green": (30, 170, 40),
    "orange": (250, 130, 10),
    "pink": (255, 140, 190),
    "purple": (125, 30, 155),
    "red": (220, 10, 10),
    "white": (255, 255, 255),
    "yellow": (255, 240, 20),
}


def create_extractor(table=None):
    return ColorNames(LocalBlock(sampler="dense", descriptor="color_names", table=table), torch.device("cpu"))


def test_each_name_is_most_probable_for_its_prototype_color():
    patches = torch.tensor(list(PROTOTYPE_COLORS.values()), dtype=torch.uint8)[:, None, None].expand(-1, 4, 4, -1)
    probabilities = create_extractor().extract_descriptors(patches)[:, 0]
    assert tuple(list(PROTOTYPE_COLORS)[index] for index in probabilities.argmax(0)) == COLOR_NAMES
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-5)


def test_descriptor_is_patch_mean_of_custom_table(tmp_path):
    rng = np.random.default_rng(0)
    table, pixels = rng.random((32**3, 11)), rng.integers(256, size=(9, 14, 3))
    savemat(tmp_path / "w2c.mat", {"w2c": table})
    extractor = create_extractor(str(tmp_path / "w2c.mat"))

    # The table has 32 bins per channel, and the red bin varies fastest.
    probabilities = table[pixels // 8 @ [1, 32, 1024]]
    expected = [probabilities[y : y + 4, x : x + 4].mean((0, 1)) for y in (0, 4) for x in (0, 4, 8)]
    np.testing.assert_allclose(extractor.extract_descriptors(torch.tensor(pixels[None]).byte())[0], expected, atol=1e-5)
    assert len(extractor.weights_hash) == 64


def test_survey_table_mostly_agrees_with_published_table():
    published_table = read_table(get_shared_path("data/colornames/w2c.mat"))
    assert (build_survey_table().argmax(1) == published_table.argmax(1)).mean() > 0.75


def test_missing_or_invalid_table_raises_error_with_remedy(tmp_path):
    path = tmp_path / "w2c.mat"
    with pytest.raises(ModelUnavailable, match="on every worker"):
        read_table(path)
    path.write_text("not MATLAB")
    with pytest.raises(RecipeError, match="not a Color Names table"):
        read_table(path)
    savemat(path, {"w2c": np.zeros((5, 11))})
    with pytest.raises(RecipeError, match="32768 × 11"):
        read_table(path)
