"""Fixtures for an S3 server and a web server on 127.0.0.1. Import a fixture into a test module or conftest."""

import os
import re
import threading
import uuid
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import pytest

from lookalike_sources.storage import files
from lookalike_sources.storage.throttling import THROTTLE

ACCESS_KEY = "dummy-access-key"
SECRET_KEY = "dummy-secret-key"


class WebServer(ThreadingHTTPServer):
    """Serves `directory` at `url`, with index pages and range requests. Tests set its attributes to inject errors."""

    request_queue_size = 128

    def __init__(self, directory):
        super().__init__(("127.0.0.1", 0), partial(RequestHandler, directory=directory))
        self.directory = directory
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        """The (method, path) of each request received."""
        self.error_statuses = {}
        """Maps a path to the statuses of its next responses. A status of None sends no response."""
        self.redirects = {}
        self.html_pages = {}
        """Maps a path to the HTML that is served for it."""
        self.response_headers = {}
        self.request_quotas = {}
        """Maps an HTTP method to its remaining request count. Further requests receive `rate_limit_response`."""
        self.rate_limit_response = (429, b"", {"Retry-After": 60})
        """The (status, body, headers) of a rate-limited response."""
        self.rate_limited_requests = []
        self.quota_lock = threading.Lock()
        self.authorization = None
        self.supports_ranges = True
        self.stopped = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.stopped.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Ignore connection errors: the client disconnects when it rejects a response."""


class RequestHandler(SimpleHTTPRequestHandler):
    def send_head(self):
        server = self.server
        server.requests.append((self.command, self.path))
        range_match = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if server.authorization and self.headers.get("Authorization") != server.authorization:
            self.send_error(401)
        elif not self._consume_quota():
            status, body, headers = server.rate_limit_response
            server.rate_limited_requests.append((self.command, self.path))
            self._send_body(status, body, **headers)
        elif self.path in server.html_pages:
            self._send_body(200, server.html_pages[self.path].encode(), **{"Content-Type": "text/html; charset=utf-8"})
        elif server.error_statuses.get(self.path):
            status = server.error_statuses[self.path].pop(0)
            self.send_error(status) if status else server.stopped.wait()
        elif self.path in server.redirects:
            self._send_body(302, b"", Location=server.redirects[self.path])
        elif range_match and server.supports_ranges:
            data = Path(self.translate_path(self.path)).read_bytes()
            self._send_body(206, data[int(range_match[1]) : int(range_match[2]) + 1])
        else:
            return super().send_head()
        return None

    def end_headers(self):
        for name, value in self.server.response_headers.items():
            self.send_header(name, value)
        super().end_headers()

    def _consume_quota(self):
        with self.server.quota_lock:
            if self.command not in self.server.request_quotas:
                return True
            self.server.request_quotas[self.command] -= 1
            return self.server.request_quotas[self.command] >= 0

    def _send_body(self, status, body, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *args):
        pass


class Bucket(NamedTuple):
    client: object
    name: str

    @property
    def url(self):
        return f"s3://{self.name}"

    def put_object(self, key, data):
        self.client.put_object(Bucket=self.name, Key=key, Body=data)


def isolate_environment(monkeypatch, **variables):
    """Hide the user's credentials and proxies from this process and its children, and set `variables`."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "NETRC"):
        monkeypatch.setenv(name, os.devnull)
    defaults = {"no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1", "AWS_EC2_METADATA_DISABLED": "true"}
    for name, value in (defaults | variables).items():
        monkeypatch.setenv(name, value)
    files.create_storage.cache_clear()
    monkeypatch.setattr(THROTTLE, "_host_states", {})  # A later server may get the same port.


@pytest.fixture
def web_server(tmp_path_factory, monkeypatch):
    isolate_environment(monkeypatch)
    server = WebServer(tmp_path_factory.mktemp("www"))
    yield server
    server.stop()


@pytest.fixture
def s3_bucket(monkeypatch):
    """Create an empty bucket on a moto server, and point the AWS_* variables at that server."""
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    isolate_environment(
        monkeypatch,
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        AWS_ACCESS_KEY_ID=ACCESS_KEY,
        AWS_SECRET_ACCESS_KEY=SECRET_KEY,
        AWS_DEFAULT_REGION="us-east-1",
    )
    bucket = Bucket(boto3.Session().client("s3"), f"photos-{uuid.uuid4().hex}")
    bucket.client.create_bucket(Bucket=bucket.name)
    yield bucket
    files.create_storage.cache_clear()
    server.stop()
