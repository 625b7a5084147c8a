"""Index each kind of source with real workers, and search the result."""

import tarfile
import zipfile

import pytest

from lookalike_db import locks
from lookalike_db.catalog import collections
from synthetic.format_samples import VARIANTS
from tests.support.cli_runner import wait_until
from tests.support.image_factory import QUICK_RECIPE, create_photo, edit_image, encode_jpeg, load_sample, write_photos
from tests.support.remote_servers import web_server  # noqa: F401


def test_manifest_change_updates_metadata_without_reencoding(collection, tmp_path):
    write_photos(tmp_path, range(4))
    manifest = tmp_path / "stock.csv"
    manifest.write_text("path,sku\n0000.jpg,007\n0001.jpg,008\n0002.jpg,009\nabsent.jpg,010\n")
    summary = collection.index(manifest, recipe=QUICK_RECIPE)
    assert (summary.indexed, summary.failed) == (3, 1)
    assert collection.search(create_photo(0))[0].metadata == {"sku": "007"}

    manifest.write_text("path,sku\n0000.jpg,117\n0001.jpg,008\n")
    summary = collection.index(manifest)
    assert (summary.indexed, summary.updated, summary.unchanged, summary.failed) == (0, 1, 1, 0)
    assert [result.metadata["sku"] for result in collection.search(create_photo(0))] == ["117", "008"]


def test_manifest_adds_metadata_to_images_of_directory_source(collection, tmp_path):
    write_photos(tmp_path / "photos", range(4))
    collection.index(tmp_path / "photos", recipe=QUICK_RECIPE)
    (tmp_path / "labels.csv").write_text("path,label\nphotos/0001.jpg,cat\n")
    assert collection.index(tmp_path / "labels.csv").updated == 1
    (tmp_path / "photos" / "0001.jpg").rename(tmp_path / "photos" / "renamed.jpg")
    collection.index(tmp_path / "photos")
    assert [result.path for result in collection.search(create_photo(3), where="label=cat")] == [
        f"{tmp_path}/photos/renamed.jpg"
    ]


def test_image_is_retained_while_any_manifest_lists_it(collection, tmp_path):
    write_photos(tmp_path, range(3))
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text("0000.jpg\n0001.jpg\n0002.jpg\n")
        collection.index(tmp_path / f"{name}.txt", recipe=QUICK_RECIPE)
    before = collection.images()
    (tmp_path / "a.txt").write_text("0000.jpg\n0001.jpg\n")
    collection.index(tmp_path / "a.txt")
    assert collection.images() == before
    (tmp_path / "b.txt").write_text("0000.jpg\n0001.jpg\n")
    assert collection.index().removed == 1

    (tmp_path / "0001.jpg").unlink()
    summary = collection.index()
    assert (summary.removed, summary.failed, collection.images()) == (1, 1, before[:1])


def test_metadata_is_cleared_when_manifest_row_is_removed(collection, tmp_path):
    write_photos(tmp_path / "photos", range(2))
    collection.index(tmp_path / "photos", recipe=QUICK_RECIPE)
    for rows in ("photos/0000.jpg,cat\nphotos/0001.jpg,dog\n", "photos/0000.jpg,cat\n"):
        (tmp_path / "labels.csv").write_text("path,label\n" + rows)
        collection.index(tmp_path / "labels.csv")
    assert [image.metadata for image in collection.images()] == [{"label": "cat"}, None]


@pytest.mark.parametrize("remedy", ["restore", "exclude"])
def test_job_waits_without_failures_while_manifest_host_is_down(collection, web_server, tmp_path, remedy):  # noqa: F811
    names = [path.name for path in write_photos(web_server.directory, range(3))]
    write_photos(tmp_path, [3])
    manifest = tmp_path / "urls.txt"
    manifest.write_text("\n".join(["0003.jpg", *(f"{web_server.url}/{name}" for name in names)]))
    web_server.error_statuses = {f"/{name}": [503] * 10_000 for name in names}
    job = collection.submit(manifest, recipe=QUICK_RECIPE)

    def get_status_if_stalled():
        status = job.status()
        return status if status.waiting or status.state != "running" else None

    status = wait_until(get_status_if_stalled)
    assert (status.state, collection.failures()) == ("running", [])
    assert f"{web_server.url}: HTTP 503" in status.waiting

    if remedy == "restore":
        web_server.error_statuses = {}
    else:
        assert collection.submit(manifest, exclude=web_server.url).id == job.id
    summary = job.wait()
    assert (summary.indexed, summary.failed) == (4 if remedy == "restore" else 1, 0)


def test_source_removed_during_scan_can_be_indexed_again(client, collection, tmp_path):
    write_photos(tmp_path, range(2))
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    write_photos(tmp_path, range(2, 4))
    with client.backend.transaction() as db:  # Imitates `remove`. The lock blocks the scan before it writes.
        collection_id = collections.get_collection_by_name(db, collection.name).id
        locks.acquire_lock(db, locks.IMAGES, collection_id)
        job = collection.submit(tmp_path)
        wait_until(lambda: client.sql("SELECT FROM pg_locks WHERE classid = %s AND NOT granted", [locks.IMAGES]))
        collections.remove_location(db, collection_id, bytes(tmp_path))
    assert job.wait().indexed == 0
    assert collection.index(tmp_path).indexed == collection.status().images == 4


def test_archives_and_globs_are_indexed_and_searchable(collection, tmp_path):
    files = write_photos(tmp_path / "loose", range(9))
    with tarfile.open(tmp_path / "shard.tar", "w") as tar, zipfile.ZipFile(tmp_path / "album.zip", "w") as album:
        for tar_file, zip_file in zip(files[:3], files[3:6], strict=True):
            tar.add(tar_file, tar_file.name)
            album.write(zip_file, zip_file.name)
    sources = tmp_path / "shard.tar", tmp_path / "album.zip", tmp_path / "loose" / "000[678].jpg"
    assert collection.index(*sources, recipe=QUICK_RECIPE).indexed == 9
    for seed, path in [(1, "shard.tar::0001.jpg"), (4, "album.zip::0004.jpg"), (7, "loose/0007.jpg")]:
        top_result = collection.search(edit_image(create_photo(seed)))[0]
        assert top_result.path == f"{tmp_path}/{path}"
        assert collection.search(top_result.path, crop=(0, 0, 230, 170))[0].id == top_result.id
    assert collection.index().unchanged == 9


def test_query_in_any_format_ranks_original_first(collection, tmp_path):
    write_photos(tmp_path, range(30))
    original = load_sample("coffee.png").resize((300, 200))
    (tmp_path / "original.jpg").write_bytes(encode_jpeg(original))
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    names = [name for name in VARIANTS if not name.startswith("grey")]  # Half of the recipe describes color.
    searches = collection.search_many([VARIANTS[name](original) for name in names], k=1)
    mismatched_formats = [
        name for name, results in zip(names, searches, strict=True) if not results[0].path.endswith("original.jpg")
    ]
    assert mismatched_formats == []
