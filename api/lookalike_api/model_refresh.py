"""Loads models ahead of their first search, and restarts killed embedded servers, while the HTTP server runs."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from lookalike.client import Client
from lookalike.embedded.encoder_server import MODEL_POLL_SECONDS, compile_verification_kernels
from lookalike_core.enums import JobState
from lookalike_core.errors import LookalikeError

log = logging.getLogger(__name__)


@contextmanager
def run_model_refresh(client: Client) -> Iterator[None]:
    """Resume unfinished jobs and load the current models. Until the block exits, load each newly published model."""
    loaded_model_ids: set[int] = set()
    stop_event = threading.Event()

    def refresh_models() -> None:
        """Log errors, since one collection's broken model must not stop the server from serving the others."""
        try:
            client.operations.check_servers()
            client.operations.preload_models(loaded_model_ids)
        except LookalikeError as error:
            log.warning("%s", error)
        except Exception:
            log.exception("Can't load a model ahead of its first search.")

    def run_refresh_loop() -> None:
        compile_verification_kernels()
        while not stop_event.wait(MODEL_POLL_SECONDS):
            refresh_models()

    if any(job.state == JobState.RUNNING for job in client.jobs()):
        client.operations.start_workers()
    refresh_models()
    threading.Thread(target=run_refresh_loop, name="model-refresh", daemon=True).start()
    try:
        yield
    finally:
        stop_event.set()
