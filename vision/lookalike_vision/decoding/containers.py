"""Parsing of ISO base media boxes (HEIF, AVIF, CR3, JPEG 2000, JPEG XL) and of PNG chunks."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"


class Segment(NamedTuple):
    """A box or chunk. Its payload is `data[start:end]`, and `end` lies past the end of a truncated file."""

    kind: bytes
    start: int
    end: int


def iterate_boxes(data: bytes, start: int = 0, end: int | None = None) -> Iterator[Segment]:
    """Yield the sibling boxes in `data[start:end]`, up to the first malformed one."""
    end = len(data) if end is None else min(end, len(data))
    while start + 8 <= end:
        size, kind = struct.unpack_from(">I4s", data, start)
        # Size 1 means that a 64-bit size follows, and size 0 that the box extends to `end`.
        header_size = 16 if size == 1 else 8
        size = int.from_bytes(data[start + 8 : start + 16]) if size == 1 else size or end - start
        if size < header_size:
            return
        yield Segment(kind, start + header_size, start + size)
        start += size


def find_box(data: bytes, kind: bytes, start: int = 0, end: int | None = None) -> Segment | None:
    return next((box for box in iterate_boxes(data, start, end) if box.kind == kind), None)


def iterate_png_chunks(data: bytes) -> Iterator[Segment]:
    start = len(PNG_SIGNATURE)
    while start + 8 <= len(data):
        size, kind = struct.unpack_from(">I4s", data, start)
        yield Segment(kind, start + 8, start + 8 + size)
        start += size + 12  # The length, type and CRC fields take 12 bytes.


def _find_meta_box(data: bytes, *path: bytes) -> Segment | None:
    """Return the box reached from the top-level `meta` box through the box types in `path`, or None."""
    meta = find_box(data, b"meta")
    box = meta and meta._replace(start=meta.start + 4)  # Skips the version and flags fields.
    for kind in path:
        box = box and find_box(data, kind, box.start, box.end)
    return box


def read_item_properties(data: bytes) -> dict[int, Segment]:
    """Return the property boxes of all items of a HEIF or AVIF file, by their index (ISO/IEC 23008-12)."""
    container = _find_meta_box(data, b"iprp", b"ipco")
    return dict(enumerate(iterate_boxes(data, container.start, container.end), 1)) if container else {}


def read_primary_item_properties(data: bytes) -> list[Segment]:
    """Return the property boxes of the primary image of the HEIF or AVIF file `data`."""
    primary, associations = _find_meta_box(data, b"pitm"), _find_meta_box(data, b"iprp", b"ipma")
    if not primary or not associations:
        return []
    boxes = read_item_properties(data)
    primary_id = int.from_bytes(data[primary.start + 4 : primary.end])
    # The `ipma` box has a version byte, 3 flag bytes and a 4-byte entry count. The version and the flags select the
    # field sizes. Each entry has an item id, a count byte and property indices, whose top bit is the `essential` flag.
    id_size = 4 if data[associations.start] else 2
    index_size, index_mask = (2, 0x7FFF) if data[associations.start + 3] & 1 else (1, 0x7F)
    position = associations.start + 8
    while position + id_size < associations.end:
        item_id, first_offset = int.from_bytes(data[position : position + id_size]), position + id_size + 1
        position = first_offset + data[first_offset - 1] * index_size
        if item_id == primary_id:
            offsets = range(first_offset, position, index_size)
            indices = (int.from_bytes(data[offset : offset + index_size]) & index_mask for offset in offsets)
            return [boxes[index] for index in indices if index in boxes]
    return []
