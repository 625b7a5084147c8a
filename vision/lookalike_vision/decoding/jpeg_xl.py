"""A Pillow plugin for JPEG XL."""

from contextlib import suppress
from ctypes import c_size_t
from functools import cached_property

import numpy as np
from PIL import Image, ImageFile

from lookalike_core.errors import UnreadableImage
from lookalike_core.limits import MAX_DECODE_BYTES
from lookalike_vision.decoding import libjxl
from lookalike_vision.decoding.bit_depth import convert_16_bit_samples
from lookalike_vision.decoding.containers import iterate_boxes

PLUGIN_ID = "LOOKALIKE-JXL"  # Not "JXL", which would replace a plugin that the calling program has registered.
CODESTREAM_SIGNATURE, CONTAINER_SIGNATURE = b"\xff\x0a", b"\0\0\0\x0cJXL \r\n\x87\n"
MODES_BY_CHANNEL_COUNT = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
MAX_HEADER_BYTES = 64 << 20
MAX_EXIF_BYTES = 4 << 20
WORKING_BYTES = 64 << 20  # libjxl's buffers that don't grow with the image.


class JpegXlImageFile(ImageFile.ImageFile):
    """A JPEG XL image. Its pixels are upright: libjxl applies the codestream's orientation, which overrides EXIF."""

    format = "JXL"
    format_description = "JPEG XL"

    def _open(self) -> None:
        assert self.fp
        self._data, self._frame_index, self._loaded_index = self.fp.read(), 0, -1
        with libjxl.open_decoder(self._data, 0, MAX_HEADER_BYTES) as decoder:
            self._header, profile, self.info["cicp"] = decoder.read_header()
        if profile[16:20] == b"CMYK":  # The color space field of the ICC header.
            raise UnreadableImage("a CMYK JPEG XL file, which is not supported")
        self._size = self._header.xsize, self._header.ysize
        self._mode = MODES_BY_CHANNEL_COUNT[self._header.num_color_channels + bool(self._header.alpha_bits)]
        self._is_16_bit = self._header.bits_per_sample == 16 and not self._header.exponent_bits_per_sample
        self.info["icc_profile"] = profile
        if exif := _read_exif(self._data):
            self.info["exif"] = exif

    def estimate_memory(self) -> int:
        """Return the peak bytes of `load`: the samples, an 8-bit copy of 16-bit samples, and Pillow's image."""
        return WORKING_BYTES + self.width * self.height * (len(self.mode) * (3 if self._is_16_bit else 1) + 4)

    @cached_property
    def n_frames(self) -> int:
        if not self._header.have_animation:
            return 1
        return libjxl.count_frames(self._data, MAX_HEADER_BYTES)

    @property
    def is_animated(self) -> bool:
        return self.n_frames > 1

    def seek(self, frame: int) -> None:
        if not 0 <= frame < self.n_frames:
            raise EOFError(f"frame={frame} is outside the {self.n_frames} frames")
        self._frame_index = frame

    def tell(self) -> int:
        return self._frame_index

    def load(self) -> "Image.core.PixelAccess | None":
        if self._loaded_index != self._frame_index:
            self.im = self._decode_frame().im
            self._loaded_index = self._frame_index
        return Image.Image.load(self)

    def _decode_frame(self) -> Image.Image:
        self.seek(self._frame_index)  # Counts the frames, which detects a truncated animation.
        samples = np.empty((self.height, self.width, len(self.mode)), np.uint16 if self._is_16_bit else np.uint8)
        max_bytes = MAX_DECODE_BYTES - len(self._data) - samples.nbytes
        with libjxl.open_decoder(self._data, libjxl.FULL_IMAGE, max_bytes) as decoder:
            decoder.read_header()
            decoder.call("SkipFrames", c_size_t(self._frame_index))
            decoder.read_frame(samples)
        pixels = convert_16_bit_samples(samples) if self._is_16_bit else samples
        return Image.frombytes(self.mode, self.size, pixels.data)


def _read_exif(data: bytes) -> bytes | None:
    """Return the EXIF of the JPEG XL file `data`, from a plain or a Brotli-compressed box."""
    import imagecodecs

    for box in iterate_boxes(data) if data.startswith(CONTAINER_SIGNATURE) else ():
        payload = data[box.start : box.end] if box.kind == b"Exif" else None
        if box.kind == b"brob" and data.startswith(b"Exif", box.start):
            with suppress(imagecodecs.BrotliError):
                payload = bytes(imagecodecs.brotli_decode(data[box.start + 4 : box.end], out=MAX_EXIF_BYTES))
        if payload:
            return payload[4 + int.from_bytes(payload[:4]) :]  # The payload starts with the offset of the TIFF header.
    return None


Image.register_open(
    PLUGIN_ID, JpegXlImageFile, lambda prefix: prefix.startswith((CODESTREAM_SIGNATURE, CONTAINER_SIGNATURE))
)
