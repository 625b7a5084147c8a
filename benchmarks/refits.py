"""Measures the effect of automatic refits on saved vectors, on distance thresholds and on accuracy."""

import itertools
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from random import Random
from statistics import fmean

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist, pdist

import lookalike
from benchmarks.commands import create_temporary_home
from benchmarks.context import BenchmarkContext
from benchmarks.reporting import print_result
from lookalike.evaluation import load_dataset, score_collection
from lookalike.evaluation.augmentations import SEARCH_EDITS, apply_edit

QUERY_COUNT = 96
FOLD_COUNT = 5  # A fold has 36 queries, so one query changes its mAP by up to .03. The mean over all folds is reported.
DISTANCE_THRESHOLD = 1.0


def measure_refits(context: BenchmarkContext) -> None:
    holidays, ukbench = (sorted((context.data_directory / name).iterdir()) for name in ("holidays", "ukbench"))
    other_photos = [path for path in context.list_photos() if path not in {*holidays, *ukbench}]
    with create_temporary_home() as home, lookalike.connect(home=home.path) as client:
        measure_growth(client, "Holidays, 100 to 400", holidays, (100, 125, 160, 200, 256, 320, 400))
        measure_growth(client, "UKBench then others, 300 to 1,200", ukbench + holidays + other_photos, (300, 600, 1200))
        measure_growth(client, "shuffled, 340 to 1,360", Random(0).sample(context.list_photos(), 1360), (340, 1360))
        queries = [path for path in holidays if path.stem.endswith("00")]
        scenes = sorted({path.stem[:4] for path in holidays})
        folds = [
            [path for path in holidays if path.stem[:4] in scenes[index::FOLD_COUNT]] for index in range(FOLD_COUNT)
        ]
        compare_with_fresh_index(client, "UKBench, then Holidays", ukbench[:300], [holidays[:290]])
        compare_with_fresh_index(client, "Oxford and BSDS, then each fold of Holidays", other_photos, folds)
        compare_with_fresh_index(client, "Holidays, then its queries", sorted({*holidays} - {*queries}), [queries])


def measure_growth(client: lookalike.Client, label: str, photos: Sequence[Path], sizes: Sequence[int]) -> None:
    """Grow a collection of `photos` through `sizes`, and compare the initial photos' vectors before and after."""
    with create_temporary_collection(client) as (collection, directory):
        originals = add_photos(collection, directory, photos[: sizes[0]])
        kinds = list(SEARCH_EDITS)
        queries = [
            apply_edit(kinds[index % len(kinds)], path).data for index, path in enumerate(originals[:QUERY_COUNT])
        ]

        def load_vectors() -> tuple[NDArray, NDArray]:
            """Return all vectors in the order of their ids, and each edited query's distance from its original."""
            rows = client.sql(f"SELECT embedding::real[] FROM collections.{collection.name} ORDER BY id")
            vectors = np.array([row["embedding"] for row in rows])
            return vectors, np.linalg.norm(
                [collection.encode(query) for query in queries] - vectors[:QUERY_COUNT], axis=1
            )

        saved_vectors, old_query_distances = load_vectors()
        for start, end in itertools.pairwise(sizes):
            add_photos(collection, directory, photos[start:end])
        vectors, query_distances = load_vectors()

    print(label)
    distances = cdist(saved_vectors, vectors)
    recall = np.mean(distances.diagonal() <= distances.min(axis=1))
    print_result("  saved vectors that find their image", recall, at_least=0.97)
    saved_count = len(saved_vectors)
    pairs_before, pairs_after = np.sort(pdist(saved_vectors)), np.sort(pdist(vectors[:saved_count]))
    nearest_ratio = np.median(pairs_after[:saved_count] / pairs_before[:saved_count].clip(1e-6))
    print_result("  distances of the nearest pairs, after / before", nearest_ratio)
    count_before, count_after = (pairs_before < DISTANCE_THRESHOLD).sum(), (pairs_after < DISTANCE_THRESHOLD).sum()
    print_result(f"  pairs within {DISTANCE_THRESHOLD}: {count_before} before, and after", count_after)
    print_result("  distances of edited copies, after / before", np.median(query_distances / old_query_distances))
    print_result("  median score of edited copies, after", 1 - np.median(query_distances) ** 2 / 2)
    print_result("  median distance of all pairs, after / before", np.median(pairs_after) / np.median(pairs_before))


def compare_with_fresh_index(
    client: lookalike.Client, label: str, initial: Sequence[Path], additions: Sequence[Sequence[Path]]
) -> None:
    """Compare indexing `initial` and then one of `additions` with indexing both at once, by the mean Holidays mAP."""
    grown = fmean(measure_holidays_map(client, initial, added) for added in additions)
    fresh = fmean(measure_holidays_map(client, [*initial, *added]) for added in additions)
    print_result(f"{label}: {grown:.3f} grown, {fresh:.3f} fresh", fresh - grown, "mAP lost", at_most=0.01)


def measure_holidays_map(client: lookalike.Client, *steps: Sequence[Path]) -> float:
    """Index the photos of each of `steps` in a separate job, and return the mAP of the Holidays photos among them."""
    with create_temporary_collection(client) as (collection, directory):
        for step in steps:
            add_photos(collection, directory, step)
        return score_collection(collection, load_dataset("holidays", directory / "holidays")).map


@contextmanager
def create_temporary_collection(client: lookalike.Client) -> Iterator[tuple[lookalike.Collection, Path]]:
    collection = client.collection("growing")
    with tempfile.TemporaryDirectory() as directory:
        yield collection, Path(directory).resolve()
    collection.drop()


def add_photos(collection: lookalike.Collection, directory: Path, photos: Sequence[Path]) -> list[Path]:
    """Copy `photos` under `directory` and index them. Return the copies in the order of their ids."""
    copies = [directory / path.parent.name / path.name for path in photos]
    for path, copy in zip(photos, copies, strict=True):
        copy.parent.mkdir(exist_ok=True)
        shutil.copy(path, copy)
    collection.index(directory)
    return sorted(copies, key=str)
