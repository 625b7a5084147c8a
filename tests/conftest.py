"""Fixtures for one embedded PostgreSQL, Valkey and two-process worker, shared by all tests that inject no faults."""

import itertools
import os
import signal

import pytest

import lookalike
from tests.support.cli_runner import Cli, make_spawn_environment
from tests.support.image_factory import QUICK_RECIPE

_collection_counter = itertools.count()


def pytest_addoption(parser):
    parser.addoption("--all-faults", action="store_true", help="every fault in every stage, on the default settings")
    parser.addoption("--spawn", action="store_true", help="start every worker's processes by spawn, as on macOS")


def pytest_configure(config):
    for name in [name for name in os.environ if name.startswith("LOOKALIKE_")]:
        del os.environ[name]
    os.environ["LOOKALIKE_UPDATE_SERVERS"] = "false"
    # timm and earlier releases download weights too, and fail on a timeout of more than 24 days.
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 10)), 86_400))
    # A shell's background job ignores SIGINT, and so would the commands that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if config.getoption("--spawn"):
        os.environ.update(make_spawn_environment(os.environ))
    # The shared workers must reach the tests' local web servers without a proxy.
    excluded_hosts = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    os.environ["no_proxy"] = ",".join(filter(None, [excluded_hosts, "127.0.0.1"]))


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """The shared LOOKALIKE_HOME. The space in its name tests the quoting of paths."""
    return tmp_path_factory.mktemp("shared home")


@pytest.fixture(scope="session")
def client(home):
    with lookalike.connect(home=home, workers=2) as client:
        client.backend.prepare_for_jobs()
        yield client


@pytest.fixture(scope="session")
def cli(client, home):
    """A command runner that uses the servers of `client`."""
    return Cli(home=home)


@pytest.fixture
def collection(client):
    """An empty collection with a unique name."""
    return client.collection(f"test{next(_collection_counter)}")


@pytest.fixture(scope="session")
def quick_recipe(tmp_path_factory):
    """The path of a TOML file that contains QUICK_RECIPE."""
    path = tmp_path_factory.mktemp("recipes") / "quick.toml"
    path.write_text(QUICK_RECIPE.to_toml())
    return path
