"""One command's handle on a service that a supervisor process runs for all commands.

They coordinate through lock files in the service's run directory. The service runs while any command has acquired it,
or while it is pinned, which `lookalike up` does.
"""

import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from lookalike.embedded import supervisor
from lookalike.embedded.file_locks import EXCLUSIVE, SHARED, acquire_lock, is_lock_available, try_acquire_lock
from lookalike.embedded.supervisor import (
    CLIENT_LOCK_FILE,
    EXIT_COUNT_FILE,
    PIN_FILE,
    POLL_SECONDS,
    SUPERVISOR_LOCK_FILE,
    ProcessSpec,
)
from lookalike_core.errors import ServerUnavailable

MAX_CONSECUTIVE_EXITS = 4  # Without the service having become ready or made progress in between.
SLOW_START_WARNING_SECONDS = 20  # A start has no timeout, because recovering a large database can take long.
MAX_LOG_BYTES = 10 << 20  # A larger log is rotated when its supervisor starts.
LOG_TAIL_LINE_COUNT = 6
PYTHON_MODULE_COMMAND = [sys.executable, "-P", "-m"]  # -P keeps the working directory from shadowing the installation.


class ManagedService:
    def __init__(
        self,
        run_directory: Path,
        log_path: Path,
        prepare_process: Callable[[], ProcessSpec],
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """`prepare_process` performs any setup and returns what to run. It is called under the supervisor lock.

        `environment` holds additional environment variables for the service.
        """
        self.run_directory = run_directory
        self.log_path = log_path
        self._prepare_process = prepare_process
        self._environment = environment or {}
        self._client_lock: int | None = None
        self._supervisor: subprocess.Popen[bytes] | None = None
        self._baseline_exit_count = 0

    @property
    def is_acquired(self) -> bool:
        """True between this command's `acquire` and `release`."""
        return self._client_lock is not None

    @property
    def is_running(self) -> bool:
        """True if a supervisor is running, whichever command started it."""
        return _has_supervisor(self.run_directory)

    @property
    def is_temporary(self) -> bool:
        """True if this command has acquired the service, and it will stop when the last command exits."""
        return self.is_acquired and not (self.run_directory / PIN_FILE).exists()

    def acquire(self) -> None:
        """Register this command as a client, and start a supervisor if none is running. Do not wait for readiness."""
        if self._client_lock is None:
            self.run_directory.mkdir(parents=True, exist_ok=True)
            self._client_lock = acquire_lock(self.run_directory / CLIENT_LOCK_FILE, SHARED)
            self.reset_exit_count()
        if (supervisor_lock := try_acquire_lock(self.run_directory / SUPERVISOR_LOCK_FILE, EXCLUSIVE)) is not None:
            try:
                self._spawn_supervisor(supervisor_lock)
            finally:
                os.close(supervisor_lock)

    def check_health(self) -> None:
        """Restart the supervisor if it was killed. Raise ServerUnavailable if the service is in a crash loop."""
        self.acquire()
        if self._read_exit_count() - self._baseline_exit_count >= MAX_CONSECUTIVE_EXITS:
            self.reset_exit_count()
            log_tail = self.log_path.read_text(errors="replace").splitlines()[-LOG_TAIL_LINE_COUNT:]
            summary = f"The embedded {self.log_path.stem} exits repeatedly. {self.log_path} ends with:"
            raise ServerUnavailable("\n".join([summary, *log_tail]))

    def reset_exit_count(self) -> None:
        """Exclude the exits so far from the crash loop detection of `check_health`."""
        self._baseline_exit_count = self._read_exit_count()

    def wait_until_ready(self, is_ready: Callable[[], bool]) -> None:
        self.check_health()
        warn_at = time.monotonic() + SLOW_START_WARNING_SECONDS
        while not is_ready():
            if time.monotonic() > warn_at:
                warn_at = math.inf
                advice = f"If {self.log_path} shows no progress, press Ctrl-C and run `lookalike down`."
                print(f"Waiting for the embedded {self.log_path.stem}. {advice}", file=sys.stderr)
            time.sleep(POLL_SECONDS / 2)
            self.check_health()
        self.reset_exit_count()

    def pin(self) -> None:
        """Keep the service running after this command exits."""
        self.acquire()
        (self.run_directory / PIN_FILE).touch()

    def release(self) -> None:
        if self._client_lock is not None:
            os.close(self._client_lock)
            self._client_lock = None

    def wait_until_stopped(self) -> None:
        """Wait for the service to stop, unless it is pinned or another command uses it."""
        if wait_for_shutdown(self.run_directory) and self._supervisor:
            self._supervisor.wait()

    def _spawn_supervisor(self, supervisor_lock: int) -> None:
        (self.run_directory / PIN_FILE).unlink(missing_ok=True)  # A reboot leaves a stale pin file.
        (self.run_directory / EXIT_COUNT_FILE).write_bytes(b"")
        self._baseline_exit_count = 0
        arguments = [str(self.run_directory), json.dumps(self._prepare_process()), str(supervisor_lock)]
        self.log_path.parent.mkdir(exist_ok=True)
        if self.log_path.exists() and self.log_path.stat().st_size > MAX_LOG_BYTES:
            self.log_path.replace(self.log_path.with_suffix(".old"))
        with self.log_path.open("ab") as log_file:
            self._supervisor = subprocess.Popen(
                [*PYTHON_MODULE_COMMAND, supervisor.__name__, *arguments],
                env={**os.environ, **self._environment},
                cwd="/",  # The supervisor may outlive this command, and must not block unmounting a drive.
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                pass_fds=[supervisor_lock],
                start_new_session=True,
            )

    def _read_exit_count(self) -> int:
        path = self.run_directory / EXIT_COUNT_FILE
        return path.stat().st_size if path.exists() else 0


def wait_for_shutdown(run_directory: Path) -> bool:
    """Wait for the service of `run_directory` to stop and return True. Return False if it is pinned or in use."""
    client_lock_path = run_directory / CLIENT_LOCK_FILE
    while _has_supervisor(run_directory):
        # A shared lock belongs to another command. An exclusive lock belongs to the supervisor during shutdown.
        has_clients = not is_lock_available(client_lock_path, EXCLUSIVE) and is_lock_available(client_lock_path, SHARED)
        if has_clients or (run_directory / PIN_FILE).exists():
            return False
        time.sleep(POLL_SECONDS / 4)
    return True


def _has_supervisor(run_directory: Path) -> bool:
    return run_directory.exists() and not is_lock_available(run_directory / SUPERVISOR_LOCK_FILE, SHARED)
