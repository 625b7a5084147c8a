"""The CLI's commands, their JSON output and their error messages."""

import json
import os
import pty
import signal
import socket
from contextlib import suppress

import pytest

from tests.support.cli_runner import Cli
from tests.support.image_factory import create_photo, edit_image, encode_jpeg, write_photos


@pytest.fixture(scope="module")
def photo_directory(cli, quick_recipe, tmp_path_factory):
    """Nine images, one with an escape sequence in its name, and a broken file, indexed as the collection `cli`."""
    photo_directory = write_photos(tmp_path_factory.mktemp("photos"), range(8))[0].parent
    (photo_directory / "broken.jpg").write_text("not an image")
    (photo_directory / "\x1b[31mred.jpg").write_bytes(encode_jpeg(create_photo(8)))
    process = cli.run("index", photo_directory, "-c", "cli", "--recipe", quick_recipe, "--json")
    summary = json.loads(process.stdout)
    assert summary.pop("seconds") > 0
    counts = {"indexed": 9, "updated": 0, "unchanged": 0, "removed": 0, "skipped": 0, "failed": 1}
    assert summary == {**counts, "skipped_by_suffix": {}, "notes": []}
    assert f"Failed: {photo_directory}/broken.jpg" in process.stderr
    return photo_directory


def test_search_prints_results_in_query_order(cli, photo_directory, tmp_path):
    edit_image(create_photo(5)).save(edited_path := tmp_path / "new.png")
    queries = [photo_directory / "0002.jpg", photo_directory / "broken.jpg", edited_path]
    lines = cli.run_json("search", *queries, "-c", "cli", "-k", 3, "--html", tmp_path / "sheet.html", status=1)
    assert [line["query"] for line in lines] == [str(query) for query in queries]
    assert [[result["path"] for result in line["results"][:1]] for line in lines] == [
        [f"{photo_directory}/0002.jpg"],
        [],
        [f"{photo_directory}/0005.jpg"],
    ]
    assert (tmp_path / "sheet.html").read_text().count("<img") == 8  # Two readable queries, with 3 results each.


def test_control_characters_in_paths_are_escaped(cli, photo_directory):
    table = cli.run("search", photo_directory / "0002.jpg", "-c", "cli").stdout
    assert r"\x1b[31mred.jpg" in table
    assert "\x1b" not in table


def test_failures_encode_and_sql_commands_print_results(cli, photo_directory):
    assert [failure["path"] for failure in cli.run_json("failures", "-c", "cli")] == [f"{photo_directory}/broken.jpg"]
    vector = cli.run("encode", photo_directory / "0003.jpg", "-c", "cli").stdout.strip()
    query = f"SELECT path FROM collections.cli ORDER BY embedding <-> '{vector}' LIMIT 1"
    assert cli.run_json("sql", query) == [{"path": f"{photo_directory}/0003.jpg"}]
    assert f"{photo_directory}/0003.jpg" in cli.run("sql", input=query).stdout


def test_refit_remove_and_drop_commands_modify_collection(cli, collection, quick_recipe, tmp_path):
    write_photos(tmp_path, range(4))
    collection_arguments = ["-c", collection.name]
    terminal_fd, stderr_fd = pty.openpty()
    command = cli.start("index", tmp_path, *collection_arguments, "--recipe", quick_recipe, stderr=stderr_fd)
    os.close(stderr_fd)
    with suppress(OSError):
        while os.read(terminal_fd, 65536):  # Drain the progress bar's output.
            pass
    assert "Indexed 4 images" in command.communicate()[0]
    previous_model_id = collection.status().model
    assert cli.run_json("refit", *collection_arguments)[0]["model"] > previous_model_id
    assert cli.run_json("remove", tmp_path / "0000.jpg", *collection_arguments) == [{"removed": 1}]
    assert "Worker time" in cli.run("status", *collection_arguments).stdout
    cli.run("drop", *collection_arguments)
    assert "no collection" in cli.run("status", *collection_arguments, status=1).stderr


def test_watch_indexes_new_files(cli, collection, quick_recipe, tmp_path):
    write_photos(tmp_path / "photos", range(2))
    command = cli.start(
        "index", tmp_path / "photos", "-c", collection.name, "--recipe", quick_recipe, "--watch", "--json"
    )
    assert json.loads(command.stdout.readline())["indexed"] == 2
    write_photos(tmp_path, [2])[0].rename(tmp_path / "photos" / "new.jpg")
    assert json.loads(command.stdout.readline())["indexed"] == 1
    command.send_signal(signal.SIGINT)
    assert "Traceback" not in command.communicate()[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["index", "/no/such/directory"], "/no/such/directory"),
        (["index", ".", "--preset", "best"], "Choose one of: accurate"),
        (["index", ".", "--recipe", "absent.toml"], "Can't read the recipe"),
        (["index", ".", "-c", "x" * 64], "is not a valid collection name"),
        (["search", "a.jpg", "-c", "absent"], "no collection 'absent'"),
        (["search", "a.jpg", "-c", "cli", "--crop", "1,2,three"], "X,Y,W,H"),
        (["status", "-c", "caf\udce9"], "is not a valid collection name"),
        (["duplicates", "-c", "cli", "--against", "caf\udce9"], "is not a valid collection name"),
        (["duplicates", "-c", "absent", "--csv", "/no/such/directory/d.csv"], "Can't write"),
        (["search", "a.jpg", "-c", "absent", "--html", "/no/such/directory/s.html"], "Can't write"),
        (["demo", "/no/such/directory", "--html", "/no/such/directory/d.html"], "Can't write"),
        (["sql", "SELECT '10000-01-01'::date"], "Try psql"),
        (["sql", "SELEC 1"], "syntax error"),
        (["cancel", "999999"], "no job 999999"),
    ],
)
def test_invalid_input_prints_single_line_error(cli, photo_directory, arguments, message):
    stderr = cli.run(*arguments, status=1).stderr
    assert message in stderr
    assert len(stderr.splitlines()) == 1


def test_unreachable_server_error_omits_password(client, photo_directory, tmp_path):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        address = f":s3cret@127.0.0.1:{non_listening_socket.getsockname()[1]}"
        for setting, urls in {
            "LOOKALIKE_DATABASE_URL": {
                "database_url": f"postgresql://me{address}/db",
                "broker_url": f"redis://{address}",
            },
            "LOOKALIKE_BROKER_URL": {"database_url": client.database_url, "broker_url": f"redis://{address}"},
        }.items():
            stderr = Cli(home=tmp_path, **urls).run("index", photo_directory, status=1).stderr
            assert setting in stderr
            assert "s3cret" not in stderr


@pytest.mark.parametrize("password", ["s3cret/rest", "a@s3cret", "s3cret#rest"])
def test_malformed_url_error_omits_password(client, photo_directory, tmp_path, password):
    for urls in (
        {"database_url": client.database_url, "broker_url": f"redis://:{password}@127.0.0.1:1/0"},
        {"database_url": "postgresql://me:a@s3cret@127.0.0.1:1/db", "broker_url": "redis://127.0.0.1:1"},
    ):
        stderr = Cli(home=tmp_path, workers=0, **urls).run("index", photo_directory, status=1).stderr
        assert "percent-encoded" in stderr
        assert "s3cret" not in stderr


def test_unavailable_weights_error_allows_retry_with_other_recipe(photo_directory, tmp_path, quick_recipe):
    cli = Cli(home=tmp_path / "home", workers=1)
    cli.environment |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    assert "weights" in cli.run("index", photo_directory, status=1).stderr
    assert cli.run_json("index", photo_directory, "--recipe", quick_recipe)[0]["indexed"] == 9
