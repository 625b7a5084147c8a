"""Runs the manual's examples. Those that need a dataset, Docker or another machine are only parsed."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

import lookalike
from lookalike.cli import app
from lookalike_core.recipes import load_recipe
from tests.support.cli_runner import Cli
from tests.support.image_factory import create_photo, edit_image, write_photos

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (REPOSITORY_ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def extract_commands(page):
    lines = [line for block in extract_code_blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("lookalike ")]


@pytest.fixture(scope="module")
def working_directory(tmp_path_factory):
    """A directory with the files that the examples refer to."""
    directory = tmp_path_factory.mktemp("examples")
    write_photos(directory / "photos", range(12))
    edit_image(create_photo(3)).save(directory / "query.jpg")
    return directory


@pytest.fixture(scope="module")
def example_client(working_directory):
    """A client that keeps the examples' embedded servers running between commands."""
    with lookalike.connect(home=working_directory / "home") as client:
        client.up()
        yield client
        client.down()


@pytest.mark.parametrize("page", ["README.md", "docs/cli.md", "docs/models.md"])
def test_shell_examples_run(working_directory, example_client, page):
    cli = Cli(home=working_directory / "home")
    assert extract_commands(page)
    for arguments in extract_commands(page):
        cli.run(*arguments, cwd=working_directory)


def test_python_examples_run(working_directory, example_client):
    script = "\n".join(extract_code_blocks("docs/python.md", "python"))
    environment = Cli(home=working_directory / "home").environment
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=working_directory, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert "photos/0003.jpg" in process.stdout.splitlines()[1]


def test_sql_examples_run(working_directory, example_client):
    example_client.collection("photos").index(working_directory / "photos")
    for block in extract_code_blocks("docs/sql.md", "sql"):
        rows = example_client.sql(block.replace("'/photos/", f"'{working_directory}/photos/"))
        assert rows or block.startswith("SET"), block


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_recipes_load_and_links_resolve(page, tmp_path):
    for arguments in extract_commands(page):
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        command.make_context("lookalike", arguments)
    for block in extract_code_blocks(page, "toml"):
        (tmp_path / "recipe.toml").write_text(block)
        assert load_recipe(tmp_path / "recipe.toml").blocks
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if heading:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]
