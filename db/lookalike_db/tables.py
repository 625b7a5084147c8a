"""The tables, as SQLAlchemy metadata. A test checks them against the migrations.

The large tables (contents, images, blocks, vectors) have no foreign keys among them: checking them on every
row slows loading. The COLLECTION advisory lock keeps them consistent (see `locks`).
"""

from typing import Any

from pgvector.sqlalchemy import HALFVEC
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Double,
    ForeignKey,
    Identity,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    Uuid,
    literal_column,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

metadata = MetaData(schema="lookalike")
Json = JSONB(none_as_null=True)
Timestamp = DateTime(timezone=True)


def _define_id(column_type: Any = Integer) -> Column[Any]:
    return Column("id", column_type, Identity(always=True), primary_key=True)


def _define_required(name: str, column_type: Any, doc: str | None = None) -> Column[Any]:
    return Column(name, column_type, nullable=False, doc=doc)


def _define_foreign_key(name: str, table: str, column_type: Any = Integer, primary_key: bool = False) -> Column[Any]:
    """Return a required foreign key to `table`, whose deletions cascade to this row."""
    reference = ForeignKey(f"lookalike.{table}.id", ondelete="CASCADE")
    return Column(name, column_type, reference, nullable=False, primary_key=primary_key)


collections = Table(
    "collections",
    metadata,
    _define_id(),
    Column("name", Text, unique=True, doc="NULL for the temporary collection that holds a training set"),
    _define_required("recipe", Json),
    Column("preset", Text, doc="The preset that the recipe came from"),
    Column("model_id", Integer, doc="The current model"),
    _define_required("frozen", Boolean, "The model is never refitted automatically"),
    _define_required("keep_gps", Boolean),
    Column(
        "model_source_id",
        Integer,
        ForeignKey("lookalike.collections.id", ondelete="SET NULL"),
        doc="The collection whose models this collection copies",
    ),
    _define_required("created_at", Timestamp),
)

sources = Table(
    "sources",
    metadata,
    _define_id(),
    _define_foreign_key("collection_id", "collections"),
    _define_required("kind", Text, "A SourceKind"),
    _define_required("location", LargeBinary),
    _define_required("exclude", ARRAY(Text)),
    _define_required(
        "roots", ARRAY(LargeBinary), "For a source queued over HTTP: the real paths that its files must lie under"
    ),
    _define_required("has_gps", Boolean, "The GPS coordinates of its images have been requested"),
    Column("encoding", Text, doc="The text encoding of a table. NULL means UTF-8."),
    UniqueConstraint("collection_id", "kind", "location"),
)

# Local directories as scans saw them. A path has another row for each drive that was mounted there.
directories = Table(
    "directories",
    metadata,
    _define_foreign_key("collection_id", "collections", primary_key=True),
    Column("id", BigInteger, primary_key=True, doc="A hash of the lineage"),
    _define_required("lineage", Json, "The identities of the directory and its ancestors, up to the mount point"),
)

contents = Table(
    "contents",
    metadata,
    _define_id(BigInteger),
    _define_required("collection_id", Integer),
    _define_required("hash", LargeBinary, "SHA-256"),
    _define_required("bytes", BigInteger),
    _define_required("width", Integer),
    _define_required("height", Integer),
    _define_required("format", Text),
    Column("taken_at", DateTime),
    Column("camera", Text),
    Column("latitude", Double),
    Column("longitude", Double),
    UniqueConstraint("collection_id", "hash"),
)

images = Table(
    "images",
    metadata,
    _define_id(BigInteger),
    _define_required("collection_id", Integer),
    _define_required("source_id", Integer),
    _define_required("key", LargeBinary, "Identifies the file within its source"),
    _define_required("path", Text(collation="C")),
    Column("raw_path", LargeBinary, doc="The path's bytes, where `encode_path` escaped any"),
    Column("byte_offset", BigInteger),
    Column("size", BigInteger),
    Column("version_tag", Text, doc="Changes when the file does. NULL makes the next scan read the file again."),
    Column("modified_at", Timestamp),
    Column("metadata", Json),
    Column("content_id", BigInteger),
    _define_required("pending", Boolean, "The job `job_id` has not read the file yet"),
    Column("error", Text),
    _define_required("job_id", Integer, "The job that last found the file new or changed"),
    Column("directory_id", BigInteger, doc="The local directory in which a scan last saw the file"),
    Column("row_source_id", Integer, doc="The table source whose row supplies `metadata`"),
    _define_required("row_index", Integer, "Distinguishes the images of table rows that share a file"),
    UniqueConstraint("collection_id", "path", "row_index"),
    Index("images_row_source", "row_source_id", postgresql_where=text("row_source_id IS NOT NULL")),
    Index("images_source", "source_id"),
    Index("images_content", "content_id", postgresql_where=text("content_id IS NOT NULL")),
    Index("images_job", "job_id"),
    Index("images_failed", "collection_id", postgresql_where=text("error IS NOT NULL")),
    Index(
        "images_metadata_keys",
        literal_column("lookalike.list_metadata_keys(collection_id, metadata)").label("keys"),
        postgresql_ops={"keys": "jsonb_path_ops"},
        postgresql_using="gin",
        postgresql_where=text("metadata IS NOT NULL"),
    ),
)

# Sources other than directories that list an image which belongs to another source.
also_listed = Table(
    "also_listed",
    metadata,
    _define_foreign_key("image_id", "images", BigInteger, primary_key=True),
    _define_foreign_key("source_id", "sources", primary_key=True),
    _define_required("key", LargeBinary),
)

# Tables that have a row identical to an image's, besides its `row_source_id`.
shared_rows = Table(
    "shared_rows",
    metadata,
    _define_foreign_key("image_id", "images", BigInteger, primary_key=True),
    _define_foreign_key("source_id", "sources", primary_key=True),
)

uploads = Table(
    "uploads",
    metadata,
    _define_foreign_key("image_id", "images", BigInteger, primary_key=True),
    _define_required("data", LargeBinary),
)

blocks = Table(
    "blocks",
    metadata,
    Column("content_id", BigInteger, primary_key=True),
    Column("fingerprint", BigInteger, primary_key=True),
    _define_required("head", LargeBinary),
    _define_required("tail", LargeBinary, "The block is its head and then its tail: see `contents.format_block_row`"),
)

models = Table(
    "models",
    metadata,
    _define_id(),
    _define_foreign_key("collection_id", "collections"),
    _define_required("job_id", Integer),
    Column("base_id", Integer, doc="The model that was current when this model was drafted"),
    _define_required("state", Text, "A ModelState"),
    _define_required("recipe", Json),
    _define_required("signature", Json, "The code version and the hashes of weights that a worker must have"),
    Column("fingerprints", Json, doc="By block key. Set once the vocabularies are fitted."),
    Column("dimension", Integer, doc="Set once the projection is fitted"),
    Column("vocabulary_images", Integer, doc="The size of the vocabularies' sample"),
    Column("projection_images", BigInteger, doc="The collection's size when the projection was fitted"),
    Column("trained_on", LargeBinary, doc="The training set that the vocabularies were fitted on"),
    _define_required("projection_trained", Boolean),
    _define_required(
        "lineage", ARRAY(Integer), "The fitted models that its vectors are aligned with, followed by its own id"
    ),
    Column("predecessor_id", Integer, doc="The model that was current when this model was aligned"),
    _define_required(
        "last_content_id", BigInteger, "Contents with larger ids were added after the projection was fitted"
    ),
    _define_required(
        "unrelated_distance", Double, "The typical distance between unrelated images, at which `score` is 0"
    ),
    Column("retired_xid", BigInteger, doc="Snapshots up to this transaction may still read the model"),
    _define_required("created_at", Timestamp),
)

arrays = Table(
    "arrays",
    metadata,
    _define_foreign_key("model_id", "models", primary_key=True),
    Column("part", Text, primary_key=True, doc="vocabulary or projection"),
    Column("name", Text, primary_key=True),
    _define_required("data", LargeBinary, "In NumPy's .npy format"),
)

# A sample of the vectors of each dimension that the collection no longer has: see `anchors`.
retired_vectors = Table(
    "retired_vectors",
    metadata,
    _define_foreign_key("collection_id", "collections", primary_key=True),
    Column("dimension", Integer, primary_key=True),
    Column("content_id", BigInteger, primary_key=True),
    _define_required("embedding", HALFVEC()),
)

samples = Table(
    "samples",
    metadata,
    _define_foreign_key("model_id", "models", primary_key=True),
    Column("image_id", BigInteger, primary_key=True),
    _define_required("hash", LargeBinary),
    _define_required("data", LargeBinary, "Local descriptors by block key, in NumPy's .npz format"),
)

jobs = Table(
    "jobs",
    metadata,
    _define_id(),
    _define_foreign_key("collection_id", "collections"),
    _define_required("kind", Text, "A JobKind"),
    _define_required("state", Text, "A JobState"),
    _define_required("stage", Text, "A JobStage"),
    _define_required("source_ids", ARRAY(Integer)),
    _define_required("unscanned_source_ids", ARRAY(Integer)),
    _define_required(
        "missing_source_ids", ARRAY(Integer), "Stored sources that the client could not access: they may have moved"
    ),
    Column("recipe", Json, doc="Set if the user requested a new model"),
    Column("preset", Text),
    _define_required("vocabulary_mode", Text, "A VocabularyMode"),
    Column("training_job_id", Integer),
    _define_required("reread", Boolean, "Decode stored contents too, for their GPS coordinates"),
    _define_required("remove_missing", Boolean, "The user confirmed that missing files were deleted"),
    _define_required(
        "dependency_job_ids", ARRAY(Integer), "Jobs that were already working on some of this job's files"
    ),
    _define_required("published", Boolean),
    _define_required("needs_cleanup", Boolean, "The job may have left contents or models unused"),
    _define_required("scans", Json, "The counts of `jobs.record_scan`, by source id"),
    _define_required("removed", BigInteger),
    _define_required("total", BigInteger, "The number of items in the current stage"),
    _define_required("timings", Json),
    Column("summary", Json),
    _define_required("notes", ARRAY(Text)),
    Column("waiting", Text, doc="The reason that the job makes no progress"),
    _define_required("incompatible_workers", ARRAY(Text), "Workers that lack the model's weights or code"),
    Column("error", Text),
    _define_required("created_at", Timestamp),
    _define_required("stage_started_at", Timestamp),
    _define_required("progressed_at", Timestamp),
    Column("finished_at", Timestamp),
    Index("jobs_running", "id", postgresql_where=text("state = 'running'")),
)

batches = Table(
    "batches",
    metadata,
    _define_id(BigInteger),
    _define_foreign_key("job_id", "jobs"),
    _define_required("kind", Text, "A BatchKind"),
    _define_required("ids", ARRAY(BigInteger), "Source, image or content ids, depending on `kind`"),
    Column("sent_at", Timestamp),
    Column("lease", Uuid, doc="The fencing token"),
    Column("lease_owner", Text, doc="The application_name of the process that holds the lease"),
    Column("expires_at", Timestamp),
    _define_required("decoding", Boolean, "The batch's only image is being decoded"),
    _define_required("lease_loss_count", Integer, "The number of lease owners that crashed or hung"),
    _define_required("decode_crash_count", Integer, "The number of lease losses during decoding"),
    _define_required("error_count", Integer),
    Index("batches_unsent", "job_id", "id", postgresql_where=text("sent_at IS NULL")),
    Index("batches_sent", "job_id", postgresql_where=text("sent_at IS NOT NULL")),
)

workers = Table(
    "workers",
    metadata,
    Column("name", Text, primary_key=True),
    _define_required("host", Text),
    _define_required("process_count", Integer),
    _define_required("temporary", Boolean, "The worker stops with the command that started it"),
    _define_required("expires_at", Timestamp),
)

host_backoffs = Table(
    "host_backoffs",
    metadata,
    Column("host", Text, primary_key=True, doc="The scheme and authority of a URL, or an S3 bucket's URL"),
    _define_required("cause", Text),
    _define_required("retry_at", Timestamp),
    _define_required("pause_count", Integer, "Consecutive backoffs without a successful request"),
)
