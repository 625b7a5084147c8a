"""Installs PostgreSQL, pgvector and Valkey from conda-forge into a cache directory, separate from LOOKALIKE_HOME."""

import os
import shutil
import sys
from collections.abc import Coroutine, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from lookalike.embedded.file_locks import EXCLUSIVE, acquire_lock
from lookalike_core.errors import ServerUnavailable

if TYPE_CHECKING:
    from rattler import RepoDataRecord

POSTGRESQL_MAJOR_VERSION = 18  # It determines the data directory's format.
PACKAGE_SPECS = [f"postgresql {POSTGRESQL_MAJOR_VERSION}.*", "pgvector 0.8.*", "valkey-server"]
CHANNEL = "conda-forge"

T = TypeVar("T")


def get_cache_directory() -> Path:
    if os.geteuid() == 0:  # PostgreSQL then runs as `nobody`, who cannot read root's home directory.
        return Path("/var/cache/lookalike")
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "lookalike").expanduser()


def get_marker_path() -> Path:
    """Return the file that marks the first installation as complete. It is empty, or names the active update."""
    return get_cache_directory() / f"servers-{POSTGRESQL_MAJOR_VERSION}" / "installed"


def get_active_prefix() -> Path:
    """Return the conda prefix of the active update, or of the first installation if there is no update."""
    marker_path = get_marker_path()
    return get_cache_directory() / (marker_path.read_text() or marker_path.parent.name)


def ensure_installed() -> None:
    marker_path = get_marker_path()
    if marker_path.exists():
        return
    with lock_cache():
        if not marker_path.exists():  # Another process may have installed while this one waited for the lock.
            prefix = marker_path.parent
            print(f"Downloading PostgreSQL, pgvector and Valkey (about 50 MB) to {prefix}, once.", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            install_packages(solve_packages(PACKAGE_SPECS), prefix)
            marker_path.touch()


def get_program_path(program: str) -> str:
    """Return the path of the executable `program`, such as "psql". Install all packages first if they are missing."""
    ensure_installed()
    return str(get_active_prefix() / "bin" / program)


@contextmanager
def lock_cache() -> Iterator[None]:
    """Serialize installations, and delete their downloads afterwards.

    Files that are created inside the block are readable by the user that PostgreSQL runs as.
    """
    with ExitStack() as stack:
        stack.callback(os.umask, os.umask(0o022))
        get_cache_directory().mkdir(parents=True, exist_ok=True)
        stack.callback(os.close, acquire_lock(get_marker_path().parent.with_suffix(".lock"), EXCLUSIVE))
        stack.callback(shutil.rmtree, _get_download_directory(), ignore_errors=True)
        yield


def solve_packages(specs: list[str]) -> list["RepoDataRecord"]:
    """Return the newest packages that satisfy the conda match `specs`, with their dependencies."""
    import rattler

    gateway, virtual_packages = rattler.Gateway(_get_download_directory()), rattler.VirtualPackage.detect()
    return _run_download(rattler.solve([CHANNEL], specs, gateway, virtual_packages=virtual_packages))


def install_packages(records: list["RepoDataRecord"], prefix: Path) -> None:
    import rattler

    _run_download(rattler.install(records, prefix, cache_dir=_get_download_directory(), show_progress=False))


def _get_download_directory() -> Path:
    return get_cache_directory() / "downloads"


def _run_download(coroutine: Coroutine[Any, Any, T]) -> T:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    try:
        with ThreadPoolExecutor(1) as executor:  # In a notebook, the calling thread already runs an event loop.
            return executor.submit(asyncio.run, coroutine).result()
    except Exception as error:  # Rattler's exceptions share no base class.
        raise ServerUnavailable(
            f"Can't download PostgreSQL and Valkey from conda-forge: {str(error).splitlines()[0]}. Check the "
            "connection, or use your own servers by setting LOOKALIKE_DATABASE_URL and LOOKALIKE_BROKER_URL."
        ) from error
