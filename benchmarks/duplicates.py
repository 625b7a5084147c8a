"""Measures the accuracy of `duplicates`.

    python -m benchmarks.duplicates DATA [--count N] [--seed N] [--photos DIRECTORY]... [--only PART]... [--fit]

DATA contains the directories `holidays`, `ukbench`, `oxford` and `training`. The part `collection` uses the Python
client, and keeps its collection under LOOKALIKE_HOME. The other parts compare files without an index.
`--fit` prints the weights for `fidelity.py`, fitted on chains of successively edited copies.
"""

import argparse
import hashlib
import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

import lookalike
from benchmarks.context import DATASET_NAMES, list_jpeg_files
from benchmarks.reporting import print_result
from lookalike.evaluation.augmentations import DUPLICATE_EDITS, generate_edits
from lookalike_vision.duplicates import fidelity
from lookalike_vision.duplicates.comparison import FilePair, match_republished
from synthetic import derivations
from synthetic.derivations import DerivedFile, group_files, load_rgb_image, open_file

TARGET_RECALL = 0.98


class DuplicatesRun(NamedTuple):
    directories: list[Path]
    chain_count: int
    first_seed: int

    def sample_photos(self, count: int) -> Iterator[tuple[int, random.Random, bytes]]:
        """Yield `count` tuples of a seed, its random generator, and the bytes of a photo that the generator chose."""
        photos = list_jpeg_files(self.directories)
        for seed in range(self.first_seed, self.first_seed + count):
            rng = random.Random(seed)
            yield seed, rng, rng.choice(photos).read_bytes()

    def generate_chains(self) -> Iterator[tuple[str, DerivedFile, list[DerivedFile]]]:
        """Yield a description, an original, and a chain of copies in which each is derived from the one before."""
        for seed, rng, photo in self.sample_photos(self.chain_count):
            original, is_photo = derivations.generate_original_file(seed, photo)
            chain = derivations.derive_chain(original.data, rng, is_photo)
            yield f"{seed} {original.history}{chain[-1].history}", original, chain


def measure_chains(run: DuplicatesRun) -> None:
    """Check that each original is the best file of a group with its copies.

    Every other chain omits its intermediate files. The original is the last file, so that tie-breaking never favors it.
    """
    original_is_best, copy_is_grouped, redundant_original_count = [], [], 0
    for chain_index, (description, original, chain) in enumerate(run.generate_chains()):
        copies = chain[-1:] if chain_index % 2 else chain
        original_index = len(copies)
        groups = group_files([*(file.data for file in copies), original.data])  # Each has its best file first.
        grouped_indices = next((group[1:] for group in groups if group[0] == original_index), [])
        original_is_best.append(bool(grouped_indices))
        copy_is_grouped += [index in grouped_indices for index in range(len(copies))]
        redundant_original_count += any(original_index in group[1:] for group in groups)
        if len(grouped_indices) < len(copies):
            print(f"  missed: {description}: {groups} of {len(copies) + 1} files", flush=True)
    print_result("chains: the original is best", fmean(original_is_best), at_least=TARGET_RECALL)
    print_result("chains: the original is called redundant", redundant_original_count, at_most=0)
    label = f"chains: share of {len(copy_is_grouped)} copies in its group"
    print_result(label, fmean(copy_is_grouped), at_least=TARGET_RECALL)


def measure_distinct_pairs(run: DuplicatesRun) -> None:
    """Check that no similar pair is grouped in which each file has content that the other lacks."""
    pair_is_grouped = []
    for seed, rng, photo in run.sample_photos(run.chain_count // 10):
        for kind, files in derivations.make_distinct_pairs(load_rgb_image(photo), rng).items():
            pair_is_grouped.append(bool(group_files(files)))
            if pair_is_grouped[-1]:
                print(f"  false positive: {seed} {kind}", flush=True)
    print_result(f"distinct: grouped, of {len(pair_is_grouped)} pairs", sum(pair_is_grouped), at_most=0)


def measure_republished(run: DuplicatesRun) -> None:
    """Check that two republished versions of a photo match each other, and that one is a copy of the original."""
    match_outcomes, copy_outcomes = [], []
    for seed, rng, photo in run.sample_photos(run.chain_count // 2):
        first, second = (derivations.republish_image(load_rgb_image(photo), rng) for _ in range(2))
        is_match = match_republished(open_file(first.data), open_file(second.data)).is_republished
        is_copy = group_files([first.data, photo]) == [[1, 0]]
        match_outcomes.append(is_match)
        copy_outcomes.append(is_copy)
        if not (is_match and is_copy):
            print(f"  missed: {seed} {is_match=} {is_copy=} {first.history}; {second.history}", flush=True)
    print_result("republished: two versions match, as in --against", fmean(match_outcomes), at_least=TARGET_RECALL)
    print_result("republished: a version is a copy of its original", fmean(copy_outcomes), at_least=TARGET_RECALL)


def measure_collection(run: DuplicatesRun) -> None:
    """Find edited copies among all photos. A pair is correct if both files derive from the same bytes."""
    photos = list_jpeg_files(run.directories)
    origin_hashes = {str(photo): hashlib.sha256(photo.read_bytes()).digest() for photo in photos}
    copy_paths = set()
    with lookalike.connect() as client, tempfile.TemporaryDirectory() as temporary_directory:
        copy_directory = Path(temporary_directory).resolve()
        collection = client.collection("benchmark_duplicates")
        collection.index(*run.directories)
        for kind in DUPLICATE_EDITS:
            for copy in generate_edits(kind, photos, run.chain_count // 2, run.first_seed):
                path = copy_directory / f"{kind} {copy.original.name}"
                path.write_bytes(copy.data)
                origin_hashes[str(path)] = origin_hashes[str(copy.original)]
                copy_paths.add(str(path))
        collection.index(copy_directory)
        start_time = time.perf_counter()
        groups = collection.duplicates()
        seconds = time.perf_counter() - start_time
        collection.remove(copy_directory)
    actual = {pair for group in groups for pair in combinations(sorted(image.path for image in group.images), 2)}
    all_pairs = combinations(sorted(origin_hashes), 2)
    expected = {(first, second) for first, second in all_pairs if origin_hashes[first] == origin_hashes[second]}
    for label, pairs in [("missed", expected - actual), ("false positive", actual - expected)]:
        for pair in sorted(pairs):
            print(f"  {label}:", " and ".join(Path(path).name for path in pair))
    recall = len(actual & expected) / len(expected)
    print_result(f"collection: recall of {len(expected)} pairs", recall, at_least=TARGET_RECALL)
    print_result("collection: false positive pairs", len(actual - expected), at_most=0)
    best_copy_count = sum(group.images[0].path in copy_paths for group in groups)
    print_result("collection: copies chosen as best", best_copy_count, at_most=0)
    print_result(f"collection: duration for {len(origin_hashes):,} images", seconds, "s")


def fit_weights(run: DuplicatesRun) -> None:
    """Print, for each kind of pair, the weights of a logistic regression that predicts which file is the original."""
    from sklearn.linear_model import LogisticRegression

    differences_by_kind = defaultdict(list)
    for _, original, chain in run.generate_chains():
        for copy in chain:
            if (pair := FilePair(open_file(original.data), open_file(copy.data))).mapping:
                first, second = next(pair.read_frame_pairs()).collect_evidence()
                if max(first.error, second.error) > fidelity.EXACT_ERROR:
                    features = fidelity.get_direction_features(first), fidelity.get_direction_features(second)
                    differences_by_kind[fidelity.classify_pair(first, second)].append(np.subtract(*features))
    for kind, rows in differences_by_kind.items():
        scales = np.sqrt(np.square(rows).mean(axis=0)) + 1e-3
        # Swapping the files negates a row, which gives the negative examples.
        samples, labels = np.r_[rows, np.negative(rows)] / scales, np.repeat([1, 0], len(rows))
        weights = LogisticRegression(fit_intercept=False).fit(samples, labels).coef_[0] / scales
        print(f"{kind}: {tuple(weights.round(1).tolist())},")


PARTS: dict[str, Callable[[DuplicatesRun], None]] = {
    "chains": measure_chains,
    "distinct": measure_distinct_pairs,
    "republished": measure_republished,
    "collection": measure_collection,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--count", type=int, default=200, help="the number of chains; the other parts scale with it")
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--photos", action="append", metavar="DIRECTORY", help="a name in DATA; by default all four")
    parser.add_argument("--only", action="append", choices=PARTS)
    parser.add_argument("--fit", action="store_true")
    arguments = parser.parse_args()
    directories = [arguments.data.resolve() / name for name in arguments.photos or DATASET_NAMES]
    run = DuplicatesRun(directories, arguments.count, arguments.seed)
    if arguments.fit:
        fit_weights(run)
        return
    for part in arguments.only or PARTS:
        PARTS[part](run)


if __name__ == "__main__":
    main()
