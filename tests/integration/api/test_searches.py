"""Searches, thumbnails and previews over HTTP."""

import io
import os
from pathlib import Path

import pytest
from PIL import ExifTags, Image

from lookalike_api.settings import MAX_EXAMPLES, MAX_K
from tests.integration.api.servers import parse_json
from tests.support.image_factory import create_photo, edit_image, encode_jpeg

QUERY_JPEG = encode_jpeg(edit_image(create_photo(3)))


def get_file_names(body):
    return [Path(result["path"]).name for result in body["results"]]


def test_search_response_matches_cli_json(http, collection_url, served_collection, cli, root):
    path = root / "served" / "0000.jpg"
    [expected] = cli.run_json("search", "0000.jpg", "-c", served_collection.name, "-k", 5, cwd=path.parent)
    body = parse_json(http.post(f"{collection_url}/search?k=5", files={"image": (path.name, path.read_bytes())}))
    assert body == expected
    assert body["results"][0]["copies"] == [str(path.with_name("copy.jpg"))]


@pytest.mark.parametrize(
    "options",
    [
        {"k": 3, "offset": 2},
        {"crop": [10, 20, 150, 120]},
        {"where": ["color=red", "price>=4"]},
        {"max_distance": 0.9},
        {"exact": True, "expand": True},
    ],
    ids=str,
)
def test_options_work_in_query_string_and_form(http, collection_url, served_collection, options):
    expected = served_collection.search(QUERY_JPEG, **options).to_json()["results"]
    fields = {name: ",".join(map(str, value)) if name == "crop" else value for name, value in options.items()}
    for transport in ("params", "data"):
        response = http.post(f"{collection_url}/search", files={"image": QUERY_JPEG}, **{transport: fields})
        results = parse_json(response)["results"]
        assert [result["id"] for result in results] == [result["id"] for result in expected] != []
        assert [result["distance"] for result in results] == pytest.approx(
            [result["distance"] for result in expected], abs=0.01
        )


def test_search_by_id_is_identical_for_get_and_post(http, collection_url, image_ids):
    body = parse_json(http.get(f"{collection_url}/search", params={"id": image_ids["0001.jpg"], "k": 2}))
    assert get_file_names(body) == ["0001.jpg", "edited.jpg"]
    assert parse_json(http.post(f"{collection_url}/search", data={"id": image_ids["0001.jpg"], "k": 2})) == body


def test_upload_and_id_combine_into_single_query(http, collection_url, image_ids):
    body = parse_json(
        http.post(f"{collection_url}/search", files={"image": QUERY_JPEG}, data={"id": image_ids["0007.jpg"], "k": 2})
    )
    assert set(get_file_names(body)) == {"0003.jpg", "0007.jpg"}


def test_verified_result_includes_box(http, collection_url):
    cropped_query = encode_jpeg(create_photo(20, (640, 480)).crop((100, 60, 560, 420)))
    body = parse_json(
        http.post(
            f"{collection_url}/search", files={"image": cropped_query}, data={"verify": "true", "where": "path~large"}
        )
    )
    assert body["results"][0]["inliers"] > 0
    assert body["results"][0]["box"] == pytest.approx([100, 60, 460, 360], abs=15)


def test_non_utf8_path_round_trips(http, collection_url, image_ids):
    [image_id] = [value for name, value in image_ids.items() if name.startswith("caf")]
    body = parse_json(http.get(f"{collection_url}/search", params={"id": image_id, "k": 1}))
    assert Path(os.fsdecode(body["results"][0]["path"])).read_bytes() == encode_jpeg(create_photo(21))


def test_path_as_query_is_rejected(http, collection_url, root):
    path = str(root / "served" / "0000.jpg")
    for transport in ("params", "data"):
        assert (
            "no path or URL"
            in parse_json(http.post(f"{collection_url}/search", **{transport: {"image": path}}), 422)["detail"]
        )
        assert (
            "integer" in parse_json(http.post(f"{collection_url}/search", **{transport: {"id": path}}), 422)["detail"]
        )


@pytest.mark.parametrize("route", ["search", "statement"])
@pytest.mark.parametrize("directory", ["~root", "~nobody-at-all", ".", "", "'~'"])
def test_relative_folder_filter_is_rejected(http, collection_url, image_ids, route, directory):
    response = http.post(
        f"{collection_url}/{route}", data={"id": image_ids["0001.jpg"], "where": f"folder={directory}"}
    )
    assert parse_json(response, 422)["detail"].startswith("The filter on folder needs a full path")


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"k": MAX_K + 1}, 422),
        ({"k": "9" * 5000}, 422),
        ({"offset": -1}, 422),
        ({"kk": 3}, 422),
        ({"id": 2**63}, 422),
        ({"id": 2**63 - 1}, 404),
        ({"id": list(range(1, MAX_EXAMPLES + 2))}, 422),
        ({"max_distance": "nan"}, 422),
        ({"max_distance": "inf"}, 422),
        ({"crop": "1,2,3"}, 422),
        ({"crop": "0,0,0,0"}, 422),
        ({"crop": "9000,9000,5,5"}, 422),
        ({"crop": "-999999999,0,999999999,999999999"}, 422),
        ({"where": "misspelled=1"}, 422),
        ({"where": "\0=\0"}, 422),
        ({"where": "path~\0"}, 200),
        ({"where": "folder=/\0"}, 200),
        ({"where": "id<1e999"}, 200),
        ({"where": "width=NaN"}, 422),
        ({"where": "modified_at>0001-01-01T00:00+23:59"}, 422),
    ],
    ids=lambda value: str(value)[:40],
)
def test_edge_case_parameters_return_expected_status(http, collection_url, image_ids, fields, status):
    body = parse_json(http.post(f"{collection_url}/search", data={"id": image_ids["0001.jpg"], **fields}), status)
    assert status == 200 or isinstance(body["detail"], str)


@pytest.mark.parametrize(
    ("request_options", "status"),
    [
        ({}, 422),
        ({"files": {"image": b""}}, 422),
        ({"files": {"image": QUERY_JPEG[:900]}}, 422),
        ({"files": {"photo": QUERY_JPEG}}, 422),
        ({"files": [("image", QUERY_JPEG)] * (MAX_EXAMPLES + 1)}, 400),
        ({"json": {"id": 1}}, 415),
        ({"content": b"--x\r\n\xff\0", "headers": {"Content-Type": "multipart/form-data; boundary=x"}}, 400),
        ({"content": b"where=path~%ED%A0%80", "headers": {"Content-Type": "application/x-www-form-urlencoded"}}, 422),
    ],
    ids=["nothing", "empty", "truncated", "other field", "too many", "JSON", "malformed", "surrogate"],
)
def test_malformed_bodies_return_client_error(http, collection_url, request_options, status):
    assert parse_json(http.post(f"{collection_url}/search", **request_options), status)["detail"]


@pytest.mark.parametrize(("name", "status"), [("unknown", 404), ("a%00b", 422), ("%FF", 422), ("x" * 64, 422)])
def test_invalid_collection_name_returns_client_error(http, name, status):
    assert "collection" in parse_json(http.get(f"/collections/{name}/search?id=1"), status)["detail"]


def test_thumbnail_is_resized_and_cacheable(http, collection_url, image_ids):
    url = f"{collection_url}/images/{image_ids['large.jpg']}/thumbnail?side=64"
    response = http.get(url)
    assert Image.open(io.BytesIO(response.content)).size == (64, 48)
    assert "max-age" in response.headers["Cache-Control"]
    assert http.get(url, headers={"If-None-Match": response.headers["ETag"]}).status_code == 304


def test_failed_image_has_no_thumbnail(http, collection_url, client):
    [broken] = client.sql("SELECT max(id) AS id FROM lookalike.images WHERE path LIKE '%/served/broken.jpg'")
    assert parse_json(http.get(f"{collection_url}/images/{broken['id']}/thumbnail"), 404)


def test_preview_applies_orientation_and_reports_full_size(http):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # Rotate 90° clockwise.
    response = http.post("/preview?side=120", files={"image": encode_jpeg(create_photo(1), exif=exif)})
    assert response.headers["Image-Size"] == "180x240"
    assert Image.open(io.BytesIO(response.content)).size == (90, 120)
