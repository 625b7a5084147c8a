"""Times the whole `index` command in a new LOOKALIKE_HOME against the whole baseline command, with downloads cached."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import lookalike
from benchmarks import inputs
from benchmarks.commands import LOOKALIKE_COMMAND, create_temporary_home, run_baseline
from benchmarks.context import BenchmarkContext
from benchmarks.profiling import track_peak_memory
from benchmarks.reporting import print_result, print_worker_seconds

STORED_BYTES_SQL = """SELECT sum(pg_total_relation_size(oid))::bigint AS bytes FROM pg_class
    WHERE relnamespace = 'lookalike'::regnamespace AND relkind = 'r'"""
AVX2_ENVIRONMENT = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
OVERHEAD_STEPS = ("database", "coordinate", "scan", "build")
HEADLINE_IMAGE_COUNT = 4000  # With fewer images, the fixed costs of startup and of the model distort the ratios.
WARM_UP_IMAGE_COUNT = 4


class IndexingResult(NamedTuple):
    image_count: int
    seconds: float
    worker_seconds_by_step: dict[str, float]
    peak_worker_bytes: int
    """The peak resident memory of the largest worker process."""
    stored_bytes: int
    worker_log: str


def measure_indexing(label: str, directory: Path, preset: str = "default", **environment: str) -> IndexingResult:
    """Run `lookalike index` on `directory` in a new LOOKALIKE_HOME, and print its rate under `label`."""
    with create_temporary_home(**environment) as home:
        with track_peak_memory("lookalike_workers") as peak_bytes_by_pid:
            command = home.run_lookalike("index", directory, "--preset", preset, "--json")
        result = IndexingResult(
            image_count=command.parse_json()["indexed"],
            seconds=command.seconds,
            worker_seconds_by_step=home.run_lookalike("status", "--json").parse_json()["jobs"][0]["timings"],
            peak_worker_bytes=max(peak_bytes_by_pid.values()),
            stored_bytes=home.run_lookalike("sql", STORED_BYTES_SQL, "--json").parse_json()["bytes"],
            worker_log=(home.path / "logs" / "workers.log").read_text(),
        )
    rate = result.image_count / result.seconds
    print_result(f"{label}: {result.image_count:,} images in {result.seconds:.1f} s", rate, "images/s")
    print_worker_seconds(result.worker_seconds_by_step)
    return result


def print_resource_usage(result: IndexingResult) -> None:
    print_result("    peak memory of a worker process", result.peak_worker_bytes / 1e9, "GB", at_most=1.5)
    if result.image_count >= HEADLINE_IMAGE_COUNT:
        seconds_by_step = result.worker_seconds_by_step
        overhead = sum(seconds_by_step[step] for step in OVERHEAD_STEPS) / sum(seconds_by_step.values())
        print_result("    share of worker time in the queue and the database", 100 * overhead, "%", at_most=10)
        kilobytes_per_image = result.stored_bytes / result.image_count / 1e3
        print_result("    storage per image, including the model", kilobytes_per_image, "KB", at_most=9)


def compare_with_baseline(
    baseline_script: Path,
    directory: Path,
    preset: str,
    baseline_recipe: str,
    target_speedup: float | None = None,
    **environment: str,
) -> None:
    """Print how many times faster `preset` indexes `directory` than the baseline embeds it with `baseline_recipe`.

    Lookalike runs before and after the baseline, and the mean is used, because the speed of a shared machine drifts.
    """
    first_run = measure_indexing(preset, directory, preset, **environment)
    baseline = run_baseline(baseline_script, directory, baseline_recipe, **environment)
    second_run = measure_indexing(preset, directory, preset, **environment)
    print_resource_usage(second_run)
    if baseline.image_count != first_run.image_count:
        print(f"    The baseline read {baseline.image_count:,} images, so the ratio compares images per second.")
    rate = first_run.image_count / fmean([first_run.seconds, second_run.seconds])
    speedup = rate / (baseline.image_count / baseline.seconds)
    label = f"    speedup over the {baseline_recipe} baseline's {baseline.seconds:.1f} s"
    print_result(label, speedup, "times", at_least=target_speedup)


def warm_up_caches(baseline_script: Path, directory: Path, preset: str, baseline_recipe: str) -> None:
    """Run `index` and the baseline on the small `directory`, so that no download or compilation is timed later."""
    with create_temporary_home() as home:
        home.run_lookalike("index", directory, "--preset", preset)
    run_baseline(baseline_script, directory, baseline_recipe)


def compare_on_user_photos(directory: Path, baseline_script: Path) -> None:
    """Reproduce the headline figure on `directory`: the preset `default` against the `tuned` baseline, on the CPU."""
    photos = (path for path in directory.rglob("[!.]*") if path.suffix.lower() in (".jpg", ".jpeg", ".png"))
    warm_up_photos = list(islice(filter(Path.is_file, photos), WARM_UP_IMAGE_COUNT))
    if not warm_up_photos:
        sys.exit(f"--images {directory} contains no JPEG or PNG file. The baseline reads only those formats.")
    print(f"The published figure is for {HEADLINE_IMAGE_COUNT:,} photos. With few photos, startup time dominates.")
    with tempfile.TemporaryDirectory() as warm_up_directory:
        for index, path in enumerate(warm_up_photos):
            shutil.copy(path, Path(warm_up_directory, f"{index}{path.suffix}"))
        warm_up_caches(baseline_script, Path(warm_up_directory), "default", "tuned")
    compare_with_baseline(baseline_script, directory, "default", "tuned", LOOKALIKE_DEVICE="cpu")


def compare_on_originals(context: BenchmarkContext) -> None:
    warm_up_caches(context.baseline_script, inputs.prepare_variants(context, WARM_UP_IMAGE_COUNT), "default", "tuned")
    compare_with_baseline(
        context.baseline_script, inputs.prepare_originals(context), "default", "tuned", target_speedup=1.5
    )


def compare_on_4000_photos(context: BenchmarkContext) -> None:
    warm_up_directory = inputs.prepare_variants(context, WARM_UP_IMAGE_COUNT)
    directory = inputs.prepare_variants(context, HEADLINE_IMAGE_COUNT)
    for preset, baseline_recipe, target_speedup in [("default", "tuned", 3), ("fast", "light", 2)]:
        warm_up_caches(context.baseline_script, warm_up_directory, preset, baseline_recipe)
        compare_with_baseline(context.baseline_script, directory, preset, baseline_recipe, target_speedup)


def compare_on_camera_files(context: BenchmarkContext) -> None:
    compare_with_baseline(
        context.baseline_script, inputs.prepare_camera_files(context, 400), "default", "usual", target_speedup=3
    )


def compare_without_avx512(context: BenchmarkContext) -> None:
    """Limit `index` and the baseline to AVX2, where bfloat16 is emulated and `usual` is the faster baseline."""
    directory = inputs.prepare_variants(context, 400)
    compare_with_baseline(context.baseline_script, directory, "default", "usual", None, **AVX2_ENVIRONMENT)


def measure_scaling(context: BenchmarkContext) -> None:
    small = measure_indexing("400 photos", inputs.prepare_variants(context, 400))
    print_resource_usage(small)
    large = measure_indexing("4,000 photos", inputs.prepare_variants(context, 4000))
    print_resource_usage(large)
    print_result("ten times the images: time", large.seconds / small.seconds, "times", at_most=11)
    print_result("ten times the images: peak memory", large.peak_worker_bytes / small.peak_worker_bytes, "times")


def measure_two_workers(context: BenchmarkContext) -> None:
    """Time an addition to a small frozen collection with one and then two running workers, as in a cluster."""
    elapsed_seconds, compute_seconds = {}, {}
    with create_temporary_home() as home, lookalike.connect(home=home.path, workers=0) as client:
        client.backend.prepare_for_jobs()
        command, workers = [*LOOKALIKE_COMMAND, "worker", "--workers", "1"], []
        try:
            for worker_count in (1, 2):
                workers.append(subprocess.Popen(command, env=os.environ | home.environment, stderr=subprocess.DEVNULL))
                while len(client.status().workers) < worker_count:
                    time.sleep(0.1)
                collection = client.collection(f"with_{worker_count}")
                collection.index(inputs.prepare_variants(context, 400))  # The new worker loads the network here.
                collection.freeze()
                job = collection.submit(inputs.prepare_originals(context))
                elapsed_seconds[worker_count] = job.wait().seconds
                print_worker_seconds(timings := job.status().timings)
                compute_seconds[worker_count] = timings["decode"] + timings["extract"]
        finally:
            for worker in workers:
                worker.kill()
    label = f"two workers in {elapsed_seconds[2]:.1f} s, against one in {elapsed_seconds[1]:.1f} s"
    print_result(label, elapsed_seconds[1] / elapsed_seconds[2], "times", at_least=1.8)
    max_speedup = 2 * compute_seconds[1] / compute_seconds[2]
    print_result("    upper bound, given the contention between the cores", max_speedup, "times")
