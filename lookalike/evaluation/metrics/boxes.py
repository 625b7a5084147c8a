"""The accuracy of a predicted bounding box."""

from lookalike_core.box import Box


def compute_iou(first: Box, second: Box) -> float:
    """Return the intersection over union of two boxes, from 0 to 1."""
    overlap_width = min(first.x + first.width, second.x + second.width) - max(first.x, second.x)
    overlap_height = min(first.y + first.height, second.y + second.height) - max(first.y, second.y)
    intersection = max(overlap_width, 0) * max(overlap_height, 0)
    return intersection / (first.width * first.height + second.width * second.height - intersection)
