"""Compares `index` with the baseline on one CUDA GPU, for the encoding stage alone and for the whole command."""

import os
import re
import sys
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from unittest.mock import patch

import numpy as np

import lookalike
from benchmarks import inputs
from benchmarks.commands import BaselineResult, create_temporary_home, run_baseline, run_command
from benchmarks.context import BUNDLED_BASELINE, BenchmarkContext
from benchmarks.indexing import measure_indexing
from benchmarks.reporting import print_result, print_stage_seconds
from lookalike.evaluation import load_dataset, score_collection
from lookalike_core.enums import BatchKind

# Captures the timestamp, the kind and the seconds of a finished batch in the workers' log.
BATCH_LOG_PATTERN = re.compile(r"^(\S+ \S+) INFO .* batch \d+ \((\w+), \d+\): done in ([\d.]+) s$", re.MULTILINE)
DEFAULT_PRESET_NETWORK = "vit_small_patch14_reg4_dinov2.lvd142m"
GPU_NAME_SCRIPT = "import torch; torch.cuda.is_available() and print(torch.cuda.get_device_name())"


def compare_on_gpu(context: BenchmarkContext) -> None:
    gpu_names = run_command([sys.executable, "-c", GPU_NAME_SCRIPT]).output_lines
    if not gpu_names:
        print("Skipped: there is no CUDA GPU.")
        return
    print(*gpu_names)
    warm_up_directory = inputs.prepare_crops(context, 16, inputs.sample_camera_size)
    with create_temporary_home() as home:
        home.run_lookalike("index", warm_up_directory)
    run_gpu_baseline(warm_up_directory)
    compare_accuracy(context.data_directory / "holidays")
    compare_speed("640 × 480", inputs.prepare_crops(context, 100_000, inputs.sample_camera_size), target_speedup=2)
    compare_speed("any shape", inputs.prepare_crops(context, 20_000, inputs.sample_web_size))


def compare_accuracy(directory: Path) -> None:
    """Index the Holidays `directory` on each device, and encode it on the CPU with the model that the GPU fitted."""
    dataset = load_dataset("holidays", directory)
    with create_temporary_home() as home:
        for device in ("cuda", "cpu"):
            with patch.dict(os.environ, LOOKALIKE_DEVICE=device), lookalike.connect(home=home.path) as client:
                for preset in ("default", "fast"):
                    collection = client.collection(f"{preset}_{device}")
                    collection.index(directory, preset=preset)
                    print_result(f"Holidays, {preset}, {device}", score_collection(collection, dataset).map, "mAP")
                    if device == "cpu":
                        print_vector_agreement(client.collection(f"{preset}_cuda"))


def print_vector_agreement(collection: lookalike.Collection) -> None:
    """Compare the stored vectors of `collection` with those that this process computes from the same files."""
    images = collection.images(limit=1000)
    stored_vectors = np.array([collection.encode(image.id) for image in images])
    # A trailing byte changes the content hash, so that the file is encoded and not looked up.
    computed_vectors = np.array([collection.encode(Path(image.path).read_bytes() + b"\0") for image in images])
    cosines = (stored_vectors * computed_vectors).sum(1)
    print_result(f"    cosine of CPU to GPU vectors: minimum {cosines.min():.4f}, mean", cosines.mean())


def compare_speed(label: str, directory: Path, target_speedup: float | None = None) -> None:
    """Run `index` and the baseline on `directory`. `target_speedup` applies to the encoding stage."""
    result = measure_indexing(label, directory)
    seconds_by_kind = parse_batch_seconds(result.worker_log)
    encoding_rate = result.image_count / seconds_by_kind[BatchKind.ENCODE]
    print_stage_seconds(seconds_by_kind)
    print_result("    encoding stage, from files to committed blocks", encoding_rate, "images/s")
    baseline = run_gpu_baseline(directory)
    encoding_label = f"    encoding, against the baseline's {baseline.images_per_second:,.0f} images/s"
    print_result(encoding_label, encoding_rate / baseline.images_per_second, "times", at_least=target_speedup)
    command_label = f"    whole command, against the baseline's {baseline.seconds:.1f} s"
    print_result(command_label, baseline.seconds / result.seconds, "times")


def run_gpu_baseline(directory: Path) -> BaselineResult:
    """Embed `directory` with the bundled baseline, since a script given by `--baseline` may not support a GPU."""
    return run_baseline(BUNDLED_BASELINE, directory, "tuned", "--device", "cuda", "--network", DEFAULT_PRESET_NETWORK)


def parse_batch_seconds(worker_log: str) -> dict[str, float]:
    """Return, for each batch kind in `worker_log`, the seconds from the start of the first to the end of the last.

    The log is used because a client that polled the job would share the servers of the command being timed.
    """
    timestamps_by_kind: dict[str, list[float]] = defaultdict(list)
    for logged_at, kind, seconds in BATCH_LOG_PATTERN.findall(worker_log):
        end_time = datetime.fromisoformat(logged_at).timestamp()
        timestamps_by_kind[kind] += [end_time - float(seconds), end_time]
    return {kind: max(timestamps) - min(timestamps) for kind, timestamps in timestamps_by_kind.items()}
