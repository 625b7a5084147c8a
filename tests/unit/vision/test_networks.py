import os
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file

from lookalike_core.block_config import NetworkBlock
from lookalike_core.errors import InvalidRequest, RecipeError
from lookalike_core.recipes import load_preset
from lookalike_vision.backends import linear_layers
from lookalike_vision.backends.devices import choose_device
from lookalike_vision.backends.onednn import NO_PRIVATE_OPS_VARIABLE, is_onednn_usable
from lookalike_vision.batching import stack_images
from lookalike_vision.decoding import decode
from lookalike_vision.extractors.dinov2 import PIXEL_MEAN, PIXEL_STD, Transformer
from lookalike_vision.extractors.registry import NETWORK_EXTRACTORS, load_extractor
from tests.support.image_factory import create_photo
from tests.support.shared_data import get_shared_path

CPU = torch.device("cpu")
IMAGE_SIZE = 154


def compute_timm_features(extractor, images):
    name, overlay = extractor.block.network, {"file": str(extractor.weights_path)}
    reference = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, img_size=IMAGE_SIZE).eval()
    return reference(((images / 255 - torch.tensor(PIXEL_MEAN)) / torch.tensor(PIXEL_STD)).permute(0, 3, 1, 2))


@pytest.mark.parametrize("name", NETWORK_EXTRACTORS)
@torch.inference_mode()
def test_dinov2_matches_timm(name, monkeypatch):
    images = torch.from_numpy(np.array([create_photo(seed, (IMAGE_SIZE, IMAGE_SIZE)) for seed in range(6)]))
    extractor = load_extractor(NetworkBlock(network=name, side=IMAGE_SIZE), CPU)
    expected = compute_timm_features(extractor, images)

    assert torch.cosine_similarity(extractor.extract_descriptors(images)[:, 0], expected).mean() > 0.98
    monkeypatch.setattr(linear_layers, "get_fastest_dtype", lambda _: torch.float32)
    np.testing.assert_allclose(Transformer(load_file(extractor.weights_path), CPU)(images)[:, 0], expected, atol=0.01)


@pytest.mark.skipif(not is_onednn_usable(CPU), reason="the int8 network requires oneDNN's private operators")
@pytest.mark.parametrize("name", NETWORK_EXTRACTORS)
@torch.inference_mode()
def test_int8_network_matches_float_network_on_real_photos(name):
    paths = sorted(get_shared_path("data/holidays").glob("*.jpg"))[::20]
    images = torch.from_numpy(
        stack_images([decode(path.read_bytes(), IMAGE_SIZE).pixels for path in paths], (IMAGE_SIZE, IMAGE_SIZE))
    )
    extractor = load_extractor(NetworkBlock(network=name, side=IMAGE_SIZE), CPU)
    float_features = Transformer(load_file(extractor.weights_path), CPU)(images)
    assert isinstance(extractor.network.layers[1].linears["qkv"], linear_layers.QuantizedLinear)
    assert torch.cosine_similarity(extractor.extract_descriptors(images), float_features, dim=2).mean() > 0.985


@torch.inference_mode()
def test_network_without_private_operators_matches_timm_on_real_photos(monkeypatch, request):
    monkeypatch.setenv(NO_PRIVATE_OPS_VARIABLE, "1")
    is_onednn_usable.cache_clear()
    request.addfinalizer(is_onednn_usable.cache_clear)
    paths = sorted(get_shared_path("data/holidays").glob("*.jpg"))[::80]
    images = torch.from_numpy(
        stack_images([decode(path.read_bytes(), IMAGE_SIZE).pixels for path in paths], (IMAGE_SIZE, IMAGE_SIZE))
    )
    extractor = load_extractor(load_preset("default").blocks["deep"], CPU)
    np.testing.assert_allclose(
        extractor.extract_descriptors(images)[:, 0], compute_timm_features(extractor, images), atol=0.01
    )


@torch.inference_mode()
def test_calibration_records_input_of_each_linear_layer():
    extractor = load_extractor(NetworkBlock(network=next(iter(NETWORK_EXTRACTORS)), side=IMAGE_SIZE), CPU)
    layer = Transformer(load_file(extractor.weights_path), CPU).layers[3]
    tokens, recorded_inputs = torch.randn(2, 9, extractor.dimension, generator=torch.Generator().manual_seed(0)), {}
    layer(tokens.clone(), recorded_inputs)
    assert torch.equal(recorded_inputs["qkv"], tokens)
    assert torch.equal(layer.linears["expansion"](recorded_inputs["expansion"]), recorded_inputs["contraction"])


def test_default_preset_imports_no_slow_library_and_runs_without_avx512():
    """Without VNNI instructions, int8 products overflow unless the weights are limited to 7 bits."""
    script = """
import sys, numpy as np, torch
from safetensors.torch import load_file
from lookalike_core.recipes import load_preset
from lookalike_vision.encoder import Encoder
from lookalike_vision.extractors.dinov2 import Transformer
from lookalike_vision.extractors.registry import get_cached_extractor
from tests.support.image_factory import create_photo

recipe, cpu = load_preset("default"), torch.device("cpu")
assert Encoder(recipe, {}, cpu).weight_hashes
extractor = get_cached_extractor(recipe.blocks["deep"], cpu)
images = torch.from_numpy(np.array([create_photo(seed, (154, 154)) for seed in range(4)]))
float_features = Transformer(load_file(extractor.weights_path), cpu)(images)
print(float(torch.cosine_similarity(extractor.extract_descriptors(images), float_features, dim=2).mean()))
print(*{"timm", "torchvision", "sklearn"} & sys.modules.keys())
"""
    avx2_environment = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "OMP_NUM_THREADS": "1"}
    process = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | avx2_environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    cosine, *slow_modules = process.stdout.split()
    assert float(cosine) > 0.98
    assert not slow_modules


@pytest.mark.parametrize("name", ["no_such_network", "resnet50.no_such_tag", "hf-hub:someone/something"])
def test_unknown_network_raises_recipe_error(name):
    with pytest.raises(RecipeError, match="timm has no pretrained network"):
        load_extractor(NetworkBlock(network=name), CPU)


@pytest.mark.parametrize("name", ["gpu", "cuda:99"])
def test_unavailable_device_error_names_device(name):
    with pytest.raises(InvalidRequest, match=f"Can't use the device '{name}'"):
        choose_device(name)
