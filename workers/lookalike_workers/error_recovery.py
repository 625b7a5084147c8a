"""Handles an exception from a batch's stage: defers the batch, requeues it for another worker, or fails the job."""

import logging
import time

from sqlalchemy import Connection

from lookalike_core.enums import BatchKind, JobKind, JobState, SourceKind, VocabularyMode
from lookalike_core.errors import InvalidRequest, ModelUnavailable, SourceUnavailable, Unavailable
from lookalike_db.catalog import images
from lookalike_db.connection import get_driver_error, is_disk_full, is_transient, translate_database_error
from lookalike_db.index import models
from lookalike_db.queue import batches, jobs
from lookalike_db.records import JobRecord
from lookalike_services.task_queue import RUN_BATCH_TASK
from lookalike_sources import SourceSpec, get_source_error
from lookalike_workers.batch_context import BatchContext
from lookalike_workers.errors import BatchSupersededError, UnreadableOriginalError
from lookalike_workers.scheduling.host_backoff import BatchBackoffPolicy

MAX_ERROR_COUNT = 5  # A batch that raises this many unexpected errors fails its job.
REQUEUE_DELAY_SECONDS = 0.2  # Gives other workers time to claim a batch that this worker cannot run.
# A job whose files are missing for this many lease durations is scanned again, since they may have been deleted.
RESCAN_AFTER_LEASES = 1.5
# The retry delay as a fraction of the time without progress, so that the retries to a failing server back off.
REMOTE_DELAY_FRACTION = 0.25
MAX_DELAY_SECONDS = 60
# A deferred batch is rerun at this interval to restore the job's waiting reason, which other batches clear.
# It sends no request until the host's pause ends.
DEFERRAL_RECHECK_SECONDS = 10

FAILED_REFIT_ADVICE = "Restore it and run `lookalike index`, or drop it with `lookalike remove`. Then try again."
WAITING_REFIT_ADVICE = "If it was deleted, drop it with `lookalike remove`, and the refit continues."

log = logging.getLogger(__name__)


def handle_batch_error(context: BatchContext, error: Exception, backoff_policy: BatchBackoffPolicy) -> None:
    """Release the batch whose stage raised `error`. `backoff_policy` holds the state of its remote requests."""
    if isinstance(error, SourceUnavailable) and backoff_policy.retry_at:
        log.info("%s: deferred: %s", context.format_label(), error)
        _defer_batch(context, error, backoff_policy.retry_at)
    elif isinstance(error, Unavailable):
        log.warning("%s: requeued for another worker: %s", context.format_label(), error)
        _requeue_batch(context, error, is_remote=backoff_policy.has_sent_requests)
    else:
        _retry_batch_or_fail_job(context, error)


def _defer_batch(context: BatchContext, error: SourceUnavailable, retry_at: float) -> None:
    """Release the batch until a host's pause ends at the Unix time `retry_at`.

    A pause does not indicate deleted files, so it never causes a rescan.
    """
    max_seconds = MAX_DELAY_SECONDS if context.batch.kind == BatchKind.SCAN else DEFERRAL_RECHECK_SECONDS
    with context.worker.engine.begin() as db:
        jobs.record_waiting_reason(db, context.job.id, str(error), None)
        batches.release_batch(db, context.batch, delay_seconds=min(retry_at - time.time(), max_seconds))


def _requeue_batch(context: BatchContext, error: Unavailable, is_remote: bool) -> None:
    """Release a batch whose source or model is unavailable here, and set `error` as the job's waiting reason.

    With `is_remote`, the source is a server, and the retry is delayed. If files stay missing for RESCAN_AFTER_LEASES,
    an indexing job scans again. A refit job does not scan, so it fails if the files were deleted.
    """
    worker, job = context.worker, context.job
    lease_seconds = worker.settings.lease_seconds
    has_missing_files = isinstance(error, SourceUnavailable) and context.batch.kind != BatchKind.SCAN
    is_blocked_refit = has_missing_files and job.kind == JobKind.REFIT
    are_refit_files_deleted = is_blocked_refit and _has_available_directory(context)
    reason = worker.format_report(f"{error} {WAITING_REFIT_ADVICE}" if is_blocked_refit else str(error))
    incompatible_worker = worker.name if isinstance(error, ModelUnavailable) else None
    with worker.engine.begin() as db:
        stalled_seconds = jobs.record_waiting_reason(db, job.id, reason, incompatible_worker)
        delay_seconds = min(stalled_seconds * REMOTE_DELAY_FRACTION, MAX_DELAY_SECONDS) if is_remote else 0
        if not batches.release_batch(db, context.batch, delay_seconds=delay_seconds):
            return
        if has_missing_files and stalled_seconds > RESCAN_AFTER_LEASES * lease_seconds:
            models.reopen_draft(db, job.id)  # A CLOSING draft would block new images for as long as the job waits.
            if are_refit_files_deleted:
                jobs.stop_job(db, job.id, JobState.FAILED, f"{error} {FAILED_REFIT_ADVICE}")
            elif job.kind in (JobKind.INDEX, JobKind.TRAIN):
                batches.delete_unclaimed_batches(db, job.id)
                jobs.update_job(db, job.id, unscanned_source_ids=job.source_ids)
    if not is_remote and stalled_seconds < lease_seconds / 2:  # After that, only the sweep resends the batch.
        time.sleep(REQUEUE_DELAY_SECONDS)
        worker.queue.send_task(RUN_BATCH_TASK, context.batch.id)


def _has_available_directory(context: BatchContext) -> bool:
    """Return True if the batch's source is a readable directory. Its missing files were then deleted, not unmounted."""
    with context.open_transaction() as db:
        specs = {SourceSpec(image.kind, image.location) for image in images.get_images(db, context.batch.ids)}
    return any(spec.kind == SourceKind.DIRECTORY and not get_source_error(spec) for spec in specs)


def _retry_batch_or_fail_job(context: BatchContext, error: Exception) -> None:
    """Release the batch for a retry. Fail the job if `error` is permanent, or the batch has reached MAX_ERROR_COUNT."""
    driver_error = get_driver_error(error)
    counts_as_error = not (isinstance(error, BatchSupersededError) or is_transient(error))
    is_permanent = isinstance(error, InvalidRequest | UnreadableOriginalError) or is_disk_full(error)
    is_unexpected = counts_as_error and not is_permanent
    log.warning("%s: results discarded: %s", context.format_label(), driver_error or error, exc_info=is_unexpected)
    with context.worker.engine.begin() as db:
        job = jobs.lock_job(db, context.job.id)
        if not job or not batches.release_batch(db, context.batch, after_error=counts_as_error):
            return
        if isinstance(error, UnreadableOriginalError):
            _handle_unreadable_original(db, job, error)
        elif is_permanent or (counts_as_error and context.batch.error_count + 1 >= MAX_ERROR_COUNT):
            if driver_error:
                message = str(translate_database_error(error))
            else:
                message = str(error) if is_permanent else f"A batch failed repeatedly with {error!r}."
            jobs.stop_job(db, job.id, JobState.FAILED, message)


def _handle_unreadable_original(db: Connection, job: JobRecord, error: UnreadableOriginalError) -> None:
    """Fail `job` if it requires a new model. Otherwise discard its draft, and continue with the old vocabularies."""
    draft = models.get_draft(db, job.id)
    if job.recipe or job.kind == JobKind.REFIT or not draft or job.vocabulary_mode == VocabularyMode.KEEP:
        jobs.stop_job(db, job.id, JobState.FAILED, f"{error} {FAILED_REFIT_ADVICE}")
        return
    jobs.update_job(db, job.id, vocabulary_mode=VocabularyMode.KEEP)
    note = f"The vocabularies were not refitted. {error} Later, run `lookalike refit --vocabularies`."
    jobs.add_note(db, job.id, note)
    batches.delete_job_batches(db, job.id)
    models.retire_model(db, draft.id)
