"""Seeded generators of edited copies and of similar but distinct images, to test and measure `duplicates`."""

import io
import random
import shutil
import subprocess
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps
from PIL.ExifTags import IFD, Base

from lookalike.duplicates.grouping import Grouper, Outcome, Pair
from lookalike_vision.duplicates.comparison import ImageFile

PILLOW_FILTERS = ["NEAREST", "BOX", "BILINEAR", "HAMMING", "BICUBIC", "LANCZOS"]
OPENCV_FILTERS = ["INTER_LINEAR", "INTER_CUBIC", "INTER_AREA", "INTER_LANCZOS4"]
MAGICK_FILTERS = ["Mitchell", "Lanczos", "Catrom", "Gaussian"] if shutil.which("magick") else []
WORDS = ["account", "balance", "order", "invoice", "shipping", "total", "due", "March", "item", "paid", "tax", "net"]

Size = tuple[int, int]
EditResult = tuple[str, Image.Image]
"""The description of an edit, and the edited image."""
Edit = Callable[[Image.Image, random.Random], EditResult]


class DerivedFile(NamedTuple):
    history: str
    """The edits and encodings that produced `data`."""
    data: bytes


def encode_file(image: Image.Image, format_name: str = "PNG", **options: Any) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, format_name, **({"compress_level": 1} if format_name == "PNG" else {}) | options)
    return buffer.getvalue()


def load_rgb_image(data: bytes) -> Image.Image:
    return ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")


def open_file(data: bytes) -> ImageFile:
    return ImageFile.open(lambda: data)


def group_files(files: Sequence[bytes]) -> list[list[int]]:
    """Group `files` as `duplicates` would, without an index. Return each group's indices, the best first."""
    opened_files = list(map(open_file, files))

    def compare_pairs(compare: Callable[[ImageFile, ImageFile], Outcome], pairs: Iterable[Pair]) -> dict[Pair, Outcome]:
        return {(first, second): compare(opened_files[first], opened_files[second]) for first, second in pairs}

    grouper = Grouper(compare_pairs, lambda ids: {})
    grouper.add_pairs(combinations(range(len(files)), 2))
    return [copy_set.content_ids for copy_set in grouper.build_sets()]


def build_exif(taken_at: str = "2024:05:17 10:20:30") -> bytes:
    exif = Image.Exif()
    exif[Base.Make], exif[Base.Model] = "Maker", "Camera 1"
    exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] = taken_at
    return exif.tobytes()


def resize_randomly(image: Image.Image, rng: random.Random, factor: float) -> EditResult:
    """Resize `image` by `factor`, with a random filter of Pillow, OpenCV or ImageMagick."""
    size = round(image.width * factor), round(image.height * factor)
    name = rng.choice(PILLOW_FILTERS + OPENCV_FILTERS + MAGICK_FILTERS)
    if name in PILLOW_FILTERS:
        image = image.resize(size, Image.Resampling[name])
    elif name in OPENCV_FILTERS:
        image = Image.fromarray(cv2.resize(np.asarray(image), size, interpolation=getattr(cv2, name)))
    else:
        command = ["magick", "ppm:-", "-filter", name, "-resize", "{}x{}!".format(*size), "ppm:-"]
        image = load_rgb_image(
            subprocess.run(command, input=encode_file(image, "PPM"), capture_output=True, check=True).stdout
        )
    return f"{name} x{factor:.2f}", image


def crop_randomly(image: Image.Image, rng: random.Random, max_fraction: float = 0.06) -> EditResult:
    margins = tuple(round(length * rng.uniform(0, max_fraction)) for length in image.size * 2)
    return "crop", ImageOps.crop(image, margins)


def sharpen_randomly(image: Image.Image, rng: random.Random) -> EditResult:
    return "sharpen", image.filter(
        ImageFilter.UnsharpMask(rng.uniform(0.6, 2), rng.randint(40, 120), rng.choice([0, 2]))
    )


def adjust_levels(image: Image.Image, rng: random.Random) -> EditResult:
    black, white, gamma = rng.randint(0, 12), rng.randint(238, 255), rng.uniform(0.85, 1.15)
    curve = 255 * ((np.arange(256) - black) / (white - black)).clip(0, 1) ** gamma
    return "levels", image.point(curve.round().astype(int).tolist() * len(image.getbands()))


EDITS: dict[str, Edit] = {
    "reduce": lambda image, rng: resize_randomly(image, rng, rng.uniform(0.4, 0.9)),
    "enlarge": lambda image, rng: resize_randomly(image, rng, rng.choice([1.25, 1.5, 2])),
    "crop": crop_randomly,
    "gray": lambda image, rng: ("gray", image.convert("L")),
    "mirror": lambda image, rng: ("mirror", ImageOps.mirror(image)),
    "rotate": lambda image, rng: ("rotate", image.rotate(rng.choice([90, 180, 270]), expand=True)),
    "save": lambda image, rng: ("save", image),
}
PHOTO_EDITS: dict[str, Edit] = {
    "sharpen": sharpen_randomly,
    "blur": lambda image, rng: ("blur", image.filter(ImageFilter.GaussianBlur(rng.uniform(0.5, 1.5)))),
    "levels": adjust_levels,
    "brighten": lambda image, rng: ("brighten", ImageEnhance.Brightness(image).enhance(rng.choice([0.85, 1.1]))),
}


def encode_randomly(image: Image.Image, rng: random.Random) -> DerivedFile:
    format_name = rng.choice(["JPEG", "JPEG", "JPEG", "PNG", "PNG", "WEBP"])
    if format_name == "PNG":
        return DerivedFile("PNG", encode_file(image))
    quality = rng.randint(20, 95) if format_name == "JPEG" else rng.randint(60, 90)
    return DerivedFile(f"{format_name} {quality}", encode_file(image, format_name, quality=quality))


def derive_chain(original: bytes, rng: random.Random, is_photo: bool = True) -> list[DerivedFile]:
    """Return 1 to 3 files without metadata, each derived from the previous one, starting from `original`.

    Each step is one random edit and one random encoding. `is_photo` adds edits of tone and sharpness. A chain is
    redrawn if it contains an exact rotation or mirror image of a PNG `original`, since the pixels then cannot
    identify the original.
    """
    edits = EDITS | PHOTO_EDITS if is_photo else EDITS
    files = [DerivedFile("", original)]
    for name in rng.sample(sorted(edits), rng.randint(1, 3)):
        description, image = edits[name](load_rgb_image(files[-1].data), rng)
        image.info.clear()
        derived_file = encode_randomly(image, rng)
        files.append(DerivedFile(f"{files[-1].history} > {description}, {derived_file.history}", derived_file.data))
    histogram = load_rgb_image(original).histogram()
    is_reversible = original.startswith(b"\x89PNG") and any(
        load_rgb_image(file.data).histogram() == histogram for file in files[1:]
    )
    return derive_chain(original, rng, is_photo) if is_reversible else files[1:]


def republish_image(image: Image.Image, rng: random.Random) -> DerivedFile:
    """Return `image` as a website would serve it: cropped, reduced, sharpened and with adjusted levels."""
    steps = []
    for edit in (
        crop_randomly,
        lambda image, rng: resize_randomly(image, rng, rng.uniform(0.5, 0.9)),
        sharpen_randomly,
        adjust_levels,
    ):
        description, image = edit(image, rng)
        steps.append(description)
    format_name, quality = rng.choice(["JPEG", "JPEG", "WEBP"]), rng.randint(60, 90)
    return DerivedFile(f"{', '.join(steps)}, {format_name} {quality}", encode_file(image, format_name, quality=quality))


def draw_screenshot(seed: int, amount: str = "4,380.00", size: Size = (960, 600), font_size: int = 13) -> Image.Image:
    rng = random.Random(seed)
    background, foreground = rng.choice([("white", "#222"), ("#f3f4f6", "#555"), ("#15202b", "#ddd")])
    image = Image.new("RGB", size, background)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(font_size)
    draw.rectangle((0, 0, size[0], 40), tuple(rng.randrange(200) for _ in range(3)))
    for y in range(60, size[1] - 90, 2 * font_size):
        draw.text((30, y), " ".join(rng.choices(WORDS, k=rng.randint(3, size[0] // 70))), foreground, font)
    draw.text((size[0] // 2, size[1] - 70), f"Total {amount}", foreground, font)
    return image


def draw_shapes(seed: int, size: Size = (480, 360)) -> Image.Image:
    rng = random.Random(seed)
    image = Image.new("RGB", (2 * size[0], 2 * size[1]), "white")
    draw = ImageDraw.Draw(image)
    for _ in range(14):
        x, y, color = rng.randrange(2 * size[0]), rng.randrange(2 * size[1]), tuple(rng.randbytes(3))
        shape = rng.choice([draw.ellipse, draw.rectangle])
        shape((x - 90, y - 60, x + rng.randint(20, 160), y + rng.randint(20, 160)), color, "black", rng.choice([0, 4]))
    return image.reduce(2)


def draw_scan(seed: int, size: Size = (640, 480)) -> Image.Image:
    """Return a page of text on grainy paper, as a scanner's optics blur it."""
    page = ImageOps.autocontrast(draw_screenshot(seed, size=size, font_size=16).convert("L"))
    levels = np.asarray(page.filter(ImageFilter.GaussianBlur(0.7))) * 0.75 + 35
    grain = np.random.default_rng(seed).normal(0, 2 + seed % 3, levels.shape)
    return Image.fromarray(((levels + grain)[..., None] * (1, 0.98, 0.93)).clip(0, 255).round().astype(np.uint8))


def generate_original_file(seed: int, photo_data: bytes) -> tuple[DerivedFile, bool]:
    """Return the first file of chain `seed`, and whether it is a photo.

    Of every 12 seeds, 6 give `photo_data`, 3 give a reduced PNG, JPEG or WebP of it, and 3 give a drawn image.
    """
    kind = seed % 12
    if kind < 6:
        return DerivedFile("photo", photo_data), True
    if kind > 8:
        draw = [lambda: draw_screenshot(seed, size=(640, 420)), lambda: draw_shapes(seed), lambda: draw_scan(seed)]
        return DerivedFile(["screenshot", "drawing", "scan"][kind - 9], encode_file(draw[kind - 9]())), False
    # Resizing removes the traces of the JPEG quantization in `photo_data`.
    reduced = ImageOps.scale(load_rgb_image(photo_data), 0.7, Image.Resampling.LANCZOS)
    format_name, options = [("PNG", {}), ("JPEG", {"quality": 95}), ("WEBP", {"quality": 92})][kind - 6]
    return DerivedFile(f"{format_name} photo", encode_file(reduced, format_name, **options)), True


def draw_shirt(color: str | tuple[int, int, int]) -> Image.Image:
    image = Image.new("RGB", (400, 400), "white")
    outline = [(140, 60), (260, 60), (360, 130), (320, 180), (280, 155), (280, 350)]
    ImageDraw.Draw(image).polygon(outline + [(400 - x, y) for x, y in outline[:1:-1]], color)
    return image


def _add_caption(image: Image.Image, rng: random.Random) -> Image.Image:
    image, position = image.copy(), (rng.uniform(0.1, 0.7) * image.width, rng.uniform(0.1, 0.8) * image.height)
    ImageDraw.Draw(image).text(position, "sample", "white", ImageFont.load_default(14), stroke_width=1, stroke_fill=0)
    return image


def _find_detailed_box(image: Image.Image, rng: random.Random, box_size: int) -> tuple[int, int, int, int]:
    """Return the most detailed of 20 random squares of `box_size` pixels in `image`."""
    corners = [(rng.randrange(image.width - box_size - 8), rng.randrange(image.height - box_size)) for _ in range(20)]
    boxes = [(x, y, x + box_size, y + box_size) for x, y in corners]
    return max(boxes, key=lambda box: np.abs(np.diff(np.asarray(image.crop(box).convert("L"), float))).mean())


def _move_object(image: Image.Image, rng: random.Random) -> Image.Image:
    image, box = image.copy(), _find_detailed_box(image, rng, 40)
    image.paste(image.crop(box), (box[0] + 6, box[1]))
    return image


def _recolor_object(image: Image.Image, rng: random.Random) -> Image.Image:
    box, planes = _find_detailed_box(image, rng, 40), list(image.convert("YCbCr").split())
    planes[2].paste(planes[2].crop(box).point(lambda level: level + (35 if level < 160 else -35)), box)
    return Image.merge("YCbCr", planes).convert("RGB")


def _add_sensor_noise(image: Image.Image, rng: random.Random) -> Image.Image:
    noise = np.random.default_rng(rng.randrange(1 << 30)).normal(0, 3, (image.height, image.width, 1))
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).round().astype(np.uint8))


def make_distinct_pairs(photo: Image.Image, rng: random.Random) -> dict[str, tuple[bytes, ...]]:
    """Return pairs of files made from `photo`, by kind, in which each file has something that the other lacks."""
    format_name, options = rng.choice([("PNG", {}), ("JPEG", {"quality": 92}), ("JPEG", {"quality": 75})])
    half_size_photo = photo.resize((photo.width // 2, photo.height // 2), Image.Resampling.LANCZOS)
    seed = rng.randrange(1 << 30)
    amounts = rng.choice([("4,380.00", "4,360.00"), ("1,205.10", "1,206.10"), ("930.00", "980.00"), ("17.5", "11.5")])
    images = {
        "caption": (photo, _add_caption(photo, rng)),
        "larger but captioned": (half_size_photo, _add_caption(photo, rng)),
        "larger but cropped": (half_size_photo, ImageOps.crop(photo, max(photo.size) // 40)),
        "moved object": (photo, _move_object(photo, rng)),
        "recolored object": (photo, _recolor_object(photo, rng)),
        "two crops": (ImageOps.crop(photo, (12, 0, 0, 0)), ImageOps.crop(photo, (0, 0, 12, 0))),
        "two captures": (_add_sensor_noise(photo, rng), _add_sensor_noise(photo, rng)),
        "another digit": tuple(draw_screenshot(seed, amount) for amount in amounts),
        "another color": tuple(map(draw_shirt, rng.sample(["red", "navy", "black", "green", "gray", "#333"], 2))),
    }
    chroma_range = np.ptp(np.asarray(half_size_photo.convert("YCbCr"))[..., 1:])
    if chroma_range > 20:  # A nearly gray photo has no color that its gray version lacks.
        images["larger but gray"] = half_size_photo, photo.convert("L")
    pairs = {kind: tuple(encode_file(image, format_name, **options) for image in pair) for kind, pair in images.items()}
    pairs["larger but without EXIF"] = (
        encode_file(half_size_photo, "JPEG", exif=build_exif()),
        encode_file(photo, "JPEG", quality=90),
    )
    times = "2024:05:17 10:20:30", "2024:05:17 10:20:31"
    pairs["two times"] = tuple(encode_file(photo, "JPEG", exif=build_exif(time)) for time in times)
    return pairs
