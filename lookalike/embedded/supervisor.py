"""A process that runs one service for as long as any command needs it, and restarts the service if it exits.

A command declares its need with a shared lock on `CLIENT_LOCK_FILE`, so the service stops even if the last command is
killed. This module keeps its imports minimal, because every cold start waits for it.
"""

import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from lookalike.embedded.file_locks import EXCLUSIVE, try_acquire_lock

# The files in a service's run directory. Their names are fixed, so that `lookalike down` stops any version's servers.
SUPERVISOR_LOCK_FILE = "keeper"  # Locked exclusively by the running supervisor.
CLIENT_LOCK_FILE = "users"  # Locked shared by each command, and exclusively by the supervisor during shutdown.
PIN_FILE = "pinned"  # Created by `lookalike up`. It keeps the service running without any command.
PID_FILE = "pid"  # The service's process id and start time.
EXIT_COUNT_FILE = "exits"  # Its size is the exit count. A sparse file can grow even if the disk is full.

POLL_SECONDS = 0.02
# The poll interval grows with the uptime up to a limit. Fast polling would cost a long job 2% of two cores.
MAX_POLL_SECONDS, UPTIME_TO_POLL_RATIO = 0.1, 100
RESTART_DELAY_SECONDS = 0.5
STOP_TIMEOUT_SECONDS = 120  # Allows for PostgreSQL's shutdown checkpoint.
TERMINATE_TIMEOUT_SECONDS = 2  # A billiard pool process takes one second to exit on SIGTERM.
REAP_TIMEOUT_SECONDS = 5
START_TIME_TOLERANCE_SECONDS = 2  # Between the start time in `PID_FILE` and the kernel's.
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36  # From <linux/prctl.h>.

UserIds = tuple[int, int]
"""A user id and a group id."""


class ProcessSpec(NamedTuple):
    """How to run a service. The supervisor receives it as a JSON array."""

    command: list[str]
    stop_signal: int = signal.SIGKILL
    working_directory: str = "/"
    user: UserIds | None = None
    stale_files: tuple[str, ...] = ()
    """Files that a crash leaves behind and that would block a restart. They are deleted before each start."""


def supervise_process(run_directory: Path, spec: ProcessSpec, supervisor_lock: int) -> None:
    """Run `spec` until no command needs it. `supervisor_lock` is the inherited descriptor of `SUPERVISOR_LOCK_FILE`."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    _call_prctl(PR_SET_CHILD_SUBREAPER, 1)
    _stop_orphaned_process(run_directory / PID_FILE, spec.stop_signal)
    child: subprocess.Popen[bytes] | None = None
    exit_count, restart_at, started_at = 0, 0.0, time.monotonic()
    try:
        while _should_keep_running(run_directory):
            if child and child.poll() is not None:
                print(f"{Path(spec.command[0]).name} exited with status {child.returncode}", flush=True)
                _kill_process_group(child)
                child, exit_count, restart_at = None, exit_count + 1, time.monotonic() + RESTART_DELAY_SECONDS
                with contextlib.suppress(OSError):  # The disk may be full.
                    os.truncate(run_directory / EXIT_COUNT_FILE, exit_count)
            if child is None and time.monotonic() >= restart_at:
                child = _start_process(spec, run_directory / PID_FILE)
            uptime_seconds = time.monotonic() - started_at
            time.sleep(min(max(uptime_seconds / UPTIME_TO_POLL_RATIO, POLL_SECONDS), MAX_POLL_SECONDS))
    finally:
        if child:
            child.send_signal(spec.stop_signal)
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(STOP_TIMEOUT_SECONDS)
            _kill_process_group(child)
        (run_directory / PID_FILE).unlink(missing_ok=True)
        # Released before the client lock, so that a command blocked on that lock finds no supervisor and starts one.
        os.close(supervisor_lock)


def _should_keep_running(run_directory: Path) -> bool:
    """Return whether the service of `run_directory` is pinned or has a client.

    After a False result this process retains the client lock, which blocks new commands until the service has stopped.
    """
    pin_path = run_directory / PIN_FILE
    try:
        if pin_path.exists() or (client_lock := try_acquire_lock(run_directory / CLIENT_LOCK_FILE, EXCLUSIVE)) is None:
            return True
    except FileNotFoundError:  # LOOKALIKE_HOME was deleted.
        return False
    if is_pinned := pin_path.exists():  # The last client may have pinned the service just before it exited.
        os.close(client_lock)
    return is_pinned


def _start_process(spec: ProcessSpec, pid_path: Path) -> subprocess.Popen[bytes]:
    for stale_file in spec.stale_files:
        Path(stale_file).unlink(missing_ok=True)
    child = subprocess.Popen(
        spec.command,
        cwd=spec.working_directory,
        process_group=0,
        preexec_fn=lambda: _call_prctl(PR_SET_PDEATHSIG, spec.stop_signal),
        **get_user_arguments(spec.user),
    )
    with contextlib.suppress(OSError):  # The disk may be full.
        pid_path.write_text(f"{child.pid} {time.time()}")
    return child


def get_user_arguments(user: UserIds | None) -> dict[str, Any]:
    """Return the `subprocess` keyword arguments that run a process as `user`, or as the current user if None."""
    return {"user": user[0], "group": user[1], "extra_groups": []} if user else {}


def _kill_process_group(child: subprocess.Popen[bytes]) -> None:
    """Kill the remaining processes in the group of `child`, and reap all of its descendants.

    SIGTERM is sent first: under `spawn`, the semaphore tracker outlives the others to unlink their named semaphores.
    """
    deadline = time.monotonic() + TERMINATE_TIMEOUT_SECONDS
    with contextlib.suppress(ProcessLookupError, PermissionError):  # Raised once the group is empty.
        os.killpg(child.pid, signal.SIGTERM)
        while child.poll() is not None and time.monotonic() < deadline:
            with contextlib.suppress(ChildProcessError):  # Only on Linux is the supervisor the parent of orphans.
                _reap_child()
            os.killpg(child.pid, 0)
            time.sleep(0.001)
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()
    deadline = time.monotonic() + REAP_TIMEOUT_SECONDS
    with contextlib.suppress(ChildProcessError):  # Raised once no child remains.
        while time.monotonic() < deadline:
            _reap_child()


def _reap_child() -> None:
    if not os.waitpid(-1, os.WNOHANG)[0]:
        time.sleep(0.005)


def _stop_orphaned_process(pid_path: Path, stop_signal: int) -> None:
    """Stop the process that a killed supervisor recorded in `pid_path`, and wait until it has exited."""
    if not pid_path.exists():
        return
    import psutil

    with contextlib.suppress(psutil.Error, ValueError):
        pid, start_time = pid_path.read_text().split()
        orphan = psutil.Process(int(pid))
        # With a different start time, the process id has been reused.
        if abs(orphan.create_time() - float(start_time)) < START_TIME_TOLERANCE_SECONDS:
            orphan.send_signal(stop_signal)
            while orphan.is_running() and orphan.status() != psutil.STATUS_ZOMBIE:
                time.sleep(POLL_SECONDS)


def _call_prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value)


if __name__ == "__main__":
    supervise_process(Path(sys.argv[1]), ProcessSpec(*json.loads(sys.argv[2])), int(sys.argv[3]))
    os._exit(0)  # A command that waited for the shutdown returns now, and expects this process to be gone.
