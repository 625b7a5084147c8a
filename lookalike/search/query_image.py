"""One interface for every kind of query image: a path, a URL, bytes, an image id, a PIL image or an array."""

import hashlib
import math
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Union

from lookalike.arguments import is_number, to_float, to_integer
from lookalike.backend import Backend
from lookalike.search.types import SearchOptions
from lookalike_core.box import Box
from lookalike_core.enums import SourceKind
from lookalike_core.errors import InvalidRequest, NotFound, UnreadableImage
from lookalike_core.limits import MAX_BYTES, TOO_MANY_BYTES
from lookalike_core.paths import encode_path
from lookalike_db.catalog import images
from lookalike_db.records import ImageRecord
from lookalike_services.image_reader import ImageReader, get_image_path
from lookalike_sources import SourceSpec, open_source
from lookalike_sources.locations import is_url
from lookalike_sources.resolver import make_absolute_location

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from PIL.Image import Image

    from lookalike_vision.image_types import DecodedImage

Example: TypeAlias = Union[str, os.PathLike[str], bytes, int, "Image", "NDArray"]
"""A path or URL, a file's bytes, an indexed image's id, a PIL image or an array."""


class QueryImage:
    """An example image of a query. It is decoded only on demand, because an indexed image has a stored vector."""

    def __init__(self, backend: Backend, collection_id: int, example: Example, crop: Box | None = None) -> None:
        self._backend = backend
        self.crop = crop
        self.label = "image"
        """Its name in results and error messages."""
        self.path: str | None = None
        """Its path or URL, in the form that the collection stores."""
        self.record: ImageRecord | None = None
        """The indexed image that supplies its bytes, if they were neither passed in nor read from `example` itself."""
        self.content_id: int | None = None
        """The content whose stored vector represents it. `VectorIndex.find_stored_vector` sets this."""
        self._data: bytes | None = None
        self._in_memory_image: Any = None
        if isinstance(example, str | os.PathLike):
            self.label = os.fspath(example)
            self._open_location(collection_id, normalize_location(example))
        elif isinstance(example, bytes | bytearray | memoryview):
            self._data = bytes(example)
        elif is_number(example):
            image_id = to_integer(example, "id")
            if not (record := self._attach_record(collection_id, id=image_id)):
                raise NotFound(f"The collection has no image with the id {image_id}.")
            self.label = get_image_path(record)
        elif hasattr(example, "getbands") or hasattr(example, "__array_interface__"):  # Imports neither PIL nor NumPy.
            self._in_memory_image = example
        else:
            raise InvalidRequest(
                f"A query is a path, bytes, an id, a PIL image or an array, not {type(example).__name__}."
            )

    @property
    def is_whole_file(self) -> bool:
        """True unless it is cropped, a PIL image or an array. Only a whole file can have a stored vector."""
        return not self.crop and self._in_memory_image is None

    @cached_property
    def data(self) -> bytes:
        """The bytes of its file. A PIL image or an array has none."""
        if self.record is None:
            assert self._data is not None
            return self._data
        return ImageReader(self._backend.engine, self._backend.roots).read_image(self.record)

    def compute_hash(self) -> bytes:
        """Return the SHA-256 digest of `data`, which identifies a content."""
        return hashlib.sha256(self.data).digest()

    def decode(self, max_size: int) -> "DecodedImage":
        """Decode the image, or only its `crop`, for use at a longer side of `max_size`."""
        from lookalike_vision.decoding import decode, decode_from_memory

        try:
            if self._in_memory_image is not None:
                return decode_from_memory(self._in_memory_image, max_size, self.crop)
            return decode(self.data, max_size, self.crop)
        except UnreadableImage as error:
            raise self._create_read_error(error) from error

    def _open_location(self, collection_id: int, location: bytes) -> None:
        """Read the local file `location`, or else set `record`. Download a URL only if it is not indexed."""
        path = os.fsdecode(location)
        self.path = encode_path(path)
        if is_url(location):
            if not self._attach_record(collection_id, path=path):
                self._download_file(location)
            return
        try:
            with Path(path).open("rb") as file:
                if os.fstat(file.fileno()).st_size > MAX_BYTES:
                    raise self._create_read_error(TOO_MANY_BYTES)
                self._data = file.read(MAX_BYTES)
        except OSError as error:  # An indexed image may be inside an archive, or on an unmounted drive.
            if not self._attach_record(collection_id, path=path):
                raise self._create_read_error(error.strerror) from error

    def _download_file(self, url: bytes) -> None:
        source = open_source(SourceSpec(SourceKind.FILE, url))
        try:
            for entry in source.scan_entries():
                self._data = source.read_entry(entry.key, entry.offset, entry.size)
        except UnreadableImage as error:
            raise self._create_read_error(error) from error
        if self._data is None:
            raise self._create_read_error("it is not an image")

    def _attach_record(self, collection_id: int, id: int | None = None, path: str | None = None) -> ImageRecord | None:
        """Set `record` to the indexed image with this `id` or `path`, and return it. Return None if there is none."""
        self.record = self._backend.run_lookup(images.find_indexed_image, collection_id, id=id, path=path)
        if self.record:
            self.path = self.record.path
        return self.record

    def _create_read_error(self, cause: object) -> UnreadableImage:
        return UnreadableImage(f"Can't read the query {self.label}: {cause}.")


def get_query_content_id(query_images: Sequence[QueryImage], options: SearchOptions) -> int | None:
    """Return the content whose stored vector is the query vector of `query_images` under `options`, if there is one."""
    return query_images[0].content_id if len(query_images) == 1 and not options.expand else None


def normalize_location(location: str | os.PathLike[str]) -> bytes:
    """Return the path or URL `location` in the absolute form that a collection stores."""
    text = os.fspath(location)
    return os.fsencode(text) if text.startswith("upload:") else make_absolute_location(text)


def parse_crop(crop: Sequence[int] | None) -> Box | None:
    """Validate `crop` (x, y, width, height), and round it to whole pixels."""
    if crop is None:
        return None
    values = [to_float(value, "crop") for value in crop]
    if len(values) != 4 or not all(map(math.isfinite, values)) or min(values[2:]) <= 0:
        raise InvalidRequest("A crop is four numbers, X,Y,W,H, with a width and a height above 0.")
    return Box(*map(round, values))
