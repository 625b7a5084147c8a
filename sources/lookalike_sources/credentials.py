"""Detect and redact passwords, tokens and signatures in URLs, so that they are never stored or displayed."""

import os
import re

URL_CREDENTIALS_MESSAGE = (
    "the URL contains a password, token or signature, which would be stored. "
    "Remove it, and set the credentials in ~/.netrc or the AWS_* variables"
)
REDACTED = "REDACTED"
# A password may contain an unescaped slash, so `name:text/...@` also matches, unless `text` is a port number.
USERINFO_PATTERN = re.compile(r"(?<=://)(?:[^/\s:]*:(?!\d*/)[^\s\]@]*/[^\s@]*|[^/\s]*)@")
SECRET_PARAMETER_PATTERN = re.compile(
    r"([?&;#](?:[\w.-]*(?:signature|token|secret|password|credential|key-?_?id|api[-_]?key|access[-_]?key)"
    r"|sig|key|auth|authorization|pass|pwd|jwt|hmac|policy)=)[^&\s]*",
    re.IGNORECASE,
)


def redact_credentials(text: str) -> str:
    """Replace the userinfo and the secret query parameters of every URL in `text` with `REDACTED`."""
    if "://" not in text:
        return text
    return SECRET_PARAMETER_PATTERN.sub(rf"\1{REDACTED}", USERINFO_PATTERN.sub(f"{REDACTED}@", text))


def has_credentials(url: bytes) -> bool:
    text = os.fsdecode(url)
    return redact_credentials(text) != text
