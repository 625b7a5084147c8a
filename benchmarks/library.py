"""Measures the conditions of a real photo library: rescans, copies, renames, unusual formats and corrupt files."""

import random
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil
from PIL import Image

import lookalike
from benchmarks import inputs
from benchmarks.commands import create_temporary_home
from benchmarks.context import BenchmarkContext
from benchmarks.profiling import track_peak_memory
from benchmarks.reporting import get_primary_score, print_result
from lookalike.evaluation import load_dataset, score_collection
from synthetic.format_samples import VARIANTS

MINIMAL_RECIPE = """[blocks.color]\ndescriptor = "opponent_histogram"\nside = 16\n[reduction]\nlength = 8\n"""
# The id of the last transaction that wrote a block. It changes if any image is encoded.
LAST_BLOCK_WRITE_SQL = "SELECT max(xmin::text::bigint) AS transaction_id FROM lookalike.blocks"
WORKER_MEMORY_LIMIT_BYTES = 2_000_000_000
COPY_COUNT = 1000
CORRUPT_FILE_COUNT = 2000
HEADER_BYTES = 300


def measure_rescan(context: BenchmarkContext) -> None:
    with create_temporary_home() as home:
        recipe_path = home.path / "minimal.toml"
        recipe_path.write_text(MINIMAL_RECIPE)
        home.run_lookalike("index", inputs.prepare_tiny_files(context, 100_000), "--recipe", recipe_path)
        rescan = home.run_lookalike("index", "--json")
        label = f"rescan of {rescan.parse_json()['unchanged']:,} unchanged files, from a cold start"
        print_result(label, rescan.seconds, "s", at_most=10)


def measure_robustness(context: BenchmarkContext) -> None:
    original = context.data_directory / "holidays" / "100000.jpg"
    with (
        create_temporary_home() as home,
        lookalike.connect(home=home.path) as client,
        tempfile.TemporaryDirectory() as temporary_directory,
    ):
        directory = Path(temporary_directory)
        shutil.copytree(context.data_directory / "ukbench", directory / "ukbench")
        collection = _measure_copies(client, directory, original)
        _measure_renames(client, collection, directory)

        image = Image.open(original).convert("RGB")
        data_by_format = {name: encode_variant(image) for name, encode_variant in VARIANTS.items()}
        _measure_query_formats(collection, data_by_format)
        summary = client.collection("formats").index(context.data_directory / "formats")
        print_result(f"the {summary.indexed} format test files: failed", summary.failed, at_most=0)

        _write_corrupt_files(list(data_by_format.values()), directory / "corrupt")
        _measure_corrupt_files(client, directory / "corrupt")


def _measure_copies(client: lookalike.Client, directory: Path, original: Path) -> lookalike.Collection:
    """Score `directory`/ukbench before and after adding copies of `original`. Return the larger collection."""
    dataset = load_dataset("ukbench", directory / "ukbench")
    client.collection().index(directory / "ukbench")
    score_without_copies, _ = get_primary_score(score_collection(client.collection(), dataset))

    (directory / "copies").mkdir()
    for index in range(COPY_COUNT):
        shutil.copy(original, directory / "copies" / f"{index}.jpg")
    collection = client.collection("with_copies")
    collection.index(directory)
    print_result(f"{COPY_COUNT:,} copies among 600 others: vectors", collection.status().contents, at_most=601)
    score, _ = get_primary_score(score_collection(collection, dataset))
    print_result(f"    N-S of the others, which is {score_without_copies:.3f} without the copies", score)
    return collection


def _measure_renames(client: lookalike.Client, collection: lookalike.Collection, directory: Path) -> None:
    last_write = client.sql(LAST_BLOCK_WRITE_SQL)
    (directory / "copies").rename(directory / "renamed copies")
    (directory / "ukbench").rename(directory / "renamed ukbench")
    seconds = collection.index().seconds
    has_encoded = client.sql(LAST_BLOCK_WRITE_SQL) != last_write
    print_result(f"renaming 1,600 files took {seconds:.1f} s: any encoded", has_encoded, at_most=0)


def _measure_query_formats(collection: lookalike.Collection, data_by_format: Mapping[str, bytes]) -> None:
    """Check that the copied photo is the first result when it is the query in each of `data_by_format`."""
    searches = zip(data_by_format, collection.search_many(data_by_format.values(), k=1), strict=True)
    failed_formats = [name for name, results in searches if "/renamed copies/" not in results[0].path]
    label = f"{len(data_by_format)} formats as queries: original not first {failed_formats or ''}"
    print_result(label, len(failed_formats), at_most=0)


def _write_corrupt_files(valid_files: Sequence[bytes], directory: Path) -> None:
    """Fill `directory` with copies of `valid_files`, of which half are truncated and half have changed bytes."""
    rng = random.Random(0)
    directory.mkdir()
    for index in range(CORRUPT_FILE_COUNT):
        data = bytearray(valid_files[index % len(valid_files)])
        if rng.random() < 0.5:
            del data[rng.randrange(len(data)) :]
        else:
            for _ in range(rng.randint(1, 20)):  # Half of the changes are in the first HEADER_BYTES.
                data[rng.randrange(rng.choice([HEADER_BYTES, len(data)]))] = rng.randrange(256)
        (directory / f"{index}.jpg").write_bytes(data)


def _measure_corrupt_files(client: lookalike.Client, directory: Path) -> None:
    """Index `directory` under a memory limit. Every file should be either indexed or listed as a failure."""
    for process in psutil.Process().children(recursive=True):
        if "lookalike_workers" in process.cmdline():
            process.rlimit(psutil.RLIMIT_DATA, (WORKER_MEMORY_LIMIT_BYTES, WORKER_MEMORY_LIMIT_BYTES))
    with track_peak_memory("lookalike_workers") as peak_bytes_by_pid:
        summary = client.collection("corrupt").index(directory)
    counts = f"{summary.indexed} indexed, {summary.failed} listed"
    print_result(f"{CORRUPT_FILE_COUNT:,} corrupt files under a 2 GB limit: {counts}, in", summary.seconds, "s")
    print_result("    neither indexed nor listed", CORRUPT_FILE_COUNT - summary.indexed - summary.failed, at_most=0)
    print_result("    peak memory of a worker process", max(peak_bytes_by_pid.values()) / 1e9, "GB")
