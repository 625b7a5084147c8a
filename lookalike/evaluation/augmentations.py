"""The image edits of tuning, the demo, the benchmarks and the tests.

Each edit is deterministic for a given seed or random generator. The published figures depend on the resulting pixels,
and therefore on the order of the random draws and on the names of the edit kinds, which are part of the seeds.
"""

import io
import math
import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps

from lookalike_core.box import Box

LOW_QUALITY_RANGE = (30, 50)  # The JPEG qualities at which `apply_edit` saves.
WORDS = ["when", "you", "finally", "see", "the", "weekend", "nobody", "expects", "this", "view", "again", "today"]

EditResult = tuple[Image.Image, Box | None]
"""The edited image and, if the edit is a crop, its box in the original."""
EditFunction = Callable[[Image.Image, random.Random], EditResult]


class EditedCopy(NamedTuple):
    kind: str
    original: Path
    data: bytes
    """The copy as a JPEG file."""
    box: Box | None
    """The cropped region of `original`, or None if the edit is not a crop."""


def create_thumbnail(image: Image.Image, rng: random.Random) -> EditResult:
    max_size = rng.randint(96, 160)
    return ImageOps.contain(image, (max_size, max_size)), None


def blur_image(image: Image.Image, rng: random.Random) -> EditResult:
    return image.filter(ImageFilter.GaussianBlur(max(image.size) * rng.uniform(0.003, 0.008))), None


def convert_to_gray(image: Image.Image, _: random.Random) -> EditResult:
    return image.convert("L"), None


def apply_color_filter(image: Image.Image, rng: random.Random) -> EditResult:
    for enhancer, spread in [(ImageEnhance.Color, 0.6), (ImageEnhance.Contrast, 0.3), (ImageEnhance.Brightness, 0.25)]:
        image = enhancer(image).enhance(1 + rng.uniform(-spread, spread))
    channel_gains = [rng.uniform(0.75, 1.25) for _ in range(3)]
    return image.point([min(round(level * gain), 255) for gain in channel_gains for level in range(256)]), None


def mirror_image(image: Image.Image, _: random.Random) -> EditResult:
    return ImageOps.mirror(image), None


def rotate_by_right_angle(image: Image.Image, rng: random.Random) -> EditResult:
    return image.rotate(rng.choice([90, 270]), expand=True), None


def rotate_by_small_angle(image: Image.Image, rng: random.Random) -> EditResult:
    degrees = rng.choice([-1, 1]) * rng.uniform(5, 20)
    return image.rotate(degrees, Image.Resampling.BICUBIC, expand=rng.random() < 0.5), None


def crop_region(area_fraction: float, image: Image.Image, rng: random.Random) -> EditResult:
    """Crop `area_fraction` of `image` at a uniformly random position, even if that region has no texture."""
    width, height = (round(length * math.sqrt(area_fraction)) for length in image.size)
    x, y = rng.randint(0, image.width - width), rng.randint(0, image.height - height)
    return image.crop((x, y, x + width, y + height)), Box(x, y, width, height)


def add_caption(image: Image.Image, rng: random.Random) -> EditResult:
    """Draw a line of outlined text at the top of `image`, and a banner with text across its bottom."""
    image, (width, height) = image.copy(), image.size
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(width // 12)
    title = _generate_text(rng, 3).upper()
    draw.text((width / 2, height * 0.12), title, "white", font, "mm", stroke_width=2, stroke_fill=0)
    draw.rectangle((0, height * 0.82, width, height), rng.choice(["black", "white", "gold"]))
    draw.text((width / 2, height * 0.91), _generate_text(rng, 3), "crimson", font, "mm")
    return image, None


def create_screenshot(image: Image.Image, rng: random.Random) -> EditResult:
    """Embed `image` in a page of text, with a phone or desktop layout and a light or dark theme."""
    width, height = rng.choice([(540, 960), (1024, 700)])
    background, foreground = rng.choice([("white", "#222"), ("#eceff4", "#333"), ("#15202b", "#ddd")])
    page = Image.new("RGB", (width, height), background)
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(16)
    draw.rectangle((0, 0, width, 50), rng.choice(["#3b5998", "#444", "#d0d4da"]))
    for y in range(70, height, 28):
        draw.text((20, y), _generate_text(rng, rng.randint(2, width // 70)), foreground, font)
    scale = rng.uniform(0.8, 0.95) if width < height else rng.uniform(0.5, 0.75)
    resized = ImageOps.contain(image, (round(width * scale), round(height * scale)))
    x, y = rng.randint(0, width - resized.width), rng.randint(50, max(height - resized.height, 50))
    draw.rectangle((x - 12, y - 12, x + resized.width + 12, y + resized.height + 12), background)
    page.paste(resized, (x, y))
    return page, None


def downscale_image(image: Image.Image, rng: random.Random) -> EditResult:
    resampling = rng.choice([Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS])
    return ImageOps.scale(image, rng.uniform(0.3, 0.9), resampling), None


def crop_margins(image: Image.Image, rng: random.Random) -> EditResult:
    """Remove up to 10% of `image` at each edge."""
    left, top, right, bottom = (round(length * rng.uniform(0, 0.1)) for length in image.size * 2)
    box = Box(left, top, image.width - left - right, image.height - top - bottom)
    return ImageOps.crop(image, (left, top, right, bottom)), box


SEARCH_EDITS: dict[str, EditFunction] = {
    "thumbnail": create_thumbnail,
    "blur": blur_image,
    "grey": convert_to_gray,
    "colour filter": apply_color_filter,
    "mirror": mirror_image,
    "turn": rotate_by_right_angle,
    "tilt": rotate_by_small_angle,
    "crop 50%": partial(crop_region, 0.5),
    "crop 15%": partial(crop_region, 0.15),
    "crop 5%": partial(crop_region, 0.05),
    "caption": add_caption,
    "screenshot": create_screenshot,
}
"""By kind, the edits after which a search should still find the original."""

DUPLICATE_EDITS: dict[str, EditFunction] = {
    "resized": downscale_image,
    "recompressed": lambda image, _: (image, None),  # `apply_edit` recompresses every copy.
    "lightly cropped": crop_margins,
}
"""By kind, the edits after which `duplicates` should still group the copy with the original."""

DEMO_EDITS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "cropped": lambda image: ImageOps.crop(image, min(image.size) // 6),
    "faded": lambda image: ImageEnhance.Color(ImageOps.contain(image, (240, 240))).enhance(0.5),
    "tilted": lambda image: ImageOps.crop(image.rotate(8, Image.Resampling.BICUBIC), min(image.size) // 10),
}
"""By kind, the fixed edits of the demo's sample photos."""


def apply_edit(kind: str, original: Path, seed: int = 0) -> EditedCopy:
    """Apply the edit `kind` of SEARCH_EDITS or DUPLICATE_EDITS to the file `original`, and save a low-quality JPEG.

    The random draws depend only on `kind`, `seed` and the file name of `original`.
    """
    rng = random.Random(f"{seed} {kind} {original.name}")
    with Image.open(original) as image:
        edited, box = (SEARCH_EDITS | DUPLICATE_EDITS)[kind](ImageOps.exif_transpose(image).convert("RGB"), rng)
    return EditedCopy(kind, original, encode_jpeg(edited, rng.randint(*LOW_QUALITY_RANGE)), box)


def generate_edits(kind: str, originals: Sequence[Path], count: int, seed: int = 0) -> Iterator[EditedCopy]:
    """Apply the edit `kind` to `count` of the `originals`. Each `kind` and `seed` selects a different sample."""
    sample = random.Random(f"{seed} {kind}").sample(sorted(originals), min(count, len(originals)))
    return (apply_edit(kind, original, seed) for original in sample)


def simulate_viewpoint_change(pixels: NDArray[np.uint8], seed: int) -> NDArray[np.uint8]:
    """Imitate another photo of the scene in `pixels` (height, width, 3). Tuning uses the result in place of labels.

    The edit is a perspective crop, a change of lighting and a JPEG recompression, and preserves the shape. The crop is
    small, because every recipe finds a mild crop, and the scores would not differ. The change of lighting is moderate:
    a larger change makes tuning drop the color block, and a smaller change makes tuning overweight that block.
    """
    uniform = random.Random(seed).uniform
    image = Image.fromarray(pixels)
    scale = uniform(0.3, 0.6)
    left, top = uniform(0, 1 - scale), uniform(0, 1 - scale)
    quadrilateral = [
        (offset + scale * abs(coordinate - uniform(0, 0.25))) * length
        for corner in [(0, 0), (0, 1), (1, 1), (1, 0)]
        for offset, coordinate, length in zip((left, top), corner, image.size, strict=True)
    ]
    image = image.transform(image.size, Image.Transform.QUAD, quadrilateral, Image.Resampling.BILINEAR)
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        image = enhancer(image).enhance(uniform(0.8, 1.2))
    tint_matrix = np.eye(3, 4) * [[uniform(0.96, 1.04)] for _ in range(3)]
    data = encode_jpeg(image.convert("RGB", tuple(tint_matrix.flat)), quality=round(uniform(50, 90)))
    return np.array(Image.open(io.BytesIO(data)))


def trim_and_brighten(image: Image.Image) -> Image.Image:
    """Return a near-duplicate of `image` that has different pixels, and therefore a different content hash."""
    return ImageEnhance.Brightness(ImageOps.crop(image, 4)).enhance(1.05)


def trim_random_border(image: Image.Image, rng: random.Random) -> Image.Image:
    """Remove up to an eighth of the shorter side of `image` at each edge."""
    left, top, right, bottom = (rng.randint(0, min(image.size) // 8) for _ in range(4))
    return ImageOps.crop(image, (left, top, right, bottom))


def jitter_image(image: Image.Image, rng: random.Random, min_scale: float) -> Image.Image:
    """Zoom into `image` at its original size, change its brightness, and mirror it with a probability of 0.5.

    The visible region spans between `min_scale` and 1 of each side.
    """
    scale, (width, height) = rng.uniform(min_scale, 1), image.size
    left, top = rng.uniform(0, 1 - scale) * width, rng.uniform(0, 1 - scale) * height
    image = image.resize(image.size, Image.Resampling.BILINEAR, (left, top, left + scale * width, top + scale * height))
    image = ImageEnhance.Brightness(image).enhance(rng.uniform(0.8, 1.2))
    return ImageOps.mirror(image) if rng.random() < 0.5 else image


def jitter_pixels(pixels: NDArray, rng: random.Random, size: tuple[int, int]) -> NDArray:
    """Resize a random crop of `pixels` (height, width, 3) to `size` (width, height), and change its brightness.

    OpenCV releases the GIL, so threads can generate a large set of images on all cores.
    """
    import cv2  # No other edit needs it, and it is slow to import.

    (source_height, source_width), (width, height) = pixels.shape[:2], size
    scale = rng.uniform(0.6, 1) * min(source_width / width, source_height / height)
    crop_width, crop_height = int(scale * width), int(scale * height)
    left, top = rng.randint(0, source_width - crop_width), rng.randint(0, source_height - crop_height)
    resized = cv2.resize(pixels[top : top + crop_height, left : left + crop_width], size)
    return cv2.convertScaleAbs(resized, alpha=rng.uniform(0.8, 1.2))


def encode_jpeg(image: Image.Image, quality: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def _generate_text(rng: random.Random, word_count: int) -> str:
    return " ".join(rng.choices(WORDS, k=word_count))
