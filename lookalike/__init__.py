"""Find the same object, place or picture in a large image collection.

    photos = lookalike.connect().collection("photos")
    photos.index("~/Pictures")
    photos.search("query.jpg")

The exported names are imported on first use, so that `lookalike --help` does not load the database libraries.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lookalike.client import Client, connect
    from lookalike.collection import Collection
    from lookalike.duplicates.groups import IncompleteCheck
    from lookalike_core.errors import LookalikeError
    from lookalike_core.recipes import Recipe

__all__ = ["Client", "Collection", "IncompleteCheck", "LookalikeError", "Recipe", "connect"]

_MODULES_BY_NAME = {
    "Client": "lookalike.client",
    "connect": "lookalike.client",
    "Collection": "lookalike.collection",
    "IncompleteCheck": "lookalike.duplicates.groups",
    "LookalikeError": "lookalike_core.errors",
    "Recipe": "lookalike_core.recipes",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'lookalike' has no attribute {name!r}")
    return getattr(import_module(_MODULES_BY_NAME[name]), name)
