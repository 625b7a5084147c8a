"""Limits on the size of images, with their error texts, and the size of a search's candidate list."""

MAX_PIXELS = 250_000_000  # Above a 200-megapixel photo.
MAX_BYTES = 1_000_000_000  # Above the same photo as an uncompressed 8-bit TIFF.
MAX_DECODE_BYTES = 840_000_000  # A worker process's 1.5 GB, less the 0.7 GB of its libraries and the default network.
EF_SEARCH = 400  # The size of an HNSW search's candidate list. docs/performance.md has the measurements.

TOO_MANY_PIXELS = f"over the limit of {MAX_PIXELS:,} pixels"
TOO_MUCH_MEMORY = f"over the limit of {MAX_DECODE_BYTES // 10**6:,} MB of memory"
TOO_MANY_BYTES = f"over the limit of {MAX_BYTES:,} bytes"
