"""Pixel comparison of indexed contents, on a thread pool and within a memory budget."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import chain
from typing import TypeVar

from lookalike.backend import Backend
from lookalike.content_reader import IndexedContent, load_contents
from lookalike_core.errors import UnreadableImage
from lookalike_services.image_reader import ImageReader, get_image_path
from lookalike_vision.duplicates.comparison import ImageFile

PREVIEW_CACHE_SIZE = 192
PIXEL_BUDGET = 200_000_000  # The total for all files that are open at full size. A larger pair is compared alone.

Pair = tuple[int, int]
"""Two content ids."""
Outcome = TypeVar("Outcome")


class ContentComparer:
    """Applies comparison functions to the files of contents, and collects `unreadable_paths`."""

    def __init__(self, backend: Backend, pool: ThreadPoolExecutor) -> None:
        self.backend, self.pool, self.image_reader = backend, pool, ImageReader(backend.engine, backend.roots)
        self.unreadable_paths: set[str] = set()
        self.open_file = lru_cache(PREVIEW_CACHE_SIZE)(self._open_file)
        self._reserved_pixels = 0
        self._budget_condition = threading.Condition()

    def compare_pairs(
        self, compare: Callable[[ImageFile, ImageFile], Outcome], pairs: Iterable[Pair]
    ) -> dict[Pair, Outcome | None]:
        """Return the result of `compare` for each of `pairs`, or None if a content is deleted or unreadable."""
        pairs = list(pairs)
        contents = load_contents(self.backend, set(chain(*pairs))) if pairs else {}
        outcomes = self.pool.map(lambda pair: self._compare_contents(compare, *map(contents.get, pair)), pairs)
        return dict(zip(pairs, outcomes, strict=True))

    def record_unreadable(self, content: IndexedContent) -> None:
        self.unreadable_paths.update(map(get_image_path, content.images))

    def _compare_contents(
        self,
        compare: Callable[[ImageFile, ImageFile], Outcome],
        first: IndexedContent | None,
        second: IndexedContent | None,
    ) -> Outcome | None:
        if not first or not second:
            return None
        with self._reserve_pixels(first.width * first.height + second.width * second.height):
            first_file, second_file = self.open_file(first), self.open_file(second)
            try:
                return compare(first_file, second_file) if first_file and second_file else None
            except UnreadableImage:  # A later frame is damaged, or a file changed after its preview was read.
                self.record_unreadable(first)
                self.record_unreadable(second)
                return None

    def _open_file(self, content: IndexedContent) -> ImageFile | None:
        try:
            return ImageFile.open(partial(self._read_bytes, content), is_raw=content.format == "RAW")
        except UnreadableImage:
            self.record_unreadable(content)
            return None

    def _read_bytes(self, content: IndexedContent) -> bytes:
        if data := content.read_bytes(self.image_reader):
            return data
        raise UnreadableImage("all files of the content are missing, unreadable or modified")

    @contextmanager
    def _reserve_pixels(self, pixel_count: int) -> Iterator[None]:
        """Block until `pixel_count` pixels of PIXEL_BUDGET are available, and reserve them until exit."""
        pixel_count = min(pixel_count, PIXEL_BUDGET)
        with self._budget_condition:
            self._budget_condition.wait_for(lambda: self._reserved_pixels + pixel_count <= PIXEL_BUDGET)
            self._reserved_pixels += pixel_count
        try:
            yield
        finally:
            with self._budget_condition:
                self._reserved_pixels -= pixel_count
                self._budget_condition.notify_all()
