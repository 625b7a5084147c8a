"""The SQL from the statement route returns the same ranking as the search route."""

import pytest

from tests.integration.api.servers import parse_json
from tests.support.image_factory import create_photo, edit_image, encode_jpeg


def assert_same_ranking(http, collection_url, client, **request):
    results = parse_json(http.post(f"{collection_url}/search", **request))["results"]
    sql = parse_json(http.post(f"{collection_url}/statement", **request))["sql"]
    rows = client.sql(sql)
    assert [row["id"] for row in rows] == [result["id"] for result in results] != []
    assert [row["distance"] for row in rows] == pytest.approx([result["distance"] for result in results])
    return sql


@pytest.mark.parametrize(
    "options",
    [
        {"k": 100},
        {"k": 4, "offset": 3, "exact": True},
        {"max_distance": 1.0},
        {"expand": True},
        {"crop": "10,10,100,100"},
        {"where": ["color!=blue", "price>2.5", "width>=100", "format=jpg"]},
        {"where": ["folder=/", "modified_at>=2001-01-01", "taken_at!=2020-02-02"]},
        {"where": ["path~'x' 100%"]},
        {"where": ["color!=\\'; SELECT %s :name\n--"]},
    ],
    ids=str,
)
def test_statement_by_id_matches_search(http, collection_url, client, image_ids, options):
    assert_same_ranking(http, collection_url, client, data={"id": image_ids["0000.jpg"], **options})


def test_statement_with_upload_and_multiple_examples_matches_search(http, collection_url, client, image_ids):
    files = {"image": encode_jpeg(edit_image(create_photo(5)))}
    assert_same_ranking(http, collection_url, client, files=files)
    assert_same_ranking(http, collection_url, client, files=files, data={"id": image_ids["0002.jpg"]})


def test_statement_looks_up_indexed_image_with_special_characters_in_path(http, collection_url, client, image_ids):
    [image_id] = [value for name, value in image_ids.items() if name.startswith("caf")]
    assert "lookalike.embedding('Served photos'" in assert_same_ranking(
        http, collection_url, client, data={"id": image_id}
    )


def test_verified_statement_starts_with_comment_on_verification(http, collection_url, image_ids):
    sql = parse_json(http.post(f"{collection_url}/statement", data={"id": image_ids["0000.jpg"], "verify": True}))[
        "sql"
    ]
    assert sql.startswith("-- Verification")
