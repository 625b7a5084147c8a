"""Measures the accuracy of `search --verify` through the Python client.

    python -m benchmarks.verification DATA [--edits N] [--seed N] [--only PART]...

DATA contains the directories `holidays`, `ukbench`, `oxford` and `training`. The collections are named
`verification_*` and remain under LOOKALIKE_HOME, so a second run does not index the photos again.
"""

import argparse
import random
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from PIL import Image

import lookalike
from benchmarks.context import DATASET_NAMES, list_jpeg_files
from benchmarks.reporting import get_primary_score, print_result
from lookalike.evaluation import load_dataset, score_collection
from lookalike.evaluation.augmentations import SEARCH_EDITS, EditedCopy, generate_edits
from lookalike.evaluation.metrics.boxes import compute_iou
from lookalike.search.results import Result, Verification
from synthetic.overlays import OVERLAYS, apply_overlay

MIN_BOX_IOU = 0.8
GRAPHICS_PER_KIND = 3
PHOTOS_PER_GRAPHIC = 10
RECALL_TARGET_BY_EDIT = {"turn": 0.98}
BOX_TARGET_BY_EDIT = {"crop 5%": 0.85}


class VerificationRun(NamedTuple):
    client: lookalike.Client
    data_directory: Path
    edits_per_kind: int
    seed: int

    def index_datasets(self, name: str, dataset_names: Sequence[str]) -> lookalike.Collection:
        """Index `dataset_names` into the collection `verification_{name}`, and return it."""
        collection = self.client.collection(f"verification_{name}")
        collection.index(*(self.data_directory / dataset_name for dataset_name in dataset_names))
        return collection


def measure_edits(run: VerificationRun) -> None:
    """Print, for each kind of edit, how often an edited copy finds its original first, with the right box."""
    collection = run.index_datasets("all", DATASET_NAMES)
    photos = list_jpeg_files(run.data_directory / name for name in DATASET_NAMES)
    plain_recalls, verified_recalls, durations = [], [], []
    for kind in SEARCH_EDITS:
        plain_hits, verified_hits, box_hits = [], [], []
        for copy in generate_edits(kind, photos, run.edits_per_kind, run.seed):
            plain_hits.append(_is_original(collection.search(copy.data, 1)[0], copy))
            start_time = time.perf_counter()
            result = collection.search(copy.data, 1, verify=True)[0]
            durations.append(time.perf_counter() - start_time)
            verified_hits.append(_is_original(result, copy))
            has_correct_box = bool(result.box and copy.box and compute_iou(result.box, copy.box) >= MIN_BOX_IOU)
            box_hits.append(verified_hits[-1] and has_correct_box)
        plain_recalls.append(fmean(plain_hits))
        verified_recalls.append(fmean(verified_hits))
        label = f"{kind}: original first"
        print_result(f"{label}, plain", plain_recalls[-1])
        print_result(f"{label}, verified", verified_recalls[-1], at_least=RECALL_TARGET_BY_EDIT.get(kind))
        if kind.startswith("crop"):
            print_result(f"{label}, with the right box", fmean(box_hits), at_least=BOX_TARGET_BY_EDIT.get(kind))
    print_result("all edits: original first, plain", fmean(plain_recalls), at_least=0.94)
    print_result("all edits: original first, verified", fmean(verified_recalls), at_least=0.98)
    print_result("all edits: median duration of a verified search", median(durations), "s")


def measure_dataset(run: VerificationRun, protocol: str, target: float) -> None:
    """Print the score on the dataset `protocol` without and with verification. `target` applies to the latter."""
    dataset = load_dataset(protocol, run.data_directory / protocol)
    collection = run.index_datasets(protocol, [protocol])
    print_result(f"{protocol}: plain", *get_primary_score(score_collection(collection, dataset)))
    verified_scores = score_collection(collection, dataset, verify=True)
    print_result(f"{protocol}: verified", *get_primary_score(verified_scores), at_least=target)


def measure_overlays(run: VerificationRun) -> None:
    """Put one graphic on unrelated photos. Each should confirm its unmarked original, and no other marked photo."""
    collection = run.client.collection("verification_overlays")
    holidays_queries = (run.data_directory / "holidays").rglob("*00.jpg")  # One photo of each scene.
    photos = sorted([*holidays_queries, *(run.data_directory / "training").rglob("*.jpg")])
    # For each (query, result) pair, whether verification confirmed the result.
    unrelated_confirmations: list[bool] = []
    original_confirmations: list[bool] = []
    for kind in OVERLAYS:
        kind_start_index = len(unrelated_confirmations)
        for seed in range(run.seed, run.seed + GRAPHICS_PER_KIND):
            originals = random.Random(f"{seed} {kind}").sample(photos, PHOTOS_PER_GRAPHIC)
            with tempfile.TemporaryDirectory() as directory:
                queries = [_write_marked_copy(original, kind, seed, Path(directory)) for original in originals]
                collection.index(directory, *originals)
                for query, results in zip(queries, collection.search_many(queries, 100, verify=True), strict=True):
                    for result in results:
                        path, is_confirmed = Path(result.path), result.verification == Verification.CONFIRMED
                        if path != query and path.name == query.name:
                            original_confirmations.append(is_confirmed)
                        elif path != query and path.parent == query.parent:
                            unrelated_confirmations.append(is_confirmed)
                collection.drop()
        print_result(f"{kind}: unrelated photos confirmed", fmean(unrelated_confirmations[kind_start_index:]))
    rejection_rate = 1 - fmean(unrelated_confirmations)
    print_result(f"overlays: {len(unrelated_confirmations)} false pairs not confirmed", rejection_rate, at_least=0.99)
    print_result(
        f"overlays: {len(original_confirmations)} originals confirmed", fmean(original_confirmations), at_least=0.99
    )


def _is_original(result: Result, copy: EditedCopy) -> bool:
    return str(copy.original) in (result.path, *result.copies)


def _write_marked_copy(original: Path, kind: str, seed: int, directory: Path) -> Path:
    """Save `original` with the overlay of `kind` and `seed` in `directory`, under the same file name."""
    path = (directory / original.name).resolve()
    with Image.open(original) as photo:
        path.write_bytes(apply_overlay(kind, photo, seed))
    return path


PARTS: dict[str, Callable[[VerificationRun], None]] = {
    "edits": measure_edits,
    "overlays": measure_overlays,
    "holidays": partial(measure_dataset, protocol="holidays", target=0.95),
    "ukbench": partial(measure_dataset, protocol="ukbench", target=3.98),
    "oxford": partial(measure_dataset, protocol="oxford", target=0.88),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--edits", type=int, default=50, help="the number of edited copies of each kind")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", action="append", choices=PARTS)
    arguments = parser.parse_args()
    with lookalike.connect() as client:
        run = VerificationRun(client, arguments.data.resolve(), arguments.edits, arguments.seed)
        for part in arguments.only or PARTS:
            PARTS[part](run)


if __name__ == "__main__":
    main()
