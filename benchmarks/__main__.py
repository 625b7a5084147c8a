"""Measures every feature through every interface, against the baseline where one applies.

python -m benchmarks headline --images DIRECTORY    The indexing speed on your own photos.
python -m benchmarks --data DATA [PART ...]         The given parts, or all of them, on the public datasets.
"""

import argparse
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks import accuracy, gpu, indexing, landmarks, latency, library, queueing, refits, scripts, vectors
from benchmarks.context import BUNDLED_BASELINE, BenchmarkContext
from benchmarks.reporting import get_cpu_name

HEADLINE = "headline"
PARTS: dict[str, Callable[[BenchmarkContext], None]] = {
    "indexing": indexing.compare_on_originals,
    "indexing-4000": indexing.compare_on_4000_photos,
    "camera": indexing.compare_on_camera_files,
    "older-cpu": indexing.compare_without_avx512,
    "scaling": indexing.measure_scaling,
    "two-workers": indexing.measure_two_workers,
    "gpu": gpu.compare_on_gpu,
    "accuracy": accuracy.measure_presets,
    "landmarks": landmarks.compare_on_landmarks,
    "growth": accuracy.measure_incremental_indexing,
    "refits": refits.measure_refits,
    "latency": latency.measure_latency,
    "library": library.measure_rescan,
    "messy": library.measure_robustness,
    "queue": queueing.measure_queue_throughput,
    "million-paths": queueing.measure_million_paths,
    "50000-vectors": vectors.measure_50000_vectors,
    "million-vectors": vectors.measure_million_vectors,
    "verification": scripts.run_verification,
    "duplicates": scripts.run_duplicates,
    "http": scripts.run_http_load,
    "descriptors": scripts.run_descriptors,
}
"""The parts that read the datasets in `--data`."""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join([HEADLINE, *PARTS]))
    parser.add_argument("--images", type=Path, help="a directory of your own photos, for the part `headline`")
    parser.add_argument("--data", type=Path, help="contains holidays, ukbench, oxford, training, large and formats")
    parser.add_argument("--baseline", type=Path, default=BUNDLED_BASELINE, help="by default benchmarks/baseline.py")
    parser.add_argument("--inputs", type=Path, help="a directory that keeps the generated inputs between runs")
    arguments = parser.parse_args()
    if not arguments.parts:
        arguments.parts = [HEADLINE] if arguments.images else list(PARTS)
    for part in arguments.parts:
        if part != HEADLINE and part not in PARTS:
            parser.error(f"there is no part {part!r}")
        option, directory = ("--images", arguments.images) if part == HEADLINE else ("--data", arguments.data)
        if directory is None:
            parser.error(f"the part {part!r} requires {option}. docs/performance.md describes it.")
        if not directory.is_dir():
            parser.error(f"{option} {directory} is not a directory. docs/performance.md describes it.")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    # The user's settings must neither affect the measurements nor direct them to a real database.
    for name in [name for name in os.environ if name.startswith("LOOKALIKE_")]:
        del os.environ[name]
    print(f"{os.cpu_count()} cores of {get_cpu_name()}")
    with tempfile.TemporaryDirectory() as temporary_directory:
        input_directory = arguments.inputs or Path(temporary_directory)
        for part in arguments.parts:
            print(f"\n## {part}", flush=True)
            if part == HEADLINE:
                indexing.compare_on_user_photos(arguments.images.resolve(), arguments.baseline)
            else:
                PARTS[part](BenchmarkContext(arguments.data.resolve(), arguments.baseline, input_directory))


if __name__ == "__main__":
    main()
