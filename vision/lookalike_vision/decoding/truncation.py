"""Detection of truncation from a container's offsets. Decoding only a preview or one frame would not detect it."""

import struct

from PIL.ExifTags import Base

from lookalike_vision.decoding.containers import PNG_SIGNATURE, iterate_boxes, iterate_png_chunks
from lookalike_vision.decoding.tiff_directories import (
    PANASONIC_SIGNATURE,
    TIFF_LIKE_SIGNATURES,
    Directory,
    get_tag,
    iterate_directories,
)

FIRST_BOXES = (b"ftyp", b"jP  ", b"JXL ")  # The box types with which an ISO base media container starts.
# Any other box after an image may be an arbitrary trailer.
IMAGE_BOXES = (b"meta", b"moov", b"mdat", b"jp2c", b"jxlc", b"jxlp")
RAF_SIGNATURE, RAF_SECTION_TABLE_OFFSET = b"FUJIFILM", 84  # RAF is Fujifilm's RAW format.
TIFF_EXTENT_TAGS = (
    (Base.StripOffsets, Base.StripByteCounts),
    (Base.TileOffsets, Base.TileByteCounts),
    (Base.JpegIFOffset, Base.JpegIFByteCount),
)
UNCOMPRESSED = 1
RW2_WIDTH, RW2_HEIGHT, RW2_FORMAT, RW2_DATA_OFFSET = 0x2, 0x3, 0x2D, 0x118  # Tags of Panasonic's RAW format.
RW2_FIRST_VARIABLE_RATE_FORMAT = 8
RW2_MIN_BYTES_PER_PIXEL = 1.1  # The densest fixed-rate format packs 14 pixels in 16 bytes.


def is_truncated(data: bytes) -> bool:
    """Return whether the container in `data` declares image data past the end of the file."""
    if data.startswith(TIFF_LIKE_SIGNATURES):
        is_data_truncated = _is_rw2_data_truncated if data.startswith(PANASONIC_SIGNATURE) else _is_tiff_data_truncated
        try:
            return any(is_data_truncated(directory, len(data)) for directory in iterate_directories(data))
        except EOFError:
            return True
    if data[4:8] in FIRST_BOXES:
        return any(box.end > len(data) and box.kind in IMAGE_BOXES for box in iterate_boxes(data))
    if data.startswith(RAF_SIGNATURE):
        table = data[RAF_SECTION_TABLE_OFFSET : RAF_SECTION_TABLE_OFFSET + 24]  # The preview, metadata and sensor data.
        return len(table) < 24 or any(start + size > len(data) for start, size in struct.iter_unpack(">II", table))
    if data.startswith(PNG_SIGNATURE):
        return _is_apng_truncated(data)
    return data.startswith((b"GIF87a", b"GIF89a")) and _is_gif_truncated(data)


def declares_extent(data: bytes) -> bool:
    """Return whether the RAW file `data` is in a container that `is_truncated` can check."""
    return data.startswith((*TIFF_LIKE_SIGNATURES, RAF_SIGNATURE)) or data[4:8] in FIRST_BOXES


def _is_tiff_data_truncated(directory: Directory, file_size: int) -> bool:
    for offsets_tag, counts_tag in TIFF_EXTENT_TAGS:
        if offsets_tag not in directory or counts_tag not in directory:
            continue
        last_index = int(directory[offsets_tag][: len(directory[counts_tag])].argmax())
        offset, byte_count = int(directory[offsets_tag][last_index]), int(directory[counts_tag][last_index])
        if offsets_tag == Base.StripOffsets and get_tag(directory, Base.Compression, UNCOMPRESSED) == UNCOMPRESSED:
            byte_count = min(byte_count, _count_last_strip_bytes(directory))  # Some writers overstate the count.
        if byte_count and offset + byte_count > file_size:
            return True
    return False


def _count_last_strip_bytes(directory: Directory) -> int:
    height = get_tag(directory, Base.ImageLength)
    row_count = (height - 1) % max(get_tag(directory, Base.RowsPerStrip, height), 1) + 1
    pixel_bits = get_tag(directory, Base.BitsPerSample, 1) * get_tag(directory, Base.SamplesPerPixel, 1)
    return row_count * ((get_tag(directory, Base.ImageWidth) * pixel_bits + 7) // 8)


def _is_rw2_data_truncated(directory: Directory, file_size: int) -> bool:
    """Compare `file_size` with a lower bound from the sensor size: RW2 declares no byte count for its data."""
    pixel_count = get_tag(directory, RW2_WIDTH) * get_tag(directory, RW2_HEIGHT)
    is_fixed_rate = get_tag(directory, RW2_FORMAT) < RW2_FIRST_VARIABLE_RATE_FORMAT
    min_size = RW2_MIN_BYTES_PER_PIXEL * pixel_count if is_fixed_rate else 0
    return get_tag(directory, RW2_DATA_OFFSET) + min_size > file_size


def _is_apng_truncated(data: bytes) -> bool:
    """Return whether `data` is an animated PNG without an IEND chunk.

    The decoder detects a truncated still PNG, whose pixels are complete without that chunk.
    """
    is_animated = False
    for chunk in iterate_png_chunks(data):
        is_animated = is_animated or chunk.kind == b"acTL"
        if chunk.kind == b"IEND" or (chunk.kind == b"IDAT" and not is_animated):
            return False
    return is_animated


def _is_gif_truncated(data: bytes) -> bool:
    """Return whether the GIF `data` ends inside a block. A missing trailer is valid: some writers omit it."""

    def count_palette_bytes(flags: int) -> int:
        return 3 << (flags & 7) + 1 if flags & 0x80 else 0

    if data.endswith(b"\0;"):
        return False
    try:
        # The file header has 13 bytes. An extension ("!") has 2 bytes before its data blocks, and a frame (",") has 11.
        position = 13 + count_palette_bytes(data[10])
        while (introducer := data[position : position + 1]) in (b"!", b","):
            position += 2 if introducer == b"!" else 11 + count_palette_bytes(data[position + 9])
            while block_size := data[position]:
                position += block_size + 1
            position += 1
    except IndexError:
        return True
    return False
