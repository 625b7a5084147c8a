"""Patch releases of the embedded servers are installed without modifying the installation that is in use."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from lookalike.embedded import installer, updates
from lookalike_core.errors import ServerUnavailable
from tests.support.cli_runner import wait_until


@pytest.fixture
def old_prefix(tmp_path, monkeypatch):
    """A conda prefix in a temporary cache, whose records state an older pgvector version than the channel has."""
    versions = updates.read_versions(Path(installer.get_program_path("postgres")).parents[1]) | {"pgvector": "0.8.0"}
    monkeypatch.setattr(installer, "get_cache_directory", lambda: tmp_path)
    prefix = installer.get_marker_path().parent
    (prefix / "conda-meta").mkdir(parents=True)
    for name, version in versions.items():
        (prefix / "conda-meta" / f"{name}.json").write_text(json.dumps({"name": name, "version": version}))
    installer.get_marker_path().touch()
    return prefix


def test_update_installs_into_new_prefix(old_prefix, tmp_path):
    old_files = sorted(old_prefix.rglob("*"))
    (incomplete_prefix := tmp_path / f"{old_prefix.name}-1").mkdir()
    version = updates.update_programs()["pgvector"]
    assert version.startswith("0.8.")
    assert version != "0.8.0"

    new_prefix = Path(installer.get_program_path("postgres")).parents[1]
    assert updates.read_versions(new_prefix)["pgvector"] == version
    output = subprocess.check_output([installer.get_program_path("pg_config"), "--bindir"], text=True)
    assert output == f"{new_prefix}/bin\n"
    assert sorted(old_prefix.rglob("*")) == old_files
    assert not incomplete_prefix.exists()


def test_unreachable_channel_changes_nothing(old_prefix, tmp_path, monkeypatch):
    monkeypatch.setattr(installer, "CHANNEL", (tmp_path / "absent").as_uri())
    with pytest.raises(ServerUnavailable):
        updates.update_programs()
    assert installer.get_program_path("postgres") == str(old_prefix / "bin" / "postgres")


def test_update_starts_once_per_interval(old_prefix, tmp_path, monkeypatch):
    monkeypatch.setattr(updates, "PYTHON_MODULE_COMMAND", ["echo"])
    log_path = tmp_path / "logs" / "updates.log"
    updates.start_update_if_due(log_path)
    assert not log_path.exists()

    os.utime(installer.get_marker_path(), (0, 0))
    updates.start_update_if_due(log_path)
    assert wait_until(log_path.read_text) == "lookalike.embedded.updates\n"
    log_path.unlink()
    updates.start_update_if_due(log_path)
    assert not log_path.exists()
