"""Runs the `lookalike` command in a subprocess, and polls for asynchronous effects."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

LOOKALIKE_COMMAND = [sys.executable, "-P", "-m", "lookalike"]
SPAWN_DIRECTORY = Path(__file__).with_name("spawn")


def make_spawn_environment(environment):
    """Return `environment` with a sitecustomize module that makes `spawn` billiard's default, as it is on macOS."""
    return prepend_python_path(environment, SPAWN_DIRECTORY)


def prepend_python_path(environment, directory):
    return {**environment, "PYTHONPATH": os.pathsep.join(filter(None, [str(directory), environment.get("PYTHONPATH")]))}


def add_startup_code(environment, directory, code):
    """Return `environment` such that each Python process runs `code` at start, with the same start method as before."""
    directory.mkdir(exist_ok=True)
    if str(SPAWN_DIRECTORY) in environment.get("PYTHONPATH", ""):
        code = (SPAWN_DIRECTORY / "sitecustomize.py").read_text() + code
    (directory / "sitecustomize.py").write_text(code)
    return prepend_python_path(environment, directory)


class Cli:
    def __init__(self, **settings):
        """Pass `settings` to every command as LOOKALIKE_* environment variables: `home` sets LOOKALIKE_HOME."""
        self.environment = os.environ | {f"LOOKALIKE_{name.upper()}": str(value) for name, value in settings.items()}

    def run(self, *arguments, status=0, **options):
        """Run a command to completion, and assert that it exits with `status` and prints no traceback."""
        command = [*LOOKALIKE_COMMAND, *map(str, arguments)]
        options = {"env": self.environment, "timeout": 300, "input": "", **options}
        process = subprocess.run(command, capture_output=True, text=True, **options)
        assert "Traceback" not in process.stderr, process.stderr
        assert process.returncode == status, process.stderr
        return process

    def run_json(self, *arguments, **options):
        """Run a command with `--json`, and return each line of its output, parsed."""
        return [json.loads(line) for line in self.run(*arguments, "--json", **options).stdout.splitlines()]

    def start(self, *arguments, prefix=(), **options):
        """Start a command in a new session and return its Popen. `prefix` is a wrapper command to run it under."""
        options = {"env": self.environment, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        return subprocess.Popen(
            [*prefix, *LOOKALIKE_COMMAND, *map(str, arguments)], text=True, start_new_session=True, **options
        )


def wait_until(condition, timeout_seconds=90, poll_seconds=0.05):
    """Poll `condition` until it returns a truthy value, and return that value. Fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Timed out after timeout_seconds={timeout_seconds}."
        time.sleep(poll_seconds)
    return value
