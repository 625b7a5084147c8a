"""The projecting stage: computes vectors from stored blocks, without reading any file."""

from lookalike_db.catalog import contents
from lookalike_db.index import vector_tables
from lookalike_workers.batch_context import BatchContext

CONTENTS_PER_QUERY = 256  # Bounds the memory for blocks, which are much larger than vectors.


def project_contents(context: BatchContext) -> None:
    """Store the target model's vector of each content of the batch that still has its blocks."""
    model = context.get_target_model()
    with context.time_step("load"):
        projector = context.load_model(model).projector
    content_ids, vectors = [], []
    for start in range(0, len(context.batch.ids), CONTENTS_PER_QUERY):
        chunk_ids = context.batch.ids[start : start + CONTENTS_PER_QUERY]
        with context.open_transaction() as db:
            loaded_ids, blocks_by_key = contents.load_blocks(db, chunk_ids, model.fingerprints)
        with context.time_step("project"):
            content_ids += loaded_ids
            vectors += list(projector.transform(blocks_by_key))
    with context.open_result_transaction() as db:
        context.lock_model(db, model)
        vector_tables.store_vectors(db, model.id, content_ids, vectors)
