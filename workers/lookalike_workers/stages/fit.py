"""The fitting stage: fits a draft's vocabularies on sampled descriptors, or its projection on stored blocks."""

import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from lookalike_core import system_resources
from lookalike_db.catalog import collections, contents
from lookalike_db.index import models, vector_tables
from lookalike_db.queue import pending_items
from lookalike_db.records import ModelRecord
from lookalike_services.model_loader import serialize_arrays
from lookalike_vision.backends.devices import set_thread_count
from lookalike_vision.reduction.projection import Projector
from lookalike_vision.vocabulary import fit_vocabulary
from lookalike_workers.batch_context import BatchContext
from lookalike_workers.stages.alignment import align_projection

MAX_PROJECTION_SAMPLE_SIZE = 10_000
MAX_PROJECTION_SAMPLE_BYTES = 128 << 20  # A recipe with very large blocks is fitted on fewer contents.
CONTENTS_PER_QUERY = 250


def fit_vocabularies(context: BatchContext) -> None:
    """Fit the vocabularies that the draft did not inherit, and store its block fingerprints, which depend on them."""
    draft = context.get_target_model()
    loaded_model = context.load_model(draft)
    with context.open_transaction() as db:
        archives = models.load_samples(db, draft.id)
    with context.time_step("fit"):
        samples = [np.load(io.BytesIO(archive), allow_pickle=False) for archive in archives]
        new_vocabularies = {
            key: fit_vocabulary(loaded_model.recipe.blocks_by_key[key], [sample[key] for sample in samples])
            for key in loaded_model.list_unfitted_vocabulary_keys()
        }
        fingerprints = loaded_model.create_encoder(loaded_model.vocabularies | new_vocabularies).fingerprints
    with context.open_result_transaction() as db:
        models.store_arrays(db, draft.id, "vocabulary", serialize_arrays(new_vocabularies))
        models.delete_samples(db, draft.id)
        models.update_model(db, draft.id, fingerprints=fingerprints)
        if new_vocabularies:
            models.update_model(db, draft.id, vocabulary_images=len(samples), trained_on=None)


def fit_projection(context: BatchContext) -> None:
    """Fit the draft's projection, unless a training set has supplied it, and align it with the current model's."""
    draft = context.get_target_model()
    loaded_model = context.load_model(draft)
    with context.open_transaction() as db:
        current = models.get_current_model(db, draft.collection_id)
        last_content_id = contents.get_last_content_id(db, draft.collection_id)
        content_count = pending_items.count_missing_vectors(db, context.job.id, draft, current)
        sample_ids = pending_items.sample_contents_without_vectors(
            db, context.job.id, draft, current, MAX_PROJECTION_SAMPLE_SIZE
        )
    sample = {} if draft.projection_trained else _load_sample(context, draft, sample_ids)
    if not sample and not draft.projection_trained:  # Every image was removed. The coordinator discards the draft.
        context.complete_without_results()
        return
    inherited_lineage: list[int] = []
    with context.time_step("fit"), _use_worker_cores(context):
        if sample:
            projector = Projector.fit(loaded_model.recipe, sample)
        else:
            projector = loaded_model.load_projector().with_alignment(None)
        if current:
            projector, inherited_lineage = align_projection(context, draft, current, projector, sample, sample_ids)
    with context.open_result_transaction() as db:
        if current and current.dimension != projector.dimension:
            vector_tables.check_no_view_dependents(db, collections.get_collection(db, draft.collection_id).name)
        models.store_arrays(db, draft.id, "projection", serialize_arrays(projector.arrays))
        models.update_model(
            db,
            draft.id,
            dimension=projector.dimension,
            projection_images=content_count,
            last_content_id=last_content_id,
            lineage=[*inherited_lineage, draft.id],
            predecessor_id=current.id if current else None,
        )
        vector_tables.create_table(db, draft.id, projector.dimension)


def _load_sample(context: BatchContext, draft: ModelRecord, content_ids: Sequence[int]) -> dict[str, list[bytes]]:
    """Return the blocks of `content_ids` by key, up to MAX_PROJECTION_SAMPLE_BYTES. Return {} if there are none."""
    sample: dict[str, list[bytes]] = defaultdict(list)
    byte_count = 0
    for start in range(0, len(content_ids), CONTENTS_PER_QUERY):
        chunk_ids = content_ids[start : start + CONTENTS_PER_QUERY]
        with context.open_transaction() as db:
            _, blocks_by_key = contents.load_blocks(db, chunk_ids, draft.fingerprints)
        for key, blocks in blocks_by_key.items():
            sample[key] += blocks
            byte_count += sum(map(len, blocks))
        if byte_count > MAX_PROJECTION_SAMPLE_BYTES:
            break
    return sample if byte_count else {}


@contextmanager
def _use_worker_cores(context: BatchContext) -> Iterator[None]:
    """Use as many threads as the worker has processes, since the other processes are idle until the fit ends."""
    set_thread_count(min(context.worker.process_count, system_resources.get_cpu_count()))
    try:
        yield
    finally:
        set_thread_count(1)
