"""The patch descriptors by recipe name, each with its dimension."""

from lookalike_core.block_config import PatchDescriptor
from lookalike_vision.descriptors.auto_color_correlogram import compute_auto_color_correlogram
from lookalike_vision.descriptors.base import Descriptor
from lookalike_vision.descriptors.cedd import compute_cedd
from lookalike_vision.descriptors.color_layout import compute_color_layout
from lookalike_vision.descriptors.edge_histogram import compute_edge_histogram
from lookalike_vision.descriptors.fcth import compute_fcth
from lookalike_vision.descriptors.jcd import compute_jcd
from lookalike_vision.descriptors.opponent_histogram import compute_opponent_histogram
from lookalike_vision.descriptors.scalable_color import compute_scalable_color

DESCRIPTORS: dict[PatchDescriptor, Descriptor] = {
    "scalable_color": Descriptor(256, compute_scalable_color),
    "color_layout": Descriptor(33, compute_color_layout),
    "edge_histogram": Descriptor(80, compute_edge_histogram),
    "cedd": Descriptor(144, compute_cedd),
    "fcth": Descriptor(192, compute_fcth),
    "jcd": Descriptor(168, compute_jcd),
    "opponent_histogram": Descriptor(64, compute_opponent_histogram),
    "auto_color_correlogram": Descriptor(256, compute_auto_color_correlogram),
}
