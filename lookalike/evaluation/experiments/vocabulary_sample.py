"""Selects the images on which `reproduce` fits its vocabularies: the same ones that the workers would select.

The workers select them in SQL, from listings that need not fit in memory, and `reproduce` runs without a database.
`test_reproduce_fits_same_vocabularies_as_workers` checks that both give the same vocabularies.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable

from lookalike_core.entries import Entry
from lookalike_core.errors import InvalidRequest
from lookalike_services.refit_policy import VOCABULARY_IMAGE_COUNT
from lookalike_vision.decoding import decode
from lookalike_vision.image_types import Pixels


def load_vocabulary_sample(
    entries: Iterable[Entry], read_entry: Callable[[Entry], bytes], max_size: int
) -> list[Pixels]:
    """Decode up to VOCABULARY_IMAGE_COUNT distinct, readable images of `entries` at `max_size` pixels.

    `read_entry` returns the bytes of a file.
    """
    pixels_by_hash: dict[bytes, Pixels] = {}
    for entry in _sort_in_sampling_order(entries):
        try:
            data = read_entry(entry)
            pixels_by_hash[hashlib.sha256(data).digest()] = decode(data, max_size).pixels
        except InvalidRequest:
            continue
        if len(pixels_by_hash) == VOCABULARY_IMAGE_COUNT:
            break
    return list(pixels_by_hash.values())


def _sort_in_sampling_order(entries: Iterable[Entry]) -> list[Entry]:
    """Return `entries` with one file of each size first, then a second of each, and so on, so that copies are last."""
    count_by_size: Counter[int | None] = Counter()
    ranked_entries = []
    for entry in sorted((entry for entry in entries if not entry.error), key=lambda entry: _hash_bytes(entry.key)):
        count_by_size[entry.size] += 1
        ranked_entries.append(((count_by_size[entry.size], _hash_bytes(str(entry.size).encode())), entry))
    return [entry for _, entry in sorted(ranked_entries, key=lambda ranked_entry: ranked_entry[0])]


def _hash_bytes(value: bytes) -> bytes:
    return hashlib.md5(value, usedforsecurity=False).digest()
