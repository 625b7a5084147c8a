import errno
import os

import pytest

from tests.support.remote_servers import s3_bucket, web_server

__all__ = ["s3_bucket", "web_server"]


@pytest.fixture
def deny_access(monkeypatch):
    """Return a function that makes opening or listing `path` fail with `error_code`.

    It patches the `os` functions, because file permissions do not apply when the tests run as root.
    """

    def patch_function(name, path, error_code):
        original_function = getattr(os, name)

        def fail_for_path(target, *args, **kwargs):
            if not isinstance(target, int) and os.fsencode(target).rstrip(b"/") == os.fsencode(path):
                raise OSError(error_code, os.strerror(error_code))
            return original_function(target, *args, **kwargs)

        monkeypatch.setattr(os, name, fail_for_path)

    def deny_access(path, error_code=errno.EACCES):
        for name in ("open", "listdir", "scandir"):
            patch_function(name, path, error_code)

    return deny_access
