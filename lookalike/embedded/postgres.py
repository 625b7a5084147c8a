"""The configuration, data directory and readiness check of the embedded PostgreSQL server."""

import os
import pwd
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

from lookalike.embedded.installer import get_program_path
from lookalike.embedded.supervisor import ProcessSpec, UserIds, get_user_arguments
from lookalike_core.errors import ServerUnavailable
from lookalike_core.limits import EF_SEARCH

DATABASE_USER = "lookalike"
PORT = 5432  # It only names the Unix socket: the server does not listen on TCP.
MAX_SHARED_BUFFERS_BYTES = 8 << 30
SETTINGS = {
    "listen_addresses": "",
    "port": PORT,
    "max_connections": 300,
    "wal_level": "minimal",
    "max_wal_senders": 0,
    "max_wal_size": "2GB",
    "random_page_cost": 1.1,
    "work_mem": "16MB",
    "jit": "off",
    "io_method": "sync",  # Starts three fewer processes, and reads come from the page cache anyway.
    "autovacuum_naptime": "10s",  # The server often runs for less than the default of one minute.
    "log_checkpoints": "off",
    "timezone": "UTC",
    # An index scan for a query on a view continues until it has enough rows, whatever its LIMIT and filter.
    "hnsw.iterative_scan": "strict_order",
    "hnsw.ef_search": EF_SEARCH,
    "hnsw.max_scan_tuples": 2_000_000_000,
    "hnsw.scan_mem_multiplier": 32,
}


def build_database_url(socket_directory: Path) -> str:
    return f"postgresql://{DATABASE_USER}@/postgres?host={quote(str(socket_directory))}&port={PORT}"


def get_socket_path(socket_directory: Path) -> Path:
    return socket_directory / f".s.PGSQL.{PORT}"


def has_ready_status(data_directory: Path) -> bool:
    """Return whether the last line of the PID file in `data_directory` is "ready". The file may be stale."""
    try:
        return (data_directory / "postmaster.pid").read_text().split()[-1:] == ["ready"]
    except FileNotFoundError:
        return False


def prepare_process(data_directory: Path, socket_directory: Path) -> ProcessSpec:
    """Create `data_directory` and `socket_directory` if they are missing, and return how to run the server."""
    user = _get_unprivileged_user()
    socket_directory.mkdir(mode=0o700, exist_ok=True)
    if user:
        os.chown(socket_directory, *user)
    if not data_directory.exists():
        _create_data_directory(data_directory, user)
    elif user and data_directory.stat().st_uid != user[0]:  # It was restored from a copy that root owns.
        for path in (data_directory, *data_directory.rglob("*")):
            os.chown(path, *user, follow_symlinks=False)

    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    settings = SETTINGS | {
        "unix_socket_directories": socket_directory,
        "shared_buffers": f"{min(memory_bytes // 8, MAX_SHARED_BUFFERS_BYTES) >> 20}MB",
        "max_parallel_maintenance_workers": min((os.cpu_count() or 1) - 1, 7),
    }
    options = [f"--{name}={value}" for name, value in settings.items()]
    return ProcessSpec(
        command=[get_program_path("postgres"), "-D", _get_accessible_path(data_directory, user), *options],
        stop_signal=signal.SIGINT,  # PostgreSQL's fast shutdown.
        working_directory=str(data_directory),
        user=user,
        stale_files=(str(data_directory / "postmaster.pid"), f"{get_socket_path(socket_directory)}.lock"),
    )


def _create_data_directory(data_directory: Path, user: UserIds | None) -> None:
    """Run initdb in a staging directory and rename that, so that an interruption leaves no partial `data_directory`."""
    staging_directory = data_directory.with_suffix(".new")
    shutil.rmtree(staging_directory, ignore_errors=True)
    staging_directory.mkdir(mode=0o700)
    if user:
        os.chown(staging_directory, *user)
    command = [get_program_path("initdb"), "-D", _get_accessible_path(staging_directory, user), "-U", DATABASE_USER]
    options = ["--auth=trust", "--encoding=UTF8", "--locale=C", "--locale-provider=builtin", "--builtin-locale=C.UTF-8"]
    process = subprocess.run(
        [*command, *options],
        cwd=staging_directory,
        env={**os.environ, "TZ": "UTC"},  # Without TZ, initdb compares every known time zone with the system's.
        capture_output=True,
        text=True,
        **get_user_arguments(user),
    )
    if process.returncode:
        raise ServerUnavailable(
            f"Can't create a database in {data_directory}: {process.stderr.strip()} "
            "Fix that error, or set LOOKALIKE_DATABASE_URL."
        )
    staging_directory.rename(data_directory)


def _get_unprivileged_user() -> UserIds | None:
    """Return the ids of `nobody` if this process is root, which PostgreSQL refuses to run as. Otherwise return None."""
    if os.geteuid() != 0:
        return None
    nobody = pwd.getpwnam("nobody")
    return nobody.pw_uid, nobody.pw_gid


def _get_accessible_path(working_directory: Path, user: UserIds | None) -> str:
    """Return a path by which a process of `user` reaches its `working_directory`, even under a root-only parent."""
    return "/proc/self/cwd" if user and sys.platform == "linux" else str(working_directory)
