"""docker-compose.yml, without a Docker engine: its Python services run as local processes against real servers."""

import json
import os
import shutil
import socket
import subprocess
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from sqlalchemy import make_url

from lookalike.embedded import postgres
from lookalike_api.settings import ApiSettings
from lookalike_core.settings import Settings
from tests.support.cli_runner import Cli, wait_until
from tests.support.image_factory import write_photos

REPOSITORY = Path(__file__).resolve().parents[2]
SECRETS = {"POSTGRES_PASSWORD": "a" * 32, "REDIS_PASSWORD": "b" * 32, "LOOKALIKE_TOKEN": "c" * 32}

# The documented third-party variables whose values are not paths.
THIRD_PARTY_VARIABLES = {
    "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL",
    "AWS_NO_SIGN_REQUEST", "HF_ENDPOINT", "HF_HUB_OFFLINE", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY",
}  # fmt: skip
EMBEDDED_SETTINGS = {"home", "update_servers"}  # These apply only to the embedded servers.


def list_variables(settings_class):
    return {f"LOOKALIKE_{name.upper()}" for name in settings_class.model_fields.keys() - EMBEDDED_SETTINGS}


def run_compose_config(env_file=os.devnull, **variables):
    if not shutil.which("docker-compose"):
        assert not os.environ.get("CI"), ".ci/run installs docker-compose"
        pytest.skip("needs docker-compose")
    command = ["docker-compose", "--env-file", env_file, "--profile", "*", "config", "--format", "json"]
    return subprocess.run(
        command, cwd=REPOSITORY, env={"PATH": os.environ["PATH"], **variables}, capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def services():
    result = run_compose_config(**SECRETS)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["services"]


def test_secrets_have_no_defaults():
    for missing_name in SECRETS:
        assert missing_name in run_compose_config(**{name: "x" for name in SECRETS if name != missing_name}).stderr


def test_services_have_pinned_images_loopback_ports_and_health_checks(services):
    for name, service in services.items():
        assert service["image"].partition(":")[2][0].isdigit(), name
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", [])), name
        assert all(volume["read_only"] for volume in service.get("volumes", []) if volume["type"] == "bind"), name
        assert "healthcheck" in service or service["restart"] == "no", name
    assert not {"ports", "container_name"} & services["worker"].keys(), "both keys prevent worker replicas"


def test_each_image_is_built_once_and_before_its_services_start(services):
    builders = {service["image"]: name for name, service in services.items() if "build" in service}
    assert len(builders) == sum("build" in service for service in services.values())
    for name, service in services.items():
        if service["image"].startswith("lookalike:"):
            assert builders[service["image"]] in {name, *service["depends_on"]}, name


def test_settings_come_from_env_file_and_are_never_empty(services, tmp_path):
    assert not [name for service in services.values() for name, value in service["environment"].items() if value == ""]

    worker_variables = (
        list_variables(Settings) - {"LOOKALIKE_DATABASE_URL", "LOOKALIKE_BROKER_URL"} | THIRD_PARTY_VARIABLES
    )
    values = {name: f"value-of-{name}" for name in worker_variables | list_variables(ApiSettings)}
    (tmp_path / "env").write_text("".join(f"{name}={value}\n" for name, value in (SECRETS | values).items()))
    resolved_services = json.loads(run_compose_config(tmp_path / "env").stdout)["services"]
    cpu_variables = worker_variables - {"LOOKALIKE_WORKERS", "LOOKALIKE_DEVICE"}
    expected = {"worker-gpu": worker_variables, "api": cpu_variables | list_variables(ApiSettings)}
    for name in ("worker-gpu", "worker", "api", "cli"):
        environment = resolved_services[name]["environment"]
        passed_variables = {variable for variable, value in values.items() if environment.get(variable) == value}
        assert passed_variables == expected.get(name, cpu_variables), name


def test_hnsw_settings_match_embedded_server():
    command = yaml.safe_load((REPOSITORY / "docker-compose.yml").read_text())["services"]["postgres"]["command"]
    embedded = {f"--{name}={value}" for name, value in postgres.SETTINGS.items() if name.startswith("hnsw.")}
    assert {option for option in command if option.startswith("--hnsw.")} == embedded


def test_python_services_index_and_serve_directory(services, client, tmp_path, quick_recipe):
    client.sql("CREATE DATABASE composed")
    write_photos(tmp_path / "images", range(10))
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = str(listener.getsockname()[1])
    local_substitutions = {"/images": str(tmp_path / "images"), "8000": port, "0.0.0.0": "127.0.0.1"}
    urls = {
        "LOOKALIKE_DATABASE_URL": make_url(client.database_url).set(database="composed").render_as_string(),
        "LOOKALIKE_BROKER_URL": client.backend.servers.broker_url,
    }

    def get_service_command(name):
        """Return a Cli with the environment of the service `name`, and that service's command arguments."""
        cli = Cli(home=tmp_path / "unused")
        assert urls.keys() <= services[name]["environment"].keys()
        cli.environment |= {
            key: value for key, value in services[name]["environment"].items() if value is not None
        } | urls
        return cli, [local_substitutions.get(argument, argument) for argument in services[name]["command"]]

    def start_service(name):
        cli, command = get_service_command(name)
        processes.append(cli.start(*command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))

    def list_process_counts():
        return [worker["processes"] for worker in get_service_command("cli")[0].run_json("status")[0]["workers"]]

    def fetch_body(path):
        """Return the API's response body for `path`, or None if it is not listening yet."""
        headers = {"Authorization": f"Bearer {SECRETS['LOOKALIKE_TOKEN']}"}
        with suppress(OSError):
            return urllib.request.urlopen(
                urllib.request.Request(f"http://127.0.0.1:{port}{path}", headers=headers)
            ).read()

    cli, command = get_service_command("migrate")
    cli.run(*command)
    health_command = services["worker"]["healthcheck"]["test"][2:]  # The arguments after the program name.
    cli.run(*health_command, status=1)
    processes = []
    try:
        for name in ("coordinator", "worker-gpu", "api"):
            start_service(name)
        cli, command = get_service_command("cli")
        wait_until(list_process_counts)
        assert cli.run_json("index", local_substitutions["/images"], "--recipe", quick_recipe)[0]["indexed"] == 10
        processes[1].terminate()  # worker-gpu
        wait_until(lambda: not list_process_counts())
        start_service("worker")
        wait_until(lambda: list_process_counts() == [1])
        write_photos(tmp_path / "images", range(10, 12))
        assert cli.run_json("index", local_substitutions["/images"])[0]["indexed"] == 2
        assert "default" in cli.run(*command).stdout
        cli.run(*health_command)
        assert b"default" in wait_until(lambda: fetch_body("/collections"))
        subprocess.run([part.replace("8000", port) for part in services["api"]["healthcheck"]["test"][1:]], check=True)
        assert not (tmp_path / "unused").exists()
    finally:
        for process in processes:
            process.terminate()
        for process in processes:
            process.wait(60)
