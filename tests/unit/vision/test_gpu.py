"""Tests that require a CUDA GPU."""

import numpy as np
import pytest
import torch

from lookalike_core.errors import InvalidRequest
from lookalike_core.recipes import load_preset
from lookalike_vision.backends.devices import probe_device
from lookalike_vision.encoder import Encoder
from lookalike_vision.reduction.projection import Projector
from tests.support.image_factory import create_photo
from tests.unit.fitting import fit_encoder

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

CPU, GPU = torch.device("cpu"), torch.device("cuda")
SIZES = [(320, 240), (320, 240), (240, 320), (500, 333), (200, 150)]


@pytest.fixture(scope="module")
def images():
    return [np.asarray(create_photo(seed, SIZES[seed % len(SIZES)])) for seed in range(120)]


def fit_model_on_gpu(preset, images):
    recipe = load_preset(preset)
    encoder = fit_encoder(recipe, images, GPU)
    return recipe, encoder, Projector.fit(recipe, encoder.encode_images(images))


def compute_cosines(projector, left, right):
    return (projector.transform(left) * projector.transform(right)).sum(1)


@pytest.mark.parametrize("preset", ["default", "fast", "accurate", "simple"])
def test_gpu_and_cpu_embeddings_agree(preset, images):
    recipe, encoder, projector = fit_model_on_gpu(preset, images[:60])
    queries = images[50:70]
    cpu_encoder = Encoder(recipe, encoder.vocabularies, CPU)
    assert cpu_encoder.fingerprints == encoder.fingerprints
    assert compute_cosines(projector, encoder.encode_images(queries), cpu_encoder.encode_images(queries)).min() >= 0.99


def test_images_without_descriptors_yield_finite_vectors(images):
    _, encoder, projector = fit_model_on_gpu("default", images[:20])
    degenerate_images = [
        np.zeros((1, 1, 3), np.uint8),
        np.full((2, 639, 3), 255, np.uint8),
        np.zeros((240, 320, 3), np.uint8),
    ]
    assert np.isfinite(projector.transform(encoder.encode_images(degenerate_images))).all()
    assert not any(encoder.encode_images([]).values())


def test_batch_size_is_halved_when_gpu_memory_is_exhausted(images):
    _, encoder, projector = fit_model_on_gpu("default", images)
    expected = encoder.encode_images(images)
    initial_error_count = torch.cuda.memory_stats()["num_ooms"]

    torch.cuda.empty_cache()
    limit_bytes = torch.cuda.memory_reserved() + (100 << 20)
    torch.cuda.set_per_process_memory_fraction(limit_bytes / torch.cuda.mem_get_info()[1])
    try:
        actual = encoder.encode_images(images)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > initial_error_count
    assert compute_cosines(projector, actual, expected).min() >= 0.999


def test_auto_selects_gpu_and_invalid_index_raises():
    info = probe_device("auto")
    assert (info.name, info.fallback_reason) == ("cuda", None)
    assert info.free_bytes > 0
    with pytest.raises(InvalidRequest, match=f"device index on this machine is {torch.cuda.device_count() - 1}"):
        probe_device("cuda:99")
