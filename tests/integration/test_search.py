"""Searching from Python and from SQL."""

import json
import random
import subprocess
from datetime import date, timedelta

import numpy as np
import pytest
from PIL import ExifTags, Image

from lookalike.embedded import installer
from lookalike_core.errors import InvalidRequest, LookalikeError, NotFound, UnreadableImage
from tests.support.image_factory import QUICK_RECIPE, create_photo, edit_image, encode_jpeg

IMAGE_COUNT = 1200


def get_capture_date(number):
    return date(2024, 1, 1) + timedelta(days=number % 100)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """IMAGE_COUNT distinct photos, of which three are under rare/, 30 copies of 5.jpg, and a manifest with metadata."""
    directory = tmp_path_factory.mktemp("searched")
    rows = []
    for number in range(IMAGE_COUNT):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = (
            f"{get_capture_date(number):%Y:%m:%d} 12:00:00"
        )
        path = directory / ("rare" if number % 400 == 0 else "rare_not") / f"{number}.jpg"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(encode_jpeg(create_photo(number, (120 + number % 3, 90)), exif=exif))
        rows.append({"path": str(path), "number": number, "kind": "even" if number % 2 == 0 else "o'dd%"})
    for index in range(30):
        (directory / f"copy{index}.jpg").write_bytes((directory / "rare_not" / "5.jpg").read_bytes())
        rows.append({"path": f"copy{index}.jpg"})
    (directory / "table.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return directory


@pytest.fixture(scope="module")
def photo_collection(client, directory):
    collection = client.collection("Photos 2024")
    collection.index(directory / "table.jsonl", recipe=QUICK_RECIPE)
    return collection


@pytest.fixture(scope="module")
def psql(client, photo_collection):
    def run_query(query):
        command = [installer.get_program_path("psql"), client.database_url, "-XAt", "-c", query]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()

    return run_query


def build_nearest_sql(directory, limit, where="true"):
    return f"""SELECT path FROM collections."Photos 2024" WHERE {where}
        ORDER BY embedding <-> lookalike.embedding('Photos 2024', '{directory}/rare/0.jpg') LIMIT {limit}"""


def test_view_query_uses_index_and_returns_limit_rows(psql, directory):
    assert "_hnsw" in "".join(psql("EXPLAIN " + build_nearest_sql(directory, 100)))
    for limit in (1, 100, 500):
        assert len(psql(build_nearest_sql(directory, limit))) == limit
    assert len(psql(build_nearest_sql(directory, 3, "path LIKE '%/rare/%'"))) == 3


def test_lateral_join_uses_index(psql, directory):
    query = f"""SELECT neighbor.path
        FROM (VALUES ('{directory}/rare/0.jpg'), ('{directory}/rare/400.jpg')) queries (path)
        JOIN collections."Photos 2024" query_image USING (path),
        LATERAL (SELECT path FROM collections."Photos 2024"
            ORDER BY embedding <-> query_image.embedding LIMIT 3) neighbor"""
    assert "_hnsw" in "".join(psql("EXPLAIN " + query))
    assert len(psql(query)) == 6


@pytest.mark.parametrize("k", [0, 10, IMAGE_COUNT + 50])
def test_neighbors_function_returns_one_row_per_content(client, photo_collection, directory, k):
    path = f"{directory}/copy7.jpg"
    rows = client.sql("SELECT * FROM lookalike.neighbors('Photos 2024', %s, %s)", [path, k])
    assert len(rows) == min(k, IMAGE_COUNT)
    if k:
        assert rows[0]["path"] == path
        assert [row["distance"] for row in rows] == [
            result.distance for result in photo_collection.search(path, k, exact=True)
        ]


@pytest.mark.parametrize("function", ["embedding", "neighbors"])
def test_sql_functions_reject_unknown_image_and_collection(client, photo_collection, function):
    with pytest.raises(LookalikeError, match="has no image"):
        client.sql(f"SELECT lookalike.{function}('Photos 2024', '/absent.jpg')")
    with pytest.raises(LookalikeError, match="no searchable collection"):
        client.sql(f"SELECT lookalike.{function}(%s, 'x')", ['"; DROP TABLE x; --'])


def test_search_ranking_matches_sql_with_encoded_vector(client, photo_collection):
    query = create_photo(5000)
    sql = """SELECT DISTINCT embedding <-> %s::halfvec AS distance FROM collections."Photos 2024" ORDER BY 1 LIMIT 20"""
    expected = [row["distance"] for row in client.sql(sql, [str(photo_collection.encode(query))])]
    assert [result.distance for result in photo_collection.search(query, 20, exact=True)] == expected


def test_all_query_types_find_same_image(photo_collection, directory):
    path = directory / "rare" / "400.jpg"
    expected = photo_collection.search(path)[0]
    assert (expected.path, expected.distance) == (str(path), 0)
    with Image.open(path) as image:
        for query in (
            str(path),
            path.read_bytes(),
            expected.id,
            image,
            np.asarray(image),
            encode_jpeg(edit_image(image)),
        ):
            assert photo_collection.search(query)[0].id == expected.id
    assert "<img" in photo_collection.search(path)._repr_html_()


def test_crop_restricts_query_to_region(photo_collection):
    collage = Image.new("RGB", (240, 90))
    collage.paste(create_photo(30, (120, 90)), (0, 0))
    collage.paste(create_photo(60, (120, 90)), (120, 0))
    assert [photo_collection.search(collage, crop=(x, 0, 120, 90))[0].metadata["number"] for x in (0, 120)] == [30, 60]


def test_multiple_examples_form_one_query(photo_collection):
    results = photo_collection.search([create_photo(30, (120, 90)), create_photo(60, (120, 90))], k=2)
    assert {result.metadata["number"] for result in results} == {30, 60}


def test_query_expansion_reduces_result_distances(photo_collection):
    plain, expanded = (photo_collection.search(create_photo(5000), 5, expand=expand) for expand in (False, True))
    assert sum(result.distance for result in expanded) < sum(result.distance for result in plain)


def test_pages_are_consistent_and_max_distance_truncates(photo_collection):
    query = create_photo(5000)
    all_results = photo_collection.search(query, 30)
    assert [
        result for offset in (0, 10, 20) for result in photo_collection.search(query, 10, offset=offset)
    ] == all_results
    assert photo_collection.search(query, 30, max_distance=all_results[4].distance) == all_results[:5]


def test_filtered_search_returns_k_matching_results(photo_collection, directory):
    conditions = {
        f"folder={directory}/rare": lambda n: n % 400 == 0,
        "taken_at>=2024-04-01": lambda n: get_capture_date(n) >= date(2024, 4, 1),
        "taken_at = 2024-01-05": lambda n: get_capture_date(n) == date(2024, 1, 5),
        "taken_at<=2024-01-02": lambda n: get_capture_date(n) <= date(2024, 1, 2),
        "width>120": lambda n: n % 3 > 0,
        "number<9": lambda n: n < 9,
        "kind=o'dd%": lambda n: n % 2 == 1,
        "kind!=even": lambda n: n % 2 == 1,
        "path~/11": lambda n: str(n).startswith("11"),
        "format=jpg": lambda n: True,
    }
    rng = random.Random(0)
    for where in [[condition] for condition in conditions] + [rng.sample(list(conditions), 2) for _ in range(20)]:
        expected_numbers = {n for n in range(IMAGE_COUNT) if all(conditions[condition](n) for condition in where)}
        results = photo_collection.search(directory / "rare" / "0.jpg", 15, where=[*where, "number>=0"])
        assert len(results) == min(15, len(expected_numbers)), where
        assert {result.metadata["number"] for result in results} <= expected_numbers, where


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "tken_at>2024-01-01"}, "No image has a field 'tken_at'"),
        ({"where": "taken_at>01/02/2024"}, "needs a date"),
        ({"where": "width>wide"}, "needs a plain number"),
        ({"where": "cats"}, "Can't read the filter"),
        ({"k": 0}, "k must be"),
        ({"k": 10**9}, "at most"),
        ({"crop": (0, 0, 0, 5)}, "four numbers"),
        ({"crop": (5000, 5000, 10, 10)}, "outside the image"),
    ],
)
def test_invalid_option_error_states_cause(photo_collection, options, message):
    with pytest.raises(InvalidRequest, match=message):
        photo_collection.search(create_photo(0), **options)


def test_unreadable_query_error_states_cause(photo_collection, directory):
    with pytest.raises(UnreadableImage, match=r"absent\.jpg: No such file"):
        photo_collection.search("absent.jpg")
    with pytest.raises(NotFound, match="no image with the id"):
        photo_collection.search(10**15)
    failed, succeeded = photo_collection.search_many([b"junk", directory / "rare" / "0.jpg"], skip_unreadable=True)
    assert (bool(failed.error), len(failed), succeeded.error, len(succeeded)) == (True, 0, None, 10)


def test_search_reconnects_after_session_termination(client, photo_collection, directory):
    query = directory / "rare" / "0.jpg"
    expected = photo_collection.search(query)
    backend_pid = client.backend.run_lookup(lambda db: db.exec_driver_sql("SELECT pg_backend_pid()").scalar())
    assert client.sql(f"SELECT pg_terminate_backend({backend_pid}, 5000) AS terminated") == [{"terminated": True}]
    assert photo_collection.search(query) == expected


def test_each_tier_sets_ef_search(client, photo_collection, directory):
    """A tier is a range of ranks that one index scan returns. The first ends at rank 200 and uses ef_search=400."""
    ef_search_values = []
    for k in (10, 300, 500, 200):
        photo_collection.search(directory / "rare" / "0.jpg", k)
        ef_search_values.append(
            client.backend.run_lookup(lambda db: db.exec_driver_sql("SHOW hnsw.ef_search").scalar())
        )
    assert ef_search_values == ["400", "1000", "1000", "400"]


def test_deep_pages_are_consistent_in_search_and_sql(client, photo_collection):
    query, offsets = create_photo(5000), range(0, IMAGE_COUNT, 150)
    expected = [result.id for result in photo_collection.search(query, IMAGE_COUNT, exact=True)]
    assert [
        result.id for offset in offsets for result in photo_collection.search(query, 150, offset=offset)
    ] == expected
    statements = [photo_collection.statement(query, 150, offset=offset) for offset in offsets]
    assert [row["id"] for statement in statements for row in client.sql(statement)] == expected
