"""Checks each request's Host header, origin and bearer token, and adds security headers to each response."""

import hmac
import ipaddress
import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lookalike_api.errors import create_error_response
from lookalike_api.settings import ApiSettings

PUBLIC_PATH_PATTERN = re.compile(r"/(health|docs|openapi\.json|page/[^/]+)?")  # These reveal no collection data.
HOST_PATTERN = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::[0-9]+)?")
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class AccessControlMiddleware:
    def __init__(self, app: ASGIApp, settings: ApiSettings) -> None:
        self._app = app
        self._allowed_hosts = settings.allowed_hosts
        self._token = settings.token.get_secret_value().encode() if settings.token else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await (self._check_access(scope) or self._app)(scope, receive, send_with_headers)

    def _check_access(self, scope: Scope) -> Response | None:
        """Return the error response for a request that is denied, or None."""
        headers = Headers(scope=scope)
        is_public = scope["method"] in ("GET", "HEAD") and PUBLIC_PATH_PATTERN.fullmatch(scope["path"])
        if not self._is_allowed_host(headers.get("host", "").lower()):
            return create_error_response(
                403, "The Host header is not allowed. Use localhost, or add the host to LOOKALIKE_ALLOWED_HOSTS."
            )
        if _is_cross_site(headers) and not (is_public and headers.get("sec-fetch-mode") == "navigate"):
            return create_error_response(403, "Other web sites may not call this server.")
        if not is_public and not self._is_authorized(headers.get("authorization", "")):
            return create_error_response(
                401, "The token is missing or wrong. Send the header `Authorization: Bearer TOKEN`."
            )
        return None

    def _is_allowed_host(self, host: str) -> bool:
        """Guard against DNS rebinding. If a token is required and no hosts are configured, any `host` is safe."""
        match = HOST_PATTERN.fullmatch(host)
        name = match[1] or match[2] if match else ""
        return is_loopback(name) or (name in self._allowed_hosts if self._allowed_hosts else self._token is not None)

    def _is_authorized(self, authorization: str) -> bool:
        scheme, _, token = authorization.partition(" ")
        return self._token is None or (
            scheme.lower() == "bearer" and hmac.compare_digest(token.strip().encode("latin-1"), self._token)
        )


def _is_cross_site(headers: Headers) -> bool:
    """Prefer Sec-Fetch-Site, which survives a proxy that rewrites Host, and fall back to Origin.

    Browsers send Sec-Fetch-Site only to loopback addresses and over HTTPS.
    """
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2].lower() != headers.get("host", "").lower()
