"""A worker whose consumer has stalled restarts itself."""

import os
import signal
import sys

import psutil
from sqlalchemy import make_url

import lookalike
from tests.support.cli_runner import Cli, wait_until
from tests.support.cluster import filter_alive

# On its first start, this worker cancels its subscription. A lost broker connection can leave Celery in that state.
STALLED_WORKER_CODE = """
import os
from celery import signals
from lookalike_workers.scheduling import consumer_watchdog

consumer_watchdog.CONSUMER_TIMEOUT_SECONDS = 2
if "RESTARTED" not in os.environ:
    os.environ["RESTARTED"] = "1"
    signals.worker_ready.connect(lambda sender, **_: sender.task_consumer.cancel(), weak=False)
import lookalike_workers.__main__
"""


def test_stalled_consumer_restarts_and_finishes_job(client, tmp_path):
    client.sql("CREATE DATABASE stalled")  # The shared workers do not consume its queue.
    database_url = make_url(client.database_url).set(database="stalled").render_as_string()
    urls = {"database_url": database_url, "broker_url": client.backend.servers.broker_url}
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "notes.md").touch()  # Enough for a scan.
    with (
        lookalike.connect(**urls, home=tmp_path / "home", workers=0) as test_client,
        (tmp_path / "log").open("w") as log,
    ):
        worker = psutil.Popen(
            [sys.executable, "-P", "-c", STALLED_WORKER_CODE],
            env=Cli(workers=1, device="cpu", **urls).environment,
            stderr=log,
            start_new_session=True,
        )
        try:
            [first_worker] = wait_until(lambda: test_client.status().workers)
            children = worker.children()
            job = test_client.collection().submit(tmp_path / "photos")
            wait_until(lambda: job.status().state == "done")
            [second_worker] = wait_until(lambda: test_client.status().workers)
            assert second_worker.name != first_worker.name
            assert children
            assert filter_alive([worker, *children]) == [worker]
        finally:
            os.killpg(worker.pid, signal.SIGKILL)
            worker.wait()
    assert (tmp_path / "log").read_text().count("Restarting the worker") == 1
