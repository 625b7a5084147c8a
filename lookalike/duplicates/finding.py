"""The duplicate scan: candidate search in the index, pixel comparison, grouping, and verification of the files."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

from lookalike.backend import Backend
from lookalike.content_reader import load_contents
from lookalike.duplicates.candidates import CandidateSearch
from lookalike.duplicates.comparer import ContentComparer, Pair
from lookalike.duplicates.completeness import describe_unreadable, find_stale_paths, list_index_problems
from lookalike.duplicates.grouping import Grouper
from lookalike.duplicates.groups import DuplicateReport, IncompleteCheck
from lookalike.duplicates.listing import Match, build_report
from lookalike.duplicates.partition import DisjointSet
from lookalike.search.searcher import Searcher, retry_on_model_change
from lookalike_core.errors import InvalidRequest
from lookalike_core.system_resources import get_cpu_count
from lookalike_db.catalog import collections, duplicate_candidates
from lookalike_db.index import vector_tables
from lookalike_vision.duplicates.comparison import match_republished

MAX_SIMILAR_NEIGHBORS = 24  # Pages of one template are all similar, and each pair takes a full comparison.
MAX_CACHED_UNRELATED_PAIRS = 10_000  # The cache saves a comparison, since both contents of a pair propose it.

OnProgress = Callable[[int, int, int], None]
"""Called with the number of processed contents, their total, and the number of unreadable files."""
SearchFunction = Callable[[Callable[[list[Pair]], None], Callable[[int, Sequence[int]], bool]], None]
"""Runs the candidate search with the two callbacks of `CandidateSearch.propose_pairs`."""


def find_duplicates(
    backend: Backend, name: str, against: str | None, on_progress: OnProgress | None = None
) -> DuplicateReport:
    """Return the report of `scan_for_duplicates`. With `against`, raise IncompleteCheck if it lists problems."""
    report = scan_for_duplicates(backend, name, against, on_progress)
    if against is not None and report.problems:
        raise IncompleteCheck(report)
    return report


def scan_for_duplicates(
    backend: Backend, name: str, against: str | None, on_progress: OnProgress | None = None
) -> DuplicateReport:
    """Return the groups of copies in the collection `name`, or the images that it shares with `against`."""
    if against is None:
        return retry_on_model_change(backend, name, lambda searcher: _scan_collections({name: searcher}, on_progress))
    collections.validate_collection_name(against)
    if against == name:
        raise InvalidRequest(f"against={against!r} is the scanned collection. To search within it, omit `against`.")

    def scan_both(searcher: Searcher) -> DuplicateReport:
        return retry_on_model_change(
            backend,
            against,
            lambda other_searcher: _scan_collections({name: searcher, against: other_searcher}, on_progress),
        )

    return retry_on_model_change(backend, name, scan_both)


def _scan_collections(searchers: dict[str, Searcher], on_progress: OnProgress | None) -> DuplicateReport:
    """Scan the one or two collections in `searchers`, by name. The smaller is searched for in the larger."""
    backend = next(iter(searchers.values())).backend
    problems = _list_index_problems(searchers)
    with backend.transaction() as db:
        vector_counts = {searcher: vector_tables.count_vectors(db, searcher.model) for searcher in searchers.values()}
    searchers_by_size = sorted(vector_counts, key=lambda searcher: (vector_counts[searcher], searcher.model.id))
    source, target = searchers_by_size[0], searchers_by_size[-1]
    collection_names = {searcher.model.collection_id: name for name, searcher in searchers.items()}
    with ThreadPoolExecutor(get_cpu_count()) as pool:
        comparer = ContentComparer(backend, pool)

        def search_candidates(
            add_pairs: Callable[[list[Pair]], None], needs_more_neighbors: Callable[[int, Sequence[int]], bool]
        ) -> None:
            for done_count in CandidateSearch(source, target, comparer).propose_pairs(add_pairs, needs_more_neighbors):
                if on_progress:
                    on_progress(done_count, max(vector_counts[source], done_count), len(comparer.unreadable_paths))

        if source is target:
            matches = _match_within(comparer, search_candidates, source.model.collection_id)
        else:
            matches = _match_between(comparer, search_candidates, *collection_names)
            comparer.unreadable_paths.update(*map(find_stale_paths, searchers_by_size))
        report = build_report(comparer, matches, collection_names)
        comparer.open_file.cache_clear()  # Releases the previews now: the cache and `comparer` form a cycle.
    report.problems = list(dict.fromkeys(problems + _list_index_problems(searchers)))  # A job may have begun meanwhile.
    if comparer.unreadable_paths:
        report.problems.append(describe_unreadable(sorted(comparer.unreadable_paths)))
        if on_progress:
            on_progress(vector_counts[source], vector_counts[source], len(comparer.unreadable_paths))
    return report


def _list_index_problems(searchers: dict[str, Searcher]) -> list[str]:
    return [problem for name, searcher in searchers.items() for problem in list_index_problems(name, searcher)]


def _match_within(comparer: ContentComparer, search_candidates: SearchFunction, collection_id: int) -> list[Match]:
    """Return the sets of copies in `collection_id`, and each other content that has several paths."""
    grouper = _create_grouper(comparer)
    unrelated_pairs: set[Pair] = set()

    def add_pairs(pairs: Iterable[Pair]) -> None:
        if len(unrelated_pairs) > MAX_CACHED_UNRELATED_PAIRS:
            unrelated_pairs.clear()
        grouper.add_pairs(pairs, unrelated_pairs)

    search_candidates(add_pairs, partial(_needs_more_neighbors, grouper.copies, grouper.similar))
    copy_sets = grouper.build_sets()
    with comparer.backend.transaction() as db:
        repeated_ids = set(duplicate_candidates.list_repeated_contents(db, collection_id)).difference(
            *(copy_set.content_ids for copy_set in copy_sets)
        )
    return [*copy_sets, *(([content_id], ()) for content_id in sorted(repeated_ids))]


def _match_between(comparer: ContentComparer, search_candidates: SearchFunction, *collection_ids: int) -> list[Match]:
    """Return the connected sets of contents that show the same image in the two `collection_ids`."""
    matched, similar = DisjointSet(), DisjointSet()
    with comparer.backend.transaction() as db:
        identical_ids = dict(duplicate_candidates.list_shared_contents(db, *collection_ids))
    for pair in identical_ids.items():
        matched.merge_sets(*pair)

    def add_pairs(pairs: Iterable[Pair]) -> None:
        unmatched_pairs = dict.fromkeys(pair for pair in pairs if not matched.is_same_set(*pair))
        for pair, match in comparer.compare_pairs(match_republished, unmatched_pairs).items():
            if match and match.is_similar:
                similar.merge_sets(*pair)
            if match and match.is_republished:
                matched.merge_sets(*pair)

    search_candidates(add_pairs, partial(_needs_more_neighbors, matched, similar))
    return [_rank_match(comparer, sorted(ids), identical_ids) for ids in matched.list_sets()]


def _rank_match(comparer: ContentComparer, content_ids: list[int], identical_ids: dict[int, int]) -> Match:
    """Return `content_ids` with the best first, and its advantages (see `CopySet`) if all the others derive from it.

    `identical_ids` maps a content id of one collection to the id of the same bytes in the other.
    """
    alias_ids = [identical_ids[content_id] for content_id in content_ids if content_id in identical_ids]
    distinct_ids = [content_id for content_id in content_ids if content_id not in alias_ids]
    if len(distinct_ids) == 1:
        return content_ids, ()
    grouper = _create_grouper(comparer)
    grouper.add_pairs(product(distinct_ids, distinct_ids[:MAX_SIMILAR_NEIGHBORS]))
    derived_ids: set[int] = set()
    for ids, advantages in grouper.build_sets():
        if len(ids) == len(distinct_ids):
            return ids + alias_ids, advantages
        derived_ids.update(ids[1:])
    # The likeliest original is the largest of the contents that derive from no other.
    contents = load_contents(comparer.backend, distinct_ids).values()
    ranked = sorted(contents, key=lambda content: (content.id in derived_ids, -content.width * content.height))
    return [content.id for content in ranked] + alias_ids, None


def _needs_more_neighbors(
    matched: DisjointSet, similar: DisjointSet, content_id: int, neighbors: Sequence[int]
) -> bool:
    """Return whether more copies of `content_id` may lie beyond the last of its `neighbors`.

    They may if that neighbor is in the same `matched` set or, below MAX_SIMILAR_NEIGHBORS, the same `similar` set.
    """
    is_last_similar = len(neighbors) < MAX_SIMILAR_NEIGHBORS and similar.is_same_set(content_id, neighbors[-1])
    return is_last_similar or matched.is_same_set(content_id, neighbors[-1])


def _create_grouper(comparer: ContentComparer) -> Grouper:
    return Grouper(
        comparer.compare_pairs,
        lambda ids: comparer.backend.run_lookup(duplicate_candidates.get_modification_times, ids),
    )
