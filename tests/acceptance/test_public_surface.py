"""Compares everything that users program against with the snapshots in public_surface/.

After an intended change, regenerate them with `UPDATE_SNAPSHOTS=1 pytest tests/acceptance/test_public_surface.py`.
"""

import inspect
import json
import os
from pathlib import Path

import pytest
import typer.main
from typer.testing import CliRunner

import lookalike
from lookalike import evaluation
from lookalike.catalog import Image
from lookalike.cli import app as cli_app
from lookalike.collection import Failure
from lookalike.duplicates.groups import DuplicateGroup, DuplicateImage, DuplicateReport, Link
from lookalike.evaluation import fusion_paper, reports, simple_paper, tuning
from lookalike.jobs import Job, JobStatus, Summary
from lookalike.search.results import Result, Results, Verification
from lookalike.status import CollectionStatus, Status, WorkerStatus
from lookalike_api.app import ROUTERS, create_app
from lookalike_api.dependencies import AppState
from lookalike_api.roots import SourceRoots
from lookalike_api.settings import ApiSettings
from lookalike_core import errors
from lookalike_core.block_config import GlobalBlock, LocalBlock, NetworkBlock
from lookalike_core.box import Box
from lookalike_core.recipes import Recipe, Reduction, list_preset_names, load_preset
from lookalike_core.settings import Settings
from tests.support.image_factory import QUICK_RECIPE, write_photos

SNAPSHOT_DIRECTORY = Path(__file__).with_name("public_surface")

# Every member without a leading underscore is public.
SERVICE_CLASSES = [lookalike.Client, lookalike.Collection, Job]
# Every field is public.
RECORD_CLASSES = [
    Box,
    CollectionStatus,
    DuplicateImage,
    Failure,
    Image,
    JobStatus,
    Link,
    Result,
    Status,
    Summary,
    WorkerStatus,
    simple_paper.Grid,
]
# Only the listed members are public.
PUBLIC_MEMBERS = {
    DuplicateGroup: ["images", "reason", "links", "best", "to_json"],
    DuplicateReport: ["links", "problems", "warning"],
    lookalike.IncompleteCheck: ["report"],
    Recipe: ["blocks", "reduction", "to_toml"],
    Results: ["query", "error", "to_json"],
    evaluation.Dataset: ["protocol", "location", "images", "queries", "notes", "held_out", "sampled"],
    evaluation.Query: ["path", "box"],
    evaluation.Scores: ["dataset", "map", "ns", "precision", "recall"],
    tuning.Tuning: ["recipe", "changed", "before", "after"],
}
# Each function, with the number of leading parameters that are documented.
PUBLIC_FUNCTIONS = {
    lookalike.connect: 4,
    evaluation.evaluate: 7,
    evaluation.load_dataset: 2,
    evaluation.score_collection: 4,
    evaluation.score_vectors: 4,
    fusion_paper.reproduce_fusion: 3,
    simple_paper.reproduce_simple: 3,
    reports.evaluation_report: 2,
    reports.fusion_report: 1,
    reports.simple_report: 1,
    tuning.tune: 3,
}
SQL_FUNCTIONS = ["embedding", "neighbors", "saved_embedding"]


def assert_matches_snapshot(file_name, actual):
    """Compare `actual`, which is text or a JSON value, with the snapshot `file_name`."""
    text = actual if isinstance(actual, str) else json.dumps(actual, indent=1, sort_keys=True) + "\n"
    path = SNAPSHOT_DIRECTORY / file_name
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(text, encoding="utf-8")
    assert text.splitlines() == path.read_text(encoding="utf-8").splitlines()


def iterate_command_paths(command, path=()):
    yield path
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from iterate_command_paths(subcommand, (*path, name))


def format_signature(function, parameter_count=None):
    """Return the first `parameter_count` parameters without their annotations, which may name internal types."""
    parameters = list(inspect.signature(function).parameters.values())[:parameter_count]
    return str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters]))


def describe_member(public_class, name):
    member = inspect.getattr_static(public_class, name, None)
    if inspect.isfunction(member):
        return format_signature(member)
    return "attribute" if member is not None or name in inspect.signature(public_class).parameters else "missing"


@pytest.fixture(scope="module")
def app_state(client):
    return AppState(client, ApiSettings(), SourceRoots([]))


@pytest.fixture(scope="module")
def indexed_collection(client, tmp_path_factory):
    directory = tmp_path_factory.mktemp("public_surface")
    write_photos(directory, range(3))
    collection = client.collection("public_surface")
    collection.index(directory, recipe=QUICK_RECIPE)
    return collection


def test_cli_help_matches_snapshot():
    pages = []
    for path in iterate_command_paths(typer.main.get_command(cli_app)):
        result = CliRunner().invoke(cli_app, [*path, "--help"], prog_name="lookalike", terminal_width=110)
        assert result.exit_code == 0, result.output
        pages.append(result.output)
    assert_matches_snapshot("cli_help.txt", "\n\n".join(pages))


def test_openapi_document_matches_snapshot(app_state):
    document = create_app(app_state).openapi()
    del document["info"]["version"]
    for schema in document["components"]["schemas"].values():
        schema.pop("description", None)  # The docstring of its class.
    assert_matches_snapshot("openapi.json", document)


def test_python_api_matches_snapshot():
    members = {
        **{cls: [name for name in dir(cls) if not name.startswith("_")] for cls in SERVICE_CLASSES},
        **PUBLIC_MEMBERS,
    }
    error_classes = [value for value in vars(errors).values() if inspect.isclass(value)]
    surface = {
        "exports": {"lookalike": sorted(lookalike.__all__), "lookalike.evaluation": sorted(evaluation.__all__)},
        "classes": {cls.__name__: {name: describe_member(cls, name) for name in members[cls]} for cls in members},
        "records": {cls.__name__: list(inspect.signature(cls).parameters) for cls in RECORD_CLASSES},
        "enums": {Verification.__name__: [member.value for member in Verification]},
        "functions": {
            function.__name__: format_signature(function, count) for function, count in PUBLIC_FUNCTIONS.items()
        },
        "error_bases": {cls.__name__: cls.__base__.__name__ for cls in error_classes},
    }
    assert_matches_snapshot("python.json", surface)


def test_sql_view_and_functions_match_snapshot(client, indexed_collection):
    columns = client.sql(
        """SELECT attname || ' ' || format_type(atttypid, NULL) AS definition FROM pg_attribute
        WHERE attrelid = %s::regclass AND attnum > 0 ORDER BY attnum""",
        [f"collections.{indexed_collection.name}"],
    )
    functions = client.sql(
        """SELECT format('%%s(%%s) %%s', proname, pg_get_function_arguments(oid), pg_get_function_result(oid))
            AS definition
        FROM pg_proc WHERE pronamespace = 'lookalike'::regnamespace AND proname = ANY(%s) ORDER BY 1""",
        [SQL_FUNCTIONS],
    )
    surface = {
        "view_columns": [row["definition"] for row in columns],
        "functions": [row["definition"] for row in functions],
    }
    assert_matches_snapshot("sql.json", surface)


def test_metric_names_and_labels_match_snapshot(app_state, indexed_collection):
    app_state.metrics.request_count.labels("other", 404).inc()
    app_state.metrics.request_seconds.labels("other").observe(0)
    families = {family.name: family for family in app_state.metrics.registry.collect()}
    surface = {
        "metrics": {
            name: {"type": family.type, "labels": sorted({key for sample in family.samples for key in sample.labels})}
            for name, family in families.items()
            if not name.startswith("process_")  # Only on Linux.
        },
        "lane_labels": sorted(sample.labels["lane"] for sample in families["lookalike_lane_requests"].samples),
        "route_labels": {
            f"{method} {route.path}": route.name
            for router in ROUTERS
            for route in router.routes
            for method in route.methods
        },
    }
    assert_matches_snapshot("metrics.json", surface)


def test_recipe_keys_match_snapshot():
    sections = {"recipe": Recipe, "reduction": Reduction}
    sections |= {"local block": LocalBlock, "global block": GlobalBlock, "network block": NetworkBlock}
    surface = {
        "keys": {section: sorted(model.model_fields) for section, model in sections.items()},
        # Stored blocks are looked up by these hashes of the field names and values.
        "preset_block_keys": {
            preset: {name: block.key for name, block in load_preset(preset).blocks.items()}
            for preset in list_preset_names()
        },
    }
    assert_matches_snapshot("recipes.json", surface)


def test_environment_variables_match_snapshot():
    names = [f"LOOKALIKE_{name.upper()}" for model in (Settings, ApiSettings) for name in model.model_fields]
    assert_matches_snapshot("environment.json", sorted(names))
