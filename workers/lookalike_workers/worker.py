"""Runs a Celery worker: sizes its pool, waits for the servers, and starts its background threads."""

import logging
import multiprocessing
import os
import secrets
import socket
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module

from celery import bootsteps, signals

from lookalike_core import system_resources
from lookalike_core.errors import ServerUnavailable
from lookalike_core.settings import Settings
from lookalike_db import schema
from lookalike_db.connection import create_database_engine
from lookalike_services.task_queue import TaskQueue
from lookalike_workers import startup
from lookalike_workers.scheduling import consumer_watchdog
from lookalike_workers.scheduling.sweep import run_sweeps
from lookalike_workers.worker_context import WorkerContext

WARNING_DELAY_SECONDS = 1.0  # How long the servers may be unreachable at startup before a warning is logged.
FAST_POLL_SECONDS, SLOW_POLL_SECONDS = 0.05, 1  # The retry intervals before and after that warning.
MAX_HOSTNAME_LENGTH = 24  # The worker's name is in `application_name`, which PostgreSQL truncates to 63 bytes.

log = logging.getLogger(__name__)


class BackgroundThreads(bootsteps.StartStopStep):
    """Runs each of `thread_targets` in a thread, from the pool's start until the worker's shutdown.

    Celery's timer cannot be used, because it does not run while the consumer reconnects to the broker.
    """

    requires = ("celery.worker.components:Pool",)

    def __init__(self, worker: object, thread_targets: list[Callable[[threading.Event], None]], **_: object) -> None:
        self._targets = thread_targets
        self._stop_event = threading.Event()

    def start(self, worker: object) -> None:
        for target in self._targets:
            threading.Thread(target=target, args=(self._stop_event,), daemon=True).start()

    def stop(self, worker: object) -> None:
        self._stop_event.set()

    terminate = stop


def run_worker(settings: Settings, temporary: bool = False) -> int:
    """Run a worker until it is signaled to stop, and return its exit status.

    `settings` must have `database_url` and `broker_url`. With `settings.workers` = 0, the worker runs only the sweep.
    `temporary` marks a worker that stops with the command that started it.
    """
    assert settings.database_url and settings.broker_url
    startup.configure_logging()
    hostname = socket.gethostname().encode("ascii", "replace").decode()[:MAX_HOSTNAME_LENGTH]
    name = f"lookalike {hostname}-{secrets.token_hex(3)}"
    database_name = create_database_engine(settings.database_url).url.database
    worker = WorkerContext(settings, TaskQueue(settings.broker_url, database_name), name, process_count=0)
    if settings.workers == 0:
        _wait_for_servers(worker)
        run_sweeps(worker, temporary, threading.Event())  # Never returns.

    startup.initialize_main_process()
    gpu_bytes = _probe_gpu(worker)
    worker.process_count = settings.workers or system_resources.get_default_process_count(gpu_bytes)
    # On a CPU, one thread per process is fastest, and lets any number of one-process containers share a host.
    worker.thread_count = 1 if gpu_bytes is None else max(1, system_resources.get_cpu_count() // worker.process_count)
    _wait_for_servers(worker)
    log.info("%s has %d processes", name, worker.process_count)
    return _run_celery_worker(worker, temporary)


def _run_celery_worker(worker: WorkerContext, temporary: bool) -> int:
    app = worker.queue.app
    app.conf.update(imports=["lookalike_workers.tasks"], lookalike_worker_context=worker)
    app.steps["worker"].add(BackgroundThreads)
    signals.worker_before_create_process.connect(consumer_watchdog.ChildStartMonitor(worker).record_start, weak=False)
    celery_worker = app.Worker(
        hostname=worker.name.replace(" ", "@"),
        concurrency=worker.process_count,
        pool_cls="prefork",
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
        thread_targets=[
            partial(run_sweeps, worker, temporary),
            partial(consumer_watchdog.restart_stalled_consumer, worker),
        ],
    )
    celery_worker.start()
    return celery_worker.exitcode or 0


def _probe_gpu(worker: WorkerContext) -> int | None:
    """Return the free memory in bytes of the GPU that `worker` will use, or None for the CPU.

    If the device is `auto` and the GPU is unusable, switch `worker` to the CPU and set its `device_note` to the cause.
    """
    device = worker.settings.device
    if device == "cpu":
        return None
    if sys.platform == "darwin":  # Metal shares the system's memory, so a probe would only delay startup.
        return system_resources.ASSUMED_GPU_BYTES if os.uname().machine == "arm64" else None
    cuda = import_module("torch").cuda
    if not (cuda.is_available() or cuda.device_count()):  # Only `device_count` detects a GPU with an outdated driver.
        return None
    from lookalike_vision.backends.devices import probe_device

    # Probe in a child process, since a process that has initialized CUDA cannot fork workers.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
        future = executor.submit(probe_device, device)
        if future.exception():  # The first batch reports the cause, and fails its job.
            return system_resources.ASSUMED_GPU_BYTES
    device_info = future.result()
    if device_info.name != "cpu":
        return system_resources.ASSUMED_GPU_BYTES if device_info.free_bytes is None else device_info.free_bytes
    worker.settings = worker.settings.model_copy(update={"device": "cpu"})
    if device_info.fallback_reason:
        worker.device_note = f"{socket.gethostname()}: {device_info.fallback_reason}"
        log.warning("%s", device_info.fallback_reason)
    return None


def _wait_for_servers(worker: WorkerContext) -> None:
    """Block until the database has the current schema and the broker responds."""
    start_time, logged_error = time.monotonic(), None
    while True:
        try:
            schema.ensure_schema(worker.engine)
            worker.queue.get_length()
        except ServerUnavailable as error:
            is_overdue = time.monotonic() - start_time > WARNING_DELAY_SECONDS
            if is_overdue and str(error) != logged_error:
                log.warning("Waiting. %s", logged_error := str(error))
            time.sleep(SLOW_POLL_SECONDS if is_overdue else FAST_POLL_SECONDS)
        else:
            worker.engine.dispose()  # The children must not inherit a database connection.
            return
