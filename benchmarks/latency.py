"""Measures the latency of the command line, the Python client and SQL, on a collection of all dataset photos."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import lookalike
from benchmarks import inputs
from benchmarks.commands import TemporaryHome, create_temporary_home
from benchmarks.context import BenchmarkContext
from benchmarks.profiling import measure_median_milliseconds
from benchmarks.reporting import print_result

WORKER_STARTUP_SECONDS = 3
NEIGHBORS_SQL = "SELECT * FROM lookalike.neighbors('default', %s, 10)"


def measure_latency(context: BenchmarkContext) -> None:
    directory = inputs.prepare_originals(context)
    indexed_paths = sorted(directory.rglob("*.jpg"))[::20]
    new_paths = sorted(inputs.prepare_variants(context, 400).iterdir())[:60]
    with create_temporary_home() as home:
        home.run_lookalike("index", directory)
        _measure_commands(home, indexed_paths[0], new_paths)
        _measure_client(home, indexed_paths, new_paths)
        ukbench = context.data_directory / "ukbench"
        home.run_lookalike("index", ukbench, "-c", "ukbench")
        result = home.run_lookalike("tune", "ukbench", ukbench, "-c", "ukbench", "--output", home.path / "tuned.toml")
        print_result("tune on 600 images", result.seconds, "s", at_most=30)


def _measure_commands(home: TemporaryHome, indexed_path: Path, new_paths: Sequence[Path]) -> None:
    """Time commands that start their own servers ("cold"), and then commands after `up`."""

    def measure_command(label: str, *arguments: object, repeat_count: int = 5, at_most: float | None = None) -> None:
        print_result(label, home.measure_median_seconds(*arguments, repeat_count=repeat_count), "s", at_most=at_most)

    measure_command("--help", "--help", at_most=0.3)
    measure_command("status, cold", "status", at_most=1)
    measure_command("search by an indexed image, cold", "search", indexed_path, at_most=1)
    measure_command("search by a new image, cold", "search", new_paths[0], repeat_count=3, at_most=5)
    measure_command("index with nothing changed, cold", "index", repeat_count=1)
    home.run_lookalike("up")
    time.sleep(WORKER_STARTUP_SECONDS)
    measure_command("search by an indexed image, after up", "search", indexed_path, at_most=0.7)
    measure_command("search by a new image, after up", "search", new_paths[0], at_most=0.7)
    measure_command("search by 60 new images, after up", "search", *new_paths, repeat_count=1)
    measure_command("search --verify, after up", "search", new_paths[1], "--verify", repeat_count=3)
    measure_command("refit", "refit", repeat_count=1)
    measure_command("duplicates", "duplicates", repeat_count=1)


def _measure_client(home: TemporaryHome, indexed_paths: Sequence[Path], new_paths: Sequence[Path]) -> None:
    import torch  # noqa: F401 - A client that has imported torch encodes queries itself, and that is the case measured.

    with lookalike.connect(home=home.path) as client:
        collection = client.collection()
        search_with_filter = partial(collection.search, where="width>900")
        print_result(
            "Python: search by an indexed image", measure_median_milliseconds(collection.search, indexed_paths), "ms"
        )
        print_result("Python: search by a new image", measure_median_milliseconds(collection.search, new_paths), "ms")
        print_result("Python: with a filter", measure_median_milliseconds(search_with_filter, indexed_paths), "ms")
        print_result("Python: add one image", measure_median_milliseconds(collection.index, new_paths[:8]), "ms")
        with client.backend.engine.connect() as db:
            milliseconds = measure_median_milliseconds(
                lambda path: db.exec_driver_sql(NEIGHBORS_SQL, (str(path),)).all(), indexed_paths
            )
        print_result("SQL: neighbors", milliseconds, "ms")
