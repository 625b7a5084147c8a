"""The recipes and blocks that version 0.1.0 stored remain valid."""

import json
from pathlib import Path

import numpy as np

from lookalike_core.block_config import GlobalBlock
from lookalike_core.recipes import Recipe, is_same_recipe
from lookalike_vision.encoder import Encoder
from lookalike_vision.reduction.block_serialization import deserialize_powers
from tests.support.image_factory import create_photo, edit_image, write_photos

STORED_JSON = Path(__file__).with_name("default-0.1.0.json").read_text()
OLD_RECIPE = Recipe.from_stored(json.loads(STORED_JSON))


def test_old_recipe_keeps_block_keys_and_serialization():
    keys = {name: block.key for name, block in OLD_RECIPE.blocks.items()}
    assert keys == {"texture": "b9655a7aaaf93124", "colour": "5f6a3c5cb8541195", "deep": "e0187c197a65f935"}
    assert OLD_RECIPE.model_dump(mode="json", exclude_unset=True) == json.loads(STORED_JSON)
    assert is_same_recipe(OLD_RECIPE.model_dump(mode="json"), json.loads(STORED_JSON))
    values = deserialize_powers(OLD_RECIPE.blocks["deep"], [bytes([127, 0, 129, 64])])
    np.testing.assert_allclose(values, [[1, 0, -1, (64 / 127) ** 2]], atol=1e-6)


def test_old_blocks_keep_fingerprints():
    block = GlobalBlock(descriptor="cedd")
    assert Encoder(Recipe(blocks={"all": block}), {}, feature_version=1).fingerprints == {
        block.key: -7141221108005767847
    }


def test_collection_keeps_old_default_preset_until_refit(client, collection, tmp_path):
    def assert_searchable(dimension, *seeds):
        assert collection.status().length == dimension
        for seed in seeds:
            assert collection.search(edit_image(create_photo(seed)))[0].path == f"{tmp_path}/{seed:04}.jpg"

    write_photos(tmp_path, range(8))
    collection.index(tmp_path, recipe=OLD_RECIPE)
    client.sql("UPDATE lookalike.collections SET preset = 'default' WHERE name = %s", [collection.name])

    write_photos(tmp_path, [8])
    assert collection.index(tmp_path, preset="default").indexed == 1
    assert_searchable(256, 0, 8)
    collection.refit(preset="default").wait()
    assert_searchable(384, 0, 8)
