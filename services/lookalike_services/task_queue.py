"""The Celery app and the messages that go through it.

A message carries at most one id, and PostgreSQL holds all state. A lost message is therefore sent again, a duplicate
has no effect, and there is no result backend.
"""

import logging
from collections.abc import Iterable
from typing import Any

from celery import Celery

from lookalike_db.records import BatchMessage
from lookalike_services import broker
from lookalike_services.broker import BROKER_ERRORS

RUN_BATCH_TASK = "lookalike.run_batch"
ADVANCE_JOB_TASK = "lookalike.advance"
CLEANUP_TASK = "lookalike.clean"

HIGH_PRIORITY, LOW_PRIORITY = 0, 9  # Redis delivers the lower number first.
MAX_HIGH_PRIORITY_ITEMS = 300  # A stage of at most this many items is delivered before larger stages.
CHILD_START_TIMEOUT_SECONDS = 300  # A spawned child imports torch, which takes minutes on a cold network file system.

log = logging.getLogger(__name__)


class TaskQueue:
    """The queue of one `database`. `name` separates its messages from those of other users of the broker."""

    def __init__(self, broker_url: str, database: str | None) -> None:
        broker.validate_broker_url(broker_url)
        self._broker_url, self._database = broker_url, database
        self.name = f"lookalike.{database}"
        self.app = Celery("lookalike", set_as_current=False, fixups=[])
        self.app.conf.update(
            # These two override CELERY_BROKER_URL, which may be meant for another application.
            broker_read_url=broker_url,
            broker_write_url=broker_url,
            broker_use_ssl=broker.get_tls_options(broker_url),
            broker_transport_options={
                "socket_timeout": broker.SOCKET_TIMEOUT_SECONDS,
                "socket_connect_timeout": broker.CONNECT_TIMEOUT_SECONDS,
                "socket_keepalive": True,
                # Acknowledgments then bypass Redis. A failed acknowledgment would idle its process forever.
                "ack_emulation": False,
            },
            broker_connection_max_retries=None,
            broker_connection_retry_on_startup=True,
            broker_channel_error_retry=True,
            task_default_queue=self.name,
            task_publish_retry_policy={"max_retries": 1},
            task_ignore_result=True,
            # A process takes a message only when it is idle, so that no message waits behind a long batch.
            task_acks_late=True,
            worker_prefetch_multiplier=1,
            worker_cancel_long_running_tasks_on_connection_loss=False,
            worker_enable_remote_control=False,
            worker_hijack_root_logger=False,
            worker_redirect_stdouts=False,
            worker_lost_wait=1,
            worker_proc_alive_timeout=CHILD_START_TIMEOUT_SECONDS,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the constructor's arguments only, so that a spawned child creates its own Celery app."""
        return TaskQueue, (self._broker_url, self._database)

    def send_batches(self, batches: Iterable[BatchMessage]) -> None:
        """Send a message for each of `batches`. Stop at the first failure, since the sweep resends them."""
        for batch in batches:
            priority = HIGH_PRIORITY if batch.total <= MAX_HIGH_PRIORITY_ITEMS else LOW_PRIORITY
            if not self.send_task(RUN_BATCH_TASK, batch.id, priority=priority):
                return

    def send_task(self, task: str, *ids: int, priority: int = HIGH_PRIORITY) -> bool:
        """Send the task named `task` with `ids` as its arguments. Return False if the broker is unreachable."""
        try:
            self.app.send_task(task, ids, priority=priority, ignore_result=True)
        except BROKER_ERRORS as error:
            log.info("Redis is unreachable, so a later sweep will send the message: %s", error)
            return False
        return True

    def get_length(self) -> int:
        """Return the number of queued messages. Raise ServerUnavailable if the broker does not answer."""
        return broker.get_queue_length(self._broker_url, self.name)

    def close(self) -> None:
        self.app.close()
