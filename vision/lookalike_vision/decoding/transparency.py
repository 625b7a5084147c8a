"""Selection of the background that a transparent image is composited on."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

WHITE, BLACK = 255, 0
THUMBNAIL_SIZE = 256  # The longer side at which the image is analyzed.
NEAR_WHITE = 248  # Flat artwork reaches this level. The shaded edge of a photographed white product does not.
LIGHT_GRAY = 216  # Artwork with nothing darker than this is hard to see on white.
NEAR_BLACK = 48  # An outline darker than this level is hard to see on black.
DARK_GRAY = 96  # Contrasts with both white and black.
FRINGE_RADIUS = 2  # A cutout keeps a fringe of its old white background, up to about this many thumbnail pixels.
# Maps the fraction of the outline that is invisible on white to the background level. The curve is continuous so that
# resized copies get similar levels, and light at first so that a photo stays close to its copy flattened on white.
HIDDEN_FRACTIONS, BACKGROUND_LEVELS = (0.05, 0.15, 0.6, 0.9), (WHITE, 208, 176, BLACK)


def choose_background(image: Image.Image) -> int:
    """Return the gray level to composite `image` on: white, unless white would hide the shape of its alpha."""
    if not image.has_transparency_data:
        return WHITE
    scale = min(THUMBNAIL_SIZE / max(image.size), 1)
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    thumbnail = np.asarray(image.resize(size, Image.Resampling.NEAREST).convert("RGBA"))
    alpha = thumbnail[..., 3]
    visible = alpha > alpha.max() // 2  # Relative, since a watermark is translucent throughout.
    outline = visible & _dilate_mask(~visible, 1)
    if not outline.any():
        return WHITE
    darkest, brightest = thumbnail[..., :3].min(axis=2), thumbnail[..., :3].max(axis=2)
    if not (visible & (darkest < LIGHT_GRAY)).any():
        return BLACK
    hidden_on_white = outline & ~_dilate_mask(visible & (darkest < NEAR_WHITE), FRINGE_RADIUS)
    level = round(np.interp(hidden_on_white.sum() / outline.sum(), HIDDEN_FRACTIONS, BACKGROUND_LEVELS))
    return max(level, DARK_GRAY) if (outline & (brightest < NEAR_BLACK)).any() else level


def _dilate_mask(mask: NDArray[np.bool_], radius: int) -> NDArray[np.bool_]:
    """Dilate `mask` with a square of `radius` pixels."""
    for _ in range(2):  # Once for each axis.
        padded = np.pad(mask, ((radius, radius), (0, 0)))
        mask = np.logical_or.reduce([padded[shift : shift + len(mask)] for shift in range(2 * radius + 1)]).T
    return mask
