"""Seeded watermarks, logos and page layouts. A seed gives the same graphic on every photo, as a publisher's does."""

import random
import string
from collections.abc import Callable

from PIL import Image, ImageDraw, ImageFont, ImageOps

from lookalike.evaluation.augmentations import encode_jpeg

QUALITY_RANGE = (50, 90)


def add_watermark(photo: Image.Image, rng: random.Random) -> Image.Image:
    """Draw one large line of translucent text on `photo`."""
    layer = Image.new("RGBA", photo.size)
    font = ImageFont.load_default(photo.width // rng.randint(9, 13))
    position, opacity = (photo.width / 2, photo.height * rng.choice([0.5, 0.85])), rng.randint(140, 255)
    fill, outline = (255, 255, 255, opacity), (0, 0, 0, opacity)
    ImageDraw.Draw(layer).text(position, _generate_text(rng, 3), fill, font, "mm", stroke_width=2, stroke_fill=outline)
    return _composite_layer(photo, layer)


def add_tiled_watermark(photo: Image.Image, rng: random.Random) -> Image.Image:
    """Repeat translucent text over all of `photo`, horizontally or diagonally."""
    layer_size = 2 * max(photo.size)
    layer, text, opacity = Image.new("RGBA", (layer_size, layer_size)), _generate_text(rng, 2), rng.randint(110, 200)
    draw, font = ImageDraw.Draw(layer), ImageFont.load_default(photo.width // 16)
    for y in range(0, layer_size, photo.width // 5):
        for x in range(0, layer_size, photo.width // 2):
            draw.text((x, y), text, (255, 255, 255, opacity), font, stroke_width=1, stroke_fill=(0, 0, 0, opacity))
    left, top = (layer_size - photo.width) // 2, (layer_size - photo.height) // 2
    layer = layer.rotate(rng.choice([0, 30]), Image.Resampling.BICUBIC)
    return _composite_layer(photo, layer.crop((left, top, left + photo.width, top + photo.height)))


def add_logo(photo: Image.Image, rng: random.Random) -> Image.Image:
    """Paste an opaque emblem into a corner of `photo`."""
    logo = Image.new("RGB", (300, 200), rng.choice(["white", "navy", "gold"]))
    draw = ImageDraw.Draw(logo)
    for _ in range(14):
        x, y, size = rng.randint(0, 260), rng.randint(0, 100), rng.randint(15, 50)
        rng.choice([draw.ellipse, draw.rectangle])((x, y, x + size, y + size), tuple(rng.choices(range(256), k=3)))
    draw.text((150, 172), _generate_text(rng, 2), "crimson", ImageFont.load_default(40), "mm")
    logo, result = ImageOps.scale(logo, photo.width * rng.uniform(0.18, 0.35) / logo.width), photo.copy()
    right, bottom = photo.width - logo.width - 8, photo.height - logo.height - 8
    result.paste(logo, (rng.choice([8, right]), rng.choice([8, bottom])))
    return result


def add_caption_bar(photo: Image.Image, rng: random.Random) -> Image.Image:
    """Draw a bar with two lines of text across the bottom of `photo`."""
    result, bar_height = photo.copy(), photo.width // rng.randint(6, 9)
    draw, font = ImageDraw.Draw(result), ImageFont.load_default(bar_height // 3)
    background, foreground = rng.choice([("black", "white"), ("white", "black"), ("darkred", "white")])
    draw.rectangle((0, photo.height - bar_height, *photo.size), background)
    for line in (0.92, 0.48):
        draw.text((10, photo.height - bar_height * line), _generate_text(rng, 8), foreground, font)
    return result


def embed_in_page(photo: Image.Image, rng: random.Random) -> Image.Image:
    """Embed `photo` in a web page with a header, a menu and a footer."""
    background, foreground = rng.choice([("white", "#222"), ("#15202b", "#ddd")])
    page = Image.new("RGB", (1000, 760), background)
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(20)
    draw.rectangle((0, 0, 1000, 110), rng.choice(["#3b5998", "#444", "darkred"]))
    draw.text((20, 10), _generate_text(rng, 4), "white", ImageFont.load_default(52))
    draw.text((20, 78), _generate_text(rng, 14), "white", font)
    for y in range(130, rng.choice([130, 400, 660]), 36):
        draw.text((20, y), _generate_text(rng, 2), foreground, font)
    draw.text((20, 720), _generate_text(rng, 12), foreground, font)
    fitted = ImageOps.contain(photo, rng.choice([(760, 570), (560, 420)]))
    page.paste(fitted, (600 - fitted.width // 2, 130))
    return page


OVERLAYS: dict[str, Callable[[Image.Image, random.Random], Image.Image]] = {
    "watermark": add_watermark,
    "tiled watermark": add_tiled_watermark,
    "logo": add_logo,
    "caption bar": add_caption_bar,
    "page": embed_in_page,
}


def apply_overlay(kind: str, photo: Image.Image, seed: int) -> bytes:
    """Return `photo` as a JPEG, under the graphic that `kind` and `seed` determine."""
    rng = random.Random(f"{seed} {kind}")
    marked_photo = OVERLAYS[kind](photo.convert("RGB"), rng)
    return encode_jpeg(marked_photo, rng.randint(*QUALITY_RANGE))


def _generate_text(rng: random.Random, word_count: int) -> str:
    return " ".join("".join(rng.choices(string.ascii_letters, k=rng.randint(4, 7))) for _ in range(word_count))


def _composite_layer(photo: Image.Image, layer: Image.Image) -> Image.Image:
    return Image.alpha_composite(photo.convert("RGBA"), layer).convert("RGB")
