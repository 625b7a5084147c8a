"""`reproduce`: the experiments of the SIMPLE paper and of the feature fusion paper, on small synthetic datasets."""

import json

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from lookalike.cli import app
from lookalike.evaluation import load_dataset, reports
from lookalike.evaluation.experiments import extraction, tables
from lookalike.evaluation.experiments.extraction import DecodedDataset
from lookalike.evaluation.experiments.measurements import filter_measurements, list_setting_values
from lookalike.evaluation.fusion_paper import ALPHAS, reproduce_fusion
from lookalike.evaluation.simple_paper import Grid, reproduce_simple
from lookalike_core.errors import InvalidRequest
from lookalike_core.recipes import Recipe
from lookalike_vision.extractors.simple import PatchExtractor
from lookalike_vision.variants import VariantEncoder
from tests.support.image_factory import QUICK_RECIPE, create_photo, edit_image, encode_jpeg, write_photos
from tests.unit.fitting import fit_encoder

CPU = torch.device("cpu")
SMALL_GRID = {"samplers": ["random"], "words": [8, 16], "vlad_words": [8], "patches": 40, "side": 120}


@pytest.fixture(scope="module")
def holidays(tmp_path_factory):
    """Six groups of two images in the Holidays layout. The second image of the last group is corrupt."""
    directory = tmp_path_factory.mktemp("holidays")
    for group in range(6):
        (directory / f"100{group}00.jpg").write_bytes(encode_jpeg(create_photo(group)))
        (directory / f"100{group}01.jpg").write_bytes(
            encode_jpeg(edit_image(create_photo(group))) if group < 5 else b"not a JPEG"
        )
    return load_dataset(None, directory)


def test_variant_encoder_matches_worker_encoder():
    _, variants = Grid(["opponent_histogram"], weightings=["ltc"], **SMALL_GRID).create_block_groups()
    images = [np.array(create_photo(seed)) for seed in range(4)]
    variant_encoder = VariantEncoder(variants, CPU)
    variant_encoder.fit_vocabularies(images)

    recipe = Recipe(blocks={block.key: block for block in variants})
    assert variant_encoder.encode_variants(iter(images)) == fit_encoder(recipe, images).encode_images(images)


def test_reproduce_simple_describes_each_image_once_per_descriptor(holidays, tmp_path, monkeypatch):
    calls, describe = [], PatchExtractor.describe_keypoints
    monkeypatch.setattr(
        PatchExtractor, "describe_keypoints", lambda *arguments: calls.append(1) or describe(*arguments)
    )
    write_photos(tmp_path, range(100, 103))
    (tmp_path / "corrupt.jpg").write_bytes(b"not a JPEG")
    measurements = list(reproduce_simple([holidays], Grid(["opponent_histogram", "orb"], **SMALL_GRID), tmp_path))

    assert len(calls) == 3 + 11  # The readable training images, and the readable images of the dataset.
    # One global descriptor, and for each local descriptor 2 vocabulary sizes × 8 weightings and 2 VLAD variants.
    assert len(measurements) == 1 + 2 * (2 * 8 + 2)
    assert {measurement.images for measurement in measurements} == {11}
    assert filter_measurements(measurements, descriptor="opponent_histogram", aggregator="vlad")[0].map == 1
    assert [row[:2] for row in tables.build_simple_summary(measurements)[0].rows] == [
        ["opponent_histogram", "random"],
        ["orb", "orb"],
    ]


def test_reproduce_fusion_runs_each_experiment(holidays):
    messages = []
    measurements = list(reproduce_fusion([holidays], QUICK_RECIPE, on_message=messages.append))
    assert list_setting_values(filter_measurements(measurements, experiment="fusion"), "blocks") == [
        "texture",
        "colour",
        "texture + colour",
    ]
    assert list_setting_values(filter_measurements(measurements, experiment="vlad"), "aggregator") == [
        "vlad",
        "weighted_vlad",
    ]
    assert list_setting_values(filter_measurements(measurements, experiment="alpha"), "alpha") == list(ALPHAS)
    assert filter_measurements(measurements, blocks="texture + colour", reduction="full")[0].map == 1
    assert any("100501.jpg" in message for message in messages)
    assert "0.770 / 0.795" in reports.fusion_report(measurements)  # The published scores of texture + colour.


def test_pixels_beyond_cache_limit_are_decoded_again(holidays, monkeypatch):
    views = holidays.views[:5]
    expected = list(map(DecodedDataset(holidays, 160).load_pixels, views))
    monkeypatch.setattr(extraction, "MAX_CACHED_PIXEL_BYTES", 2 * expected[0].nbytes)
    decoded = DecodedDataset(holidays, 160)
    is_cached = [decoded.load_pixels(view) is decoded.load_pixels(view) for view in views]
    assert is_cached == [True, True, False, False, False]
    assert all(map(np.array_equal, map(decoded.load_pixels, views), expected))


def test_reproduce_command_prints_json_line_per_combination(holidays, tmp_path):
    grid = "--descriptors opponent_histogram --samplers random --words 8 --weightings nnc,ltc --vlad-words= --json"
    arguments = ["reproduce", "simple", f"holidays={holidays.location}", *grid.split(), "--html", f"{tmp_path}/r.html"]
    lines = map(json.loads, CliRunner().invoke(app, arguments, catch_exceptions=False).stdout.splitlines())
    assert [(line["words"], line["weighting"]) for line in lines] == [(None, None), (8, "nnc"), (8, "ltc")]
    assert (tmp_path / "r.html").read_text().count("data:image/png") == 2


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"descriptors": ["ced"]}, "no descriptor 'ced'"),
        ({"words": ["many"]}, "'many' for words"),
        ({"weightings": ["xyz"]}, "'xyz' for weighting"),
        ({"samplers": ["grid"]}, "'grid' for sampler"),
        ({"side": 0}, "0 for side"),
        ({"words": [], "vlad_words": []}, "grid is empty"),
    ],
)
def test_invalid_grid_is_rejected(grid, message):
    with pytest.raises(InvalidRequest, match=message):
        Grid(**grid).create_block_groups()
