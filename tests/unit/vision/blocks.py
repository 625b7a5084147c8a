"""A small block for every extractor, sampler and descriptor."""

from typing import get_args

from lookalike_core.block_config import (
    GlobalBlock,
    KeypointDescriptor,
    LocalBlock,
    NetworkBlock,
    PatchDescriptor,
    Sampler,
)
from lookalike_vision.extractors.registry import NETWORK_EXTRACTORS

SAMPLER_DESCRIPTOR_PAIRS = [
    ("dense", "color_names"),
    ("surf", "surf"),
    *[("dense", name) for name in get_args(KeypointDescriptor) + get_args(PatchDescriptor)],
    *[(name, "color_layout") for name in get_args(Sampler) if name != "dense"],
]
BLOCKS = {
    **{
        f"{sampler}-{descriptor}": LocalBlock(sampler=sampler, descriptor=descriptor, side=200, patches=30)
        for sampler, descriptor in SAMPLER_DESCRIPTOR_PAIRS
    },
    "turned-surf": LocalBlock(sampler="dense", descriptor="surf", side=200, upright=False),
    **{name: GlobalBlock(descriptor=name, side=200) for name in get_args(PatchDescriptor)},
    **{name: NetworkBlock(network=name, side=98) for name in [*NETWORK_EXTRACTORS, "mobilenetv3_large_100.ra_in1k"]},
}
