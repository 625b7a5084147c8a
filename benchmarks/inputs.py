"""Generates seeded directories of images from the datasets, and caches them in the context's input directory.

Lookalike encodes identical files only once, so all generated files are distinct.
"""

import os
import random
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import cv2
from PIL import Image

from benchmarks.context import DATASET_NAMES, BenchmarkContext
from lookalike.evaluation.augmentations import encode_jpeg, jitter_image, jitter_pixels

FILES_PER_DIRECTORY = 1000
CAMERA_EDIT_COUNT = 8  # Editing an 8-megapixel photo is slow.

SizeSampler = Callable[[random.Random], tuple[int, int]]
"""Draws the (width, height) of an image."""


def prepare_originals(context: BenchmarkContext) -> Path:
    """Return a directory with all datasets, since the baseline takes only one directory."""

    def copy_datasets(directory: Path) -> None:
        for name in DATASET_NAMES:
            shutil.copytree(context.data_directory / name, directory / name)

    return context.get_or_create_input("originals", copy_datasets)


def prepare_variants(context: BenchmarkContext, count: int) -> Path:
    """Return a directory with `count` edited copies of the dataset photos, at their original sizes."""
    return _prepare_edits(context, f"variants-{count}", context.list_photos(), count, min_scale=0.75)


def prepare_camera_files(context: BenchmarkContext, count: int) -> Path:
    """Return a directory with `count` full-size camera JPEGs: a few edits, repeated with distinct trailing bytes."""
    originals = sorted((context.data_directory / "large").glob("*.jpg"))
    edits = sorted(_prepare_edits(context, "camera-edits", originals, CAMERA_EDIT_COUNT, min_scale=0.98).iterdir())

    def write_files(directory: Path) -> None:
        for index, path in enumerate(islice(cycle(edits), count)):
            (directory / f"{index}.jpg").write_bytes(path.read_bytes() + b"%d" % index)

    return context.get_or_create_input(f"camera-{count}", write_files)


def prepare_tiny_files(context: BenchmarkContext, count: int) -> Path:
    """Return a directory with `count` copies of one 32×24 JPEG, with distinct trailing bytes."""

    def write_files(directory: Path) -> None:
        data = encode_jpeg(Image.open(context.list_photos()[0]).resize((32, 24)), quality=75)
        for index in range(count):
            _create_sharded_path(directory, index).write_bytes(data + b"%d" % index)

    return context.get_or_create_input(f"tiny-{count}", write_files)


def prepare_crops(context: BenchmarkContext, count: int, sample_size: SizeSampler) -> Path:
    """Return a directory with `count` crops of the dataset photos, in sizes that `sample_size` draws."""

    def write_files(directory: Path) -> None:
        photos: list = [cv2.imread(str(path)) for path in context.list_photos()[:count]]

        def write_crop(index: int) -> None:
            rng = random.Random(index)
            photo, size = rng.choice(photos), sample_size(rng)
            path = _create_sharded_path(directory, index)
            cv2.imwrite(str(path), jitter_pixels(photo, rng, size), [cv2.IMWRITE_JPEG_QUALITY, 90])

        cv2.setNumThreads(1)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(write_crop, range(count)))

    return context.get_or_create_input(f"{sample_size.__name__}-{count}", write_files)


def sample_camera_size(rng: random.Random) -> tuple[int, int]:
    return (640, 480) if rng.random() < 0.75 else (480, 640)


def sample_web_size(rng: random.Random) -> tuple[int, int]:
    """Draw both sides independently, so that few images of a batch have the same aspect ratio."""
    return rng.randint(400, 720), rng.randint(400, 720)


def _prepare_edits(context: BenchmarkContext, name: str, photos: list[Path], count: int, min_scale: float) -> Path:
    """Return the input directory `name`, with `count` edits of `photos` by `jitter_image` at `min_scale`."""

    def write_files(directory: Path) -> None:
        rng = random.Random(0)
        for index, path in enumerate(islice(cycle(rng.sample(photos, len(photos))), count)):
            jitter_image(Image.open(path).convert("RGB"), rng, min_scale).save(directory / f"{index}.jpg", quality=85)

    return context.get_or_create_input(name, write_files)


def _create_sharded_path(directory: Path, index: int) -> Path:
    """Return the path of the file `index` in a subdirectory of `directory`, which is created if necessary."""
    subdirectory = directory / str(index // FILES_PER_DIRECTORY)
    subdirectory.mkdir(exist_ok=True)
    return subdirectory / f"{index}.jpg"
