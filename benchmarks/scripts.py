"""The benchmark parts that run a standalone module, with its default options and a temporary LOOKALIKE_HOME."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.commands import create_temporary_home
from benchmarks.context import BenchmarkContext


def run_verification(context: BenchmarkContext) -> None:
    _run_module("benchmarks.verification", context.data_directory)


def run_duplicates(context: BenchmarkContext) -> None:
    _run_module("benchmarks.duplicates", context.data_directory)


def run_http_load(context: BenchmarkContext) -> None:
    _run_module("benchmarks.http_load", context.data_directory / "ukbench")


def run_descriptors(context: BenchmarkContext) -> None:
    _run_module("benchmarks.descriptors", context.data_directory / "ukbench")


def _run_module(module: str, directory: Path) -> None:
    """Run `module` on `directory`. Raise CalledProcessError if it exits with an error."""
    with create_temporary_home() as home:
        subprocess.run([sys.executable, "-m", module, directory], env=os.environ | home.environment, check=True)
