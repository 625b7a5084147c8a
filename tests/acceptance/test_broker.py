"""A `rediss://` broker is verified, and every status interface reports a broker that is down."""

import os
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import pytest
import trustme
from sqlalchemy import make_url

import lookalike
from lookalike.embedded import installer
from lookalike_core.errors import InvalidRequest, ServerUnavailable
from lookalike_services.task_queue import CLEANUP_TASK, TaskQueue
from tests.integration.api.servers import run_server
from tests.support.cli_runner import Cli, wait_until
from tests.support.cluster import Cluster
from tests.support.image_factory import QUICK_RECIPE, write_photos


class TlsBroker:
    """A Valkey server that accepts only TLS, with a certificate for `localhost` from a private authority."""

    def __init__(self, directory):
        authority = trustme.CA()
        self.ca_path, self._pem_path = directory / "ca.pem", directory / "server.pem"
        authority.cert_pem.write_to_path(self.ca_path)
        authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(self._pem_path)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self.url = f"rediss://localhost:{self.port}/0?ssl_ca_certs={self.ca_path}"

    @contextmanager
    def run(self):
        options = {"port": 0, "bind": "127.0.0.1", "save": "", "tls-port": self.port, "tls-auth-clients": "no"}
        options |= {"tls-cert-file": self._pem_path, "tls-key-file": self._pem_path}
        arguments = [part for name, value in options.items() for part in (f"--{name}", str(value))]
        with subprocess.Popen(
            [installer.get_program_path("valkey-server"), *arguments], stdout=subprocess.DEVNULL
        ) as server:
            try:
                wait_until(self._is_listening)
                yield
            finally:
                server.kill()

    def _is_listening(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True


@pytest.fixture
def broker(tmp_path):
    return TlsBroker(tmp_path)


@pytest.mark.parametrize(
    ("address", "expected_error"),
    [
        ("localhost:{port}/0", "certificate verify failed"),
        ("localhost:{port}/0?ssl_check_hostname=true", "certificate verify failed"),
        ("127.0.0.1:{port}/0?ssl_ca_certs={ca_path}", "mismatch"),
        ("localhost:{port}/0?ssl_ca_certs={ca_path}", None),
        ("localhost:{port}/0?ssl_cert_reqs=none", None),
    ],
)
def test_certificate_and_host_name_are_verified(broker, address, expected_error):
    queue = TaskQueue("rediss://" + address.format(port=broker.port, ca_path=broker.ca_path), "tls")
    with broker.run():
        assert queue.send_task(CLEANUP_TASK) == (expected_error is None)
        if expected_error:
            with pytest.raises(ServerUnavailable, match=f"{expected_error}.*ssl_ca_certs"):
                queue.get_length()
        else:
            assert queue.get_length() == 1
    queue.close()


def test_system_trust_store_is_used(broker, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(broker.ca_path))
    with broker.run():
        assert TaskQueue(f"rediss://localhost:{broker.port}/0", "tls").get_length() == 0
        with pytest.raises(ServerUnavailable, match="mismatch"):
            TaskQueue(f"rediss://127.0.0.1:{broker.port}/0", "tls").get_length()


def test_misspelled_verification_mode_is_rejected():
    with pytest.raises(InvalidRequest, match="ssl_cert_reqs=require\\."):
        TaskQueue("rediss://localhost/0?ssl_cert_reqs=require", "tls")


def test_every_interface_reports_outage_and_job_finishes_afterwards(client, broker, tmp_path):
    client.sql("CREATE DATABASE outage")
    database_url = make_url(client.database_url).set(database="outage").render_as_string()
    settings = {"database_url": database_url, "broker_url": broker.url, "home": tmp_path / "home", "workers": 0}
    cli = Cli(**settings)
    write_photos(tmp_path / "photos", range(3))
    with lookalike.connect(**settings) as outage_client, run_server(**settings) as server, ExitStack() as cleanup:
        with broker.run():
            outage_client.backend.prepare_for_jobs()
            worker = cli.start("worker", "--workers", 1, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            cleanup.callback(worker.wait)
            cleanup.callback(os.killpg, worker.pid, signal.SIGKILL)
            wait_until(lambda: outage_client.status().workers)
            cli.run("worker", "--check")
            assert outage_client.status().broker_error is None
            assert server.http.get("/health").status_code == 200
            assert "lookalike_broker_up 1.0" in server.http.get("/metrics").text

        job = outage_client.collection().submit(tmp_path / "photos", recipe=QUICK_RECIPE)
        assert "The broker is down" in cli.run("worker", "--check", status=1).stdout
        response = server.http.get("/health")
        assert (response.status_code, "broker" in response.text) == (503, True)
        assert str(broker.port) not in response.text
        assert "lookalike_broker_up 0.0" in server.http.get("/metrics").text
        wait_until(lambda: "Can't reach Redis" in (job.status().waiting or ""))
        assert "The broker is down" in cli.run("status").stdout
        with broker.run():
            assert job.wait().indexed == 3


def test_embedded_broker_error_is_reported_only_while_broker_is_needed(tmp_path):
    with lookalike.connect(home=tmp_path) as observer:
        assert observer.backend.get_broker_error() is None
        assert not (tmp_path / "run" / "broker").exists()
        cluster = Cluster(tmp_path)
        try:
            assert observer.backend.get_broker_error() is None
            cluster.signal_server("broker", signal.SIGSTOP)
            assert "embedded broker doesn't answer" in observer.backend.get_broker_error()
        finally:
            cluster.close()
        assert observer.backend.get_broker_error() is None
