"""Grouping of contents from pairwise comparisons, into sets whose members all derive from one best content."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, combinations
from typing import NamedTuple, Protocol, TypeVar

from lookalike.duplicates.partition import DisjointSet
from lookalike_vision.duplicates.comparison import UNRELATED, Comparison, ImageFile, compare_files, list_advantages

MAX_EXHAUSTIVE_SET_SIZE = 8  # Among up to this many similar contents, every pair is compared.

Pair = tuple[int, int]
"""Two content ids."""
Outcome = TypeVar("Outcome")


class PairComparer(Protocol):
    def __call__(
        self, compare: Callable[[ImageFile, ImageFile], Outcome], pairs: Iterable[Pair], /
    ) -> Mapping[Pair, Outcome | None]: ...


class CopySet(NamedTuple):
    content_ids: list[int]
    """The best content, which the others derive from, comes first."""
    advantages: tuple[str, ...] = ()
    """What the best content has and at least one other lacks, as noun phrases."""


class Grouper:
    """Builds sets of copies from candidate pairs.

    The root of each set in `copies` is its best content. Two sets merge only if their roots are copies, so that a
    thumbnail cannot link two pages that differ in one word. `similar` connects contents that match at a low resolution.
    """

    def __init__(
        self, compare_pairs: PairComparer, get_modification_times: Callable[[Sequence[int]], Mapping[int, float]]
    ) -> None:
        """`get_modification_times` maps content ids to timestamps: of two equivalent contents, the older is best."""
        self.copies, self.similar = DisjointSet(), DisjointSet()
        self._compare_pairs, self._get_modification_times = compare_pairs, get_modification_times
        # Holds only similar pairs, so its size is proportional to the report's.
        self._comparisons: dict[Pair, Comparison] = {}

    def add_pairs(self, pairs: Iterable[Pair], unrelated_pairs: set[Pair] | None = None) -> None:
        """Compare the roots of each of `pairs`, and merge the sets of those that are copies.

        Pairs in `unrelated_pairs` are skipped, and newly rejected pairs are added to it. Each set takes part in one
        comparison per batch, which makes the result independent of thread scheduling.
        """
        pairs, unrelated_pairs = list(pairs), set() if unrelated_pairs is None else unrelated_pairs
        compared_pairs: set[Pair] = set()
        while batch := list(
            _select_disjoint(pair for pair in self._get_root_pairs(pairs) if pair not in compared_pairs)
        ):
            compared_pairs.update(batch)
            for pair, comparison in self._compare_with_cache(batch, unrelated_pairs).items():
                if best_ids := [pair[index] for index in comparison.best_indices]:
                    best_id = self._choose_oldest(best_ids)
                    other_id = pair[1] if pair[0] == best_id else pair[0]
                    self.copies.merge_sets(best_id, other_id)

    def build_sets(self) -> list[CopySet]:
        """Return the sets of copies. Each member is checked against its root, since tolerances accumulate."""
        pairs = list(self._comparisons)
        for content_ids in self.similar.list_sets():
            pairs += combinations(sorted(content_ids), 2) if len(content_ids) <= MAX_EXHAUSTIVE_SET_SIZE else ()
        self.add_pairs(pairs)
        self._merge_through_members(pairs)
        sets = []
        for content_ids in self.copies.list_sets():
            best_id = self.copies.find_root(content_ids[0])
            advantages = self._list_advantages(best_id, sorted(set(content_ids) - {best_id}))
            accepted = {
                content_id: member_advantages
                for content_id, member_advantages in advantages.items()
                if member_advantages is not None
            }
            sets.append(CopySet([best_id, *accepted], tuple(dict.fromkeys(chain(*accepted.values())))))
            if len(rejected := advantages.keys() - accepted.keys()) > 1:
                remainder_grouper = Grouper(self._compare_pairs, self._get_modification_times)
                remainder_grouper.add_pairs(pair for pair in pairs if rejected.issuperset(pair))
                sets += remainder_grouper.build_sets()
        return [copy_set for copy_set in sets if len(copy_set.content_ids) > 1]

    def _merge_through_members(self, pairs: Sequence[Pair]) -> None:
        """Merge a root into another set if one of `pairs` shows that it derives from a non-root member of that set.

        The direction of a single edit is easier to determine than that of several.
        """
        for first, second in pairs:
            for member_id, other_id in [(first, second), (second, first)]:
                is_other_root = self.copies.find_root(other_id) == other_id
                if is_other_root and self.copies.find_root(member_id) not in (member_id, other_id):
                    pair = min(member_id, other_id), max(member_id, other_id)
                    if self._compare_with_cache([pair], set())[pair].best_indices == (pair.index(member_id),):
                        self.copies.merge_sets(member_id, other_id)

    def _list_advantages(self, best_id: int, member_ids: Sequence[int]) -> dict[int, tuple[str, ...] | None]:
        """Return the advantages of `best_id` over each of `member_ids`, or None if a member is not its copy."""
        advantages: dict[int, tuple[str, ...] | None] = {}
        for content_id in member_ids:
            comparison = self._comparisons.get((min(best_id, content_id), max(best_id, content_id)), UNRELATED)
            best_index = int(best_id > content_id)  # The ids of a cached pair are sorted.
            if best_index in comparison.best_indices:
                advantages[content_id] = comparison.advantages
        indirect = self._compare_pairs(
            list_advantages, [(best_id, content_id) for content_id in member_ids if content_id not in advantages]
        )
        return advantages | {content_id: member_advantages for (_, content_id), member_advantages in indirect.items()}

    def _compare_with_cache(self, pairs: Sequence[Pair], unrelated_pairs: set[Pair]) -> dict[Pair, Comparison]:
        uncached_pairs = [pair for pair in pairs if pair not in self._comparisons and pair not in unrelated_pairs]
        for pair, comparison in self._compare_pairs(compare_files, uncached_pairs).items():
            if comparison and comparison.is_similar:
                self._comparisons[pair] = comparison
                self.similar.merge_sets(*pair)
            else:
                unrelated_pairs.add(pair)
        return {pair: self._comparisons.get(pair, UNRELATED) for pair in pairs}

    def _choose_oldest(self, content_ids: Sequence[int]) -> int:
        times = self._get_modification_times(content_ids) if len(content_ids) > 1 else {}
        return min(content_ids, key=lambda content_id: (times.get(content_id, float("inf")), content_id))

    def _get_root_pairs(self, pairs: Iterable[Pair]) -> list[Pair]:
        root_pairs = (sorted(map(self.copies.find_root, pair)) for pair in pairs)
        return list(dict.fromkeys((first, second) for first, second in root_pairs if first != second))


def _select_disjoint(pairs: Iterable[Pair]) -> Iterator[Pair]:
    """Yield a greedy selection of `pairs` in which no id occurs twice."""
    used_ids: set[int] = set()
    for pair in pairs:
        if used_ids.isdisjoint(pair):
            used_ids.update(pair)
            yield pair
