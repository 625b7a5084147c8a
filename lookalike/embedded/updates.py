"""Installs patch releases of the embedded servers. `python -m lookalike.embedded.updates` checks for them immediately.

An update is installed into a new prefix, and is activated by one rename after its programs have passed a smoke test.
Running servers keep their files, a failed update changes nothing, and the next start uses the new programs.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from lookalike.embedded import installer
from lookalike.embedded.managed_service import PYTHON_MODULE_COMMAND
from lookalike_core.errors import ServerUnavailable

CHECK_INTERVAL_SECONDS = 7 * 24 * 3600
# For each package, the number of leading version components that a patch release leaves unchanged.
FIXED_COMPONENT_COUNTS = {"postgresql": 1, "pgvector": 2, "valkey-server": 2}


def start_update_if_due(log_path: Path) -> None:
    """Start a background update that logs to `log_path`, if the last attempt is older than `CHECK_INTERVAL_SECONDS`."""
    marker_path = installer.get_marker_path()
    with suppress(OSError):  # The cache may be read-only.
        if time.time() - marker_path.stat().st_mtime > CHECK_INTERVAL_SECONDS:
            marker_path.touch()
            log_path.parent.mkdir(exist_ok=True)
            with log_path.open("ab") as log_file:
                command = [*PYTHON_MODULE_COMMAND, __name__]
                subprocess.Popen(
                    command, cwd="/", stdin=subprocess.DEVNULL, stdout=log_file, stderr=log_file, start_new_session=True
                )


def update_programs() -> dict[str, str]:
    """Install and activate the newest patch releases. Return their versions by package, or {} if there are none."""
    installer.ensure_installed()
    with installer.lock_cache():
        active_prefix = installer.get_active_prefix()
        installed_versions = read_versions(active_prefix)
        specs = [_build_patch_spec(name, version) for name, version in installed_versions.items()]
        records = installer.solve_packages(specs)
        latest_versions = {record.name.normalized: str(record.version) for record in records}
        updated_versions = {
            name: latest_versions[name]
            for name, version in installed_versions.items()
            if latest_versions[name] != version
        }
        if not updated_versions:
            return {}
        base_prefix = installer.get_marker_path().parent
        _delete_unused_updates(base_prefix, active_prefix)
        prefix = base_prefix.with_name(f"{base_prefix.name}-{int(time.time())}")
        installer.install_packages(records, prefix)
        for program in ("postgres", "valkey-server"):
            subprocess.run([prefix / "bin" / program, "--version"], check=True, stdout=subprocess.DEVNULL)
        os.sync()  # A power failure must not leave the marker on disk without the files.
        (new_marker_path := base_prefix / "installed.new").write_text(prefix.name)
        new_marker_path.replace(installer.get_marker_path())
        return updated_versions


def read_versions(prefix: Path) -> dict[str, str]:
    """Return the version of each server package that is installed in `prefix`."""
    records = (json.loads(path.read_bytes()) for path in (prefix / "conda-meta").glob("*.json"))
    return {record["name"]: record["version"] for record in records if record["name"] in FIXED_COMPONENT_COUNTS}


def _build_patch_spec(name: str, version: str) -> str:
    """Return the conda match spec for `version` of the package `name` and its later patch releases."""
    series = ".".join(version.split(".")[: FIXED_COMPONENT_COUNTS[name]])
    return f"{name} {series}.*,>={version}"


def _delete_unused_updates(base_prefix: Path, active_prefix: Path) -> None:
    """Delete the updates of `base_prefix`, except `active_prefix` and any that a running supervisor restarts from."""
    import psutil

    command_lines = [" ".join(process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"])]
    for prefix in base_prefix.parent.glob(f"{base_prefix.name}-*"):
        if prefix != active_prefix and not any(prefix.name in line for line in command_lines):
            shutil.rmtree(prefix, ignore_errors=True)


if __name__ == "__main__":
    os.nice(10)
    try:
        versions = ", ".join(f"{name} {version}" for name, version in update_programs().items())
    except (ServerUnavailable, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"The servers were not updated. {error}")
    print(f"The next start of the servers uses {versions}." if versions else "The servers are up to date.")
