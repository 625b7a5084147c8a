"""Sizes a worker for this machine's CPUs and memory, within its container's cgroup limits."""

import math
import os
from contextlib import suppress
from pathlib import Path

import psutil

PROCESS_BYTES = 1_500 << 20  # The peak memory of one worker process.
GPU_PROCESS_BYTES = 1_500 << 20  # An estimate per process: the CUDA context, the network and a batch.
ASSUMED_GPU_BYTES = 4 * GPU_PROCESS_BYTES  # For a GPU that does not report its free memory.
MAX_MEMORY_FRACTION = 0.75  # The share of the physical memory that worker processes may use.
CGROUP_DIRECTORY = Path("/sys/fs/cgroup")


def get_cpu_count() -> int:
    """Return the number of CPUs that this process may use. joblib's function for this would import NumPy."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # No cgroup, or no limit.
        quota, period = (CGROUP_DIRECTORY / "cpu.max").read_text().split()
        count = min(count, math.ceil(int(quota) / int(period)))
    return count


def get_default_process_count(gpu_bytes: int | None = None) -> int:
    """Return one process per CPU, limited by the system memory and by the GPU's free memory `gpu_bytes`, if any.

    A GPU needs several processes too: decoding is the bottleneck, and threads do not scale beyond a few cores.
    """
    memory_bytes = int(psutil.virtual_memory().total * MAX_MEMORY_FRACTION)
    with suppress(OSError, ValueError):
        memory_bytes = min(memory_bytes, int((CGROUP_DIRECTORY / "memory.max").read_text()))
    gpu_limit = get_cpu_count() if gpu_bytes is None else gpu_bytes // GPU_PROCESS_BYTES
    return max(1, min(get_cpu_count(), memory_bytes // PROCESS_BYTES, gpu_limit))
