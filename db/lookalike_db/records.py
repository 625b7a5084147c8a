"""The records that queries return: immutable snapshots of rows. `lookalike_db.tables` describes the columns.

A field with a default takes it where the column is NULL. A record that only one query returns is defined beside it.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from uuid import UUID

from lookalike_core.enums import (
    BatchKind,
    FitProgress,
    JobKind,
    JobStage,
    JobState,
    ModelState,
    SourceKind,
    VocabularyMode,
)
from lookalike_core.recipes import StoredRecipe


@dataclass(frozen=True, kw_only=True)
class CollectionRecord:
    id: int
    name: str = ""
    """Empty for the temporary collection that holds a training set."""
    recipe: StoredRecipe
    preset: str | None
    model_id: int | None
    """The current model."""
    frozen: bool
    """The model is never refitted automatically."""
    keep_gps: bool
    model_source_id: int | None
    """The collection whose models this collection copies."""


@dataclass(frozen=True, kw_only=True)
class SourceRecord:
    id: int
    collection_id: int
    kind: SourceKind
    location: bytes
    exclude: list[str]
    roots: list[bytes]
    """For a source that was submitted over HTTP, the directories that its files must be under."""
    has_gps: bool
    encoding: str | None


@dataclass(frozen=True, kw_only=True)
class JobRecord:
    id: int
    collection_id: int
    kind: JobKind
    state: JobState
    stage: JobStage
    source_ids: list[int]
    unscanned_source_ids: list[int]
    missing_source_ids: list[int]
    """Stored sources that the client could not access, which may have moved."""
    recipe: StoredRecipe | None
    """Set if the user requested a new model. A refit without a recipe is a background refit."""
    preset: str | None
    vocabulary_mode: VocabularyMode
    training_job_id: int | None
    reread: bool
    """Contents that are already stored are decoded too, for their GPS coordinates."""
    remove_missing: bool
    """The user confirmed that missing files were deleted."""
    dependency_job_ids: list[int]
    """The jobs that were already indexing some of this job's files."""
    published: bool
    """The job has published its draft, or had no images to fit a model on."""
    needs_cleanup: bool
    total: int
    """The number of items in the current stage."""
    timings: dict[str, float]
    summary: dict[str, Any] | None
    notes: list[str]
    waiting: str | None
    """The reason that the job makes no progress."""
    incompatible_workers: list[str]
    error: str | None
    created_at: datetime


@dataclass(frozen=True, kw_only=True)
class JobProgress(JobRecord):
    collection: str
    """The collection's name."""
    remaining: int
    """The number of items of the current stage that are not done."""
    seconds: float
    """The job's elapsed time."""
    stage_seconds: float


@dataclass(frozen=True, kw_only=True)
class BatchRecord:
    id: int
    job_id: int
    kind: BatchKind
    ids: list[int]
    """Source, image or content ids, depending on `kind`."""
    lease: UUID | None
    """The fencing token: results are committed only while the row still has this value."""
    lease_loss_count: int
    decode_crash_count: int
    error_count: int


@dataclass(frozen=True, kw_only=True)
class ClaimedBatch(BatchRecord):
    revision: str
    """The database's schema revision, which may have changed since the worker started."""


@dataclass(frozen=True, kw_only=True)
class BatchMessage:
    """A batch that is due to be sent to the broker."""

    id: int
    total: int
    """The number of items in its job's current stage, which determines the message's priority."""


@dataclass(frozen=True, kw_only=True)
class WorkerRecord:
    name: str
    host: str
    process_count: int
    temporary: bool
    """The worker stops with the command that started it."""


@dataclass(frozen=True, kw_only=True)
class ModelRecord:
    id: int
    collection_id: int
    job_id: int
    base_id: int | None
    """The model that was current when this model was drafted."""
    predecessor_id: int | None
    """The model that was current when this model was aligned."""
    state: ModelState
    recipe: StoredRecipe
    signature: dict[str, str]
    """The feature version and the hashes of the network weights that a worker must have."""
    fingerprints: dict[str, int] = field(default_factory=dict)
    """By block key. Empty until the vocabularies are fitted."""
    dimension: int = 0
    """The length of its vectors. 0 until the projection is fitted."""
    vocabulary_images: int = 0
    """The size of the sample that the vocabularies were fitted on."""
    projection_images: int = 0
    """The collection's size when the projection was fitted."""
    trained_on: bytes | None
    """The location of the training set that the vocabularies were fitted on, if any."""
    projection_trained: bool
    """The projection was fitted on that training set too."""
    lineage: list[int]
    """The ids of the fitted models that its vectors are aligned with, followed by its own."""
    last_content_id: int
    """Contents with larger ids were added after the projection was fitted."""
    unrelated_distance: float
    """The typical distance between unrelated images, at which a result's score is 0."""

    @property
    def has_projection(self) -> bool:
        """Whether it has a projection and a vector table. A feature upgrade inherits these while it is SAMPLING."""
        return self.dimension > 0

    @property
    def fit_progress(self) -> FitProgress:
        if not self.fingerprints:
            return FitProgress.SAMPLING
        return FitProgress.PROJECTION_FITTED if self.has_projection else FitProgress.VOCABULARIES_FITTED


@dataclass(frozen=True, kw_only=True)
class ImagePath:
    """The columns that identify an image to users."""

    id: int
    path: str
    """As `lookalike_core.paths.encode_path` returns it."""
    raw_path: bytes | None
    """The path's bytes, if `path` contains an escape."""


@dataclass(frozen=True, kw_only=True)
class ImageRecord(ImagePath):
    """An image with the columns of its source that are needed to read its file."""

    key: bytes
    """Identifies the file within its source."""
    byte_offset: int | None
    size: int | None
    version_tag: str | None
    content_id: int | None
    pending: bool
    """The job `job_id` has not read the file yet."""
    error: str | None
    job_id: int
    source_id: int
    kind: SourceKind
    """This and the following fields are its source's."""
    location: bytes
    roots: list[bytes]


@dataclass(frozen=True, kw_only=True)
class ContentRecord:
    """A content: the bytes that one or more images of a collection have."""

    content_id: int
    hash: bytes
    """SHA-256."""
    width: int
    height: int
    format: str
    bytes: int


@dataclass(frozen=True, kw_only=True)
class ImageDetails(ImagePath, ContentRecord):
    """An indexed image with its content, as searches and listings return it."""

    taken_at: datetime | None
    metadata: dict[str, Any] | None


@dataclass(frozen=True, kw_only=True)
class ImageFile(ImageRecord, ContentRecord):
    """An indexed image with its source and its content."""

    content_id: int
    collection_id: int
