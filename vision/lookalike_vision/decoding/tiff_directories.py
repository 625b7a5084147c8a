"""Parsing of the image file directories (IFDs) of TIFF, and of the RAW formats that use its structure."""

import struct
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL.ExifTags import Base

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PANASONIC_SIGNATURE = b"IIU\0"
TIFF_LIKE_SIGNATURES = (*TIFF_SIGNATURES, PANASONIC_SIGNATURE, b"IIRO", b"IIRS", b"MMOR")  # The last three: Olympus.
UNSIGNED_FIELD_TYPES = {3: "u2", 4: "u4", 13: "u4", 16: "u8", 18: "u8"}  # SHORT, LONG, IFD, LONG8 and IFD8.
MAX_ENTRIES = 200_000  # Bounds the time for a file of overlapping directories. About 10,000 ordinary pages.

Directory = dict[int, NDArray[np.unsignedinteger]]
"""The values of each tag that holds unsigned integers, as views of the file."""


def iterate_directories(data: bytes) -> Iterator[Directory]:
    """Yield the directory of each page and each SubIFD. Raises EOFError if any lies past the end of `data`."""
    byte_order = "<" if data.startswith(b"II") else ">"
    is_bigtiff = b"+" in data[2:4]
    pointer = struct.Struct(byte_order + ("Q" if is_bigtiff else "I"))
    counter = struct.Struct(byte_order + ("Q" if is_bigtiff else "H"))
    entry = struct.Struct(byte_order + ("HHQQ" if is_bigtiff else "HHII"))
    visited_offsets, remaining_entries = {0}, MAX_ENTRIES
    try:
        pending_offsets = list(pointer.unpack_from(data, pointer.size))
        while pending_offsets and remaining_entries > 0:
            if (offset := pending_offsets.pop()) in visited_offsets:
                continue
            visited_offsets.add(offset)
            (entry_count,) = counter.unpack_from(data, offset)
            start, end = offset + counter.size, offset + counter.size + entry_count * entry.size
            if end > len(data):
                raise EOFError
            directory = {}
            for position in range(start, end, entry.size)[:remaining_entries]:
                tag, field_type, count, value_offset = entry.unpack_from(data, position)
                if count and field_type in UNSIGNED_FIELD_TYPES:
                    dtype = np.dtype(byte_order + UNSIGNED_FIELD_TYPES[field_type])
                    if count * dtype.itemsize <= pointer.size:  # The values are stored in the entry itself.
                        value_offset = position + entry.size - pointer.size
                    if value_offset + count * dtype.itemsize > len(data):
                        raise EOFError
                    directory[tag] = np.frombuffer(data, dtype, count, value_offset)
            yield directory
            children = directory[Base.SubIFDs][:remaining_entries].tolist() if Base.SubIFDs in directory else []
            pending_offsets += [*pointer.unpack(data[end : end + pointer.size].ljust(pointer.size, b"\0")), *children]
            remaining_entries -= 1 + entry_count + len(children)
    except (struct.error, OverflowError):
        raise EOFError from None


def get_tag(directory: Directory, tag: int, default: int = 0) -> int:
    """Return the first value of `tag` in `directory`, or `default` if it is absent."""
    return int(directory[tag][0]) if tag in directory else default
