"""Rate limiting within one process: pauses, probe requests and `Retry-After` parsing.

A probe is the single request that tests whether a host accepts requests again after a pause.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest

from lookalike_core.errors import RateLimited, SourceUnavailable
from lookalike_sources.storage import files, throttling
from lookalike_sources.storage.throttling import THROTTLE, BackoffPolicy, parse_retry_after
from tests.support.remote_servers import ACCESS_KEY, SECRET_KEY, WebServer, isolate_environment
from tests.unit.sources.source_factory import write_files

THREAD_COUNT = 8


class RecordingPolicy(BackoffPolicy):
    def __init__(self):
        self.backoffs = []

    def save_backoff(self, host, backoff):
        self.backoffs.append(backoff)


def count_rate_limited_reads(url, read_count):
    def is_rate_limited(_):
        try:
            files.read_file(url.encode())
        except RateLimited as error:
            return "requests resume at" in str(error)
        return False

    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        return sum(pool.map(is_rate_limited, range(read_count)))


@pytest.mark.parametrize("is_date", [False, True])
@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_pauses_all_threads_for_that_host_only(status, is_date, web_server, tmp_path):
    write_files(web_server.directory, "a.jpg")
    web_server.request_quotas = {"GET": 0}
    web_server.rate_limit_response = (
        status,
        b"",
        {"Retry-After": formatdate(time.time() + 600, usegmt=True) if is_date else 600},
    )
    with THROTTLE.use_policy(policy := RecordingPolicy()):
        assert count_rate_limited_reads(f"{web_server.url}/a.jpg", 64) == 64
    assert len(web_server.requests) <= THREAD_COUNT
    assert {backoff.pause_count for backoff in policy.backoffs} == {1}
    assert 500 < policy.backoffs[-1].remaining_seconds <= 600

    other_server = WebServer(web_server.directory)
    assert files.read_file(f"{other_server.url}/a.jpg".encode()) == b"a.jpg"
    other_server.stop()


def test_single_probe_request_follows_each_pause(web_server, monkeypatch):
    monkeypatch.setattr(throttling, "INITIAL_BACKOFF_SECONDS", 0.05)
    monkeypatch.setattr(throttling, "MAX_BACKOFF_SECONDS", 1_000)
    web_server.request_quotas, web_server.rate_limit_response = {"GET": 0}, (429, b"", {})
    with pytest.raises(RateLimited):
        files.read_file(f"{web_server.url}/a.jpg".encode())
    assert len(web_server.requests) == throttling.MAX_SHORT_PAUSE_COUNT + 1

    monkeypatch.setattr(throttling, "INITIAL_BACKOFF_SECONDS", 100)
    time.sleep(0.4)  # Wait for the fourth pause, of 0.05 * 2**3 seconds, to end.
    assert count_rate_limited_reads(f"{web_server.url}/a.jpg", 64) == 64
    assert len(web_server.requests) == throttling.MAX_SHORT_PAUSE_COUNT + 2


def test_permanently_rate_limited_url_fails_after_probe_limit(web_server, monkeypatch):
    monkeypatch.setattr(throttling, "INITIAL_BACKOFF_SECONDS", 0)
    web_server.error_statuses["/a.jpg"] = [429] * 100
    with pytest.raises(SourceUnavailable, match="HTTP 429"):
        files.read_file(f"{web_server.url}/a.jpg".encode())
    assert len(web_server.requests) == throttling.MAX_PROBE_COUNT + 1


def test_s3_slow_down_pauses_bucket(web_server, monkeypatch):
    isolate_environment(
        monkeypatch, AWS_ENDPOINT_URL=web_server.url, AWS_ACCESS_KEY_ID=ACCESS_KEY, AWS_SECRET_ACCESS_KEY=SECRET_KEY
    )
    monkeypatch.setattr(throttling, "INITIAL_BACKOFF_SECONDS", 60)
    web_server.request_quotas = {"GET": 0, "HEAD": 0}
    web_server.rate_limit_response = (503, b"<Error><Code>SlowDown</Code><Message>Too fast.</Message></Error>", {})
    with pytest.raises(RateLimited, match="SlowDown"):
        files.get_storage(b"s3://photos").has_children(b"s3://photos")
    assert count_rate_limited_reads("s3://photos/a.jpg", 16) == 16
    assert len(web_server.requests) == 1


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("60", 60),
        ("1.5", 1.5),
        ("Sun, 06 Nov 1994 08:50:37 GMT", 60),
        ("Sunday, 06-Nov-94 08:50:37 GMT", 60),
        ("Sun Nov  6 08:50:37 1994", 60),
        ("9" * 400, throttling.MAX_RETRY_AFTER_SECONDS),
        *((value, None) for value in (None, "", "0", "-1", "nan", "soon", "Sun, 06 Nov 1994 08:00:00 GMT")),
    ],
    ids=lambda value: str(value)[:32],
)
def test_retry_after_is_parsed_as_seconds_or_date_relative_to_server_clock(value, expected):
    assert parse_retry_after(value, "Sun, 06 Nov 1994 08:49:37 GMT") == expected
