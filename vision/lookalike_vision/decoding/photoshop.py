"""A Pillow plugin for the merged image of a PSD or PSB file.

Pillow's built-in plugin reads neither 16-bit, 32-bit nor PSB files, and mistakes a saved selection for transparency.
"""

import re
import struct
from collections.abc import Iterator
from io import SEEK_CUR, BytesIO

import numpy as np
from PIL import Image, ImageFile, ImagePalette

from lookalike_core.errors import UnreadableImage
from lookalike_vision.decoding.bit_depth import BAND_ROWS, convert_16_bit_samples
from lookalike_vision.decoding.cicp import encode_srgb

PLUGIN_ID = "LOOKALIKE-PSD"  # Not "PSD", which would replace Pillow's plugin in the calling program.
HEADER = struct.Struct(">4sH6xHIIHH")
# The Pillow mode for each Photoshop color mode.
MODES = {0: "L", 1: "L", 2: "P", 3: "RGB", 4: "CMYK", 7: "L", 8: "L", 9: "LAB"}  # 8 is duotone.
MULTICHANNEL = 7  # A color mode.
RAW, PACKBITS = 0, 1  # Compression methods.
ICC_PROFILE, ALPHA_IDENTIFIERS, VERSION_INFO, EXIF = 1039, 1053, 1057, 1058  # Image resource ids.
TRANSPARENCY_BLOCK = re.compile(rb"8B(?:IM|64)Mt(?:rn|16|32)")
DEEP_LAYERS_BLOCK = re.compile(rb"8B(?:IM|64)Lr(?:16|32)")
NO_MERGED_IMAGE_MESSAGE = "a Photoshop file without a merged image: save it with Maximize Compatibility"


class PhotoshopImageFile(ImageFile.ImageFile):
    format = "PSD"
    format_description = "Adobe Photoshop"

    def _open(self) -> None:
        assert self.fp
        self._data, self._is_loaded = self.fp.read(), False
        file = BytesIO(self._data)
        _, version, self._channel_count, height, width, self._depth, color_mode = HEADER.unpack(file.read(HEADER.size))
        if version not in (1, 2) or self._depth not in (1, 8, 16, 32):
            raise SyntaxError(f"unknown version={version} or depth={self._depth}")
        self._size, self._mode = (width, height), MODES[color_mode]
        self._length_size = 4 * version  # PSB doubles the size of several lengths.
        palette = file.read(_read_integer(file, 4))
        resources = dict(_iterate_resources(file.read(_read_integer(file, 4))))
        layers_size = _read_integer(file, self._length_size)
        layers = memoryview(self._data)[file.tell() : file.tell() + layers_size]
        file.seek(layers_size, SEEK_CUR)
        self._compression, self._pixels_offset = _read_integer(file, 2), file.tell()

        if resources.get(VERSION_INFO, b"")[4:5] == b"\0":  # The `hasRealMergedData` flag.
            raise UnreadableImage(NO_MERGED_IMAGE_MESSAGE)
        if self._compression not in (RAW, PACKBITS) or self._channel_count < len(self.mode):
            raise SyntaxError(f"unsupported compression={self._compression} or channels={self._channel_count}")
        has_extra_channel = self.mode in ("L", "RGB") and self._channel_count > len(self.mode)
        if color_mode == MULTICHANNEL:  # Inks are stored inverted, so cyan, magenta and yellow read as RGB.
            self._mode = "RGB" if self._channel_count >= 3 else "L"
        elif has_extra_channel and self._has_transparency(layers, resources):
            self._mode += "A"
        if self.mode == "P":
            self.palette = ImagePalette.raw("RGB;L", palette[:768])
        if EXIF in resources:
            self.info["exif"] = resources[EXIF]
        if ICC_PROFILE in resources and self._depth != 32:  # That profile is linear, and the decoded pixels are not.
            self.info["icc_profile"] = resources[ICC_PROFILE]

    def estimate_memory(self) -> int:
        """Return the peak bytes of `load`: the samples, their 8-bit copy, and one channel or Pillow's image."""
        return self.width * self.height * (len(self.mode) * (3 if self._depth == 16 else 1) + 4 + self._depth // 8)

    def load(self) -> "Image.core.PixelAccess | None":
        if not self._is_loaded:
            samples = np.empty((self.height, self.width, len(self.mode)), np.uint16 if self._depth == 16 else np.uint8)
            for index, channel in enumerate(self._iterate_channels()):
                for top in range(0, self.height, BAND_ROWS):
                    band = self._unpack_rows(channel[top : top + BAND_ROWS], is_alpha=self.mode[index:] == "A")
                    samples[top : top + BAND_ROWS, :, index] = band
            if self._depth == 16:
                samples = convert_16_bit_samples(samples, has_alpha=self.mode.endswith("A"))
            if self.mode.endswith("A"):
                _remove_white_matte(samples)
            if self.mode == "LAB":
                samples[..., 1:] ^= 128  # Pillow's raw mode has signed a and b.
            raw_mode = "CMYK;I" if self.mode == "CMYK" else self.mode
            self.im, self._is_loaded = Image.frombytes(self.mode, self.size, samples.data, "raw", raw_mode).im, True
        return Image.Image.load(self)

    def _has_transparency(self, layers: memoryview, resources: dict[int, bytes]) -> bool:
        """Return whether the first extra channel is alpha, by the section `layers` and the image `resources`.

        A negative layer count or a transparency block marks it as alpha. In a file without layers, it is also alpha
        unless its alpha identifier is nonzero.
        """
        deep_layers = DEEP_LAYERS_BLOCK.search(layers) if self._depth > 8 else None
        layer_info = layers[deep_layers.end() :] if deep_layers else layers
        is_empty = not any(layer_info[: self._length_size])
        layer_count = 0 if is_empty else int.from_bytes(layer_info[self._length_size :][:2], signed=True)
        if layer_count < 0 or TRANSPARENCY_BLOCK.search(layers):
            return True
        return layer_count == 0 and not any(resources.get(ALPHA_IDENTIFIERS, b"")[:4])

    def _iterate_channels(self) -> Iterator[np.ndarray]:
        """Yield the decompressed bytes of each channel of `mode`, as (height, bytes per row)."""
        row_size = (self.width * self._depth + 7) // 8
        start, sizes = self._pixels_offset, [row_size * self.height] * self._channel_count
        if self._compression == PACKBITS:
            dtype, row_count = np.dtype(f">u{self._length_size // 2}"), self._channel_count * self.height
            if (start := start + row_count * dtype.itemsize) <= len(self._data):
                row_sizes = np.frombuffer(self._data, dtype, row_count, self._pixels_offset)
                sizes = row_sizes.reshape(self._channel_count, -1).sum(axis=1).tolist()
        if start + sum(sizes) > len(self._data):
            raise OSError("truncated Photoshop data")
        for size in sizes[: len(self.mode)]:
            channel = np.frombuffer(self._data, np.uint8, size, start)
            start += size
            if self._compression == PACKBITS:
                channel = np.asarray(Image.frombytes("L", (row_size, self.height), channel.data, "packbits", "L"))
            yield channel.reshape(self.height, row_size)

    def _unpack_rows(self, rows: np.ndarray, is_alpha: bool) -> np.ndarray:
        """Return the bytes in `rows` as 8-bit or 16-bit samples. Float color, but not alpha, is encoded as sRGB."""
        if self._depth == 1:
            return np.unpackbits(~rows, axis=1, count=self.width) * 255
        if self._depth == 32:
            return np.nan_to_num(rows.view(">f4")).clip(0, 1) * 255 if is_alpha else encode_srgb(rows.view(">f4"))
        return rows.view(">u2") if self._depth == 16 else rows


def _read_integer(file: BytesIO, size: int) -> int:
    if len(field := file.read(size)) < size:
        raise OSError("truncated Photoshop data")
    return int.from_bytes(field)


def _iterate_resources(section: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the id and the payload of each block in the image resources `section`."""
    position = 0
    while position + 12 <= len(section):
        resource_id, name_size = struct.unpack_from(">4xHB", section, position)
        start = position + 12 + name_size // 2 * 2  # The name and the data are each padded to an even size.
        size = int.from_bytes(section[start - 4 : start])
        yield resource_id, section[start : start + size]
        position = start + size + size % 2


def _remove_white_matte(pixels: np.ndarray) -> None:
    """Undo in place the compositing on white that Photoshop applies to the merged image's color."""
    for top in range(0, len(pixels), BAND_ROWS):
        band = pixels[top : top + BAND_ROWS]
        inverted_color = (255 - band[..., :-1]) * (np.float32(255) / band[..., -1:].clip(1))
        band[..., :-1] = 255 - inverted_color.clip(0, 255).round()


Image.register_open(PLUGIN_ID, PhotoshopImageFile, lambda prefix: prefix.startswith(b"8BPS"))
