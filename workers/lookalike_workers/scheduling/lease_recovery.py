"""Reclaims the batches of processes that crashed or hung, and isolates images that crash the decoder."""

import logging
from collections.abc import Iterable, Sequence

from sqlalchemy import Connection, Engine

from lookalike_core.enums import BatchKind, JobState
from lookalike_db.catalog import images
from lookalike_db.queue import batches, jobs
from lookalike_db.records import BatchRecord

MAX_DECODE_CRASHES = 2  # A single crash may be unrelated to the image, such as the preemption of a machine.
MAX_LEASE_LOSSES = 25  # Far more than machine preemptions alone would cause.

log = logging.getLogger(__name__)


def recover_expired_batches(db: Connection) -> Sequence[BatchRecord]:
    """Release each batch whose process has died or whose lease has expired, and return those batches.

    A batch that decodes images is split into single-image batches. An image fails only after its process has died
    MAX_DECODE_CRASHES times while decoding it alone.
    """
    expired_batches = batches.reclaim_expired_batches(db)
    for batch in expired_batches:
        log.warning("job %d batch %d (%s): its worker died or froze", batch.job_id, batch.id, batch.kind)
        if batch.decode_crash_count >= MAX_DECODE_CRASHES:
            for image in images.get_images(db, batch.ids):
                log.warning("job %d batch %d: marked %r as undecodable", batch.job_id, batch.id, image.path)
                images.mark_undecodable(db, image, "it crashed the decoder, or took too long to decode")
            batches.delete_batch(db, batch.id)
        elif batch.kind in (BatchKind.SAMPLE, BatchKind.ENCODE) and len(batch.ids) > 1:
            batches.split_batch(db, batch.id)
    return expired_batches


def fail_unrecoverable_jobs(engine: Engine, expired_batches: Iterable[BatchRecord]) -> None:
    """Fail the job of each of `expired_batches` that has reached MAX_LEASE_LOSSES.

    Each job gets a separate transaction, because a job's row must be locked before the rows of its batches.
    """
    for batch in expired_batches:
        if batch.lease_loss_count >= MAX_LEASE_LOSSES:
            reason = (
                f"Workers died {batch.lease_loss_count} times on one batch ({batch.kind}). Check their memory and logs."
            )
            with engine.begin() as db:
                jobs.stop_job(db, batch.job_id, JobState.FAILED, reason)
