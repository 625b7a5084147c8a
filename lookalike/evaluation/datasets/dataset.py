"""A labeled dataset: images, queries, and the images that are relevant to each query."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

from lookalike_core.box import Box
from lookalike_core.errors import InvalidRequest

HOLD_OUT_INTERVAL = 4  # Holds out one of the four photos of each UKBench object.
MAX_NOTE_EXAMPLES = 3


class View(NamedTuple):
    """The input of one vector: a whole image, or the region `box` of it."""

    path: str
    box: Box | None = None


@dataclass(frozen=True)
class Query:
    """A query image, optionally cropped to `box`, with the paths of the images that it should retrieve."""

    path: str
    relevant: frozenset[str]
    ignored: frozenset[str] = frozenset()
    """Paths that are removed from the ranking even if relevant, so that a group's queries can share `relevant`."""
    box: Box | None = None

    @property
    def view(self) -> View:
        return View(self.path, self.box)


class GroundTruth(NamedTuple):
    """The labels that a protocol (the layout of a dataset, such as `holidays`) reads from the dataset's files."""

    queries: Sequence[Query]
    missing_names: Sequence[str] = ()
    """The names in the labels that match no image file."""


@dataclass(frozen=True)
class Dataset:
    """An immutable set of images and queries, identified by absolute paths. A query need not be among `images`."""

    protocol: str
    location: str
    images: tuple[str, ...]
    queries: tuple[Query, ...]
    notes: tuple[str, ...] = ()
    """Messages that tell the user which images and queries were excluded, and why."""

    @cached_property
    def views(self) -> list[View]:
        """Every view that needs a vector: first `images`, then the queries that are cropped or not among them."""
        return list(dict.fromkeys([*map(View, self.images), *(query.view for query in self.queries)]))

    def restrict_images(self, paths: Iterable[str]) -> "Dataset":
        """Return a copy whose images are `paths`, without the queries that then have no relevant image."""
        images = tuple(sorted(set(paths)))
        intersect = cache(frozenset(images).intersection)
        queries = tuple(
            replace(query, relevant=intersect(query.relevant), ignored=intersect(query.ignored))
            for query in self.queries
        )
        unanswerable = [query for query in queries if query.relevant <= query.ignored]
        return replace(self, images=images, queries=queries).drop_queries(unanswerable, "they have no relevant image")

    def drop_queries(self, queries: Sequence[Query], reason: str) -> "Dataset":
        """Return a copy without `queries`, with a note that gives `reason`. Raise InvalidRequest if none remains."""
        dropped = set(queries)
        dataset = replace(self, queries=tuple(query for query in self.queries if query not in dropped))
        dataset = dataset.add_note(f"Queries left out because {reason}", [query.path for query in queries])
        if not dataset.queries:
            raise InvalidRequest(
                " ".join([f"{self.location} has no {self.protocol} query to score.", *dataset.notes])
                + " docs/evaluation.md shows what each protocol expects."
            )
        return dataset

    def add_note(self, description: str, names: Sequence[str]) -> "Dataset":
        """Return a copy with the note "`description`: count (first `names`)", or `self` if `names` is empty."""
        if not names:
            return self
        examples = ", ".join(names[:MAX_NOTE_EXAMPLES]) + (", ..." if len(names) > MAX_NOTE_EXAMPLES else "")
        return replace(self, notes=(*self.notes, f"{description}: {len(names):,} ({examples})."))

    def remove_crops(self) -> "Dataset":
        """Return a copy in which every query is its whole image."""
        cropped_paths = [query.path for query in self.queries if query.box]
        dataset = replace(self, queries=tuple(replace(query, box=None) for query in self.queries))
        return dataset.add_note("Queries used without their crop", cropped_paths)

    def held_out(self) -> "Dataset":
        """Return a copy whose images exclude the queries.

        A group is a query and its relevant images. If all members of a group are queries, every fourth remains a
        query, and the others remain images.
        """
        are_all_queries = cache(frozenset(query.path for query in self.queries).issuperset)
        query_counts: Counter[frozenset[str]] = Counter()
        queries = []
        for query in self.queries:
            group = query.relevant if query.path in query.relevant else query.relevant | {query.path}
            if not are_all_queries(group) or query_counts[group] % HOLD_OUT_INTERVAL == 0:
                queries.append(query)
            query_counts[group] += 1
        images = set(self.images) - {query.path for query in queries}
        return replace(self, queries=tuple(queries)).restrict_images(images)

    def sampled(self, count: int) -> "Dataset":
        """Return a copy with a deterministic random sample of at most `count` queries."""
        if count < 1:
            raise InvalidRequest(f"The number of queries must be 1 or more, not {count}.")
        indices = random.Random(0).sample(range(len(self.queries)), min(count, len(self.queries)))
        return replace(self, queries=tuple(self.queries[index] for index in sorted(indices)))


def create_mutual_queries(groups: Iterable[Iterable[str]]) -> list[Query]:
    """Return a query for each path in `groups`, to which the other paths of its group are relevant."""
    return [Query(path, group, frozenset([path])) for group in map(frozenset, groups) for path in sorted(group)]
