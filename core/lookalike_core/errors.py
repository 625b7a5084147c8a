"""The errors that users see. Each message gives the operation, the offending value and the remedy."""


class LookalikeError(Exception):
    """The base class of every error that Lookalike raises deliberately."""


class InvalidRequest(LookalikeError):
    """An argument or setting that can't be used as given."""


class RecipeError(InvalidRequest):
    """A recipe or preset that is unknown, invalid or can't be applied."""


class SourceError(InvalidRequest):
    """A source that is malformed or ambiguous, so that a retry would not help."""


class UnreadableImage(InvalidRequest):
    """A file that can't be read or decoded although its source is available. The message is the cause."""


class ImageTooLarge(UnreadableImage):
    """An intact image that needs more memory to decode than the limit allows."""


class NotFound(LookalikeError):
    """A collection, job or image that doesn't exist."""


class JobFailed(LookalikeError):
    """A job that failed or was canceled."""


class Unavailable(LookalikeError):
    """A resource that this machine can't reach now. Another machine, or a later retry, may succeed."""


class ServerUnavailable(Unavailable):
    """PostgreSQL or Redis can't be reached, started or used."""


class SourceUnavailable(Unavailable):
    """A source that is missing, unmounted or not responding. Its indexed images are retained."""


class RateLimited(SourceUnavailable):
    """A host that has requested a backoff, as with HTTP 429. No request is sent to it until the backoff ends."""


class ModelUnavailable(Unavailable):
    """This machine lacks a model's weights, or has other weights or another code version."""
