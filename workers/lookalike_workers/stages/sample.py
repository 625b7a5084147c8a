"""The sampling stage: stores a sample of each image's local descriptors, on which a draft's vocabularies are fitted."""

import io
from contextlib import suppress

import numpy as np

from lookalike_core.errors import ModelUnavailable
from lookalike_core.recipes import is_same_recipe
from lookalike_db.catalog import contents
from lookalike_db.index import models
from lookalike_db.records import ModelRecord
from lookalike_vision.encoder import Encoder
from lookalike_vision.image_types import DecodedImage
from lookalike_workers.batch_context import BatchContext
from lookalike_workers.stages.block_extraction import BlockExtractor


def sample_descriptors(context: BatchContext) -> None:
    """Store one .npz archive of descriptors per image of the batch.

    The blocks that need no new vocabulary are stored too, so that the encoding stage does not compute them again.
    """
    extractor = BlockExtractor(context)
    keys = extractor.loaded_model.list_unfitted_vocabulary_keys()
    current_encoder = _load_current_encoder(context, extractor.model)
    samples_by_hash: dict[bytes, bytes] = {}
    anchor_blocks: list[tuple[bytes, int, bytes]] = []
    for decoded_images in extractor.extract_blocks(decode_all=True):
        with context.time_step("extract"):
            descriptors = extractor.encoder.sample_descriptors(
                [image.pixels for image in decoded_images.values()], keys
            )
            if current_encoder:
                anchor_blocks += _encode_anchor_blocks(extractor, current_encoder, decoded_images)
        for index, digest in enumerate(decoded_images):
            buffer = io.BytesIO()
            np.savez(buffer, allow_pickle=False, **{key: descriptors[key][index] for key in keys})
            samples_by_hash[digest] = buffer.getvalue()
    sample_rows = [
        (image.id, digest, samples_by_hash[digest])
        for image, digest in extractor.reader.image_hashes
        if digest in samples_by_hash
    ]
    with context.open_result_transaction() as db:
        content_ids = extractor.store_results(db)
        anchor_rows = [(content_ids[digest], fingerprint, data) for digest, fingerprint, data in anchor_blocks]
        contents.store_blocks(db, anchor_rows)
        models.store_samples(db, extractor.model.id, sample_rows)


def _load_current_encoder(context: BatchContext, draft: ModelRecord) -> Encoder | None:
    """Return the encoder of the model that `draft` will replace, if it has the same recipe and can run here."""
    with context.open_transaction() as db:
        current = models.get_current_model(db, draft.collection_id)
    if current and is_same_recipe(draft.recipe, current.recipe):
        with suppress(ModelUnavailable):
            return context.load_model(current).encoder
    return None


def _encode_anchor_blocks(
    extractor: BlockExtractor, current_encoder: Encoder, decoded_images: dict[bytes, DecodedImage]
) -> list[tuple[bytes, int, bytes]]:
    """Return (content hash, fingerprint, data) for the blocks that only `current_encoder` computes.

    Only the new contents among `decoded_images` are encoded. With these blocks, the fitting stage can compute their
    vectors under both models, and use them as anchors to align the draft with the current model.
    """
    digests = [digest for digest in decoded_images if digest in extractor.new_hashes]
    fingerprints = dict(current_encoder.fingerprints.items() - extractor.encoder.fingerprints.items())
    blocks_by_key = current_encoder.encode_images([decoded_images[digest].pixels for digest in digests], fingerprints)
    return [
        (digest, fingerprints[key], data)
        for key, blocks in blocks_by_key.items()
        for digest, data in zip(digests, blocks, strict=True)
    ]
