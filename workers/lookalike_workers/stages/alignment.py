"""Aligns a newly fitted projection with the vectors that users may have saved from the collection's earlier models.

An anchor is a content that has a vector of an earlier model and blocks of the draft. The alignment is the transform
that maps the anchors' new vectors closest to their old ones.
"""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from lookalike_core.recipes import is_same_recipe
from lookalike_db.catalog import contents
from lookalike_db.index import anchors
from lookalike_db.records import ModelRecord
from lookalike_vision.reduction.alignment import fit_alignment, fit_gains, measure_self_retrieval
from lookalike_vision.reduction.fusion import Vectors
from lookalike_vision.reduction.projection import Projector, StoredBlocks
from lookalike_workers.batch_context import BatchContext

MIN_SELF_RETRIEVAL = 0.97  # The fraction of anchors whose old vector must have their new vector as nearest neighbor.
MAX_NEW_ANCHORS = 256  # Keeps new contents from dominating the alignment of a small collection.
ANCHOR_DTYPE = ">f2"  # The elements of pgvector's binary halfvec format.


def align_projection(
    context: BatchContext,
    draft: ModelRecord,
    current: ModelRecord,
    projector: Projector,
    sample: StoredBlocks,
    sample_ids: Sequence[int],
) -> tuple[Projector, list[int]]:
    """Align `projector`, which belongs to `draft`, with the `current` model.

    `sample` holds the blocks of the contents `sample_ids` on which `projector` was fitted. It is empty if a training
    set supplied the projection. Return the aligned projector, and the ids of earlier models with comparable vectors.
    """
    if is_same_recipe(draft.recipe, current.recipe) and (
        aligned := _align_same_recipe(context, draft, current, projector, sample, sample_ids)
    ):
        return aligned, current.lineage
    return _align_unrelated_model(context, draft, current, projector), []


def _align_same_recipe(
    context: BatchContext,
    draft: ModelRecord,
    current: ModelRecord,
    projector: Projector,
    sample: StoredBlocks,
    sample_ids: Sequence[int],
) -> Projector | None:
    """Align `projector` with `current`, and preserve the scale of distances. Return None if there is no anchor."""
    current_projector = context.load_model(current).projector
    if draft.fingerprints == current.fingerprints and current_projector.has_same_fit(projector):
        return current_projector
    with context.open_transaction() as db:
        anchor_vectors = anchors.load_anchors(db, current, current.dimension) or {}
        # New contents are anchors too. Users may have saved their vectors under `current` as queries, and all old
        # contents may have been removed.
        added_ids = [content_id for content_id in sample_ids if content_id not in anchor_vectors]
        added_ids, added_blocks = contents.load_blocks(db, added_ids[: anchors.ANCHOR_COUNT], current.fingerprints)
    added_vectors = current_projector.transform(_truncate_blocks(added_blocks, MAX_NEW_ANCHORS)).astype(ANCHOR_DTYPE)
    for content_id, vector in zip(added_ids, added_vectors, strict=False):
        anchor_vectors[content_id] = vector.tobytes()
    anchor_ids, new_vectors, old_vectors = _project_anchors(
        context, draft, projector, anchor_vectors, current.dimension
    )
    if not anchor_ids:
        return None
    gains = None
    if projector.recipe.reduction.method == "pca" and sample:
        # Contents that were added after the last fit may have drifted, and then their old distances are too small.
        predates_last_fit = np.array(anchor_ids) <= current.last_content_id
        variances = projector.transform(_truncate_blocks(sample, anchors.ANCHOR_COUNT)).var(0)
        gains = fit_gains(variances, new_vectors[predates_last_fit], old_vectors[predates_last_fit])
    return projector.with_alignment(fit_alignment(new_vectors, old_vectors, gains))


def _align_unrelated_model(
    context: BatchContext, draft: ModelRecord, current: ModelRecord, projector: Projector
) -> Projector:
    """Align `projector` with the collection's earlier vectors of the same dimension, if there were any.

    If the alignment scores below MIN_SELF_RETRIEVAL, zero-pad the vectors to the next dimension that is unused or can
    be aligned. PostgreSQL then raises an error when an old vector is compared with a new vector.
    """
    for dimension in itertools.count(projector.dimension):
        with context.open_transaction() as db:
            anchor_vectors = anchors.load_anchors(db, current, dimension)
        is_dimension_unused = anchor_vectors is None
        if is_dimension_unused and dimension == projector.dimension:
            break
        _, new_vectors, old_vectors = _project_anchors(context, draft, projector, anchor_vectors or {}, dimension)
        alignment = fit_alignment(new_vectors, old_vectors)
        if is_dimension_unused or (
            len(old_vectors)
            and measure_self_retrieval(old_vectors, alignment.transform(new_vectors)) >= MIN_SELF_RETRIEVAL
        ):
            return projector.with_alignment(alignment)
    return projector


def _project_anchors(
    context: BatchContext, draft: ModelRecord, projector: Projector, anchor_vectors: Mapping[int, bytes], dimension: int
) -> tuple[list[int], Vectors, Vectors]:
    """Return the ids of the anchors that have blocks of `draft`, their new vectors, and their old vectors.

    `anchor_vectors` maps content ids to old vectors of `dimension` elements of ANCHOR_DTYPE.
    """
    with context.open_transaction() as db:
        content_ids, blocks_by_key = contents.load_blocks(db, list(anchor_vectors), draft.fingerprints)
    data = b"".join(anchor_vectors[content_id] for content_id in content_ids)
    old_vectors = np.frombuffer(data, ANCHOR_DTYPE).reshape(-1, dimension).astype(np.float32)
    return content_ids, projector.transform(blocks_by_key), old_vectors


def _truncate_blocks(blocks_by_key: StoredBlocks, content_count: int) -> StoredBlocks:
    return {key: blocks[:content_count] for key, blocks in blocks_by_key.items()}
