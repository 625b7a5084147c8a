"""Jobs that read from a rate-limiting web server, with two worker processes."""

from collections import Counter
from contextlib import ExitStack

import pytest

from lookalike_sources.file_stats import STAT_THREAD_COUNT
from tests.support.cli_runner import wait_until
from tests.support.image_factory import QUICK_RECIPE, write_photos
from tests.support.remote_servers import WebServer

IMAGE_COUNT = 40


@pytest.fixture(scope="session")
def exit_stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def web_server(exit_stack, tmp_path_factory):
    """Keep the port bound for the whole session, so that a later server cannot inherit this host's stored backoff."""
    server = WebServer(tmp_path_factory.mktemp("www"))
    exit_stack.callback(server.stop)
    return server


@pytest.fixture
def url_list(web_server, tmp_path):
    write_photos(web_server.directory, range(IMAGE_COUNT))
    path = tmp_path / "urls.txt"
    path.write_text("".join(f"{web_server.url}/{seed:04}.jpg\n" for seed in range(IMAGE_COUNT)))
    return path


@pytest.fixture
def fitted_collection(collection, tmp_path):
    """Return a collection with a frozen model, so that each added image is read exactly once."""
    write_photos(tmp_path / "local", range(100, 108))
    collection.index(tmp_path / "local", recipe=QUICK_RECIPE)
    collection.freeze()
    return collection


@pytest.mark.parametrize("method", ["HEAD", "GET"], ids=["scanning", "encoding"])
def test_job_resumes_after_pause_without_repeating_requests(method, fitted_collection, url_list, web_server):
    web_server.request_quotas, web_server.rate_limit_response = {method: 13}, (429, b"", {"Retry-After": 6})
    job = fitted_collection.submit(url_list)
    assert f"{web_server.url}: the host is rate limiting (HTTP 429)" in wait_until(lambda: job.status().waiting)
    web_server.request_quotas = {}
    summary = job.wait()
    assert (summary.indexed, summary.failed) == (IMAGE_COUNT, 0)
    assert len(web_server.rate_limited_requests) <= STAT_THREAD_COUNT
    # Each image needs exactly one HEAD and one GET.
    served_requests = Counter(web_server.requests) - Counter(web_server.rate_limited_requests)
    assert (len(served_requests), served_requests.total()) == (2 * IMAGE_COUNT, 2 * IMAGE_COUNT)


@pytest.mark.parametrize("quota", [{"HEAD": 0}, {"HEAD": 5}, {"GET": 0}], ids=str)
def test_long_pause_applies_to_other_jobs_but_not_local_sources(quota, client, collection, url_list, web_server):
    web_server.request_quotas, web_server.rate_limit_response = dict(quota), (503, b"", {"Retry-After": 100})
    job = collection.submit(url_list, recipe=QUICK_RECIPE)
    assert "HTTP 503" in wait_until(lambda: job.status().waiting)
    assert (
        client.collection(f"{collection.name}-local").index(web_server.directory, recipe=QUICK_RECIPE).indexed
        == IMAGE_COUNT
    )

    request_count = len(web_server.requests)
    job.cancel()
    jobs = [client.collection(f"{collection.name}-{index}").submit(url_list, recipe=QUICK_RECIPE) for index in range(3)]
    for other_job in jobs:
        assert "requests resume at" in wait_until(lambda other_job=other_job: other_job.status().waiting)
        other_job.cancel()
    assert len(web_server.requests) == request_count


def test_only_files_of_host_with_few_files_fail_when_pause_lasts_hours(collection, web_server, tmp_path):
    web_server.request_quotas, web_server.rate_limit_response = {"HEAD": 0}, (429, b"", {"Retry-After": 7200})
    write_photos(tmp_path, range(8))
    (tmp_path / "list.txt").write_text("".join(f"{seed:04}.jpg\n" for seed in range(8)) + f"{web_server.url}/a.jpg\n")
    summary = collection.index(tmp_path / "list.txt", recipe=QUICK_RECIPE)
    assert (summary.indexed, summary.failed, len(web_server.requests)) == (8, 1, 1)
