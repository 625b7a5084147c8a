import numpy as np

from lookalike_core.recipes import load_preset
from lookalike_vision.decoding import decode
from lookalike_vision.encoder import Encoder
from lookalike_vision.reduction.projection import Projector
from tests.support.shared_data import get_shared_path
from tests.unit.fitting import fit_encoder


def test_simple_preset_retrieves_other_views_without_network_weights():
    recipe = load_preset("simple")
    unfitted_encoder = Encoder(recipe, {})
    paths = sorted(get_shared_path("data/ukbench").glob("*.jpg"))[:120]
    images = [decode(path.read_bytes(), unfitted_encoder.max_size).pixels for path in paths]
    blocks = fit_encoder(recipe, images[::2]).encode_images(images)
    vectors = Projector.fit(recipe, blocks).transform(blocks)

    object_ids = np.arange(len(images)) // 4  # UKBench has four consecutive images of each object.
    top_four = np.argsort(-vectors @ vectors.T)[:, :4]
    assert (object_ids[top_four] == object_ids[:, None]).sum(1).mean() >= 3.8
    assert not unfitted_encoder.weight_hashes
