"""Runs the HTTP server: binds its socket, loads the models, and serves requests until a signal arrives."""

import logging
import socket
import sys
from collections.abc import Sequence

import uvicorn

import lookalike
from lookalike_api.app import create_app
from lookalike_api.dependencies import AppState
from lookalike_api.middleware.access_control import is_loopback
from lookalike_api.model_refresh import run_model_refresh
from lookalike_api.roots import SourceRoots
from lookalike_api.settings import ApiSettings, load_api_settings
from lookalike_core.errors import InvalidRequest

SHUTDOWN_TIMEOUT_SECONDS = 5  # For requests in progress. Docker kills a container after 10.


def run_server(host: str, port: int, root_locations: Sequence[str]) -> None:
    settings, roots = load_api_settings(), SourceRoots(root_locations)
    logging.getLogger("python_multipart").setLevel(logging.ERROR)  # A malformed form is reported to the caller.
    with _bind_socket(host, port, settings) as listener, lookalike.connect() as client, run_model_refresh(client):
        config = uvicorn.Config(
            create_app(AppState(client, settings, roots)),
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        )
        listener.listen()
        address, port = listener.getsockname()[:2]
        url_host = f"[{address}]" if ":" in address else address
        print(f"Lookalike is serving at http://{url_host}:{port} until Ctrl-C.", file=sys.stderr, flush=True)
        uvicorn.Server(config).run([listener])


def _bind_socket(host: str, port: int, settings: ApiSettings) -> socket.socket:
    """Bind a TCP socket to `host` and `port`, preferring IPv4. An address other than loopback requires a token."""
    try:
        candidates = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP)
        family, socket_type, protocol, _, address = min(
            candidates, key=lambda candidate: candidate[0] != socket.AF_INET
        )
        if not settings.token and not is_loopback(str(address[0])):
            raise InvalidRequest(
                f"Other machines can reach {host}, so it needs a token. Set LOOKALIKE_TOKEN to a long random string, "
                "such as the output of `openssl rand -hex 24`."
            )
        # asyncio sets TCP_NODELAY only on sockets with an explicit protocol.
        listener = socket.socket(family, socket_type, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InvalidRequest(f"Can't listen on {host}:{port}: {cause}. Choose another --host or --port.") from error
    return listener
