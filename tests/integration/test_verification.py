"""`search --verify`, against real servers."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from lookalike.search import shortlist
from tests.support.image_factory import QUICK_RECIPE, encode_jpeg, load_sample, write_photos

ASTRONAUT = load_sample("astronaut.png")
CROP_JPEG = encode_jpeg(ASTRONAUT.crop((150, 60, 310, 220)))


def write_gallery(directory):
    """Write 24 photos to `directory`. astronaut.jpg is upscaled 3× and rotated, with a matching EXIF orientation."""
    write_photos(directory / "mosaics", range(20))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    (directory / "astronaut.jpg").write_bytes(encode_jpeg(ASTRONAUT.resize((1536, 1536)).rotate(90), exif=exif))
    for name in ("rocket.jpg", "motorcycle_left.png", "motorcycle_right.png"):
        (directory / name).with_suffix(".jpg").write_bytes(encode_jpeg(load_sample(name)))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("gallery")
    write_gallery(path)
    return path


@pytest.fixture(scope="module")
def gallery(client, directory):
    collection = client.collection("verified")
    collection.index(directory, recipe=QUICK_RECIPE)
    return collection


@pytest.fixture
def small_shortlist(monkeypatch):
    monkeypatch.setattr(shortlist, "INITIAL_CANDIDATE_COUNT", 6)
    monkeypatch.setattr(shortlist, "EXPANSION_CANDIDATE_COUNT", 6)


def test_cli_locates_mirrored_crop_in_upright_coordinates(cli, gallery, directory, tmp_path):
    query = tmp_path / "crop.jpg"
    query.write_bytes(encode_jpeg(ImageOps.mirror(ASTRONAUT.crop((150, 60, 310, 220)))))
    (line,) = cli.run_json("search", query, "-c", gallery.name, "--verify", "-k", 24)
    first, last = line["results"][0], line["results"][-1]
    assert first["path"] == str(directory / "astronaut.jpg")
    assert first["inliers"] > 20
    assert np.allclose(first["box"], (450, 180, 480, 480), atol=8)  # The crop, upscaled 3×.
    assert not {"inliers", "box"} & last.keys()
    assert (first["verification"], last["verification"]) == ("confirmed", "rejected")


def test_indexed_query_ranks_first_and_other_view_second(gallery, directory):
    results = gallery.search(directory / "motorcycle_left.jpg", 24, verify=True)
    assert (results[0].path, results[0].distance) == (str(directory / "motorcycle_left.jpg"), 0)
    assert results[1].path == str(directory / "motorcycle_right.jpg")
    confirmed = [result.inliers is not None for result in results]
    assert confirmed == sorted(confirmed, reverse=True)


def test_cropped_query_returns_crop_as_box(gallery, directory):
    first = gallery.search(directory / "motorcycle_left.jpg", crop=(200, 100, 300, 250), verify=True)[0]
    assert np.allclose(first.box, (200, 100, 300, 250), atol=3)


def test_each_query_image_confirms_matches(gallery, directory):
    results = gallery.search(
        [CROP_JPEG, encode_jpeg(load_sample("rocket.jpg"), quality=50)], 24, verify=True, expand=True
    )
    confirmed = {result.path for result in results if result.box}
    assert {str(directory / "astronaut.jpg"), str(directory / "rocket.jpg")} <= confirmed


def test_distances_are_from_unexpanded_query(gallery):
    verified, plain = (
        {result.id: result.distance for result in gallery.search(CROP_JPEG, 24, verify=verify)}
        for verify in (True, False)
    )
    assert verified == pytest.approx(plain, abs=1e-3)


def test_verified_search_applies_filters(gallery, directory):
    results = gallery.search(CROP_JPEG, 24, verify=True, where=f"folder={directory / 'mosaics'}")
    assert len(results) == 20
    assert all("mosaics" in result.path for result in results)
    assert gallery.search(CROP_JPEG, verify=True, where="width>9999") == []


@pytest.mark.parametrize("has_max_distance", [False, True])
def test_pages_are_consistent_beyond_shortlist(gallery, small_shortlist, has_max_distance):
    max_distance = gallery.search(CROP_JPEG, 17)[-1].distance + 1e-4 if has_max_distance else None
    options = {"verify": True, "max_distance": max_distance}
    all_results = gallery.search(CROP_JPEG, 24, **options)
    assert len({result.id for result in all_results}) == (17 if has_max_distance else 24)
    pages = [gallery.search(CROP_JPEG, 6, offset=offset, **options) for offset in range(0, 24, 6)]
    assert [result for page in pages for result in page] == all_results


def test_query_without_keypoints_keeps_distance_order(gallery):
    flat = Image.new("RGB", (100, 80), "teal")
    results = gallery.search(flat, 24, verify=True)
    assert results == [replace(result, verification="not_checked") for result in gallery.search(flat, 24)]
    assert "no keypoints" in results.notes[0]


def test_results_beyond_shortlist_are_not_checked(gallery, small_shortlist):
    results = gallery.search(CROP_JPEG, 24, verify=True)
    assert (results[-1].verification, results.notes) == ("not_checked", [])


def test_unreadable_original_is_not_checked(cli, collection, tmp_path):
    path, *_ = write_photos(tmp_path / "photos", range(3))
    duplicate, query = tmp_path / "photos" / "duplicate.jpg", tmp_path / "query.jpg"
    for copy in (duplicate, query):
        copy.write_bytes(path.read_bytes())
    collection.index(path.parent, recipe=QUICK_RECIPE)

    path.unlink()
    results = collection.search(query, verify=True)
    assert (results[0].verification, results.notes) == ("confirmed", [])
    duplicate.write_bytes(query.read_bytes() + b"changed since it was indexed")
    process = cli.run("search", query, "-c", collection.name, "--verify", "--html", tmp_path / "sheet.html")
    assert [line.split()[3] for line in process.stdout.splitlines()][:2] == ["verification", "not_checked"]
    assert f"1 of the originals could not be read or changed after indexing, such as {path}" in process.stderr
    assert ", not checked" in (tmp_path / "sheet.html").read_text()


@pytest.mark.parametrize("cause", ["could not be read", "changed after indexing"])
def test_nothing_is_rejected_when_query_original_is_unavailable(collection, tmp_path, cause):
    path, other_path, _ = write_photos(tmp_path, range(3))
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    path.unlink()
    if cause == "changed after indexing":
        path.write_bytes(other_path.read_bytes())
    results = collection.search(collection.images()[0].id, verify=True)
    assert [result.verification for result in results] == ["not_checked"] * 3
    assert f"the query {path} {cause}" in results.notes[0]
