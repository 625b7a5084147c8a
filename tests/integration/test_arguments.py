"""The Python API with NumPy and pandas, and the command line's arguments."""

import subprocess
from importlib.metadata import version

import numpy as np
import pandas as pd
import psycopg2
import pytest
import typer.main
from typer.core import TyperOption
from typer.testing import CliRunner

import lookalike
from lookalike.cli import app
from lookalike.embedded import installer
from lookalike_core.errors import InvalidRequest
from tests.support.image_factory import QUICK_RECIPE, write_photos


@pytest.fixture(scope="module")
def indexed_collection(client, tmp_path_factory):
    directory = tmp_path_factory.mktemp("numbers")
    write_photos(directory, range(12))
    collection = client.collection("numbers")
    collection.index(directory, recipe=QUICK_RECIPE)
    return collection


@pytest.mark.parametrize("number_type", [np.int64, np.uint32, np.float64, np.float32, np.array])
def test_numpy_numbers_behave_like_builtin_numbers(client, indexed_collection, number_type):
    image_id, job_id = indexed_collection.images()[0].id, client.jobs(indexed_collection.name)[0].id

    def call_numeric_apis(convert):
        options = {"offset": convert(1), "max_distance": convert(2), "crop": [convert(n) for n in (0, 0, 99, 99)]}
        return (
            indexed_collection.search(convert(image_id), convert(3), **options),
            indexed_collection.statement(convert(image_id), convert(3), **options),
            indexed_collection.encode(convert(image_id)),
            indexed_collection.images(limit=convert(2), offset=convert(1)),
            indexed_collection.image(convert(image_id)),
            indexed_collection.thumbnail(convert(image_id), convert(64)),
            indexed_collection.failures(convert(2), convert(0)),
            client.job(convert(job_id)).status().id,
            client.sql("SELECT path FROM collections.numbers WHERE id = %s", [convert(image_id)]),
        )

    assert call_numeric_apis(number_type) == call_numeric_apis(int)
    assert indexed_collection.remove(number_type(indexed_collection.images()[-1].id)) == 1


def test_id_array_works_as_queries_and_as_examples(client, indexed_collection):
    ids = [image.id for image in indexed_collection.images(limit=2)]
    for sequence in (np.array(ids), pd.Series(ids)):
        assert [results[0].id for results in indexed_collection.search_many(sequence)] == ids
        assert indexed_collection.search(sequence) == indexed_collection.search(ids)
    assert len(client.sql("SELECT 1 FROM collections.numbers WHERE id = ANY(%(ids)s)", {"ids": np.array(ids)})) == 2


@pytest.mark.parametrize("value", [np.float64(2.5), np.nan, np.inf, "3"])
def test_non_integer_k_is_rejected(indexed_collection, value):
    with pytest.raises(InvalidRequest, match=r"k=.* must be a"):
        indexed_collection.search(indexed_collection.images()[0].id, value)


@pytest.mark.parametrize("scheme", ["postgresql", "postgres", "postgresql+psycopg2"])
def test_database_url_works_in_pandas_psycopg2_and_psql(client, scheme, tmp_path):
    with lookalike.connect(client.database_url.replace("postgresql", scheme, 1), home=tmp_path) as second_client:
        url = second_client.database_url
    assert pd.read_sql("SELECT 7 AS n", url)["n"].tolist() == [7]
    psycopg2.connect(url).close()
    assert subprocess.check_output([installer.get_program_path("psql"), url, "-XAtc", "SELECT 7"]) == b"7\n"


def test_sql_command_streams_copy_in_both_directions(cli, client):
    client.sql("CREATE TABLE copied (n int, name text)")
    rows = '1,café\n2,"100%, b"\n'
    cli.run("sql", "COPY copied FROM STDIN (FORMAT csv)", input=rows)
    assert cli.run("sql", "/* once */ COPY (DELETE FROM copied RETURNING *) TO STDOUT (FORMAT csv)").stdout == rows
    assert "invalid input syntax" in cli.run("sql", "COPY copied FROM STDIN", input="x\ty\n", status=1).stderr
    with pytest.raises(InvalidRequest, match="no stream for COPY"):
        client.sql("COPY copied TO STDOUT")
    client.sql("DROP TABLE copied")


def list_commands(command, names=()):
    for name, subcommand in getattr(command, "commands", {}).items():
        yield (*names, name), subcommand
        yield from list_commands(subcommand, (*names, name))


def test_repeated_single_valued_options_are_rejected():
    repeated_arguments = [
        [*names, option.opts[0], "1", option.opts[-1], "2"]
        for names, command in list_commands(typer.main.get_command(app))
        for option in command.params
        if isinstance(option, TyperOption) and not (option.multiple or option.is_flag)
    ]
    assert ["search", "-c", "1", "--collection", "2"] in repeated_arguments
    for arguments in repeated_arguments:
        result = CliRunner().invoke(app, arguments)
        assert (result.exit_code, "takes one value" in result.output) == (2, True), arguments


def test_version_option_prints_version(cli):
    assert cli.run("--version").stdout == f"lookalike {version('lookalike')}\n"
