"""The enumerations of jobs, batches, models and sources. Their values are stored in the database."""

from enum import StrEnum


class JobKind(StrEnum):
    INDEX = "index"
    UPLOAD = "upload"
    REFIT = "refit"
    TRAIN = "train"
    """Indexes a training set into an unnamed collection, for another job."""


class JobState(StrEnum):
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELED = "cancelled"


class JobStage(StrEnum):
    """The work that the coordinator last queued for a job. Users see these values in a job's status."""

    QUEUED = "queued"
    SCANNING = "scanning"
    TRAINING = "training"
    """The job waits for the job that indexes its training set."""
    SAMPLING = "sampling"
    FITTING = "fitting"
    ENCODING = "encoding"
    PROJECTING = "projecting"
    BUILDING = "building"
    PUBLISHING = "publishing"
    CLEANUP = "tidying"
    WAITING = "waiting"
    """The job waits for other jobs that are indexing some of its files."""
    DONE = "done"


class BatchKind(StrEnum):
    """Selects the function that runs a batch."""

    SCAN = "scan"
    SAMPLE = "sample"
    FIT_VOCABULARIES = "fit_vocabularies"
    ENCODE = "encode"
    FIT_PROJECTION = "fit_projection"
    PROJECT = "project"
    BUILD = "build"
    PUBLISH = "publish"
    CLEANUP = "cleanup"


class ModelState(StrEnum):
    DRAFT = "draft"
    CLOSING = "closing"
    """A draft that is about to be published. Additions to the current model pause until the draft has their vectors."""
    CURRENT = "current"
    RETIRED = "retired"


class FitProgress(StrEnum):
    """How far a model has been fitted. `ModelRecord.fit_progress` derives it from the parts that are stored."""

    SAMPLING = "sampling"
    """Its vocabularies, and therefore the fingerprints of its blocks, are not final."""
    VOCABULARIES_FITTED = "vocabularies_fitted"
    """Images can be encoded into blocks."""
    PROJECTION_FITTED = "projection_fitted"
    """Blocks can be projected into vectors."""


class VocabularyMode(StrEnum):
    """Whether a job may fit new vocabularies."""

    AUTO = "auto"
    """Only if the collection has outgrown the sample of the current vocabularies."""
    REFIT = "refit"
    KEEP = "keep"


class SourceKind(StrEnum):
    DIRECTORY = "directory"
    FILE = "file"
    GLOB = "glob"
    TABLE = "table"
    """A manifest that lists files, such as a CSV or Parquet file."""
    TAR = "tar"
    ZIP = "zip"
    PREFIX = "prefix"
    """The objects under an S3 or HTTP URL."""
    UPLOAD = "upload"
    """Files whose bytes are stored in the database."""
