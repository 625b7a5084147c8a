"""A rectangle in an image."""

from typing import NamedTuple


class Box(NamedTuple):
    """Coordinates in pixels of the upright, full-size image, with the origin at its top left corner."""

    x: int
    y: int
    width: int
    height: int
