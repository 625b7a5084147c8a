"""Advisory locks, which are held until the transaction ends. Unlike row locks, they are granted in arrival order.

To avoid deadlocks, a transaction locks in this order: IMAGES, a job's row, COLLECTION, a batch's row.
"""

from sqlalchemy import Connection

from lookalike_db.connection import execute_sql

# A lock has two keys: one of these namespaces, and an id. Other applications may use advisory locks in the same
# database, so each namespace is the ASCII code of "LKA" and a digit.
SCHEMA = 0x4C4B4130
"""Serializes migrations."""
COLLECTION = 0x4C4B4131
"""By collection id. Shared to store contents or vectors; exclusive to publish a model or delete contents."""
IMAGES = 0x4C4B4132
"""By collection id. Serializes the scans and removals that change a collection's set of images."""
SUBMISSIONS = 0x4C4B4133
"""Serializes job submissions, so that identical requests share one job."""
SWEEP = 0x4C4B4134
"""Lets one worker at a time reclaim expired leases."""


def acquire_shared_collection_lock(db: Connection, collection_id: int) -> None:
    """Prevent the publication of a model and the deletion of contents in the collection `collection_id`."""
    execute_sql(db, "SELECT pg_advisory_xact_lock_shared(:namespace, :id)", namespace=COLLECTION, id=collection_id)


def acquire_lock(db: Connection, namespace: int, key: int = 0) -> None:
    """Wait for the exclusive lock on `key` in `namespace`."""
    execute_sql(db, "SELECT pg_advisory_xact_lock(:namespace, :key)", namespace=namespace, key=key)


def try_acquire_lock(db: Connection, namespace: int, key: int = 0) -> bool:
    """Take the exclusive lock on `key` in `namespace` without waiting. Return False if another session holds it."""
    sql = "SELECT pg_try_advisory_xact_lock(:namespace, :key)"
    return execute_sql(db, sql, namespace=namespace, key=key).scalar_one()
