"""The backend for S3 and compatible services. Credentials, region and endpoint come from the AWS configuration."""

import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from botocore import exceptions
from s3fs import S3FileSystem

from lookalike_core.entries import Entry
from lookalike_core.errors import UnreadableImage
from lookalike_core.limits import MAX_BYTES, TOO_MANY_BYTES
from lookalike_sources.locations import format_location, join_location
from lookalike_sources.storage.remote import (
    CONNECT_TIMEOUT_SECONDS,
    READ_TIMEOUT_SECONDS,
    RemoteStorage,
    ServerError,
    ServerUnreachableError,
    escalate_file_errors,
)
from lookalike_sources.storage.throttling import THROTTLE, PauseRequested, parse_retry_after

PAGE_KEY_COUNT = 1000  # The maximum that ListObjectsV2 returns.
MAX_POOL_CONNECTIONS = 32
NO_CREDENTIALS_MESSAGE = "no AWS credentials were found (for a public bucket, set AWS_NO_SIGN_REQUEST=yes)"
ARCHIVED_OBJECT_MESSAGE = (
    "the object is archived in S3 Glacier or an archive tier, and must be restored before it can be read"
)
CREDENTIAL_ERROR_CODES = ("ExpiredToken", "InvalidAccessKeyId", "InvalidToken", "SignatureDoesNotMatch")

Result = TypeVar("Result")


class S3Storage(RemoteStorage):
    def __init__(self) -> None:
        # The throttle performs all retries. s3fs and botocore would retry even while a bucket's requests are paused.
        self._filesystem = S3FileSystem(
            anon=os.environ.get("AWS_NO_SIGN_REQUEST", "").lower() in ("1", "yes", "true"),
            config_kwargs={
                "connect_timeout": CONNECT_TIMEOUT_SECONDS,
                "read_timeout": READ_TIMEOUT_SECONDS,
                "retries": {"mode": "standard", "total_max_attempts": 1},
                "max_pool_connections": MAX_POOL_CONNECTIONS,
            },
            max_concurrency=1,
            use_listings_cache=False,
            skip_instance_cache=True,
        )
        self._filesystem.retries = 1

    def read_file(self, url: bytes) -> bytes:
        try:
            size = self._request_entry(b"", url).size or 0
            if size <= MAX_BYTES:
                return self._request_range(url, 0, size) if size else b""
        except UnreadableImage as error:
            # Wrong credentials and a missing bucket cause the same responses as one forbidden or missing object.
            # Listing the parent prefix distinguishes them.
            prefix = url.rpartition(b"/")[0]
            if str(error) != ARCHIVED_OBJECT_MESSAGE and not self.has_children(prefix):
                raise ServerError(url, f"{error}; prefix {format_location(prefix)} contains no objects") from None
            raise
        raise UnreadableImage(TOO_MANY_BYTES)

    def has_children(self, prefix: bytes) -> bool:
        return bool(self._list_page(prefix, MaxKeys=1).get("Contents"))

    def walk_prefix(self, prefix: bytes, should_descend: Callable[[bytes], bool]) -> Iterator[Entry]:
        """List `prefix` one page at a time, because fsspec's listing methods hold every key in memory.

        An S3 listing is flat, so `should_descend` is not used.
        """
        continuation: dict[str, str] = {}
        while True:
            page = self._list_page(prefix, MaxKeys=PAGE_KEY_COUNT, **continuation)
            prefix_length = len(_split_url(join_location(prefix, b""))[1])
            for attributes in page.get("Contents", ()):
                if not attributes["Key"].endswith("/"):  # Web consoles represent a directory by an empty object.
                    key = attributes["Key"][prefix_length:].encode()
                    yield _make_entry(key, join_location(prefix, key), attributes["Size"], attributes)
            if not page.get("IsTruncated"):
                return
            continuation = {"ContinuationToken": page["NextContinuationToken"]}

    def _request_entry(self, key: bytes, url: bytes) -> Entry:
        def head_object() -> dict[str, Any]:
            bucket, object_key = _split_url(url)
            return self._filesystem.call_s3("head_object", Bucket=bucket, Key=object_key)

        attributes = _send_request(url, head_object)
        return _make_entry(key, url, attributes["ContentLength"], attributes)

    def _request_range(self, url: bytes, start: int, size: int) -> bytes:
        return _send_request(url, lambda: self._filesystem.cat_file(url.decode(), start=start, end=start + size))

    def _request_download(self, url: bytes, output_path: str) -> None:
        _send_request(url, lambda: self._filesystem.get_file(url.decode(), output_path))

    def _list_page(self, prefix: bytes, **options: Any) -> dict[str, Any]:
        """Return one ListObjectsV2 response for `prefix`. `options` are additional request parameters."""

        def list_objects() -> dict[str, Any]:
            bucket, key_prefix = _split_url(join_location(prefix, b""))
            return self._filesystem.call_s3("list_objects_v2", Bucket=bucket, Prefix=key_prefix, **options)

        with escalate_file_errors(prefix):
            return _send_request(prefix, list_objects)


def _split_url(url: bytes) -> tuple[str, str]:
    """Return the bucket and the object key of `url`."""
    bucket, _, object_key = url.decode().removeprefix("s3://").partition("/")
    return bucket, object_key


def _make_entry(key: bytes, url: bytes, size: int, attributes: dict[str, Any]) -> Entry:
    """Return the entry for an object whose `attributes` come from either a listing or a HEAD response."""
    # Truncated to seconds, because a listing has milliseconds and a HEAD response does not.
    modified = float(int(attributes["LastModified"].timestamp()))
    return Entry(key, url, size, attributes.get("ETag") or str(modified), modified)


def _send_request(url: bytes, request: Callable[[], Result]) -> Result:
    """Call `request` through the throttle, which retries it and honors the rate limit of the bucket of `url`."""

    def attempt_request() -> Result:
        try:
            return request()
        except Exception as error:  # s3fs propagates the exceptions of botocore and aiohttp.
            raise _classify_s3_error(url, error) from None

    return THROTTLE.send_request(url, attempt_request)


def _classify_s3_error(url: bytes, error: Exception) -> Exception:
    """Convert `error` to PauseRequested, UnreadableImage or ServerError, without its message."""
    response = getattr(error.__cause__, "response", None) or {}
    code, metadata = response.get("Error", {}).get("Code"), response.get("ResponseMetadata", {})
    # The status is checked because a HEAD response has no body, and therefore no SlowDown code.
    if (status := metadata.get("HTTPStatusCode")) in (429, 503):
        headers = metadata.get("HTTPHeaders", {})
        cause = "S3 SlowDown" if code == "SlowDown" else f"HTTP {status}"
        return PauseRequested(cause, parse_retry_after(headers.get("retry-after"), headers.get("date")))
    if code == "InvalidObjectState":
        return UnreadableImage(ARCHIVED_OBJECT_MESSAGE)
    if code in CREDENTIAL_ERROR_CODES:
        return ServerUnreachableError(url, f"S3 refused the credentials ({code})")
    if isinstance(error, FileNotFoundError):
        return UnreadableImage("no such object or bucket")
    if isinstance(error, PermissionError):
        return UnreadableImage("access denied" if code in (None, "403", "AccessDenied") else f"access denied ({code})")
    if isinstance(error, UnicodeError | exceptions.ParamValidationError):
        return UnreadableImage("not a valid S3 name")
    if isinstance(error, exceptions.NoCredentialsError):
        return ServerUnreachableError(url, NO_CREDENTIALS_MESSAGE)
    if isinstance(error, exceptions.ConnectionError | exceptions.ReadTimeoutError | TimeoutError):
        return ServerUnreachableError(url, "the S3 server doesn't respond")
    return ServerError(url, f"the S3 request failed ({code or type(error).__name__})")
