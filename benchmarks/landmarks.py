"""Compares the accuracy on Oxford Buildings with that of the baseline.

The subset has only four published queries, whose mean is mostly noise, so random crops are scored as well.
"""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from random import Random

from PIL import Image

import lookalike
from benchmarks.commands import create_temporary_home, run_baseline
from benchmarks.context import BenchmarkContext
from benchmarks.reporting import print_result
from lookalike.evaluation import Dataset, Query, evaluate, load_dataset, score_vectors
from lookalike_core.box import Box

CROPS_PER_PHOTO = 3
CROP_SCALE_RANGE = 0.55, 0.95  # As fractions of each side, similar to the published boxes.


def compare_on_landmarks(context: BenchmarkContext) -> None:
    published = load_dataset("oxford", context.data_directory / "oxford")
    rng = Random(0)
    crops = tuple(
        Query(path, query.relevant, query.ignored | {path}, _sample_box(path, rng))
        for query in published.queries
        for path in sorted(query.relevant) * CROPS_PER_PHOTO
    )
    datasets = {"the published queries": published, f"{len(crops)} crops": replace(published, queries=crops)}
    with create_temporary_home() as home, lookalike.connect(home=home.path) as client:
        for name, dataset in datasets.items():
            baseline_map = _measure_baseline_map(context.baseline_script, dataset)
            print_result(f"{name}: the baseline", baseline_map, "mAP")
            for preset in ("default", "accurate"):
                scores = evaluate(client, dataset, preset=preset)
                print_result(f"{name}: {preset}", scores.map, "mAP", at_least=round(baseline_map, 3))


def _sample_box(path: str, rng: Random) -> Box:
    with Image.open(path) as image:
        width, height = (round(length * rng.uniform(*CROP_SCALE_RANGE)) for length in image.size)
        return Box(rng.randint(0, image.width - width), rng.randint(0, image.height - height), width, height)


def _measure_baseline_map(baseline_script: Path, dataset: Dataset) -> float:
    """Score the `usual` baseline on `dataset`, whose cropped queries it reads as lossless files."""
    with tempfile.TemporaryDirectory() as directory:
        for path in dataset.images:
            shutil.copy(path, directory)
        for index, query in enumerate(dataset.queries):
            assert query.box, "every Oxford query has a box"
            x, y, width, height = query.box
            with Image.open(query.path) as image:
                image.crop((x, y, x + width, y + height)).save(Path(directory, f"{index}.png"), compress_level=0)
        vectors = run_baseline(baseline_script, Path(directory), "usual").vector_by_file_name
    image_vectors = [vectors[Path(path).name] for path in dataset.images]
    query_vectors = [vectors[f"{index}.png"] for index in range(len(dataset.queries))]
    return score_vectors(dataset, dataset.images, image_vectors, query_vectors).map
