"""Random access to a gzip file, by resuming decompression from checkpoints that earlier reads saved.

indexed_gzip is not used, because its checkpoints are too far apart: each read would decompress too much extra data.
"""

import threading
import zlib
from bisect import bisect_right
from typing import Any, BinaryIO, NamedTuple

GZIP_WBITS = 16 + zlib.MAX_WBITS  # Makes zlib expect a gzip header and trailer.
CHUNK_BYTES = 1 << 15
MIN_CHECKPOINT_SPACING_BYTES = 1 << 19
MAX_CHECKPOINT_COUNT = 512  # A decompressor's state takes about 40 kB.


class Checkpoint(NamedTuple):
    uncompressed_offset: int
    compressed_offset: int
    decompressor: Any


class GzipIndex:
    """Reads ranges of the gzip `file`, which has `compressed_size` bytes. It is thread-safe."""

    def __init__(self, file: BinaryIO, compressed_size: int) -> None:
        self._file = file
        self._spacing_bytes = max(MIN_CHECKPOINT_SPACING_BYTES, compressed_size // MAX_CHECKPOINT_COUNT)
        self._checkpoints = [Checkpoint(0, 0, zlib.decompressobj(GZIP_WBITS))]
        self._lock = threading.Lock()

    def read_range(self, start: int, size: int) -> bytes:
        """Return `size` bytes of the uncompressed data from offset `start`, or fewer at its end."""
        with self._lock:
            index = bisect_right(self._checkpoints, start, key=lambda checkpoint: checkpoint.uncompressed_offset) - 1
            checkpoint = self._checkpoints[max(index, 0)]
            position, decompressor = checkpoint.uncompressed_offset, checkpoint.decompressor.copy()
            self._file.seek(checkpoint.compressed_offset)
            result = bytearray()
            while position < start + size:
                chunk = decompressor.unused_data or self._file.read(CHUNK_BYTES)
                if not chunk:
                    break
                if decompressor.eof:  # A gzip file may consist of several concatenated streams.
                    decompressor = zlib.decompressobj(GZIP_WBITS)
                data = decompressor.decompress(chunk)
                result += data[max(start - position, 0) : start + size - position]
                position += len(data)
                next_checkpoint_offset = self._checkpoints[-1].compressed_offset + self._spacing_bytes
                if not decompressor.eof and self._file.tell() >= next_checkpoint_offset:
                    self._checkpoints.append(Checkpoint(position, self._file.tell(), decompressor.copy()))
            return bytes(result)
