"""The encoding stage: stores the blocks of images, and links each image to its content."""

from numpy.typing import NDArray

from lookalike_db.catalog import images
from lookalike_db.index import vector_tables
from lookalike_db.records import ImageRecord
from lookalike_workers.batch_context import BatchContext
from lookalike_workers.stages.block_extraction import BlockExtractor


def encode_images(context: BatchContext) -> None:
    """Store the missing blocks of the batch's images. If the model has its projection, store their vectors too."""
    extractor = BlockExtractor(context)
    for _ in extractor.extract_blocks(decode_all=context.job.reread):  # `reread` needs the GPS tags of every file.
        pass
    vectors_by_hash = _project_complete_contents(context, extractor) if extractor.model.has_projection else {}
    with context.open_result_transaction() as db:
        content_ids = extractor.store_results(db)
        links = [
            (image, content_ids[digest])
            for image, digest in extractor.reader.image_hashes
            if digest in content_ids and _needs_content_update(image, content_ids[digest])
        ]
        images.link_contents(db, context.job.id, links)
        if vectors_by_hash:
            projected_ids = [content_ids[digest] for digest in vectors_by_hash]
            vector_tables.store_vectors(db, extractor.model.id, projected_ids, vectors_by_hash.values())


def _needs_content_update(image: ImageRecord, content_id: int) -> bool:
    """Return False for an indexed `image` that was read only for a refit, and whose content is still `content_id`."""
    return image.pending or image.content_id != content_id


def _project_complete_contents(context: BatchContext, extractor: BlockExtractor) -> dict[bytes, NDArray]:
    """Return the vector, by content hash, of each content for which `extractor` has computed every block.

    The projecting stage handles the other contents, whose remaining blocks are in the database.
    """
    keys = extractor.encoder.fingerprints
    blocks_by_hash = {digest: blocks for digest, blocks in extractor.blocks_by_hash.items() if len(blocks) == len(keys)}
    with context.time_step("project"):
        blocks_by_key = {key: [blocks[key] for blocks in blocks_by_hash.values()] for key in keys}
        vectors = extractor.loaded_model.projector.transform(blocks_by_key)
    return dict(zip(blocks_by_hash, vectors, strict=True))
