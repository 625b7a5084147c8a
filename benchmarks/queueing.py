"""Measures the throughput of the queue and the database alone, which is the limit for a large cluster."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

import lookalike
from benchmarks import inputs
from benchmarks.commands import LOOKALIKE_COMMAND, create_temporary_home
from benchmarks.context import BenchmarkContext
from benchmarks.profiling import measure_stage_seconds, track_peak_memory
from benchmarks.reporting import print_result, print_stage_seconds, print_worker_seconds
from lookalike_core.enums import JobStage

IMAGE_COUNT = 100_000
PATH_COUNT = 1_000_000
STUB_WORKER_MODULE = "benchmarks.stub_worker"


def measure_queue_throughput(context: BenchmarkContext) -> None:
    directory = inputs.prepare_tiny_files(context, IMAGE_COUNT)
    with _start_stub_worker() as (client, _):
        for path in directory.rglob("*.*"):  # Fills the page cache. Otherwise the disk takes a third of the time.
            path.read_bytes()
        job = client.collection().submit(directory)
        seconds_by_stage = measure_stage_seconds(job, JobStage.BUILDING)
        print_stage_seconds(seconds_by_stage)
        print_worker_seconds(job.status().timings)
        job.cancel()
    rate = IMAGE_COUNT / sum(seconds_by_stage.values())
    print_result(f"{IMAGE_COUNT:,} images, from the request to the HNSW build", rate, "images/s", at_least=3000)


def measure_million_paths(context: BenchmarkContext) -> None:
    """Time the scan of PATH_COUNT files. The workers have torch loaded, so the growth of their memory is reported."""

    def create_hard_links(directory: Path) -> None:
        source = inputs.prepare_tiny_files(context, IMAGE_COUNT)
        for index in range(PATH_COUNT // IMAGE_COUNT):
            subprocess.run(["cp", "-al", source, directory / str(index)], check=True)

    directory = context.get_or_create_input("million", create_hard_links)
    with _start_stub_worker() as (client, worker):
        initial_bytes = max(child.memory_info().rss for child in psutil.Process(worker.pid).children())
        with track_peak_memory(STUB_WORKER_MODULE) as worker_peaks, track_peak_memory("index") as command_peaks:
            command = subprocess.Popen(
                [*LOOKALIKE_COMMAND, "index", directory, "--preset", "simple"],
                env=os.environ | client.backend.settings.to_environment(),
                stderr=subprocess.DEVNULL,
            )
            while not (jobs := client.jobs()):
                if command.poll() is not None:
                    sys.exit(f"`lookalike index {directory}` exited with the code {command.returncode} and no job.")
                time.sleep(0.05)
            job = client.job(jobs[0].id)
            seconds = sum(measure_stage_seconds(job, JobStage.SAMPLING).values())
        job.cancel()
        command.wait()
        path_count = client.sql("SELECT count(*) FROM lookalike.images")[0]["count"]
    growth_bytes = max(peak for pid, peak in worker_peaks.items() if pid != worker.pid) - initial_bytes
    print_result(f"queueing {path_count:,} paths", seconds, "s")
    print_result("    peak memory of the `index` command", command_peaks[command.pid] / 1e6, "MB", at_most=300)
    print_result("    growth of the process that scans and coordinates", growth_bytes / 1e6, "MB", at_most=300)


@contextmanager
def _start_stub_worker() -> Iterator[tuple[lookalike.Client, subprocess.Popen[bytes]]]:
    """Yield a client of a new LOOKALIKE_HOME, and its only worker, which neither decodes nor encodes images."""
    with create_temporary_home() as home, lookalike.connect(home=home.path, workers=0) as client:
        client.backend.prepare_for_jobs()
        # The empty value restores the default number of processes.
        environment = os.environ | client.backend.settings.to_environment() | {"LOOKALIKE_WORKERS": ""}
        command = [sys.executable, "-m", STUB_WORKER_MODULE]
        worker = subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL)
        try:
            while not client.status().workers:
                time.sleep(0.1)
            yield client, worker
        finally:
            worker.kill()
