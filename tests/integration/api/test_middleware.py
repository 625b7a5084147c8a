"""Access control, request limits and metrics. `strict_server` has max_upload_bytes=200_000 and max_requests=3."""

import socket
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager

import psycopg2
import pytest

from tests.integration.api.servers import TOKEN, parse_json
from tests.support.cli_runner import wait_until

NO_TOKEN_HEADERS = {"Authorization": ""}


@contextmanager
def start_stalled_upload(server, content_length):
    """Yield a connection that has sent the headers of an upload of `content_length` bytes, but no body."""
    lines = [
        "POST /preview HTTP/1.1",
        "Host: localhost",
        f"Authorization: Bearer {TOKEN}",
        "Content-Type: multipart/form-data; boundary=x",
        f"Content-Length: {content_length}",
    ]
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.sendall("\r\n".join([*lines, "", ""]).encode())
        yield connection


@contextmanager
def lock_collections_table(client):
    """Block every request that looks up a collection, until the `with` block exits."""
    connection = psycopg2.connect(client.database_url)
    try:
        connection.cursor().execute("LOCK lookalike.collections")
        yield
    finally:
        connection.close()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1234"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
    ],
    ids=str,
)
def test_foreign_host_or_origin_is_rejected(http, headers, status):
    response = http.get("/limits", headers=headers)
    assert response.status_code == status
    assert "default-src 'none'" in response.headers["Content-Security-Policy"]


def test_cross_site_navigation_to_page_is_allowed(http):
    assert http.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}).status_code == 200


def test_all_routes_except_health_require_token(strict_server):
    document = parse_json(strict_server.http.get("/openapi.json", headers=NO_TOKEN_HEADERS))
    assert document["security"] == [{"token": []}]
    for path, methods in document["paths"].items():
        for method in methods:
            response = strict_server.http.request(
                method, path.format(name="a", image_id=1, job_id=1), headers=NO_TOKEN_HEADERS
            )
            assert response.status_code == (200 if path == "/health" else 401), path


@pytest.mark.parametrize(
    "authorization", [b"Bearer wrong", TOKEN.encode(), f"Bearer {TOKEN}x".encode(), b"Bearer \xff"]
)
def test_wrong_token_returns_401(strict_server, authorization):
    assert parse_json(strict_server.http.get("/limits", headers={"Authorization": authorization}), 401)


def test_allowed_hosts_setting_restricts_host_header(strict_server):
    assert (
        parse_json(strict_server.http.get("/limits", headers={"Host": "Photos.example:443"}))["max_upload_bytes"]
        == 200_000
    )
    assert parse_json(strict_server.http.get("/limits", headers={"Host": "other.example"}), 403)


def test_static_route_serves_only_static_files(http):
    assert http.get("/page/main.js").headers["Content-Type"].startswith("text/javascript")
    assert {http.get(f"/page/{name}").status_code for name in ("..%2Fapp.py", "%2E%2E", "%00")} == {404}


def test_oversized_upload_is_rejected_before_body_is_sent(strict_server):
    with start_stalled_upload(strict_server, 200_001) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_oversized_chunked_upload_returns_413(strict_server):
    parts = iter([b'--x\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n', bytes(200_001)])
    response = strict_server.http.post(
        "/preview", content=parts, headers={"Content-Type": "multipart/form-data; boundary=x"}
    )
    assert "200,000 bytes" in parse_json(response, 413)["detail"]


def test_request_limit_returns_503_and_recovers(strict_server):
    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(start_stalled_upload(strict_server, 1000))
        rejection = wait_until(lambda: (response := strict_server.http.get("/limits")).status_code == 503 and response)
        assert rejection.headers["Retry-After"]
        assert parse_json(strict_server.http.get("/health")) == {"status": "ok"}
    assert wait_until(lambda: strict_server.http.get("/limits").status_code == 200)


def test_full_executor_queue_returns_429(http, collection_url, client):
    """The executor for verified searches has 1 thread and 6 queue slots, so it rejects the eighth request."""
    with ThreadPoolExecutor(8) as pool:
        with lock_collections_table(client):
            futures = [pool.submit(http.get, f"{collection_url}/search?id={2**62}&verify=true") for _ in range(8)]
            assert next(as_completed(futures)).result().status_code == 429
            assert parse_json(http.get("/health"))
        assert sorted(future.result().status_code for future in futures) == [404] * 7 + [429]


def test_metric_labels_exclude_caller_input(http, collection_url, image_ids):
    http.get(f"{collection_url}/search?id={image_ids['0001.jpg']}")
    http.get("/chosen-by-a-caller")
    http.get("/collections/chosen-by-a-caller")
    text = http.get("/metrics").text
    assert 'lookalike_http_requests_total{route="search_by_id",status="200"}' in text
    assert 'lookalike_collection_images{collection="Served photos"} 17.0' in text
    assert "lookalike_database_up 1.0" in text
    assert "chosen-by-a-caller" not in text
