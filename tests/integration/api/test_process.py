"""Starting and stopping the server."""

import signal

import psutil

from tests.integration.api.servers import parse_json, run_server


def test_non_loopback_address_requires_token(cli):
    assert "LOOKALIKE_TOKEN" in cli.run("serve", "--host", "0.0.0.0", "--port", 0, status=1).stderr


def test_port_in_use_error_names_port_option(cli, server):
    assert "--port" in cli.run("serve", "--port", server.port, status=1).stderr


def test_sigint_stops_all_child_processes(tmp_path):
    """The other tests stop their servers with SIGTERM."""
    with run_server(home=tmp_path, stop_signal=signal.SIGINT) as server:
        assert parse_json(server.http.get("/collections")) == []
        children = psutil.Process(server.process.pid).children(recursive=True)
    assert children
    assert [child for child in children if child.is_running() and child.status() != psutil.STATUS_ZOMBIE] == []
