"""Deterministic test photos, composed from the sample images that scikit-image ships."""

import io
from functools import cache
from importlib.metadata import distribution

import numpy as np
from PIL import Image

from lookalike.evaluation.augmentations import trim_and_brighten
from lookalike_core.recipes import Recipe

SAMPLE_NAMES = [
    "astronaut.png",
    "chelsea.png",
    "coffee.png",
    "rocket.jpg",
    "motorcycle_left.png",
    "ihc.png",
    "retina.jpg",
]
# This recipe has no neural network, so it needs no download and takes a few milliseconds per image.
QUICK_RECIPE = Recipe.model_validate(
    {
        "blocks": {
            "texture": {"sampler": "dense", "descriptor": "surf", "side": 160, "words": 16},
            "colour": {"sampler": "dense", "descriptor": "color_names", "side": 160, "words": 16},
        },
        "reduction": {"length": 64},
    }
)


@cache
def load_sample(name):
    """Return the sample image `name`. It is cached, so do not modify it."""
    return Image.open(distribution("scikit-image").locate_file(f"skimage/data/{name}")).convert("RGB")


def create_photo(seed, size=(240, 180)):
    """Return a mosaic of four crops, of `size` (width, height). Each `seed` gives a clearly different image."""
    rng = np.random.default_rng(seed)
    width, height = size
    x, y = int(width * rng.uniform(0.3, 0.7)), int(height * rng.uniform(0.3, 0.7))
    mosaic = Image.new("RGB", size)
    for left, top, right, bottom in [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]:
        source = load_sample(SAMPLE_NAMES[rng.integers(len(SAMPLE_NAMES))])
        crop_size = int(min(source.size) * rng.uniform(0.25, 0.6))
        corner = [int(rng.integers(length - crop_size)) for length in source.size]
        crop = source.crop((*corner, corner[0] + crop_size, corner[1] + crop_size)).rotate(90 * int(rng.integers(4)))
        bands = crop.resize((right - left, bottom - top)).split()
        mosaic.paste(Image.merge("RGB", [bands[band] for band in rng.permutation(3)]), (left, top))
    return mosaic


def edit_image(image):
    """Return a near duplicate of `image`, which differs in its bytes and its pixels."""
    return trim_and_brighten(image)


def encode_jpeg(image, **options):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", **{"quality": 85, **options})
    return buffer.getvalue()


def write_photos(directory, seeds):
    """Write a JPEG for each of `seeds` to `directory`, and return the paths. The photo of seed 7 is `0007.jpg`."""
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"{seed:04}.jpg" for seed in seeds]
    for seed, path in zip(seeds, paths, strict=True):
        path.write_bytes(encode_jpeg(create_photo(seed)))
    return paths
