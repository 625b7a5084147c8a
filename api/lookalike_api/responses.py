"""The JSON response class, which encodes values as the CLI's --json does."""

import json
from datetime import date
from typing import Any

from starlette.responses import JSONResponse


class AsciiJSONResponse(JSONResponse):
    """Escapes non-ASCII text, so that a non-UTF-8 path survives as surrogates, which `os.fsencode` restores."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, default=_convert_to_json, separators=(",", ":")).encode()


def _convert_to_json(value: Any) -> Any:
    """Convert `value`, which is a date, a datetime or a dataclass instance."""
    return value.isoformat() if isinstance(value, date) else vars(value)
