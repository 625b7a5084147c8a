"""The same file and settings give the same blocks for as long as FEATURE_VERSION stays the same.

If the blocks change on purpose, increment FEATURE_VERSION, delete the old file under `reference_blocks/`, and run
`python -m tests.unit.vision.test_reference_blocks`. That command only adds missing references.
"""

from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from lookalike_core.block_config import LocalBlock, NetworkBlock
from lookalike_core.feature_version import FEATURE_VERSION
from lookalike_core.recipes import Recipe, load_preset
from lookalike_vision.backends.devices import get_fastest_dtype
from lookalike_vision.backends.onednn import get_max_int8_weight, is_onednn_usable
from lookalike_vision.decoding import decode
from lookalike_vision.encoder import Encoder
from lookalike_vision.reduction.block_serialization import deserialize_counts, deserialize_powers, is_bag_of_words
from synthetic.format_samples import VARIANTS, encode_image, make_logo, make_photo
from tests.support.image_factory import create_photo, encode_jpeg
from tests.unit.fitting import CPU, fit_encoder
from tests.unit.vision.blocks import BLOCKS

REFERENCE_FILE = Path(__file__).with_name("reference_blocks") / f"version-{FEATURE_VERSION}.npz"
FAILURE_MESSAGE = "The features have changed. Revert the change, or increment FEATURE_VERSION (see the docstring)."
MIN_COSINE = 0.9995  # A different int8 calibration lowers the cosine to about 0.997, which must fail.
MIN_KEYPOINT_COSINE = 0.98  # Whether OpenCV detects a borderline keypoint depends on the CPU's rounding.

ENCODED_BLOCKS = {
    name: block.model_copy(update={"words": 4}) if isinstance(block, LocalBlock) else block
    for name, block in {
        **BLOCKS,
        **{f"default-{name}": block for name, block in load_preset("default").blocks.items()},
        "vlad": LocalBlock(sampler="dense", descriptor="surf", aggregator="vlad"),
        "bovw": LocalBlock(sampler="dense", descriptor="surf", aggregator="bovw"),
    }.items()
}
FILE_FACTORIES = {name: lambda encode=encode: encode(make_photo()) for name, encode in VARIANTS.items()}
FILE_FACTORIES["white-logo.png"] = lambda: encode_image(make_logo("A", "white"), "PNG")


def get_reference_name(name):
    """Return the reference key of block `name`. A network has a key per instruction set, since rounding differs."""
    if not isinstance(ENCODED_BLOCKS[name], NetworkBlock):
        return name
    int8_variant = f"int8-{get_max_int8_weight()}" if is_onednn_usable(CPU) else "no-int8"
    return f"{name}/{torch.backends.cpu.get_cpu_capability()}-{get_fastest_dtype(CPU)}-{int8_variant}"


def decode_photo():
    return decode(encode_jpeg(create_photo(1, (800, 600))), 320).pixels


def fit_block_vocabulary(name):
    block = ENCODED_BLOCKS[name]
    return fit_encoder(Recipe(blocks={"only": block}), [decode_photo()]).vocabularies.get(block.key, np.empty(0))


def encode_block(name, vocabulary):
    block = ENCODED_BLOCKS[name]
    encoder = Encoder(Recipe(blocks={"only": block}), {block.key: vocabulary} if len(vocabulary) else {}, CPU)
    serialized_blocks = encoder.encode_images([decode_photo()])[block.key]
    if is_bag_of_words(block):
        return deserialize_counts(serialized_blocks)[0]
    return deserialize_powers(block.model_copy(update={"alpha": 1}), serialized_blocks)[0]


def decode_thumbnail(name):
    return cv2.resize(decode(FILE_FACTORIES[name](), 96).pixels, (6, 4), interpolation=cv2.INTER_AREA)


@pytest.fixture(scope="module")
def references():
    with np.load(REFERENCE_FILE) as npz_file:
        return dict(npz_file)


@pytest.mark.parametrize("name", ENCODED_BLOCKS)
def test_block_matches_reference(references, name):
    block, expected = ENCODED_BLOCKS[name], references.get(f"block/{get_reference_name(name)}")
    if expected is None and isinstance(block, NetworkBlock):
        pytest.skip(f"{REFERENCE_FILE.name} has no reference for {get_reference_name(name)}")
    actual = encode_block(name, references[f"vocabulary/{name}"])
    has_keypoints = getattr(block, "sampler", None) in ("sift", "orb", "brisk", "surf")
    cosine = torch.cosine_similarity(torch.tensor(actual), torch.tensor(expected).float(), dim=0)
    assert cosine > (MIN_KEYPOINT_COSINE if has_keypoints else MIN_COSINE), FAILURE_MESSAGE


@pytest.mark.parametrize("name", FILE_FACTORIES)
def test_decoded_file_matches_reference(references, name):
    assert np.abs(decode_thumbnail(name) - references[f"pixels/{name}"].astype(int)).max() <= 3, FAILURE_MESSAGE


@pytest.mark.parametrize("name", ENCODED_BLOCKS)
def test_feature_version_changes_fingerprint(references, name):
    block, vocabulary = ENCODED_BLOCKS[name], references[f"vocabulary/{name}"]
    arguments = Recipe(blocks={"only": block}), {block.key: vocabulary} if len(vocabulary) else {}, CPU
    assert Encoder(*arguments).fingerprints != Encoder(*arguments, feature_version=1).fingerprints


def add_missing_references():
    references = dict(np.load(REFERENCE_FILE)) if REFERENCE_FILE.exists() else {}
    for name in ENCODED_BLOCKS:
        vocabulary = references.setdefault(f"vocabulary/{name}", fit_block_vocabulary(name))
        references.setdefault(f"block/{get_reference_name(name)}", encode_block(name, vocabulary).astype(np.float16))
    for name in FILE_FACTORIES:
        references.setdefault(f"pixels/{name}", decode_thumbnail(name))
    REFERENCE_FILE.parent.mkdir(exist_ok=True)
    np.savez_compressed(REFERENCE_FILE, **references)


if __name__ == "__main__":
    add_missing_references()
