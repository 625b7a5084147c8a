"""Prints the results of the benchmarks."""

import platform
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from lookalike.evaluation import Scores


def print_result(
    label: str, value: float, unit: str = "", *, at_least: float | None = None, at_most: float | None = None
) -> None:
    """Print a row with `label`, `value` and `unit`, and whether `value` meets the target `at_least` or `at_most`."""
    verdict = ""
    if at_least is not None:
        verdict = f"target ≥ {at_least:g}: {'met' if value >= at_least else 'MISSED'}"
    elif at_most is not None:
        verdict = f"target ≤ {at_most:g}: {'met' if value <= at_most else 'MISSED'}"
    formatted_value = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    print(f"{label:<68}{formatted_value:>10} {unit:<9}{verdict}".rstrip(), flush=True)


def print_stage_seconds(seconds_by_stage: Mapping[str, float]) -> None:
    """Print the elapsed time of each stage of a job."""
    durations = ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in seconds_by_stage.items())
    print(f"    stage seconds: {durations}", flush=True)


def print_worker_seconds(seconds_by_step: Mapping[str, float]) -> None:
    """Print the time that all workers together spent on each step, longest first."""
    steps = sorted(seconds_by_step.items(), key=lambda item: -item[1])
    print("    worker seconds: " + ", ".join(f"{step} {seconds:.1f}" for step, seconds in steps), flush=True)


def get_primary_score(scores: Scores) -> tuple[float, str]:
    """Return the value and the name of the dataset's usual measure: N-S for UKBench, and mAP otherwise."""
    return (scores.map, "mAP") if scores.ns is None else (scores.ns, "N-S")


def get_cpu_name() -> str:
    if platform.system() == "Darwin":
        return subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
    match = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return match[1] if match else platform.machine()
