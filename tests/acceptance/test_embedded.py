"""The embedded servers start and stop automatically, and leave no process behind."""

import os
import signal
import stat
import subprocess
import sys

import pytest

from lookalike.embedded import installer
from tests.support.cli_runner import Cli, wait_until
from tests.support.cluster import filter_alive, list_home_processes
from tests.support.image_factory import create_photo, edit_image, write_photos

REPORT_TORCH_IMPORT = "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules, file=sys.stderr)); "


@pytest.fixture(scope="module")
def isolated_home(tmp_path_factory):
    """A LOOKALIKE_HOME under a directory of mode 700, with a path that exceeds the length limit of a Unix socket."""
    parent = tmp_path_factory.mktemp("private")
    parent.chmod(0o700)
    return parent / ("my files é " * 10).strip() / "lookalike"


@pytest.fixture(scope="module")
def photo_directory(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), range(12))[0].parent


@pytest.fixture(scope="module")
def isolated_cli(isolated_home, photo_directory, quick_recipe):
    """A command runner for `isolated_home`, after two concurrent `index` commands have raced to create its database."""
    cli = Cli(home=isolated_home)
    commands = [
        cli.start("index", photo_directory, "--recipe", quick_recipe, "-c", name) for name in ("default", "second")
    ]
    for command in commands:
        output, errors = command.communicate()
        assert (command.returncode, "Indexed 12 images" in output) == (0, True), errors
    yield cli
    cli.run("down")


def imports_torch(cli, *arguments):
    """Run the `lookalike` command with `arguments`, and return True if it imported torch."""
    command = [
        sys.executable,
        "-P",
        "-c",
        REPORT_TORCH_IMPORT + "from lookalike.cli import main; main()",
        *map(str, arguments),
    ]
    process = subprocess.run(command, env=cli.environment, capture_output=True, text=True, check=True)
    return {"True": True, "False": False}[process.stderr.split()[-1]]


def test_concurrent_commands_share_servers_and_leave_no_process(isolated_cli, isolated_home):
    assert [collection["images"] for collection in isolated_cli.run_json("status")[0]["collections"]] == [12, 12]
    wait_until(lambda: not filter_alive(list_home_processes(isolated_home)), timeout_seconds=2)
    assert stat.S_IMODE(isolated_home.parents[1].stat().st_mode) == 0o700


def test_help_status_and_search_by_indexed_path_do_not_import_torch(isolated_cli, photo_directory):
    for arguments in (["--help"], ["status"], ["search", photo_directory / "0003.jpg"]):
        assert not imports_torch(isolated_cli, *arguments)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_servers_stop_when_command_is_killed(isolated_cli, isolated_home, photo_directory, signal_number):
    command = isolated_cli.start("index", photo_directory, "--watch", "--json")
    assert '"unchanged": 12' in command.stdout.readline()
    processes = list_home_processes(isolated_home)
    assert len(processes) > 6
    os.killpg(command.pid, signal_number)
    assert "Traceback" not in command.communicate()[1]
    wait_until(lambda: not filter_alive(processes))


def test_up_keeps_servers_and_encoder_running_until_down(isolated_cli, isolated_home, photo_directory, tmp_path):
    url = isolated_cli.run("up").stdout.strip()
    count_command = [installer.get_program_path("psql"), url, "-XAtc", "SELECT count(*) FROM collections.second"]
    assert subprocess.run(count_command, capture_output=True, text=True, check=True).stdout == "12\n"
    edit_image(create_photo(4)).save(query := tmp_path / "query.png")
    assert isolated_cli.run_json("search", query)[0]["results"][0]["path"] == f"{photo_directory}/0004.jpg"
    assert not imports_torch(isolated_cli, "search", query)

    write_photos(tmp_path / "more", range(20, 23))
    (submission,) = isolated_cli.run_json("index", tmp_path / "more", "-c", "second", "--detach")
    final_status = isolated_cli.run_json("status", "--watch", "-c", "second")[-1]
    job, collection = final_status["jobs"][0], final_status["collections"][0]
    assert (job["id"], job["state"], collection["images"]) == (submission["job"], "done", 15)
    processes = list_home_processes(isolated_home)
    isolated_cli.run("down")
    assert processes
    wait_until(lambda: not filter_alive(processes), timeout_seconds=2)
