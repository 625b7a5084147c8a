"""The sample photos and the searches of `lookalike demo`."""

import os
from importlib.metadata import distribution
from pathlib import Path

from PIL import Image

from lookalike.client import Client
from lookalike.evaluation.augmentations import DEMO_EDITS
from lookalike.search.results import Results
from lookalike.source_selection import Location
from lookalike_core.errors import InvalidRequest
from lookalike_core.paths import encode_path
from lookalike_sources import make_absolute_location

COLLECTION_NAME = "demo"
QUERY_COUNT = 8
RESULT_COUNT = 7
# Shipped with scikit-image, whose documentation gives each as public domain or CC0.
SAMPLE_PHOTOS = [
    "astronaut.png",
    "chelsea.png",
    "coffee.png",
    "rocket.jpg",
    "hubble_deep_field.jpg",
    "camera.png",
    "coins.png",
]
EDITS_BY_SUFFIX = {"": lambda photo: photo} | {f"-{kind}": edit for kind, edit in DEMO_EDITS.items()}


def write_sample_photos(directory: Path) -> Path:
    """Write each sample photo and three edits of it to `directory`, so that every search has matches."""
    directory.mkdir(parents=True, exist_ok=True)
    for name in SAMPLE_PHOTOS:
        with Image.open(str(distribution("scikit-image").locate_file(f"skimage/data/{name}"))) as photo:
            for suffix, edit in EDITS_BY_SUFFIX.items():
                if not (path := directory / f"{Path(name).stem}{suffix}.jpg").exists():
                    edit(photo.convert("RGB")).save(path, quality=88)
    return directory


def run_sample_searches(client: Client, location: Location) -> list[Results]:
    """Search the directory `location` for QUERY_COUNT of its images, evenly spaced in path order."""
    directory = make_absolute_location(os.fspath(location))
    prefix = encode_path(directory).rstrip("/") + "/"
    collection = client.collection(COLLECTION_NAME)
    sql = """SELECT DISTINCT ON (bucket) id FROM (
        SELECT id, path, ntile(%s) OVER (ORDER BY path) AS bucket FROM collections.demo WHERE starts_with(path, %s)
    ) buckets ORDER BY bucket, path"""
    query_ids = [row["id"] for row in client.sql(sql, [QUERY_COUNT, prefix])] if collection.status().images else []
    if not query_ids:
        raise InvalidRequest(f"There is no image in {prefix} to search for. Give a directory of photos.")
    return list(collection.search_many(query_ids, RESULT_COUNT, where=f"folder={os.fsdecode(directory)}"))
