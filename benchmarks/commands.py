"""Runs and times whole commands: Lookalike's, with a temporary LOOKALIKE_HOME, and the baseline's."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

LOOKALIKE_COMMAND = [sys.executable, "-P", "-m", "lookalike"]


class CommandResult(NamedTuple):
    seconds: float
    output_lines: list[str]

    def parse_json(self) -> Any:
        """Parse the last line of the output."""
        return json.loads(self.output_lines[-1])


class BaselineResult(NamedTuple):
    seconds: float
    """The duration of the whole command."""
    image_count: int
    images_per_second: float
    """The rate after the network has loaded."""
    vector_by_file_name: dict[str, NDArray]


class TemporaryHome:
    """Runs `lookalike` commands with `path` as LOOKALIKE_HOME, and with the variables in `environment`."""

    def __init__(self, path: Path, environment: Mapping[str, str]) -> None:
        self.path = path
        self.environment = {"LOOKALIKE_HOME": str(path), **environment}

    def run_lookalike(self, *arguments: object) -> CommandResult:
        return run_command([*LOOKALIKE_COMMAND, *arguments], self.environment)

    def measure_median_seconds(self, *arguments: object, repeat_count: int = 5) -> float:
        return median(self.run_lookalike(*arguments).seconds for _ in range(repeat_count))


@contextmanager
def create_temporary_home(**environment: str) -> Iterator[TemporaryHome]:
    """Yield an empty LOOKALIKE_HOME directory. On exit, stop its servers and delete the directory."""
    with tempfile.TemporaryDirectory() as directory:
        home = TemporaryHome(Path(directory), environment)
        try:
            yield home
        finally:
            home.run_lookalike("down")


def run_baseline(script: Path, directory: Path, recipe: str, *options: object, **environment: str) -> BaselineResult:
    """Embed `directory` with `script`, which has the command line of baseline.py."""
    with tempfile.TemporaryDirectory() as output_directory:
        output_path = Path(output_directory, "vectors.npz")
        command = [sys.executable, script, directory, output_path, "--recipe", recipe, *options]
        result = run_command(command, environment)
        with np.load(output_path) as arrays:
            vector_by_file_name = dict(zip(arrays["names"], arrays["vectors"], strict=True))
    summary = result.parse_json()
    return BaselineResult(result.seconds, summary["images"], summary["images_per_second"], vector_by_file_name)


def run_command(command: Sequence[object], environment: Mapping[str, str] | None = None) -> CommandResult:
    """Run `command` with the additional variables in `environment`. Exit with its error output if it fails."""
    arguments = list(map(str, command))
    start_time = time.perf_counter()
    process = subprocess.run(arguments, env={**os.environ, **(environment or {})}, capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"{' '.join(arguments[:8])} exited with the code {process.returncode}:\n{process.stderr}")
    return CommandResult(time.perf_counter() - start_time, process.stdout.splitlines())
