"""The encoder's GPU code path, run on the CPU and on PyTorch's meta device."""

import numpy as np
import pytest
import torch

from lookalike_core.recipes import load_preset
from lookalike_vision import encoder as encoder_module
from lookalike_vision.batching import copy_images_to_device, stack_images
from lookalike_vision.encoder import Encoder
from lookalike_vision.extractors.registry import get_cached_extractor
from lookalike_vision.reduction.projection import Projector
from tests.support.image_factory import QUICK_RECIPE, create_photo
from tests.unit.fitting import fit_encoder

CPU = torch.device("cpu")
SIZES = [(240, 180), (154, 154), (90, 200)]


@pytest.fixture(scope="module")
def images():
    return [np.asarray(create_photo(seed, SIZES[seed % 3])) for seed in range(9)]


@pytest.fixture(scope="module")
def encoder(images):
    return fit_encoder(QUICK_RECIPE, images)


def test_upload_preserves_pixels_of_noncontiguous_arrays(images):
    strided_images = [images[0][::-1], images[1].transpose(1, 0, 2), images[2][5:6, 7:8]]
    for device_image, pixels in zip(copy_images_to_device(strided_images, CPU), strided_images, strict=True):
        np.testing.assert_array_equal(device_image, pixels)


def test_uploaded_images_are_resized_like_arrays_in_order(images):
    expected, batch = stack_images(images, (154, 154)), stack_images(copy_images_to_device(images, CPU), (154, 154))
    assert batch.dtype == torch.uint8 and batch.is_contiguous()
    assert (batch.numpy() != expected).mean() < 0.02


@pytest.mark.parametrize("preset", ["default", "fast"])
def test_blocks_are_computed_without_device_synchronization(preset, images):
    """The meta device holds no values, so any operation that would synchronize with a GPU raises."""
    recipe, meta_device = load_preset(preset), torch.device("meta")
    dimensions = {
        key: get_cached_extractor(recipe.blocks_by_key[key], meta_device).dimension for key in recipe.vocabulary_keys
    }
    vocabularies = {
        key: np.zeros((recipe.blocks_by_key[key].words, dimension)) for key, dimension in dimensions.items()
    }
    encoder = Encoder(recipe, vocabularies, meta_device)
    for key in recipe.blocks_by_key:
        extractor = get_cached_extractor(recipe.blocks_by_key[key], meta_device)
        batch = stack_images(copy_images_to_device(images, meta_device), extractor.get_input_size(320, 240))
        assert extractor.batch_size > 1
        assert encoder._aggregate_descriptors(key, extractor.extract_descriptors(batch)).is_meta


def test_gpu_path_matches_cpu_path(images, encoder, monkeypatch):
    monkeypatch.setattr(encoder_module, "synchronize_stream", lambda _: None)
    expected = encoder.encode_images(images)
    projector = Projector.fit(QUICK_RECIPE, expected)
    actual = encoder._encode_on_gpu(images, list(expected))
    assert (projector.transform(actual) * projector.transform(expected)).sum(1).min() >= 0.99


def test_gpu_path_returns_nothing_when_upload_runs_out_of_memory(images, encoder, monkeypatch):
    def raise_out_of_memory(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(encoder_module, "copy_images_to_device", raise_out_of_memory)
    assert encoder._encode_on_gpu(images, list(QUICK_RECIPE.blocks_by_key)) == {}
