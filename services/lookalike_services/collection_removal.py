"""Removes images, sources and whole collections from the database. No image file is deleted."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from sqlalchemy import Connection

from lookalike_core.errors import NotFound
from lookalike_core.paths import escape_invalid_utf8
from lookalike_db import locks
from lookalike_db.catalog import collections, contents, images
from lookalike_db.index import vector_tables
from lookalike_db.queue import jobs

TransactionFactory = Callable[[], AbstractContextManager[Connection]]


class RemovalTarget(NamedTuple):
    location: bytes
    """The absolute path or URL of an image, a directory or a source."""
    image_id: int | None = None
    """If set, and several table rows list the file at `location`, only the row with this id is removed."""


def remove_images(begin_transaction: TransactionFactory, collection_name: str, targets: Sequence[RemovalTarget]) -> int:
    """Remove the images and sources at or under `targets`, and return the number of removed images.

    If a target matches nothing, raise NotFound and remove nothing.
    """
    removed_count = 0
    with begin_transaction() as db:
        collection = collections.get_collection_by_name(db, collection_name)
        locks.acquire_lock(db, locks.IMAGES, collection.id)
        for location, image_id in targets:
            if image_id is not None and images.remove_shared_row(db, image_id):
                removed_count += 1
                continue
            source_count, image_count = collections.remove_location(db, collection.id, location)
            if not source_count and not image_count and not os.path.lexists(location):
                # The location may have been copied from the SQL view, which escapes bytes that are not UTF-8.
                source_count, image_count = collections.remove_location(db, collection.id, location, is_encoded=True)
            if not source_count and not image_count:
                raise NotFound(
                    f"{collection_name!r} has nothing at {escape_invalid_utf8(location)}. Nothing was removed."
                )
            removed_count += image_count
    with begin_transaction() as db:
        contents.delete_unused_contents(db, collection.id)
    return removed_count


def drop_collection(begin_transaction: TransactionFactory, collection_name: str) -> None:
    """Cancel the unfinished jobs of the collection `collection_name`, then delete it with its view and uploads."""
    with begin_transaction() as db:
        collection = collections.get_collection_by_name(db, collection_name)
        vector_tables.check_no_view_dependents(db, collection_name)
        for job in jobs.list_unfinished_jobs(db, collection.id):
            jobs.cancel_job(db, job)
    # A single transaction could deadlock: a batch that commits its results holds the collection's locks, and then
    # needs its batch row, which the cancellation has locked.
    with begin_transaction() as db:
        collections.drop_collection(db, collection)
