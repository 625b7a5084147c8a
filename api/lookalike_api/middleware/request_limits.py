"""Limits the number of concurrent requests and the size of each body, before the body is buffered."""

import asyncio

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lookalike_api.errors import create_error_response
from lookalike_api.settings import ApiSettings

MAX_TEXT_BODY_BYTES = 1_000_000  # A body that is not multipart is buffered in memory.
READ_TIMEOUT_SECONDS = 30  # Between chunks. A stalled sender would otherwise count as active forever.
UNLIMITED_PATHS = ("/health", "/metrics")  # Exempt from `max_requests`.


class RequestLimitMiddleware:
    def __init__(self, app: ASGIApp, settings: ApiSettings) -> None:
        self._app = app
        self._settings = settings
        self._active_count = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        has_files = headers.get("content-type", "").lower().startswith("multipart/form-data")
        body = _LimitedBody(receive, self._settings.max_upload_bytes if has_files else MAX_TEXT_BODY_BYTES)
        if int(headers.get("content-length", 0)) > body.max_bytes:
            await create_error_response(413, body.size_error_message)(scope, receive, send)
        elif self._active_count >= self._settings.max_requests and scope["path"] not in UNLIMITED_PATHS:
            await create_error_response(503, "The server has too many requests. Try again in a moment.")(
                scope, receive, send
            )
        else:
            self._active_count += 1
            try:
                await self._app(scope, body.receive, send)
            finally:
                self._active_count -= 1


class _LimitedBody:
    """Enforces `max_bytes` on the received bytes, since a chunked body has no Content-Length."""

    def __init__(self, receive: Receive, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._receive = receive
        self._received_bytes = 0
        self._is_complete = False

    @property
    def size_error_message(self) -> str:
        return f"The request is over the limit of {self.max_bytes:,} bytes. Send fewer or smaller files, as multipart."

    async def receive(self) -> Message:
        try:
            async with asyncio.timeout(None if self._is_complete else READ_TIMEOUT_SECONDS):
                message = await self._receive()
        except TimeoutError:
            raise HTTPException(408, f"No body data arrived for {READ_TIMEOUT_SECONDS} s. Send it again.") from None
        self._is_complete = not message.get("more_body")
        self._received_bytes += len(message.get("body", b""))
        if self._received_bytes > self.max_bytes:
            raise HTTPException(413, self.size_error_message)
        return message
