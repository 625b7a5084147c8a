"""Comparison of two image files: whether they are copies, and which of them the other derives from.

A file is redundant if its source has all its frames, its whole extent, its alpha, its color and its metadata, predicts
every pixel up to noise, and has no compression loss that the file lacks. An advantage is a noun phrase for something
that the source has and the copy lacks, such as "color".
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from lookalike_vision.duplicates.alignment import find_mapping
from lookalike_vision.duplicates.frame_pairs import FramePair, flatten_like
from lookalike_vision.duplicates.headers import Header, read_header
from lookalike_vision.duplicates.rasters import PREVIEW_SIZE, Raster, read_frames
from lookalike_vision.duplicates.resampling import Mapping

MIN_IMAGE_SIZE = 24  # A smaller image could be a thumbnail of anything.
MIN_OVERLAP, MIN_REPUBLISHED_OVERLAP = 0.6, 0.4  # Fractions of each image's area.


@dataclass(frozen=True)
class ImageFile:
    """The header and preview of a file, which are cached between comparisons and take about a megabyte."""

    read: Callable[[], bytes]
    header: Header
    preview: Raster
    """The first frame, downscaled to PREVIEW_SIZE."""
    is_raw: bool = False

    @classmethod
    def open(cls, read: Callable[[], bytes], is_raw: bool = False) -> Self:
        """`read` returns the file's bytes, here and again for each comparison at full resolution."""
        data = read()
        header = Header(has_uncompared_data=True) if is_raw else read_header(data)
        frame = next(read_frames(data, 1, PREVIEW_SIZE)).downscale(PREVIEW_SIZE)
        return cls(read, header, frame, is_raw)


class Comparison(NamedTuple):
    is_similar: bool
    """Whether the files match at a low resolution."""
    best_indices: tuple[int, ...] = ()
    """The index, 0 or 1, of the source file. Both for equivalent files, and neither if they are not copies."""
    advantages: tuple[str, ...] = ()
    """The advantages of the source file over the other."""


class RepublishedMatch(NamedTuple):
    is_similar: bool
    is_republished: bool = False


UNRELATED = Comparison(is_similar=False)


def compare_files(first: ImageFile, second: ImageFile) -> Comparison:
    """Return which of `first` and `second` can replace the other, if any.

    Raises UnreadableImage if either file cannot be decoded in full.
    """
    files = FilePair(first, second)
    if not files.mapping:
        return UNRELATED
    advantages = {
        index: new_advantages for index in (0, 1) if (new_advantages := files.list_header_advantages(index)) is not None
    }
    preference = 0.0
    for frames in files.read_frame_pairs() if advantages else ():
        for index in list(advantages):
            if (new_advantages := frames.list_advantages(index)) is None:
                del advantages[index]
            else:
                advantages[index] += new_advantages
        if not advantages:
            break
        fidelity = frames.compare_fidelity()
        preference += fidelity.preference
        for index in sorted(advantages):
            if not fidelity.allows(index, has_other_advantage=bool(advantages[index])) or not frames.predicts(index):
                del advantages[index]
            elif fidelity.favors(index):
                advantages[index] += [fidelity.advantage]
        if not advantages:
            break
    if len(advantages) == 2 and preference:
        del advantages[int(preference > 0)]
    best_advantages = tuple(dict.fromkeys(*advantages.values())) if len(advantages) == 1 else ()
    return Comparison(True, tuple(advantages), best_advantages)


def list_advantages(source: ImageFile, copy: ImageFile) -> tuple[str, ...] | None:
    """Return the advantages of `source` over `copy`, or None if `copy` has anything that `source` lacks.

    The direction of derivation is assumed, not tested.
    """
    files = FilePair(source, copy)
    if not files.mapping or (advantages := files.list_header_advantages(0)) is None:
        return None
    for frames in files.read_frame_pairs():
        if (new_advantages := frames.list_advantages(0)) is None or not frames.predicts(0):
            return None
        advantages += new_advantages
    return tuple(dict.fromkeys(advantages))


def match_republished(first: ImageFile, second: ImageFile) -> RepublishedMatch:
    """Return whether `first` and `second` derive from one image, even if each has something the other lacks."""
    files = FilePair(first, second, MIN_REPUBLISHED_OVERLAP)
    if not files.mapping:
        return RepublishedMatch(is_similar=False)
    return RepublishedMatch(True, all(frames.agree_in_overlap() for frames in files.read_frame_pairs()))


@dataclass(frozen=True)
class FilePair:
    """Two files and their alignment, which must cover the fraction `min_overlap` of each."""

    first: ImageFile
    second: ImageFile
    min_overlap: float = MIN_OVERLAP

    @cached_property
    def mapping(self) -> Mapping | None:
        """The position of `second` in `first`, or None if they do not match. Swapping the files only inverts it."""
        previews = self.first.preview, self.second.preview
        shorter, longer = sorted(max(preview.size) for preview in previews)
        if self.first.header.frame_count != self.second.header.frame_count or shorter < min(MIN_IMAGE_SIZE, longer / 2):
            return None
        first, second = flatten_like(*previews), flatten_like(*previews[::-1])
        if (np.prod(second.size), second.gray.sum()) <= (np.prod(first.size), first.gray.sum()):
            return find_mapping(second, first, self.min_overlap)
        mapping = find_mapping(first, second, self.min_overlap)
        return mapping and mapping.invert()

    def list_header_advantages(self, index: int) -> list[str] | None:
        """Return the header advantages of file `index` (0 or 1), or None if the other has anything that it lacks."""
        source, copy = (self.second, self.first) if index else (self.first, self.second)
        if source.is_raw or copy.header.has_uncompared_data or not copy.header.metadata <= source.header.metadata:
            return None
        kinds = sorted({item.kind for item in source.header.metadata - copy.header.metadata})
        return ["a greater bit depth or layers"] * source.header.has_uncompared_data + kinds

    def read_frame_pairs(self) -> Iterator[FramePair]:
        """Yield the corresponding frames of both files at full resolution. `mapping` must not be None."""
        assert self.mapping
        headers = self.first.header, self.second.header
        frames = (read_frames(file.read(), file.header.frame_count) for file in (self.first, self.second))
        for first, second in zip(*frames, strict=True):
            yield FramePair((first, second), headers, self.mapping)
