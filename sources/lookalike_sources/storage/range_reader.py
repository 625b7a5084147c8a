"""A seekable file object on top of range reads, which lets tarfile and zipfile read remote archives."""

import io
import os
from collections.abc import Callable
from typing import Any


class RangeReader(io.RawIOBase):
    """Reads a file of `file_size` bytes by calling `read_range(start, size)`."""

    def __init__(self, read_range: Callable[[int, int], bytes], file_size: int) -> None:
        self._read_range = read_range
        self._file_size = file_size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._file_size)[whence]  # SEEK_SET, SEEK_CUR, SEEK_END.
        if position < 0:
            raise OSError("seek before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        data = self._read_range(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
