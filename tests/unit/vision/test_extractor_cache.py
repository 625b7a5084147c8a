"""The per-process cache of loaded extractors."""

from types import SimpleNamespace

import pytest
import torch
from cachetools import LRUCache

from lookalike_core.block_config import NetworkBlock
from lookalike_vision.extractors import registry
from lookalike_vision.extractors.registry import get_cached_extractor

CPU = torch.device("cpu")
BLOCKS = [NetworkBlock(network=name) for name in ("first", "second", "third")]


@pytest.fixture(autouse=True)
def use_fake_extractors(monkeypatch):
    monkeypatch.setattr(registry, "_cache", LRUCache(2))
    monkeypatch.setattr(
        registry, "load_extractor", lambda _block, _device, sha256: SimpleNamespace(weights_hash=sha256 or "pinned")
    )


def test_cache_evicts_least_recently_used_extractor():
    first, second, _, _ = (get_cached_extractor(BLOCKS[index], CPU) for index in (0, 1, 0, 2))
    assert get_cached_extractor(BLOCKS[0], CPU) is first
    assert get_cached_extractor(BLOCKS[1], CPU) is not second


def test_required_weights_reuse_extractor_only_if_hash_matches():
    extractor = get_cached_extractor(BLOCKS[0], CPU)
    assert get_cached_extractor(BLOCKS[0], CPU, "pinned") is extractor
    assert get_cached_extractor(BLOCKS[0], CPU, "older").weights_hash == "older"
    assert get_cached_extractor(BLOCKS[0], CPU) is extractor
