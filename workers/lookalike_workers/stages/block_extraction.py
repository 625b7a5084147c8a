"""Computes and stores the blocks of a batch's images, for the sampling and the encoding stage.

A content is a file's bytes, identified by their SHA-256 hash. A block is one feature of a content. A block has a key in
the recipe, and is stored under a fingerprint of everything that determines its value.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

from sqlalchemy import Connection

from lookalike_core.enums import JobKind
from lookalike_db.catalog import collections, contents
from lookalike_db.index import models
from lookalike_db.queue import jobs
from lookalike_vision.image_types import DecodedImage
from lookalike_workers.batch_context import BatchContext
from lookalike_workers.stages.batch_reader import BatchReader

CPU_DECODE_GROUP_SIZE = 16  # Fills an inference batch on a CPU. More decoded images would only use memory.
SKIPPED_FILES_NOTE = (
    "Files that could not be read keep the features of the earlier version. "
    "`lookalike refit --vocabularies` encodes all files again."
)


class BlockExtractor:
    """Computes the blocks of the job's target model that the batch's contents lack."""

    def __init__(self, context: BatchContext) -> None:
        self._context = context
        self.model = context.get_target_model()
        with context.time_step("load"):
            self.loaded_model = context.load_model(self.model)
            self.encoder = self.loaded_model.encoder
        self.reader = BatchReader(context, self._is_feature_upgrade())
        self.blocks_by_hash: dict[bytes, dict[str, bytes]] = defaultdict(dict)
        """The computed blocks, by content hash and block key."""
        self.new_hashes: set[bytes] = set()
        """The hashes of the contents that the collection did not have."""
        self._metadata_by_hash: dict[bytes, dict[str, Any]] = {}

    def extract_blocks(self, decode_all: bool) -> Iterator[dict[bytes, DecodedImage]]:
        """Fill `blocks_by_hash`, and yield each group of decoded images by content hash.

        A content that already has all its blocks is decoded only with `decode_all`.
        """
        group_size = CPU_DECODE_GROUP_SIZE if self.encoder.device.type == "cpu" else None
        for files in self.reader.read_chunks():
            with self._context.open_transaction() as db:
                stored_contents = contents.find_contents(db, self._context.job.collection_id, files)
            self.new_hashes |= files.keys() - stored_contents.keys()
            missing_keys = {digest: self._get_missing_keys(stored_contents.get(digest)) for digest in files}
            pending_files = ((digest, data) for digest, data in files.items() if decode_all or missing_keys[digest])
            while group := dict(islice(pending_files, group_size)):
                yield self._extract_group(group, missing_keys)

    def store_results(self, db: Connection) -> dict[bytes, int]:
        """Store the new contents, the blocks and the failures. Return the content ids by hash.

        A content that a cleanup has deleted in the meantime is omitted, and its image is queued again.
        """
        job, skipped_content_ids = self._context.job, self.reader.skipped_content_ids
        if skipped_content_ids:  # Precedes `lock_model`, because a job's row must be locked before its collection.
            jobs.add_note(db, job.id, SKIPPED_FILES_NOTE)
        self._context.lock_model(db, self.model)
        content_ids, added_ids = self._store_contents(db)
        fingerprints = self.encoder.fingerprints
        block_rows = (
            (content_ids[digest], fingerprints[key], data)
            for digest, blocks in self.blocks_by_hash.items()
            for key, data in blocks.items()
        )
        contents.store_blocks(db, block_rows, added_ids)
        if skipped_content_ids:
            contents.copy_predecessor_blocks(db, self.model.id, skipped_content_ids)
        self.reader.record_failures(db)
        return content_ids

    def _store_contents(self, db: Connection) -> tuple[dict[bytes, int], set[int]]:
        """Store the decoded contents. Return the ids of all contents that were read, by hash, and the added ids."""
        collection_id = self._context.job.collection_id
        if not collections.get_collection(db, collection_id).keep_gps:
            for metadata in self._metadata_by_hash.values():
                metadata.update(latitude=None, longitude=None)
        added_ids = contents.add_contents(db, collection_id, self._metadata_by_hash)
        other_hashes = {digest for _, digest in self.reader.image_hashes} - added_ids.keys()
        stored_contents = contents.find_contents(db, collection_id, other_hashes)
        return added_ids | {digest: content.id for digest, content in stored_contents.items()}, set(added_ids.values())

    def _extract_group(
        self, files: dict[bytes, bytes], missing_keys: dict[bytes, tuple[str, ...]]
    ) -> dict[bytes, DecodedImage]:
        """Decode `files` and compute the blocks in `missing_keys`. All three dicts are keyed by content hash."""
        decoded_images = self.reader.decode_files(files, self.encoder.max_size)
        for digest, image in decoded_images.items():
            self._metadata_by_hash[digest] = {**vars(image.metadata), "bytes": len(files[digest])}
        with self._context.time_step("extract"):
            # One call computes all missing blocks of an image, so that its pixels are copied to a GPU only once.
            for keys in {missing_keys[digest] for digest in decoded_images}:
                digests = [digest for digest in decoded_images if missing_keys[digest] == keys]
                pixels = [decoded_images[digest].pixels for digest in digests]
                for key, blocks in self.encoder.encode_images(pixels, keys).items():
                    for digest, data in zip(digests, blocks, strict=True):
                        self.blocks_by_hash[digest][key] = data
        return decoded_images

    def _is_feature_upgrade(self) -> bool:
        """Return True if the model is a draft that differs from its predecessor only in the feature version."""
        if self._context.job.kind != JobKind.REFIT or self._context.job.recipe:
            return False
        with self._context.open_transaction() as db:
            return models.is_feature_upgrade(db, self.model)

    def _get_missing_keys(self, content: contents.StoredContent | None) -> tuple[str, ...]:
        stored_fingerprints = content.fingerprints if content else ()
        return tuple(key for key, value in self.encoder.fingerprints.items() if value not in stored_fingerprints)
