"""Maps block settings to extractor classes, and caches the loaded extractors.

A class is named as `module:Class` within this package and imported on first use, because some are slow to import.
"""

import threading
from pkgutil import resolve_name

import torch
from cachetools import LRUCache

from lookalike_core.block_config import Block, GlobalBlock, NetworkBlock
from lookalike_vision.extractors.base import Extractor

# By (sampler, descriptor), where None matches any sampler. All other descriptors use `PATCH_EXTRACTOR`.
LOCAL_EXTRACTORS = {
    ("dense", "surf"): "dense_surf:DenseSurf",
    ("dense", "color_names"): "color_names:ColorNames",
    (None, "surf"): "keypoint_surf:KeypointSurf",
    (None, "sift"): "opencv_features:Sift",
    (None, "opponent_sift"): "opencv_features:OpponentSift",
    (None, "orb"): "opencv_features:Orb",
    (None, "brisk"): "opencv_features:Brisk",
}
PATCH_EXTRACTOR = "simple:PatchExtractor"
GLOBAL_EXTRACTOR = "simple:GlobalExtractor"
# The networks that have a faster implementation than timm's. All others use `TIMM_EXTRACTOR`.
NETWORK_EXTRACTORS = {
    "vit_small_patch14_dinov2.lvd142m": "dinov2:DinoV2",
    "vit_small_patch14_reg4_dinov2.lvd142m": "dinov2:DinoV2",
}
TIMM_EXTRACTOR = "network:TimmNetwork"
CACHE_SIZE = 32  # Enough for two recipes with the maximum number of blocks.

# By block key, device and required weights hash.
_cache: LRUCache[tuple[str, torch.device, str], Extractor] = LRUCache(CACHE_SIZE)
_cache_lock = threading.Lock()  # Held while loading too, so that concurrent threads load an extractor once.


def load_extractor(block: Block, device: torch.device, required_weights: str = "") -> Extractor:
    """Create the extractor for `block` on `device`.

    `required_weights` is the SHA-256 of the weights that a network must load, if a model has recorded that hash.
    """
    if isinstance(block, NetworkBlock):
        class_name = NETWORK_EXTRACTORS.get(block.network, TIMM_EXTRACTOR)
        return resolve_name(f"{__package__}.{class_name}")(block, device, required_weights)
    if isinstance(block, GlobalBlock):
        class_name = GLOBAL_EXTRACTOR
    else:
        default_class_name = LOCAL_EXTRACTORS.get((None, block.descriptor), PATCH_EXTRACTOR)
        class_name = LOCAL_EXTRACTORS.get((block.sampler, block.descriptor), default_class_name)
    return resolve_name(f"{__package__}.{class_name}")(block, device)


def get_cached_extractor(block: Block, device: torch.device, required_weights: str = "") -> Extractor:
    """Return this process's extractor for `block.key`, `device` and `required_weights`. Threads may share it."""
    with _cache_lock:
        # An extractor that was loaded without `required_weights` may already have the required weights.
        extractor = _cache.get((block.key, device, ""))
        if extractor is not None and extractor.weights_hash == required_weights:
            return extractor
        cache_key = block.key, device, required_weights
        if cache_key not in _cache:
            _cache[cache_key] = load_extractor(block, device, required_weights)
        return _cache[cache_key]
