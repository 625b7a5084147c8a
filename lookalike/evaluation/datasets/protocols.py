"""Loads a dataset in its distributed layout. A protocol defines the queries and their relevant images."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from lookalike.evaluation.datasets import oxford, query_table
from lookalike.evaluation.datasets.dataset import Dataset, GroundTruth, Query, create_mutual_queries
from lookalike.evaluation.datasets.image_names import NameResolver, list_images
from lookalike.source_selection import Location
from lookalike_core.errors import InvalidRequest
from lookalike_sources import make_absolute_location

HOLIDAYS_STEM_PATTERN = re.compile(r"(\d{6})")
UKBENCH_STEM_PATTERN = re.compile(r"ukbench(\d+)", re.IGNORECASE)


def _read_holidays(_: Path, images: Sequence[str]) -> GroundTruth:
    """Group the images by the first four of their six digits. The image that ends in 00 is the group's query."""
    groups = [group for group in _group_by_number(images, HOLIDAYS_STEM_PATTERN, group_size=100) if 0 in group]
    return GroundTruth([Query(group[0], frozenset(group.values()), frozenset([group[0]])) for group in groups])


def _read_ukbench(_: Path, images: Sequence[str]) -> GroundTruth:
    """Make every image a query for its group of four, which includes the image itself."""
    groups = [frozenset(group.values()) for group in _group_by_number(images, UKBENCH_STEM_PATTERN, group_size=4)]
    return GroundTruth([Query(path, group) for group in groups for path in sorted(group)])


def _read_class_directories(root: Path, images: Sequence[str]) -> GroundTruth:
    """Make every image a query for the others in its directory. Images directly in `root` are distractors."""
    paths_by_directory = defaultdict(list)
    for path in images:
        paths_by_directory[Path(path).parent].append(path)
    paths_by_directory.pop(root, None)
    return GroundTruth(create_mutual_queries(paths_by_directory.values()))


PROTOCOLS: dict[str, Callable[[Path, Sequence[str]], GroundTruth]] = {
    "holidays": _read_holidays,
    "ukbench": _read_ukbench,
    "oxford": oxford.read_ground_truth,
    "paris": oxford.read_ground_truth,
    "folders": _read_class_directories,
    "table": query_table.read_ground_truth,
}
"""By protocol name, the reader of the ground truth. It takes the dataset's location and its image paths."""


def load_dataset(protocol: str | None, location: Location) -> Dataset:
    """Load the dataset in the directory `location`. If `protocol` is None, detect it from the file names.

    With the protocol `table`, `location` may be the table file.
    """
    if protocol is not None and protocol not in PROTOCOLS:
        raise InvalidRequest(f"There is no protocol {protocol!r}. Choose one of: {', '.join(PROTOCOLS)}.")
    path = Path(os.fsdecode(make_absolute_location(os.fspath(location))))
    is_table_file = protocol in (None, "table") and path.is_file()
    if not is_table_file and not path.is_dir():
        expected_kind = "table or directory" if protocol == "table" else "directory"
        raise InvalidRequest(f"There is no {expected_kind} {location}. Give the path of the unpacked dataset.")
    images = list_images(path.parent if is_table_file else path)
    protocol = protocol or ("table" if is_table_file else _detect_protocol(path, images))
    queries, missing_names = PROTOCOLS[protocol](path, images)
    # A table may name images outside its directory.
    all_paths = set().union(images, *{query.relevant for query in queries}, [query.path for query in queries])
    dataset = Dataset(protocol, str(path), images=(), queries=tuple(queries))
    dataset = dataset.add_note("Ground-truth names without a file", sorted(set(missing_names)))
    return dataset.restrict_images(all_paths)


def _detect_protocol(directory: Path, images: Sequence[str]) -> str:
    for protocol, pattern in [("ukbench", UKBENCH_STEM_PATTERN), ("holidays", HOLIDAYS_STEM_PATTERN)]:
        match_count = sum(bool(pattern.fullmatch(Path(path).stem)) for path in images)
        if match_count > len(images) / 2:
            return protocol
    if oxford.find_query_files(directory):
        return "paris" if images and Path(images[0]).name.startswith("paris_") else "oxford"
    raise InvalidRequest(f"Can't detect the layout of {directory}. Name its protocol, as in folders={directory}.")


def _group_by_number(images: Sequence[str], pattern: re.Pattern[str], group_size: int) -> list[dict[int, str]]:
    """Group `images` by `number // group_size`, where `pattern` captures the number from the file stem.

    Each group maps `number % group_size` to a path. Raise InvalidRequest if two files have the same stem.
    """
    resolver = NameResolver(images)
    groups: dict[int, dict[int, str]] = defaultdict(dict)
    for path in images:
        if match := pattern.fullmatch(Path(path).stem):
            group_number, index = divmod(int(match[1]), group_size)
            groups[group_number][index] = resolver.find_path(match[0]) or path
    return [groups[group_number] for group_number in sorted(groups)]
