"""Ranking and the accuracy measures, against values computed by hand and a reference implementation.

`ns` is the N-S score of UKBench: the number of relevant images among the first four results.
"""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lookalike.evaluation import Dataset, Query, score_vectors
from lookalike.evaluation.metrics import ranking
from lookalike.evaluation.metrics.ranking import RankingEvaluator
from lookalike_core.box import Box
from lookalike_core.errors import InvalidRequest
from tests.unit.seeding import use_fixed_examples

LETTERS = tuple("abcdef")
VECTORS = np.arange(6.0)[:, None] ** 2  # One-dimensional. The query "a" ranks LETTERS alphabetically.


def create_query(path, relevant, ignored="", box=None):
    return Query(path, frozenset(relevant), frozenset(ignored), box)


def create_dataset(*queries, protocol="table", images=LETTERS):
    return Dataset(protocol, "here", images, queries)


@pytest.mark.parametrize(
    ("relevant", "ignored", "expected"),
    [
        ("bc", "a", 1),
        ("c", "a", (0 + 1 / 2) / 2),
        ("bd", "a", (1 + (1 / 2 + 2 / 3) / 2) / 2),
        ("bd", "ac", 1),
        ("ef", "a", ((0 + 1 / 4) / 2 + (1 / 4 + 2 / 5) / 2) / 2),
        ("ac", "", (1 + (1 / 2 + 2 / 3) / 2) / 2),
        ("abc", "ab", 1),
    ],
)
def test_average_precision_matches_hand_computed_value(relevant, ignored, expected):
    assert RankingEvaluator(create_dataset(create_query("a", relevant, ignored))).score_vectors(
        VECTORS
    ).map == pytest.approx(expected)


def test_precision_recall_and_ns_match_hand_computed_values():
    # With relevant images in upper case, the query "a" ranks A B c D e F, and the query "f" ranks F e d C B A.
    scores = RankingEvaluator(
        create_dataset(create_query("a", "abdf"), create_query("f", "abcf"), protocol="ukbench")
    ).score_vectors(VECTORS)
    measures = scores.to_json([1, 4, 10])
    assert measures["ns"] == (3 + 2) / 2
    assert measures["precision"] == pytest.approx({"1": 1, "4": (3 / 4 + 2 / 4) / 2, "10": 0.4})
    assert measures["recall"] == pytest.approx({"1": 1 / 4, "4": (3 / 4 + 2 / 4) / 2, "10": 1})
    assert [LETTERS[outcome.last_relevant_index] for outcome in scores.outcomes] == ["f", "a"]


def test_ns_is_omitted_for_other_protocols():
    assert "ns" not in RankingEvaluator(create_dataset(create_query("a", "b"))).score_vectors(VECTORS).to_json()


def test_held_out_query_counts_as_hit_in_ns():
    held_out = create_dataset(*(create_query(letter, "abcf") for letter in "abcf"), protocol="ukbench").held_out()
    assert (held_out.images, len(held_out.queries)) == (tuple("bcdef"), 1)
    assert score_vectors(held_out, LETTERS, VECTORS).ns == 1 + 2


def test_ties_rank_query_first_and_then_by_path():
    vectors = np.random.default_rng(0).standard_normal((6, 300))
    vectors[[1, 5]] = vectors[3]
    (order,) = RankingEvaluator(create_dataset(create_query("d", "a"))).rank_images(vectors)
    assert order[:3].tolist() == [3, 1, 5]


@use_fixed_examples(example_count=40)
@given(st.integers(0, 2**32), st.integers(3, 25), st.integers(1, 60))
def test_scores_match_reference_implementation(seed, image_count, chunk_size):
    rng = np.random.default_rng(seed)
    names = [f"{index:02}" for index in range(image_count)]
    vectors = rng.integers(-3, 4, (image_count, 3))  # Small integers give exact distances and many ties.
    queries = [create_query(name, rng.choice(names, 3), rng.choice(names, 1)) for name in names]
    queries = [query for query in queries if query.relevant - query.ignored] or [create_query("00", ["01"])]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranking, "MAX_CHUNK_DISTANCES", chunk_size)
        scores = RankingEvaluator(create_dataset(*queries, images=tuple(names))).score_vectors(vectors)

    for query, outcome in zip(queries, scores.outcomes, strict=True):
        distances = ((vectors - vectors[int(query.path)]) ** 2).sum(1)
        order = sorted(set(names) - query.ignored, key=lambda name: (distances[int(name)], name != query.path, name))
        hit_counts = np.cumsum([name in query.relevant for name in order])
        precision, recall = hit_counts / np.arange(1, len(order) + 1), hit_counts / hit_counts[-1]
        assert outcome.average_precision == pytest.approx(np.trapezoid([1, *precision], [0, *recall]))
        assert outcome.count_hits(2) == hit_counts[1]


def test_vectors_are_matched_by_name_and_unknown_names_are_distractors():
    paths = ("/set/a.jpg", "/set/b.jpg")
    dataset = create_dataset(create_query(paths[0], paths[1:], paths[:1]), images=paths)
    assert score_vectors(dataset, ["b.jpg", "a"], [[2], [0]]).map == 1
    assert score_vectors(dataset, ["b.jpg", "distractor.jpg", paths[0]], [[2], [1], [0]]).map == 1 / 4


def test_cropped_query_uses_given_vector_or_whole_image():
    dataset = create_dataset(create_query("a", "f", "a", Box(0, 0, 9, 9)))
    assert score_vectors(dataset, LETTERS, VECTORS, queries=[[25]]).map == 1
    uncropped_scores = score_vectors(dataset, LETTERS, VECTORS)
    assert uncropped_scores.map == pytest.approx(1 / 10)
    assert "without their crop" in uncropped_scores.dataset.notes[0]


@pytest.mark.parametrize(
    ("names", "vectors", "queries", "message"),
    [
        (LETTERS, VECTORS[:5], None, "a row for each name"),
        (LETTERS, VECTORS * np.nan, None, "finite"),
        ("aabcde", VECTORS, None, "same image"),
        ("uvwxyz", VECTORS, None, "no vector"),
        (LETTERS, VECTORS, [[1, 2]], "length"),
    ],
)
def test_invalid_vectors_are_rejected(names, vectors, queries, message):
    with pytest.raises(InvalidRequest, match=message):
        score_vectors(create_dataset(create_query("a", "b")), names, vectors, queries)
