"""Access to the optional benchmark photos and reference files in `shared`, a sibling directory of the checkout."""

from pathlib import Path

import pytest

SHARED_DIRECTORY = Path(__file__).resolve().parents[3] / "shared"


def get_shared_path(name):
    """Return the path of the file or directory `name` under ../shared. Skip the test if it does not exist."""
    path = SHARED_DIRECTORY / name
    if not path.exists():
        pytest.skip(f"needs ../shared/{name}")
    return path
