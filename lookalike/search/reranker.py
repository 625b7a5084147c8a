"""Reranks a query's nearest contents by geometric verification of their original files.

Candidates are verified in rounds. Each confirmed candidate is added to the query, which selects the next round.
"""

import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial

from cachetools import LRUCache, cached

from lookalike.backend import Backend
from lookalike.content_reader import READ_ERRORS, IndexedContent, load_contents
from lookalike.search.query_image import QueryImage, get_query_content_id
from lookalike.search.results import Page, Verification
from lookalike.search.shortlist import Shortlist
from lookalike.search.types import EXPANSION_RESULT_COUNT, Hit, SearchOptions, Vector
from lookalike.search.vector_index import VectorIndex
from lookalike_core.errors import UnreadableImage
from lookalike_core.system_resources import get_cpu_count
from lookalike_db.index import search
from lookalike_services.image_reader import ImageReader, get_image_path
from lookalike_vision.decoding import decode
from lookalike_vision.verification.features import WORKING_SIZE, LocalFeatures, extract_local_features
from lookalike_vision.verification.pair_verification import (
    VerificationResult,
    has_few_keypoints,
    verify_pair,
    verify_transitive_match,
)
from lookalike_vision.verification.ransac import CHANCE_INLIERS

CANDIDATES_PER_ROUND = 12
EARLY_STOP_CANDIDATES = 24  # Verification stops this many candidates after the last round that confirmed one.
MAX_CANDIDATES = 60
# The vector of a small or textureless query is less informative, and its keypoints are cheaper to match.
MAX_CANDIDATES_WITH_FEW_KEYPOINTS = 144
MAX_MATCHED_QUERY_IMAGES = 8
MAX_INTERMEDIATE_IMAGES = 3  # Confirmed candidates that are matched in place of the query.
MAX_TRANSITIVE_CANDIDATES = 12  # The best unconfirmed candidates that are matched with the intermediate images.
# Subtracted from an unconfirmed candidate's ranking cost, which spans about 0 to 2, per inlier above the chance level.
BONUS_PER_INLIER = 0.04
FEATURE_CACHE_SIZE = 256  # About 80 MB.


def find_verified_hits(
    backend: Backend, index: VectorIndex, query_images: Sequence[QueryImage], vector: Vector, options: SearchOptions
) -> Page[Hit]:
    """Return the hits for `query_images`, whose query vector is `vector`: confirmed ones by strength, then the others.

    The list starts at rank 0 and has at least `options.end_rank` hits, if that many are within `options.max_distance`.
    Its notes say what could not be verified.
    """
    query_content_id = get_query_content_id(query_images, options)
    shortlist = Shortlist(index, vector, options, query_content_id)
    query_features, notes = _extract_query_features(backend, query_images)
    with ThreadPoolExecutor(get_cpu_count()) as executor:
        reranker = GeometricReranker(backend, query_features, shortlist, executor)
        reranker.verify_candidates()
        reranker.verify_transitive_matches()
    if options.expand:
        shortlist.expand_query(reranker.rank_candidates()[:EXPANSION_RESULT_COUNT])
    content_ids = sorted(reranker.rank_candidates(), key=lambda id: id != query_content_id)
    can_reject = not notes  # A query image that was not matched might have confirmed any candidate.
    hits = [hit for id in content_ids if options.is_in_range(hit := reranker.create_hit(id, can_reject))]
    if (missing_count := options.end_rank - len(hits)) > 0:
        for hit in index.find_nearest(vector, len(shortlist.hits) + missing_count, options, query_content_id):
            if hit.content_id not in shortlist.hits and options.is_in_range(hit):
                hits.append(hit._replace(verification=Verification.NOT_CHECKED))
    if paths := reranker.list_unreadable_paths():
        notes.append(
            f"Not checked: {len(paths):,} of the originals could not be read or changed after indexing, "
            f"such as {paths[0]}."
        )
    return Page(hits, notes)


class GeometricReranker:
    """Verifies the candidates of `shortlist` against `query_features` for one search, on the threads of `executor`."""

    def __init__(
        self, backend: Backend, query_features: list[LocalFeatures], shortlist: Shortlist, executor: Executor
    ) -> None:
        self._backend, self._query_features, self._shortlist = backend, query_features, shortlist
        self._reader, self._executor = ImageReader(backend.engine, backend.roots), executor
        # By content id: the candidates that were attempted, those that were readable, and those that aligned.
        self._contents: dict[int, IndexedContent] = {}
        self._features: dict[int, LocalFeatures] = {}
        self._results: dict[int, VerificationResult] = {}

    def verify_candidates(self) -> None:
        """Verify the best remaining candidates, round by round, until the limit or the early stop is reached."""
        if not self._query_features:
            return
        has_sparse_query = any(map(has_few_keypoints, self._query_features))
        limit = max_count = MAX_CANDIDATES_WITH_FEW_KEYPOINTS if has_sparse_query else MAX_CANDIDATES
        attempted_ids: set[int] = set()
        while len(attempted_ids) < limit:
            round_ids = [id for id in self._shortlist.rank_candidates() if id not in attempted_ids]
            if not (round_ids := round_ids[:CANDIDATES_PER_ROUND]):
                break
            attempted_ids.update(round_ids)
            contents = load_contents(self._backend, round_ids)
            self._contents |= contents
            if self._record_results(contents, self._executor.map(self._verify_content, contents.values())):
                limit = min(len(attempted_ids) + EARLY_STOP_CANDIDATES, max_count)

    def verify_transitive_matches(self) -> None:
        """Match the best unconfirmed candidates with confirmed ones that show the scene from another viewpoint.

        The weakest confirmed candidates are the intermediates, because their viewpoints differ most from the query's.
        """
        confirmed_ids = self._list_confirmed_ids()
        other_views = [self._results[id] for id in confirmed_ids if not self._results[id].is_copy]
        unconfirmed_ids = self.rank_candidates()[len(confirmed_ids) :]
        content_ids = [id for id in unconfirmed_ids if id in self._features][:MAX_TRANSITIVE_CANDIDATES]
        verify_content = partial(self._verify_through_intermediates, other_views[-MAX_INTERMEDIATE_IMAGES:])
        self._record_results(content_ids, self._executor.map(verify_content, content_ids))

    def rank_candidates(self) -> list[int]:
        """Return all content ids: the confirmed by strength, then the others by distance and inlier count."""
        confirmed_ids = self._list_confirmed_ids()
        bonuses = {
            id: BONUS_PER_INLIER * max(_get_adjusted_inlier_count(result) - CHANCE_INLIERS, 0)
            for id, result in self._results.items()
        }
        return confirmed_ids + [id for id in self._shortlist.rank_candidates(bonuses) if id not in confirmed_ids]

    def create_hit(self, content_id: int, can_reject: bool) -> Hit:
        """Return the hit of `content_id` with its outcome. Without `can_reject`, an unconfirmed one is NOT_CHECKED."""
        hit, result = self._shortlist.hits[content_id], self._results.get(content_id)
        if not result or not result.is_confirmed:
            is_rejected = can_reject and content_id in self._features
            return hit._replace(verification=Verification.REJECTED if is_rejected else Verification.NOT_CHECKED)
        content = self._contents[content_id]
        box = result.compute_box(content.width, content.height)
        return hit._replace(inliers=result.inlier_count, box=box, verification=Verification.CONFIRMED)

    def list_unreadable_paths(self) -> list[str]:
        """Return one path for each attempted candidate whose pixels could not be read."""
        unreadable_contents = [content for id, content in self._contents.items() if id not in self._features]
        return [get_image_path(content.images[0]) for content in unreadable_contents if content.images]

    def _list_confirmed_ids(self) -> list[int]:
        """Return the confirmed content ids: those at distance 0 first, then by decreasing strength."""
        content_ids = [id for id, result in self._results.items() if result.is_confirmed]
        hits = self._shortlist.hits
        return sorted(content_ids, key=lambda id: (hits[id].distance == 0, self._results[id].strength), reverse=True)

    def _record_results(self, content_ids: Iterable[int], results: Iterable[VerificationResult | None]) -> bool:
        """Store `results` by `content_ids`, add the confirmed contents to the query, and return whether any exist."""
        new_results = {id: result for id, result in zip(content_ids, results, strict=True) if result}
        self._results |= new_results
        confirmed_ids = [id for id, result in new_results.items() if result.is_confirmed]
        self._shortlist.expand_query(confirmed_ids)
        return bool(confirmed_ids)

    def _verify_content(self, content: IndexedContent) -> VerificationResult | None:
        """Return the strongest result of any query image against `content`."""
        if not (features := _load_features(content, self._reader)):
            return None
        self._features[content.id] = features
        results = (verify_pair(query, features) for query in self._query_features)
        return max(filter(None, results), key=lambda result: result.strength, default=None)

    def _verify_through_intermediates(
        self, intermediates: list[VerificationResult], content_id: int
    ) -> VerificationResult | None:
        """Return the result for `content_id` with the most inliers: the direct one, or one through `intermediates`."""
        results = [self._results.get(content_id)]
        results += [verify_transitive_match(result, self._features[content_id]) for result in intermediates]
        return max(filter(None, results), key=_get_adjusted_inlier_count, default=None)


def _get_adjusted_inlier_count(result: VerificationResult) -> int:
    """Return the inlier count of `result`, less one if it is transitive, so that a direct match is preferred."""
    return result.inlier_count - result.is_transitive


def _extract_query_features(backend: Backend, images: Sequence[QueryImage]) -> tuple[list[LocalFeatures], list[str]]:
    """Return the features of those `images` that can be matched, and a note on each of the others.

    An indexed image whose file is unreadable is not an error, because its stored vector can still be searched.
    """
    query_features, notes = [], []
    for image in images[:MAX_MATCHED_QUERY_IMAGES]:
        try:
            features = extract_local_features(image.decode(WORKING_SIZE).pixels)
        except READ_ERRORS as error:
            if image.record is None:
                raise
            notes.append(f"Not checked: the original of the query {image.label} could not be read. {error}")
            continue
        if _has_changed_since_indexing(backend, image):
            notes.append(f"Not checked: the original of the query {image.label} changed after indexing.")
        elif not len(features.descriptors):
            notes.append(f"Not checked: the query {image.label} has no keypoints to match.")
        else:
            query_features.append(features)
    if len(images) > MAX_MATCHED_QUERY_IMAGES:
        notes.append(f"Not checked: only the first {MAX_MATCHED_QUERY_IMAGES} of {len(images)} examples are matched.")
    return query_features, notes


def _has_changed_since_indexing(backend: Backend, image: QueryImage) -> bool:
    if image.record is None:
        return False
    assert image.record.content_id is not None  # A query image's record is always an indexed image.
    stored_hashes = backend.run_lookup(search.get_content_hashes, [image.record.content_id])
    return image.compute_hash() not in stored_hashes.values()


def _load_features(content: IndexedContent, reader: ImageReader) -> LocalFeatures | None:
    """Return the local features of `content`, or None if none of its files can be read and decoded.

    The file is read even if its features are cached, so that a result never depends on earlier searches.
    """
    if (data := content.read_bytes(reader)) is None:
        return None
    try:
        return _extract_cached_features(content.hash, data)
    except UnreadableImage:
        return None


@cached(LRUCache(FEATURE_CACHE_SIZE), key=lambda content_hash, data: content_hash, lock=threading.Lock())
def _extract_cached_features(content_hash: bytes, data: bytes) -> LocalFeatures:
    return extract_local_features(decode(data, WORKING_SIZE).pixels)
