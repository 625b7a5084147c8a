"""The broker's URL, its TLS options and a reachability check. It does not import Celery."""

import re
import ssl
from typing import Any
from urllib.parse import parse_qsl

from kombu import Connection
from kombu.exceptions import KombuError
from redis import RedisError

from lookalike_core.errors import InvalidRequest, ServerUnavailable

BROKER_URL_PATTERN = re.compile(r"(rediss?|redis\+socket)://([^@/?#]*@)?(\[[^]]*]|[^@/?#:]*)(:\d{1,5})?([/?][^@]*)?")
BROKER_ERRORS = (KombuError, RedisError, OSError)
CERT_REQS_VALUES = ("required", "optional", "none", "CERT_REQUIRED", "CERT_OPTIONAL", "CERT_NONE")  # As in kombu.
SOCKET_TIMEOUT_SECONDS = 10
CONNECT_TIMEOUT_SECONDS = 5


def validate_broker_url(url: str) -> None:
    """Reject `url` before kombu parses it: an unencoded / or @ would put part of the password into error messages."""
    if not BROKER_URL_PATTERN.fullmatch(url):
        raise InvalidRequest(
            "LOOKALIKE_BROKER_URL must look like redis://:password@host:6379/0, with the password percent-encoded."
        )
    verification_mode = dict(parse_qsl(url.partition("?")[2])).get("ssl_cert_reqs", "required")
    if verification_mode not in CERT_REQS_VALUES:
        raise InvalidRequest(
            f"LOOKALIKE_BROKER_URL has ssl_cert_reqs={verification_mode}. Use required, optional or none."
        )


def get_tls_options(url: str) -> dict[str, Any] | None:
    """Return options that verify the certificate and host name of a `rediss://` server, which kombu omits by default.

    `ssl_*` parameters in `url` replace these options. redis-py's defaults then apply, which verify both as well.
    """
    return {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True} if url.startswith("rediss://") else None


def get_queue_length(url: str, queue_name: str, timeout_seconds: float = CONNECT_TIMEOUT_SECONDS) -> int:
    """Return the message count of `queue_name`. Raise ServerUnavailable if the broker at `url` does not answer."""
    validate_broker_url(url)
    options = {"socket_timeout": timeout_seconds, "socket_connect_timeout": timeout_seconds, "ack_emulation": False}
    try:
        with Connection(url, ssl=get_tls_options(url), transport_options=options) as connection:
            connection.ensure_connection(max_retries=0)
            return connection.default_channel.queue_declare(queue_name).message_count
    except (*BROKER_ERRORS, ValueError, TypeError) as error:  # The last two are caused by parameters in the URL.
        remedy = "Check the server and LOOKALIKE_BROKER_URL."
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            remedy += " For a private certificate authority, append ?ssl_ca_certs=/path/to/ca.pem to the URL."
        raise ServerUnavailable(f"Can't reach Redis: {str(error).rstrip('.')}. {remedy}") from None
