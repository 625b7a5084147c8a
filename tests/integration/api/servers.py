"""Runs a real `lookalike serve` process on an unused port, and checks its responses."""

import re
import signal
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx2

from tests.support.cli_runner import Cli, wait_until

TOKEN = "a-token-for-tests"


class Server(NamedTuple):
    url: str
    port: int
    http: httpx2.Client
    """Sends the server's token, if the server has a token."""
    process: object


@contextmanager
def run_server(*arguments, stop_signal=signal.SIGTERM, **settings):
    """Yield a server that is started with `arguments`, and with `settings` as LOOKALIKE_* variables.

    Fail if it logs a traceback, or does not exit with status 0 on `stop_signal`.
    """
    with tempfile.NamedTemporaryFile() as file:
        log = Path(file.name)
        process = Cli(**settings).start("serve", "--port", 0, *arguments, stdout=file, stderr=file)

        def find_logged_url():
            assert process.poll() is None, log.read_text()
            return re.search(r"http://127\.0\.0\.1:(\d+)", log.read_text())

        try:
            url_match = wait_until(find_logged_url)
            headers = {"Authorization": f"Bearer {settings['token']}"} if "token" in settings else {}
            with httpx2.Client(base_url=url_match[0], headers=headers, timeout=120, trust_env=False) as http:
                yield Server(url_match[0], int(url_match[1]), http, process)
        finally:
            process.send_signal(stop_signal)
            process.wait(60)
        assert "Traceback" not in log.read_text(), log.read_text()
        assert process.returncode == 0


def parse_json(response, status=200):
    """Assert that `response` has `status`, and return its JSON body."""
    assert response.status_code == status, response.text
    return response.json()


def wait_for_job(http, response):
    """Wait until the job that `response` queued has ended, and return its status."""
    assert response.status_code == 202, response.text
    return wait_until(lambda: (job := parse_json(http.get(response.headers["Location"])))["state"] != "running" and job)
