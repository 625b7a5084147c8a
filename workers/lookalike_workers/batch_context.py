"""The context in which a stage runs a claimed batch: its lease, its step timings and its transactions."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from lookalike_db import locks
from lookalike_db.index import models
from lookalike_db.queue import batches
from lookalike_db.records import ClaimedBatch, JobRecord, ModelRecord
from lookalike_workers.errors import BatchSupersededError
from lookalike_workers.worker_context import WorkerContext

if TYPE_CHECKING:
    from lookalike_services.model_loader import LoadedModel

RENEWALS_PER_LEASE = 4  # More than 1, so that a failed or late renewal does not lose the lease.


@dataclass
class BatchContext:
    worker: WorkerContext
    batch: ClaimedBatch
    job: JobRecord
    """The batch's job, as it was when the batch was claimed."""
    step_seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """The elapsed time by step name. The coordinator adds these to the job's timings."""

    @contextmanager
    def time_step(self, step: str) -> Iterator[None]:
        """Add the duration of the `with` block to `step_seconds[step]`."""
        start_time = time.perf_counter()
        try:
            yield
        finally:
            self.step_seconds[step] += time.perf_counter() - start_time

    @contextmanager
    def open_transaction(self, step: str = "database") -> Iterator[Connection]:
        """Open a transaction that is timed as `step`."""
        with self.time_step(step), self.worker.engine.begin() as db:
            yield db

    @contextmanager
    def open_result_transaction(self, step: str = "database") -> Iterator[Connection]:
        """Open the transaction that stores the results and completes the batch. It rolls back if the lease was lost."""
        with self.open_transaction(step) as db:
            yield db
            self.complete_batch(db)

    def complete_batch(self, db: Connection) -> None:
        """Delete the batch's row in the transaction of `db`. Raise BatchSupersededError if the lease was lost."""
        if not batches.complete_batch(db, self.batch):
            raise BatchSupersededError("its lease was lost")

    def complete_without_results(self) -> None:
        with self.open_transaction() as db:
            self.complete_batch(db)

    def get_target_model(self) -> ModelRecord:
        """Return the job's draft model if it has one, and otherwise the collection's current model."""
        with self.open_transaction() as db:
            model = models.get_draft(db, self.job.id) or models.get_current_model(db, self.job.collection_id)
        if model is None:
            raise BatchSupersededError("its model was deleted")
        return model

    def load_model(self, model: ModelRecord) -> "LoadedModel":
        """Load `model` for this worker's device."""
        # `model_loader` imports torch, which the main process must not do under the spawn start method.
        from lookalike_services.model_loader import load_model

        return load_model(self.worker.engine, model, self.worker.settings.device)

    def lock_model(self, db: Connection, model: ModelRecord) -> None:
        """Prevent the replacement of `model` and the deletion of unused contents until the transaction of `db` ends."""
        locks.acquire_shared_collection_lock(db, model.collection_id)
        if not models.is_live(db, model.id):
            raise BatchSupersededError("its model was replaced")

    @contextmanager
    def keep_lease_alive(self) -> Iterator[None]:
        """Renew the batch's lease in a background thread until the `with` block ends."""
        lease_seconds = self.worker.settings.lease_seconds
        stop_event = threading.Event()

        def renew_periodically() -> None:
            while not stop_event.wait(lease_seconds / RENEWALS_PER_LEASE):
                with suppress(DBAPIError), self.worker.engine.begin() as db:
                    batches.renew_lease(db, self.batch, lease_seconds)

        threading.Thread(target=renew_periodically, daemon=True).start()
        try:
            yield
        finally:
            stop_event.set()

    def format_label(self) -> str:
        """Return the prefix of this batch's log messages: job id, batch id, kind and item count."""
        return f"job {self.job.id} batch {self.batch.id} ({self.batch.kind}, {len(self.batch.ids)})"
