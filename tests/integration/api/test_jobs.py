"""Adding and removing images over HTTP, and the restrictions on submitted sources."""

import json
import zipfile

import pytest

from tests.integration.api.servers import parse_json, wait_for_job
from tests.support.cli_runner import wait_until
from tests.support.image_factory import QUICK_RECIPE, create_photo, encode_jpeg, write_photos


@pytest.fixture
def writable_url(collection, root):
    """The URL of a new collection of two images, which a test may modify."""
    collection.index(write_photos(root / collection.name, [30, 31])[0].parent, recipe=QUICK_RECIPE)
    return f"/collections/{collection.name}"


def submit_source(http, source, collection_name="rejected"):
    body = json.dumps({"sources": [str(source)]})
    return http.post(f"/collections/{collection_name}/jobs", content=body, headers={"Content-Type": "application/json"})


def test_collections_and_failures_are_listed(http, collection_url, served_collection):
    status = parse_json(http.get(collection_url))
    assert (status["images"], status["contents"], status["failed"]) == (17, 16, 1)  # copy.jpg shares a content.
    assert status in parse_json(http.get("/collections"))
    assert parse_json(http.get(f"{collection_url}/failures")) == [
        failure._asdict() for failure in served_collection.failures()
    ]
    assert parse_json(http.get(f"{collection_url}/jobs"))[0]["summary"]["failed"] == 1


def test_image_listing_applies_filter_and_paging(http, collection_url):
    images = parse_json(http.get(f"{collection_url}/images", params={"where": "color=blue", "limit": 2, "offset": 1}))
    assert [image["metadata"]["price"] for image in images] == ["3", "5"]
    assert parse_json(http.get(f"{collection_url}/images/{images[0]['id']}")) == images[0]


def test_uploads_are_indexed_and_removed(http, writable_url, collection_url):
    files = [("image", ("../<b>.jpg", encode_jpeg(create_photo(32)))), ("image", ("bad.jpg", b"text"))]
    metadata = '{"shop": "a\\u0000b", "price": NaN}'
    job = wait_for_job(http, http.post(f"{writable_url}/images", files=files, data={"metadata": metadata}))
    assert (job["summary"]["indexed"], job["summary"]["failed"]) == (1, 1)
    [result] = parse_json(http.post(f"{writable_url}/search?k=1", files=files[:1]))["results"]
    assert result["path"].endswith("<b>.jpg")
    assert result["metadata"] == {"shop": "a\ufffdb", "price": None}
    assert http.get(f"{writable_url}/images/{result['id']}/thumbnail").status_code == 200
    assert http.get(f"{collection_url}/images/{result['id']}/thumbnail").status_code == 404
    assert http.delete(f"{writable_url}/images/{result['id']}").status_code == 204
    assert parse_json(http.get(writable_url))["images"] == 2
    assert http.delete(writable_url).status_code == 204
    assert parse_json(http.get(writable_url), 404)


@pytest.mark.parametrize("metadata", ["[1]", "{", "[" * 5000, '{"a": "\\ud800"}'], ids=lambda text: text[:12])
def test_invalid_metadata_returns_422(http, collection_url, metadata):
    response = http.post(f"{collection_url}/images", files={"image": b"x"}, data={"metadata": metadata})
    assert parse_json(response, 422)["detail"].startswith("metadata")


def test_sources_under_root_are_indexed(http, writable_url, collection, root):
    directory = write_photos(root / "more", [33])[0].parent
    (directory / "inside.jpg").symlink_to(root / "served" / "0005.jpg")
    (directory / "loop").symlink_to(directory)
    with zipfile.ZipFile(root / "more.zip", "w") as archive:
        archive.writestr("a.jpg", encode_jpeg(create_photo(34)))
    job = wait_for_job(
        http, http.post(f"{writable_url}/jobs", json={"sources": [f"{root}/x/../more", f"{root}/more.zip"]})
    )
    assert job["summary"]["indexed"] == collection.status().images - 2 == 3  # 0033.jpg, inside.jpg and a.jpg.
    assert parse_json(http.post(f"/jobs/{job['id']}/cancel"))["state"] == "done"
    assert job["id"] in [status["id"] for status in parse_json(http.get("/jobs"))]


def test_sources_outside_roots_are_rejected(http, root, tmp_path):
    [outside_image] = write_photos(tmp_path / "secret", [40])
    sibling = write_photos(root.with_name(root.name + "-sibling"), [41])[0].parent
    for name, target in {
        "link": outside_image.parent,
        "a/deep/file.jpg": outside_image,
        "b/directory": outside_image.parent,
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).symlink_to(target)
    (root / "c").mkdir()
    (root / "c" / "indirect_link").symlink_to(root / "b")
    (root / "list.txt").write_text(str(outside_image))
    outside_sources = [
        outside_image.parent,
        sibling,
        f"{root}/../{sibling.name}",
        f"file://{outside_image}",
        "~",
        ".",
        "/no/such/directory",
    ]
    outside_sources += [root / "link", root / "link" / outside_image.name, root / "link" / "missing.jpg"]
    messages = {parse_json(submit_source(http, source), 403)["detail"] for source in outside_sources}
    assert len(messages) == 1, "the error must not reveal which paths exist"
    for name in "abc":
        assert "resolves outside the roots" in parse_json(submit_source(http, root / name), 403)["detail"]
    assert "table" in parse_json(submit_source(http, root / "list.txt"), 403)["detail"]
    assert "nothing at" in parse_json(submit_source(http, root / "*" / "*.jpg"), 422)["detail"]
    assert parse_json(http.get("/collections/rejected"), 404)


@pytest.mark.parametrize(
    "suffix", ["-2/a.jpg", "/../a.jpg", "/%2e%2e/a.jpg", "/%252e%252e/a.jpg", "/a.jpg?url=x", "/rows.csv", "/{..,a}/*"]
)
def test_url_outside_root_is_rejected_without_request(http, url_root, suffix):
    assert parse_json(submit_source(http, url_root.url + suffix), 403)
    assert url_root.requests == []


@pytest.mark.parametrize("source", ["", "\0", "\ud800", "ftp://x"], ids=ascii)
def test_malformed_source_returns_422(http, source):
    assert parse_json(submit_source(http, source), 422)["detail"]


@pytest.mark.parametrize("fields", [{"train": "/"}, {"recipe": "/etc/passwd"}, {"preset": "../x"}, {"sources": []}])
def test_submission_rejects_training_set_recipe_and_invalid_fields(http, root, fields):
    response = http.post("/collections/rejected/jobs", json={"sources": [str(root / "served")], **fields})
    assert parse_json(response, 422)["detail"].startswith(*fields)


def test_server_without_roots_rejects_sources(strict_server, root):
    assert "--root" in parse_json(submit_source(strict_server.http, root / "served"), 403)["detail"]


def test_duplicate_scan_runs_in_background(http, collection_url):
    assert parse_json(http.get(f"{collection_url}/duplicates"), 404)
    assert parse_json(http.post(f"{collection_url}/duplicates?against=unknown"), 404)
    assert parse_json(http.post(f"{collection_url}/duplicates"), 202)["state"] == "running"
    scan = wait_until(
        lambda: (scan := parse_json(http.get(f"{collection_url}/duplicates")))["state"] != "running" and scan
    )
    groups = [[path.rpartition("/")[2] for path in group["paths"]] for group in scan["groups"]]
    assert ["large.jpg", "small.jpg"] in groups
    assert parse_json(http.get(f"{collection_url}/duplicates?limit=1&offset=1"))["groups"] == scan["groups"][1:2] != []


def test_remove_missing_removes_images_of_replaced_directory(http, writable_url, collection, root):
    directory = root / collection.name
    directory.rename(root / f"{collection.name}-unmounted")
    write_photos(directory, [32])
    for remove_missing, expected_count in ((False, 0), (True, 2)):
        response = http.post(
            f"{writable_url}/jobs", json={"sources": [str(directory)], "remove_missing": remove_missing}
        )
        assert wait_for_job(http, response)["summary"]["removed"] == expected_count
