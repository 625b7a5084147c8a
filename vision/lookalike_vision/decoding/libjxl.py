"""A ctypes binding of the libjxl decoder that imagecodecs ships.

`imagecodecs.jpegxl_decode` gives neither the size before decoding nor the color profile, and can't bound memory.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, byref, c_double, c_size_t, c_uint32, c_void_p
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from lookalike_core.errors import ImageTooLarge
from lookalike_core.limits import TOO_MUCH_MEMORY
from lookalike_vision.decoding.cicp import LINEAR, Cicp

# JxlDecoderStatus, in decode.h.
SUCCESS, NEED_MORE_INPUT, NEED_IMAGE_OUT_BUFFER = 0, 2, 5
BASIC_INFO, COLOR_ENCODING, FULL_IMAGE = 0x40, 0x100, 0x1000
ORIGINAL_PROFILE, DATA_PROFILE = 0, 1  # JxlColorProfileTarget.
DATA_TYPES = {"uint8": 2, "uint16": 3}  # JxlDataType.

AllocateFunction = CFUNCTYPE(c_void_p, c_void_p, c_size_t)
FreeFunction = CFUNCTYPE(None, c_void_p, c_void_p)


class BasicInfo(ctypes.Structure):
    """JxlBasicInfo, in codestream_header.h. `xsize` and `ysize` are those of the upright image."""

    _fields_ = (
        ("have_container", c_uint32),
        ("xsize", c_uint32),
        ("ysize", c_uint32),
        ("bits_per_sample", c_uint32),
        ("exponent_bits_per_sample", c_uint32),
        ("tone_mapping", c_uint32 * 4),
        ("uses_original_profile", c_uint32),
        ("have_preview", c_uint32),
        ("have_animation", c_uint32),
        ("orientation", c_uint32),
        ("num_color_channels", c_uint32),
        ("num_extra_channels", c_uint32),
        ("alpha_bits", c_uint32),
        ("remainder", c_uint32 * 35),
    )


class _ColorEncoding(ctypes.Structure):
    """JxlColorEncoding, in color_encoding.h. Its enums have the values of H.273."""

    _fields_ = (
        ("color_space", c_uint32),
        ("white_point", c_uint32),
        ("white_point_xy", c_double * 2),
        ("primaries", c_uint32),
        ("primaries_xy", c_double * 6),
        ("transfer_function", c_uint32),
        ("gamma", c_double),
        ("rendering_intent", c_uint32),
    )


class _PixelFormat(ctypes.Structure):
    _fields_ = (("num_channels", c_uint32), ("data_type", c_uint32), ("endianness", c_uint32), ("align", c_size_t))


class _MemoryManager(ctypes.Structure):
    _fields_ = (("opaque", c_void_p), ("allocate", AllocateFunction), ("free", FreeFunction))


class _BoundedAllocator:
    """A libjxl memory manager that allocates at most `max_bytes`. A frame may be far larger than the image."""

    def __init__(self, max_bytes: int) -> None:
        self.is_exhausted = False
        self._available_bytes = max_bytes
        self._buffers_by_address: dict[int, np.ndarray] = {}
        self.manager = _MemoryManager(None, AllocateFunction(self._allocate), FreeFunction(self._free))

    def _allocate(self, opaque: int | None, size: int) -> int | None:
        try:
            if size > self._available_bytes:
                raise MemoryError
            buffer = np.empty(size, np.uint8)
        except MemoryError:
            self.is_exhausted = True
            return None
        self._available_bytes -= size
        self._buffers_by_address[address := buffer.ctypes.data] = buffer
        return address

    def _free(self, opaque: int | None, address: int | None) -> None:
        if address:
            self._available_bytes += self._buffers_by_address.pop(address).size


class Decoder:
    """A JxlDecoder with its input set. `open_decoder` creates and destroys it."""

    def __init__(self, handle: c_void_p, allocator: _BoundedAllocator) -> None:
        self._handle = handle
        self._allocator = allocator

    def call(self, name: str, *arguments: Any) -> int:
        """Call the C function `JxlDecoder<name>` with this decoder and `arguments`, and return its status."""
        return getattr(_load_library(), f"JxlDecoder{name}")(self._handle, *arguments)

    def read_next_event(self) -> int:
        """Decode up to the next subscribed event, and return it."""
        status = self.call("ProcessInput")
        if status in (SUCCESS, NEED_IMAGE_OUT_BUFFER, BASIC_INFO, COLOR_ENCODING, FULL_IMAGE):
            return status
        if self._allocator.is_exhausted:
            raise ImageTooLarge(f"decoding this JXL image goes {TOO_MUCH_MEMORY}")
        raise OSError("truncated JPEG XL data" if status == NEED_MORE_INPUT else "invalid JPEG XL data")

    def read_header(self) -> tuple[BasicInfo, bytes, Cicp]:
        """Return the basic information, and the ICC profile and code points of the pixels that `read_frame` gives."""
        info, size, encoding = BasicInfo(), c_size_t(), _ColorEncoding()
        self.read_next_event()
        self.call("GetBasicInfo", byref(info))
        self.read_next_event()
        has_icc_profile = self.call("GetColorAsEncodedProfile", ORIGINAL_PROFILE, byref(encoding)) != SUCCESS
        if not info.uses_original_profile and (has_icc_profile or encoding.transfer_function == LINEAR):
            # The default output for such lossy data is linear, which 8 bits can't hold.
            _load_library().JxlColorEncodingSetToSRGB(byref(encoding), info.num_color_channels == 1)
            self.call("SetPreferredColorProfile", byref(encoding))
        self.call("GetICCProfileSize", DATA_PROFILE, byref(size))
        profile = ctypes.create_string_buffer(size.value)
        self.call("GetColorAsICCProfile", DATA_PROFILE, profile, size)
        return info, profile.raw, Cicp(encoding.primaries, encoding.transfer_function)

    def read_frame(self, samples: np.ndarray) -> None:
        """Decode the next frame into `samples`, a C-contiguous array of (height, width, channels)."""
        pixel_format = _PixelFormat(samples.shape[2], DATA_TYPES[samples.dtype.name])
        buffer = c_void_p(samples.ctypes.data), c_size_t(samples.nbytes)
        if (
            self.read_next_event() != NEED_IMAGE_OUT_BUFFER
            or self.call("SetImageOutBuffer", byref(pixel_format), *buffer)
            or self.read_next_event() != FULL_IMAGE
        ):
            raise OSError("a JPEG XL frame is missing")


@contextmanager
def open_decoder(data: bytes, events: int, max_bytes: int) -> Iterator[Decoder]:
    """Yield a decoder of `data` that stops at the header and at `events`, and allocates at most `max_bytes`."""
    allocator = _BoundedAllocator(max_bytes)
    if not (address := _load_library().JxlDecoderCreate(byref(allocator.manager))):
        raise MemoryError
    decoder = Decoder(c_void_p(address), allocator)
    try:
        decoder.call("SubscribeEvents", BASIC_INFO | COLOR_ENCODING | events)
        decoder.call("SetUnpremultiplyAlpha", True)
        decoder.call("SetInput", data, c_size_t(len(data)))
        yield decoder
    finally:
        decoder.call("Destroy")


def count_frames(data: bytes, max_bytes: int) -> int:
    """Return the number of displayed frames without decoding them. Raises OSError if one is truncated."""
    frame_count = 0
    # libjxl skips past the end of its input without an error, so a padding byte shows whether it did.
    with open_decoder(data + b"\0", FULL_IMAGE, max_bytes) as decoder:
        for event in iter(decoder.read_next_event, SUCCESS):
            if event == NEED_IMAGE_OUT_BUFFER:
                frame_count += 1
                decoder.call("SkipCurrentFrame")
        if not decoder.call("ReleaseInput"):
            raise OSError("truncated JPEG XL data")
    return frame_count


@cache
def _load_library() -> ctypes.CDLL:
    """Load imagecodecs' JPEG XL extension module, whose symbol lookup also searches the libjxl that it links."""
    library = ctypes.CDLL(import_module("imagecodecs._jpegxl").__file__)
    if not hasattr(library, "JxlDecoderCreate"):
        raise ImportError("This build of imagecodecs does not export libjxl. Install its wheel from PyPI.")
    library.JxlDecoderCreate.restype = c_void_p
    return library
