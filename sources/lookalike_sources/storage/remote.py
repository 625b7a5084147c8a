"""The interface and the errors that the HTTP and S3 backends share.

A backend never propagates a library's error message, which may contain a signed URL from a redirect.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lookalike_core.entries import Entry
from lookalike_core.errors import SourceUnavailable, UnreadableImage
from lookalike_sources.locations import format_location

CONNECT_TIMEOUT_SECONDS = 10
READ_TIMEOUT_SECONDS = 20


class ServerError(SourceUnavailable):
    """The request for `url` failed for a `cause` that is not specific to that file, such as HTTP 500 or 401."""

    def __init__(self, url: bytes, cause: str) -> None:
        super().__init__(f"Can't read {format_location(url)}: {cause}. Check the URL, the server and the credentials.")
        self.url = url
        self.cause = cause

    def __reduce__(self) -> tuple[type, tuple[bytes, str]]:
        return type(self), (self.url, self.cause)


class ServerUnreachableError(ServerError):
    """Every other request to this server would fail too, as after a connection error or a timeout."""


@contextmanager
def escalate_file_errors(url: bytes) -> Iterator[None]:
    """Convert UnreadableImage to ServerError, for a `url` that is a whole source rather than one image."""
    try:
        yield
    except UnreadableImage as error:
        raise ServerError(url, str(error)) from None


class RemoteStorage(ABC):
    """A thread-safe client for one protocol.

    Unless stated otherwise, a method raises UnreadableImage if the server reports that one file is missing or
    forbidden, and ServerError for any other failure.
    """

    @abstractmethod
    def read_file(self, url: bytes) -> bytes:
        """Return the content of `url`. Raise UnreadableImage if it exceeds MAX_BYTES."""

    @abstractmethod
    def has_children(self, prefix: bytes) -> bool:
        """Return True if the server lists anything under `prefix`. Any failure raises ServerError."""

    @abstractmethod
    def walk_prefix(self, prefix: bytes, should_descend: Callable[[bytes], bool]) -> Iterator[Entry]:
        """Yield every file under `prefix` in a deterministic order, keyed by its URL relative to `prefix`.

        The backend may skip a directory for whose key `should_descend` returns False.
        """

    @abstractmethod
    def _request_entry(self, key: bytes, url: bytes) -> Entry:
        """Return the entry for `url` under `key`, without transferring its content."""

    @abstractmethod
    def _request_range(self, url: bytes, start: int, size: int) -> bytes:
        """Return `size` bytes of `url` from offset `start`. The range must lie within the file."""

    @abstractmethod
    def _request_download(self, url: bytes, output_path: str) -> None:
        """Write the content of `url` to `output_path`, without a size limit."""

    def stat_file(self, key: bytes, url: bytes) -> Entry:
        """Return the entry for `url` under `key`. A missing or forbidden file gives an entry with an error."""
        try:
            return self._request_entry(key, url)
        except UnreadableImage as error:
            return Entry(key, url, error=str(error))

    def read_range(self, url: bytes, start: int, size: int) -> bytes:
        """Return `size` bytes of the archive `url` from offset `start`. A missing file raises ServerError."""
        with escalate_file_errors(url):
            return self._request_range(url, start, size)

    def download_file(self, url: bytes, output_path: str) -> None:
        """Write the manifest `url` to `output_path`. A missing file raises ServerError."""
        with escalate_file_errors(url):
            self._request_download(url, output_path)
