"""Reads, hashes and decodes a batch's files in chunks of bounded size, for the sampling and the encoding stage."""

import hashlib
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from sqlalchemy import Connection

from lookalike_core.errors import ImageTooLarge, RateLimited, SourceUnavailable, UnreadableImage
from lookalike_db.catalog import images
from lookalike_db.queue import batches
from lookalike_db.records import ImageRecord
from lookalike_services.image_reader import ImageReader
from lookalike_vision.decoding import decode
from lookalike_vision.image_types import DecodedImage
from lookalike_workers.batch_context import BatchContext
from lookalike_workers.errors import UnreadableOriginalError

CHUNK_IMAGES_PER_THREAD = 64
MAX_CHUNK_BYTES = 64 << 20
REMOTE_READ_THREADS = 16  # Remote reads are bound by latency, not by the CPU.

Item = TypeVar("Item")
Result = TypeVar("Result")


class BatchReader:
    """Reads the images of a batch. It collects the failures of single files, so that the other files are processed.

    The failure of an image that an earlier job indexed raises UnreadableOriginalError, because a new model must not
    omit that image.
    """

    def __init__(self, context: BatchContext, is_upgrade: bool) -> None:
        """With `is_upgrade`, indexed images are read for a new feature version, and their failures do not raise."""
        self._context = context
        self._is_upgrade = is_upgrade
        with context.open_transaction() as db:
            self._images = images.get_images(db, context.batch.ids)
        self._image_reader = ImageReader(context.worker.engine)
        self.image_hashes: list[tuple[ImageRecord, bytes]] = []
        """Each image that was read, with the SHA-256 hash of its file."""
        self.skipped_content_ids: list[int] = []
        """In an upgrade, the contents whose files are unreadable or now too large. They keep their old blocks."""
        self._read_errors: list[tuple[ImageRecord, str]] = []
        self._decode_errors_by_hash: dict[bytes, str] = {}
        self._rate_limit_error: RateLimited | None = None

    def read_chunks(self) -> Iterator[dict[bytes, bytes]]:
        """Yield chunks of file bytes by hash. Each distinct file occurs once in the batch.

        Raise RateLimited if a rate limit prevented all progress.
        """
        seen_hashes: set[bytes] = set()
        local_thread_count = self._context.worker.thread_count
        for chunk in _split_into_chunks(self._images, CHUNK_IMAGES_PER_THREAD * local_thread_count):
            thread_count = REMOTE_READ_THREADS if any(map(self._image_reader.is_remote, chunk)) else local_thread_count
            files = {}
            with self._context.time_step("read"):
                for image, result in zip(chunk, _map_in_threads(self._read_file, chunk, thread_count), strict=True):
                    if result is None:
                        continue
                    digest, data = result
                    self.image_hashes.append((image, digest))
                    if digest not in seen_hashes:
                        seen_hashes.add(digest)
                        files[digest] = data
            yield files
        has_progress = self.image_hashes or self._read_errors or self.skipped_content_ids
        if self._rate_limit_error and not has_progress:
            raise self._rate_limit_error

    def decode_files(self, files: dict[bytes, bytes], max_size: int) -> dict[bytes, DecodedImage]:
        """Decode `files` to at most `max_size` pixels per side. Return the successfully decoded images by hash."""
        decoded_images = {}
        with self._context.time_step("decode"), self._enforce_decode_timeout() as restart_timer:
            decode_file = partial(_try_decode, max_size=max_size)
            results = _map_in_threads(decode_file, files.values(), self._context.worker.thread_count)
            for digest, result in zip(files, results, strict=True):
                restart_timer()
                if isinstance(result, DecodedImage):
                    decoded_images[digest] = result
                elif self._is_upgrade and isinstance(result, ImageTooLarge):
                    for image, image_hash in self.image_hashes:
                        if image_hash == digest:
                            self._skip_image(image)
                else:
                    self._decode_errors_by_hash[digest] = str(result)
        return decoded_images

    def record_failures(self, db: Connection) -> None:
        """Store the error of each image that could not be read or decoded."""
        for image, reason in self._read_errors:
            images.mark_unreadable(db, image, reason)
        for image, digest in self.image_hashes:
            if digest in self._decode_errors_by_hash:
                reason = self._decode_errors_by_hash[digest]
                if not self._is_upgrade:
                    self._raise_if_indexed_earlier(image, reason)
                images.mark_undecodable(db, image, reason)

    def _read_file(self, image: ImageRecord) -> tuple[bytes, bytes] | None:
        """Return the (hash, bytes) of the file of `image`, or None after recording why it was not read."""
        if image.error and not self._is_upgrade:
            raise UnreadableOriginalError(image.path, image.error)
        try:
            data = self._image_reader.read_image(image)
        except UnreadableImage as error:
            if self._is_upgrade:
                self._skip_image(image)
            else:
                self._raise_if_indexed_earlier(image, str(error))
                self._read_errors.append((image, str(error)))
            return None
        except RateLimited as error:  # The image stays pending, and the coordinator queues it again.
            self._rate_limit_error = error
            return None
        except SourceUnavailable as error:
            if not self._context.job.recipe:  # A refit that the user requested waits for the source instead.
                self._raise_if_indexed_earlier(image, str(error))
            raise
        return hashlib.sha256(data).digest(), data

    def _skip_image(self, image: ImageRecord) -> None:
        if image.content_id:
            self.skipped_content_ids.append(image.content_id)

    def _raise_if_indexed_earlier(self, image: ImageRecord, reason: str) -> None:
        if not image.pending and image.job_id != self._context.job.id:
            raise UnreadableOriginalError(image.path, reason)

    @contextmanager
    def _enforce_decode_timeout(self) -> Iterator[Callable[[], None]]:
        """Terminate this process unless the yielded function is called at least every `decode_seconds`.

        The default action of SIGALRM terminates it even while a decoder holds the GIL.
        """

        def restart_timer() -> None:
            signal.setitimer(signal.ITIMER_REAL, self._context.worker.settings.decode_seconds)

        self._set_decoding_flag(True)
        restart_timer()
        try:
            yield restart_timer
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
        self._set_decoding_flag(False)

    def _set_decoding_flag(self, is_decoding: bool) -> None:
        """Record `is_decoding` for a single-image batch, so that the sweep can attribute a crash to that image."""
        if len(self._context.batch.ids) == 1:
            with self._context.worker.engine.begin() as db:
                batches.set_decoding(db, self._context.batch, is_decoding)


def _try_decode(data: bytes, max_size: int) -> DecodedImage | UnreadableImage:
    try:
        return decode(data, max_size)
    except UnreadableImage as error:
        return error.with_traceback(None)  # The traceback would keep `data` in memory.


def _split_into_chunks(records: Sequence[ImageRecord], max_count: int) -> Iterator[list[ImageRecord]]:
    """Split `records` into chunks of at most `max_count` files and MAX_CHUNK_BYTES. A larger file is its own chunk."""
    chunk: list[ImageRecord] = []
    byte_count = 0
    for image in records:
        if chunk and (len(chunk) == max_count or byte_count + (image.size or 0) > MAX_CHUNK_BYTES):
            yield chunk
            chunk, byte_count = [], 0
        chunk.append(image)
        byte_count += image.size or 0
    if chunk:
        yield chunk


def _map_in_threads(function: Callable[[Item], Result], items: Iterable[Item], thread_count: int) -> Iterator[Result]:
    if thread_count == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(thread_count) as pool:
        yield from pool.map(function, items)
