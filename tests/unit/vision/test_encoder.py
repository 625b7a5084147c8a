import re
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ImageOps

from lookalike_core.block_config import GlobalBlock, LocalBlock, NetworkBlock
from lookalike_core.recipes import Recipe, Reduction, list_preset_names, load_preset
from lookalike_vision.encoder import Encoder
from lookalike_vision.extractors.registry import get_cached_extractor
from lookalike_vision.reduction.projection import Projector
from tests.support.image_factory import QUICK_RECIPE, create_photo, edit_image
from tests.unit.fitting import fit_encoder

CPU = torch.device("cpu")
TEXTURE_KEY, COLOR_KEY = QUICK_RECIPE.blocks["texture"].key, QUICK_RECIPE.blocks["colour"].key


@pytest.fixture(scope="module")
def images():
    return [np.asarray(create_photo(seed, (240, 180) if seed % 3 else (120, 200))) for seed in range(12)]


def create_recipe_variant(**texture_settings):
    blocks = {**QUICK_RECIPE.blocks, "texture": QUICK_RECIPE.blocks["texture"].model_copy(update=texture_settings)}
    return QUICK_RECIPE.model_copy(update={"blocks": blocks})


def test_sampled_descriptors_do_not_depend_on_other_images(images):
    encoder = Encoder(QUICK_RECIPE, {}, CPU)
    (sample,) = encoder.sample_descriptors(images[3:4], [TEXTURE_KEY])[TEXTURE_KEY]
    assert (sample.dtype, sample.shape) == (np.float16, (96, 64))
    np.testing.assert_array_equal(encoder.sample_descriptors(images, [TEXTURE_KEY])[TEXTURE_KEY][3], sample)


def test_concurrent_encoding_matches_sequential_encoding(images):
    encoder = fit_encoder(load_preset("default"), images)
    with ThreadPoolExecutor(4) as pool:
        concurrent_results = list(pool.map(lambda pixels: encoder.encode_images([pixels]), images))
    assert concurrent_results == [encoder.encode_images([pixels]) for pixels in images]


def test_mixed_size_images_keep_order_after_out_of_memory_error(images, monkeypatch):
    encoder = fit_encoder(QUICK_RECIPE, images)
    expected = [encoder.encode_images([pixels])[COLOR_KEY][0] for pixels in images]
    extractor = get_cached_extractor(QUICK_RECIPE.blocks["colour"], CPU)
    extract_descriptors = extractor.extract_descriptors

    def fail_large_batches(batch):
        if len(batch) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return extract_descriptors(batch)

    monkeypatch.setattr(extractor, "batch_size", 8)
    monkeypatch.setattr(extractor, "extract_descriptors", fail_large_batches)
    assert encoder.encode_images(images, [COLOR_KEY]) == {COLOR_KEY: expected}


def test_batch_size_recovers_after_out_of_memory_error(images, monkeypatch):
    encoder = fit_encoder(QUICK_RECIPE, images)
    extractor = get_cached_extractor(QUICK_RECIPE.blocks["colour"], CPU)
    extract_descriptors, batch_sizes = extractor.extract_descriptors, []

    def fail_first_call(batch):
        batch_sizes.append(len(batch))
        if len(batch_sizes) == 1:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return extract_descriptors(batch)

    monkeypatch.setattr(extractor, "batch_size", 8)
    monkeypatch.setattr(extractor, "extract_descriptors", fail_first_call)
    assert encoder.encode_images(images[1:2] * 8, [COLOR_KEY]) == encoder.encode_images(images[1:2] * 8, [COLOR_KEY])
    assert batch_sizes == [8, 4, 4, 8]


def test_fingerprints_depend_only_on_extraction_settings(images):
    encoder = fit_encoder(QUICK_RECIPE, images)
    vocabularies, fingerprints = encoder.vocabularies, encoder.fingerprints
    assert all(-(2**63) <= value < 2**63 for value in fingerprints.values())

    reweighted = Encoder(create_recipe_variant(alpha=0.2, weight=5, pca="whitened"), vocabularies, CPU)
    assert reweighted.fingerprints == fingerprints
    assert reweighted.encode_images(images[:2]) == encoder.encode_images(images[:2])

    refitted = Encoder(QUICK_RECIPE, {**vocabularies, TEXTURE_KEY: vocabularies[TEXTURE_KEY][::-1]}, CPU).fingerprints
    assert refitted[COLOR_KEY] == fingerprints[COLOR_KEY]
    assert refitted[TEXTURE_KEY] != fingerprints[TEXTURE_KEY]
    assert Encoder(create_recipe_variant(side=100), vocabularies, CPU).fingerprints == {
        COLOR_KEY: fingerprints[COLOR_KEY]
    }


@pytest.mark.parametrize("preset", ["default", "fast"])
def test_preset_retrieves_edited_copies_among_degenerate_images(preset, images):
    recipe = load_preset(preset)
    degenerate_images = [np.zeros((1, 1, 3), np.uint8), np.full((40, 900, 3), 255, np.uint8)]
    encoder = fit_encoder(recipe, images + degenerate_images)
    blocks = encoder.encode_images(images + degenerate_images)
    projector = Projector.fit(recipe, blocks)
    original = create_photo(1)
    copies = [edit_image(original), ImageOps.mirror(original), original.rotate(90, expand=True), original.reduce(2)]
    queries = projector.transform(encoder.encode_images([np.asarray(copy) for copy in copies]))
    vectors = projector.transform(blocks)

    assert (queries @ vectors.T).argmax(1).tolist() == [1] * len(copies)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-4)
    bytes_per_image = sum(len(serialized_blocks[0]) for serialized_blocks in blocks.values())
    assert bytes_per_image <= 5800


def test_manual_documents_all_presets_and_fields_with_valid_recipes():
    manual = (Path(__file__).parents[3] / "docs/recipes.md").read_text()
    fields = [name for model in (LocalBlock, GlobalBlock, NetworkBlock, Reduction) for name in model.model_fields]
    assert [name for name in list_preset_names() + fields if f"`{name}`" not in manual] == []
    recipes = [Recipe.model_validate(tomllib.loads(text)) for text in re.findall(r"```toml\n(.*?)```", manual, re.S)]
    assert recipes[0] == load_preset("default")
