"""Reads the ground truth of the Oxford Buildings and Paris datasets.

Each query has four files. `PREFIX_query.txt` holds an image name and a box. `PREFIX_good.txt` and `PREFIX_ok.txt` list
the relevant images, and `PREFIX_junk.txt` lists the images to ignore.
"""

from collections.abc import Sequence
from pathlib import Path

from lookalike.evaluation.datasets.dataset import GroundTruth, Query
from lookalike.evaluation.datasets.image_names import NameResolver
from lookalike_core.box import Box
from lookalike_core.errors import InvalidRequest

QUERY_SUFFIX = "query.txt"
QUERY_PATTERN = f"[!.]*_{QUERY_SUFFIX}"  # Excludes the `._` files that macOS adds to archives.


def find_query_files(directory: Path) -> list[Path]:
    """Return the query files under `directory` or, if there are none, those in its parent and its siblings."""
    return sorted(directory.rglob(QUERY_PATTERN)) or sorted(
        [*directory.parent.glob(QUERY_PATTERN), *directory.parent.glob(f"*/{QUERY_PATTERN}")]
    )


def read_ground_truth(directory: Path, images: Sequence[str]) -> GroundTruth:
    """Read the queries of the dataset in `directory`, and resolve their names against the paths in `images`."""
    query_files = find_query_files(directory)
    if not query_files:
        raise InvalidRequest(f"There is no *_{QUERY_SUFFIX} in or beside {directory}. Unpack the ground truth there.")
    resolver = NameResolver(images)
    missing_names: list[str] = []

    def resolve_names(names: Sequence[str]) -> frozenset[str]:
        path_by_name = {name: resolver.find_path(name) for name in names}
        missing_names.extend(name for name, path in path_by_name.items() if not path)
        return frozenset(filter(None, path_by_name.values()))

    queries = []
    for query_file in query_files:
        image_name, box = _parse_query_file(query_file)
        for path in resolve_names([image_name]):  # At most one.
            prefix = query_file.name.removesuffix(QUERY_SUFFIX)
            list_files = [query_file.with_name(f"{prefix}{kind}.txt") for kind in ("good", "ok", "junk")]
            good, ok, junk = (resolve_names(_read_tokens(list_file)) for list_file in list_files)
            queries.append(Query(path, good | ok, junk, box))
    return GroundTruth(list(dict.fromkeys(queries)), missing_names)


def _parse_query_file(path: Path) -> tuple[str, Box]:
    """Return the image name and the box in the query file `path`."""
    try:
        image_name, *coordinates = _read_tokens(path)
        left, top, right, bottom = map(float, coordinates)
        # Oxford's query files prefix the name with "oxc1_", which the image files lack.
        return image_name.removeprefix("oxc1_"), Box(*map(round, (left, top, right - left, bottom - top)))
    except (ValueError, OverflowError):
        raise InvalidRequest(
            f"{path} must contain an image's name and its box: NAME X1 Y1 X2 Y2. Correct it."
        ) from None


def _read_tokens(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig", errors="surrogateescape").split()
    except OSError as error:
        raise InvalidRequest(f"Can't read {path}: {error.strerror}. Unpack the ground truth again.") from error
