"""The HTTP and HTTPS backend. It reads credentials from netrc, and proxies from `HTTP_PROXY` and `HTTPS_PROXY`."""

import codecs
import io
import re
import weakref
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, urljoin

import aiohttp
from aiohttp import ClientResponse
from fsspec.asyn import get_loop, sync
from fsspec.implementations.http import HTTPFileSystem
from yarl import URL

from lookalike_core.entries import MAX_PATH_BYTES, Entry
from lookalike_core.errors import LookalikeError, SourceError, UnreadableImage
from lookalike_core.limits import MAX_BYTES, TOO_MANY_BYTES
from lookalike_sources.credentials import URL_CREDENTIALS_MESSAGE, has_credentials
from lookalike_sources.locations import format_location, join_location
from lookalike_sources.storage.index_pages import list_children
from lookalike_sources.storage.remote import (
    CONNECT_TIMEOUT_SECONDS,
    READ_TIMEOUT_SECONDS,
    RemoteStorage,
    ServerError,
    ServerUnreachableError,
    escalate_file_errors,
)
from lookalike_sources.storage.throttling import THROTTLE, PauseRequested, parse_http_date, parse_retry_after

TOTAL_TIMEOUT_SECONDS = 600  # Aborts a slow response that never ends, which the read timeout does not detect.
SERVER_WIDE_4XX_STATUSES = (401, 407, 408, 425)  # These concern the credentials or the connection, not one file.
REDIRECT_STATUSES = (301, 302, 303, 307, 308)
MAX_REDIRECT_COUNT = 10
MAX_HEADER_BYTES = 256 << 10  # Some cookies and security policies exceed aiohttp's default of 8 KB.
MAX_HEADER_COUNT = 1_000
MAX_INDEX_PAGE_BYTES = 256 << 20
IDENTITY_ENCODING_HEADERS = {"Accept-Encoding": "identity"}  # Sizes and ranges must refer to the uncompressed file.
SAFE_URL_CHARACTERS = bytes(code for code in range(33, 127) if code not in b'"<>')  # Printable ASCII, without space.
URL_PATTERN = re.compile(rb"(?P<origin>https?://[^/?#]*)(?P<path>[^?#]*)(?P<query>[^#]*)", re.IGNORECASE)
BARE_PERCENT_PATTERN = re.compile(r"%(?![0-9a-fA-F]{2})")

Result = TypeVar("Result")
ResponseHandler = Callable[[ClientResponse], Awaitable[Result]]


class HttpStorage(RemoteStorage):
    """A synchronous client whose requests run in one aiohttp session on fsspec's event loop thread."""

    def __init__(self) -> None:
        self._loop = get_loop()
        self._session: aiohttp.ClientSession = sync(self._loop, _create_session)
        weakref.finalize(self, HTTPFileSystem.close_session, self._loop, self._session)

    def read_file(self, url: bytes) -> bytes:
        return self._send_get(
            url, {}, lambda response: _read_body(response, MAX_BYTES, UnreadableImage(TOO_MANY_BYTES))
        )

    def has_children(self, prefix: bytes) -> bool:
        with escalate_file_errors(prefix):
            return bool(self._list_directory(prefix))

    def walk_prefix(self, prefix: bytes, should_descend: Callable[[bytes], bool]) -> Iterator[Entry]:
        """Crawl the index pages under `prefix`. The entries have no size or version tag."""
        directory_stack = [b""]
        while directory_stack:
            directory_key = directory_stack.pop()
            try:
                names = self._list_directory(join_location(prefix, directory_key))
            except UnreadableImage as error:
                if not directory_key:
                    raise ServerError(prefix, str(error)) from None
                key = directory_key[:-1]
                yield Entry(key, join_location(prefix, key), error=f"can't list the directory: {error}")
                continue
            for key in (directory_key + name for name in names):
                if has_credentials(join_location(prefix, key)):
                    key = key.partition(b"?")[0]
                    yield Entry(key, join_location(prefix, key), error=URL_CREDENTIALS_MESSAGE)
                elif b"?" in key or not key.endswith(b"/"):
                    yield Entry(key, join_location(prefix, key))
                elif len(key) < MAX_PATH_BYTES and should_descend(key[:-1]):  # The limit ends a cycle of links.
                    directory_stack.append(key)

    def _request_entry(self, key: bytes, url: bytes) -> Entry:
        async def make_entry(response: ClientResponse) -> Entry:
            headers = response.headers
            is_compressed = headers.get("Content-Encoding", "") not in ("", "identity")
            size = None if is_compressed else response.content_length
            validator = headers.get("ETag") or headers.get("Last-Modified")
            version_tag = validator and format_location(validator.encode(errors="replace"))  # Makes it valid UTF-8.
            return Entry(key, url, size, version_tag, parse_http_date(headers.get("Last-Modified")))

        def request_headers() -> Entry:
            try:
                if (entry := self._send_request("HEAD", url, IDENTITY_ENCODING_HEADERS, make_entry)).size is not None:
                    return entry
            except ServerUnreachableError:
                raise
            except (UnreadableImage, ServerError):
                pass  # Some servers reject HEAD. The fallback is a GET whose body is not read.
            return self._send_request("GET", url, IDENTITY_ENCODING_HEADERS, make_entry)

        return THROTTLE.send_request(url, request_headers)

    def _request_range(self, url: bytes, start: int, size: int) -> bytes:
        # A server without range support sends the whole file, which exceeds `size`.
        overflow_error = SourceError(
            f"The server of {format_location(url)} doesn't support range requests. Download the archive."
        )
        headers = {"Range": f"bytes={start}-{start + size - 1}", **IDENTITY_ENCODING_HEADERS}
        return self._send_get(url, headers, lambda response: _read_body(response, size, overflow_error))

    def _request_download(self, url: bytes, output_path: str) -> None:
        async def write_file(response: ClientResponse) -> None:
            with Path(output_path).open("wb") as file:
                async for chunk in response.content.iter_any():
                    file.write(chunk)

        self._send_get(url, {}, write_file)

    def _list_directory(self, url: bytes) -> list[bytes]:
        """Return the children that the index page of the directory `url` links to. Directory names end in a slash."""

        async def read_page(response: ClientResponse) -> tuple[str, str]:
            """Return the HTML of `response`, and its URL after redirects."""
            if response.content_type.startswith("image/"):  # `url` is an image without a suffix, not a directory.
                return "", ""
            overflow_error = UnreadableImage(f"the index page is over the limit of {MAX_INDEX_PAGE_BYTES:,} bytes")
            body = await _read_body(response, MAX_INDEX_PAGE_BYTES, overflow_error)
            return body.decode(_get_charset(response), "surrogateescape"), str(response.url)

        return list_children(*self._send_get(join_location(url, b""), {}, read_page))

    def _send_get(self, url: bytes, headers: dict[str, str], handle_response: ResponseHandler[Result]) -> Result:
        """Send a GET request through the throttle, which retries it and honors the host's rate limit."""
        return THROTTLE.send_request(url, lambda: self._send_request("GET", url, headers, handle_response))

    def _send_request(
        self, method: str, url: bytes, headers: dict[str, str], handle_response: ResponseHandler[Result]
    ) -> Result:
        """Send one request without retries, and return the result of `handle_response` for the final response."""

        # aiohttp's redirect handling either re-encodes a `Location` header or sends its spaces unescaped.
        async def follow_redirects() -> Result:
            target = _encode_request_url(url)
            for _ in range(MAX_REDIRECT_COUNT + 1):
                async with self._session.request(method, target, headers=headers, allow_redirects=False) as response:
                    if response.status not in REDIRECT_STATUSES or "Location" not in response.headers:
                        _check_status(url, response)
                        return await handle_response(response)
                    location = urljoin(str(target), response.headers["Location"])
                    target = _encode_request_url(location.encode(errors="surrogateescape"))
            raise UnreadableImage("too many redirects")

        try:
            return sync(self._loop, follow_redirects)
        except (OSError, ValueError, aiohttp.ClientError) as error:
            raise _classify_http_error(url, error) from None


async def _create_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        timeout=aiohttp.ClientTimeout(
            total=TOTAL_TIMEOUT_SECONDS, sock_connect=CONNECT_TIMEOUT_SECONDS, sock_read=READ_TIMEOUT_SECONDS
        ),
        trust_env=True,
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
        max_headers=MAX_HEADER_COUNT,
    )


def _encode_request_url(url: bytes) -> URL:
    """Percent-encode only the characters of `url` that are invalid in a request line.

    Existing escapes are preserved, because a server may treat `%2F` and `/` differently, or verify a signature.
    """
    if not (match := URL_PATTERN.match(url)):
        raise ValueError("not an HTTP URL")
    origin = str(URL(match["origin"].decode()))  # Applies IDNA encoding to the host name.
    path = BARE_PERCENT_PATTERN.sub("%25", quote(match["path"], safe=SAFE_URL_CHARACTERS))
    has_dot_segments = {".", ".."} & set(path.split("/"))
    base_url = urljoin(origin, f"/.{path}") if has_dot_segments else origin + path
    return URL(base_url + quote(match["query"], safe=SAFE_URL_CHARACTERS), encoded=True)


def _check_status(url: bytes, response: ClientResponse) -> None:
    """Raise PauseRequested, UnreadableImage or ServerError if `response` has an error status."""
    status, cause = response.status, f"HTTP {response.status}"
    if status < 400:
        return
    pause_seconds = parse_retry_after(response.headers.get("Retry-After"), response.headers.get("Date"))
    if status == 429 or (pause_seconds and (status == 403 or status >= 500)):  # Some APIs signal a rate limit with 403.
        raise PauseRequested(cause, pause_seconds)
    is_per_file_error = status < 500 and status not in SERVER_WIDE_4XX_STATUSES
    raise UnreadableImage(cause) if is_per_file_error else ServerError(url, cause)


async def _read_body(response: ClientResponse, max_bytes: int, overflow_error: LookalikeError) -> bytes:
    """Return the body of `response`. Raise `overflow_error` if its declared or actual size exceeds `max_bytes`."""
    if (response.content_length or 0) > max_bytes:
        raise overflow_error
    body = io.BytesIO()
    async for chunk in response.content.iter_any():
        if body.tell() + len(chunk) > max_bytes:
            raise overflow_error
        body.write(chunk)
    return body.getvalue()


def _get_charset(response: ClientResponse) -> str:
    try:
        return codecs.lookup(response.charset or "utf-8").name
    except LookupError:
        return "utf-8"


def _classify_http_error(url: bytes, error: BaseException) -> LookalikeError:
    """Convert `error` to a per-file or server error, without its message, which may contain a signed URL."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return ServerUnreachableError(url, f"the proxy answered HTTP {error.status}")
    if isinstance(error, aiohttp.ClientResponseError):  # aiohttp reports its parser's errors as status 400.
        return UnreadableImage(f"the response is not valid HTTP, or has a header over {MAX_HEADER_BYTES:,} bytes")
    if isinstance(error, aiohttp.ClientSSLError):
        return ServerUnreachableError(url, "the server's certificate or TLS setup is not trusted")
    if isinstance(error, aiohttp.ClientConnectorError):
        return ServerUnreachableError(url, "can't connect to the server")
    if isinstance(error, TimeoutError):
        return ServerUnreachableError(url, "the request timed out")
    if isinstance(error, ValueError):
        return UnreadableImage("not a valid URL")
    return ServerError(url, "the transfer was interrupted")
