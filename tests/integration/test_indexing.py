"""Indexing synchronizes a collection with its sources: new, changed, moved, copied and deleted files."""

import os
import shutil
from datetime import datetime

import pytest
from PIL import ExifTags, Image

from lookalike_core.errors import InvalidRequest, NotFound, RecipeError, SourceUnavailable
from tests.support.image_factory import QUICK_RECIPE, create_photo, edit_image, encode_jpeg, write_photos


def get_counts(summary):
    """Return the nonzero counts of a job's `summary`, by name."""
    return {
        name: count
        for name in ("indexed", "unchanged", "removed", "skipped", "failed")
        if (count := getattr(summary, name))
    }


def query_view(client, collection, columns="id, path"):
    return client.sql(f"SELECT {columns} FROM collections.{collection.name} ORDER BY path")


def list_paths(client, collection):
    return [row["path"] for row in query_view(client, collection)]


def get_last_block_xid(client):
    """Return the id of the last transaction that stored a block. Any encoding increases it."""
    return client.sql("SELECT max(xmin::text::bigint) AS newest FROM lookalike.blocks")[0]["newest"]


@pytest.fixture
def library(collection, tmp_path):
    """An indexed directory with 4 photos, and 6 more in its subdirectory `trip`."""
    write_photos(tmp_path / "library" / "trip", range(6))
    write_photos(tmp_path / "library", range(6, 10))
    assert get_counts(collection.index(tmp_path / "library", recipe=QUICK_RECIPE)) == {"indexed": 10}
    return tmp_path / "library"


def test_rescan_detects_new_changed_and_deleted_files(client, collection, library):
    before = {row["path"]: row["id"] for row in query_view(client, collection)}
    write_photos(library, [10])
    (library / "0006.jpg").write_bytes(encode_jpeg(create_photo(60)))
    (library / "0007.jpg").unlink()
    (library / "notes.txt").write_text("not a photo")

    assert get_counts(collection.index()) == {"indexed": 2, "unchanged": 8, "removed": 1, "skipped": 1}
    changed = collection.search(edit_image(create_photo(60)))[0]
    assert (changed.path, changed.id) == (f"{library}/0006.jpg", before[f"{library}/0006.jpg"])
    assert f"{library}/0007.jpg" not in [result.path for result in collection.search(create_photo(7), k=20)]
    assert collection.status().contents == 10


def test_rescan_does_not_read_unchanged_files(collection, library):
    path = library / "0006.jpg"
    original_stat = path.stat()
    path.write_bytes(bytes(original_stat.st_size))
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert get_counts(collection.index()) == {"unchanged": 10}


def test_renamed_directory_keeps_ids_without_encoding(client, collection, library):
    before, last_xid = query_view(client, collection, "id, embedding::text"), get_last_block_xid(client)
    (library / "trip").rename(library / "trip to Rome")
    collection.index()
    assert query_view(client, collection, "id, embedding::text") == before
    assert f"{library}/trip to Rome/0000.jpg" in list_paths(client, collection)
    assert get_last_block_xid(client) == last_xid


def test_source_at_new_mount_point_keeps_ids_without_encoding(client, collection, library, tmp_path):
    before, last_xid = query_view(client, collection, "id, embedding::text"), get_last_block_xid(client)
    shutil.copytree(library, tmp_path / "mounted", copy_function=shutil.copy)
    shutil.rmtree(library)
    summary = collection.index(tmp_path / "mounted")
    assert "has moved" in summary.notes[0]
    assert query_view(client, collection, "id, embedding::text") == before
    assert collection.status().sources == [str(tmp_path / "mounted")]
    assert get_last_block_xid(client) == last_xid


@pytest.mark.parametrize("mount_point_exists", [False, True])
def test_scan_keeps_images_when_drive_is_unmounted(client, collection, library, tmp_path, mount_point_exists):
    shutil.rmtree(library)
    if mount_point_exists:
        library.mkdir()
    for sources in ([library], []):
        with pytest.raises(SourceUnavailable, match="Nothing was removed"):
            collection.index(*sources)
    write_photos(tmp_path / "other", range(20, 40))
    collection.index(tmp_path / "other")
    assert "Nothing was removed" in collection.index().notes[0]
    assert len(list_paths(client, collection)) == 30
    assert collection.search(library / "0006.jpg")[0].path == f"{library}/0006.jpg"


def test_scan_keeps_images_when_only_non_image_files_remain(client, collection, library):
    shutil.rmtree(library)
    library.mkdir()
    (library / "readme.txt").write_text("the drive is not mounted")
    assert "Nothing was removed" in collection.index().notes[0]
    assert len(list_paths(client, collection)) == 10


def test_scan_keeps_images_under_unreadable_subdirectory(client, collection, library, tmp_path):
    shutil.rmtree(library / "trip")
    (library / "trip").symlink_to(tmp_path / "unmounted")
    assert get_counts(collection.index())["failed"] == 1
    assert [failure.path for failure in collection.failures()] == [f"{library}/trip"]
    assert len(list_paths(client, collection)) == 10

    (library / "trip").unlink()
    assert get_counts(collection.index())["unchanged"] == 4
    assert collection.failures() == []
    assert len(list_paths(client, collection)) == 4


def test_nested_repeated_and_relative_sources_index_each_file_once(client, collection, library, monkeypatch):
    monkeypatch.chdir(library)
    assert get_counts(collection.index("trip/", ".", library / "trip" / "0001.jpg", "trip/../trip")) == {
        "unchanged": 10
    }
    for source in (library, library / "trip"):
        collection.index(library / "trip" if source == library else library)
        next((library / "trip").glob("000[2-5].jpg")).unlink()
        assert collection.index(source).removed == 1
    assert len(list_paths(client, collection)) == 8


def test_scan_keeps_images_when_nested_source_is_unmounted(client, collection, library, tmp_path):
    collection.index(library / "trip")
    (library / "trip").rename(tmp_path / "unplugged")
    (library / "trip").mkdir()
    assert "Nothing was removed" in collection.index().notes[0]
    assert len(list_paths(client, collection)) == 10


def test_rescan_updates_single_file_sources(client, collection, tmp_path):
    files = write_photos(tmp_path, range(30))
    assert get_counts(collection.index(*files[:20], recipe=QUICK_RECIPE)) == {"indexed": 20}
    files[0].unlink()
    files[1].write_bytes(encode_jpeg(create_photo(50)))
    assert get_counts(collection.index()) == {"indexed": 1, "unchanged": 18, "removed": 1}
    assert len(collection.status().sources) == 19


def test_identical_files_share_one_content_and_one_result(client, collection, library):
    for index in range(300):
        shutil.copy(library / "0006.jpg", library / f"copy {index}.jpg")
    assert collection.index().indexed == 300
    assert (collection.status().images, collection.status().contents) == (310, 10)
    first, *others = collection.search(library / "copy 7.jpg", k=20)
    assert (first.path, len(first.copies), len(others)) == (f"{library}/copy 7.jpg", 300, 9)


def test_file_names_with_special_bytes_round_trip(client, collection, tmp_path):
    names = [b"a b'c\"d", b"100%*[x]", b"line\nbreak", "🙂".encode(), b"<script>", b"-rf", b"=1+1", b"caf\xe9", b"\\."]
    for seed, name in enumerate(names):
        (tmp_path / os.fsdecode(name + b".jpg")).write_bytes(encode_jpeg(create_photo(seed)))
    assert get_counts(collection.index(tmp_path, recipe=QUICK_RECIPE)) == {"indexed": len(names)}
    searches = [collection.search(edit_image(create_photo(seed)), k=1) for seed in range(len(names))]
    assert [os.fsencode(results[0].path) for results in searches] == [
        b"%s/%s.jpg" % (bytes(tmp_path), name) for name in names
    ]
    assert "<script>" not in collection.contact_sheet(searches)
    assert rf"{tmp_path}/caf\xe9.jpg" in list_paths(client, collection)
    assert get_counts(collection.index()) == {"unchanged": len(names)}


def test_invalid_files_are_reported_without_stopping_job(collection, tmp_path):
    write_photos(tmp_path, range(3))
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "text.jpg").write_text("hello")
    (tmp_path / "half.jpg").write_bytes(encode_jpeg(create_photo(5))[:3000])
    assert get_counts(collection.index(tmp_path, recipe=QUICK_RECIPE)) == {"indexed": 3, "failed": 3}
    assert {failure.path for failure in collection.failures()} == {
        f"{tmp_path}/{name}.jpg" for name in ("empty", "text", "half")
    }
    assert len({failure.reason for failure in collection.failures()}) == 3

    assert get_counts(collection.retry().wait()) == {"unchanged": 3, "failed": 3}
    (tmp_path / "half.jpg").write_bytes(encode_jpeg(create_photo(5)))
    (tmp_path / "0000.jpg").write_text("overwritten")
    assert get_counts(collection.index()) == {"indexed": 1, "unchanged": 2, "failed": 3}
    assert collection.status().contents == 3


def test_job_finishes_when_all_files_are_invalid(collection, tmp_path):
    (tmp_path / "text.jpg").write_text("hello")
    assert get_counts(collection.index(tmp_path, recipe=QUICK_RECIPE)) == {"failed": 1}
    with pytest.raises(NotFound, match="no images"):
        collection.search(create_photo(0))
    write_photos(tmp_path, [0])
    assert get_counts(collection.index()) == {"indexed": 1, "failed": 1}
    assert len(collection.search(create_photo(0))) == 1


def test_exclusions_persist_per_source(client, collection, library):
    assert collection.index(library, exclude=["trip"]).removed == 6
    collection.index()
    assert len(list_paths(client, collection)) == 4
    assert collection.index(library, exclude=[]).indexed == 6


def test_exclusions_survive_source_move_and_added_patterns(client, collection, library, tmp_path):
    collection.index(library, exclude=["trip"])
    collection.index(exclude=["*.png"])
    library.rename(tmp_path / "moved")
    collection.index(tmp_path / "moved")
    assert list_paths(client, collection) == [f"{tmp_path}/moved/{seed:04}.jpg" for seed in range(6, 10)]


def test_remove_accepts_files_directories_and_sources(client, collection, library):
    assert collection.remove(library / "0006.jpg", library / "trip") == 7
    with pytest.raises(NotFound, match="Nothing was removed"):
        collection.remove(library / "0007.jpg", library / "tri")
    assert (collection.status().images, collection.status().contents) == (3, 3)
    assert collection.remove(library) == 3
    assert collection.search(create_photo(7)) == []
    with pytest.raises(InvalidRequest, match="no source"):
        collection.index()


def test_view_has_exif_metadata_and_stores_coordinates_only_with_gps_option(client, collection, tmp_path):
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Make: "Acme", ExifTags.Base.Model: "Acme Snap"})
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2024:03:09 17:45:00"
    exif.get_ifd(ExifTags.IFD.GPSInfo).update({1: "S", 2: (33.0, 30.0, 0.0), 3: "E", 4: (151.0, 15.0, 0.0)})
    (path := tmp_path / "a.jpg").write_bytes(encode_jpeg(create_photo(0), exif=exif))
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    (row,) = query_view(client, collection, "*")
    assert list(row)[:4] == ["id", "path", "content", "embedding"]
    assert (row["width"], row["height"], row["bytes"], row["format"]) == (180, 240, path.stat().st_size, "JPEG")
    assert (row["taken_at"], row["camera"], row["latitude"]) == (datetime(2024, 3, 9, 17, 45), "Acme Snap", None)
    assert row["modified_at"].timestamp() == pytest.approx(path.stat().st_mtime, abs=0.001)

    write_photos(other_directory := tmp_path.with_name(tmp_path.name + " other"), [1])
    collection.index(other_directory, gps=True)
    collection.remove(other_directory)
    collection.index()
    assert query_view(client, collection, "latitude, longitude") == [{"latitude": -33.5, "longitude": 151.25}]
    collection.index(gps=False)
    assert query_view(client, collection, "latitude") == [{"latitude": None}]


def test_uploads_with_same_name_are_both_kept(collection, library):
    summary = collection.upload(
        [("a.jpg", encode_jpeg(create_photo(50))), ("a.jpg", encode_jpeg(create_photo(51)))], {"by": "app"}
    ).wait()
    assert get_counts(summary) == {"indexed": 2}
    result = collection.search(edit_image(create_photo(51)))[0]
    assert (result.path.rpartition("/")[2], result.metadata) == ("a.jpg", {"by": "app"})
    assert collection.thumbnail(result.id).startswith(b"\xff\xd8")  # The JPEG start marker.
    assert get_counts(collection.index()) == {"unchanged": 10}
    assert collection.remove(result.path) == 1


def test_index_rejects_different_recipe(collection, library):
    with pytest.raises(RecipeError, match="lookalike refit"):
        collection.index(library, preset="simple")


def test_drop_deletes_all_rows_and_tables(client, collection, library):
    collection_row = client.sql("SELECT id, model_id FROM lookalike.collections WHERE name = %s", [collection.name])[0]
    collection.drop()
    remnant_query = """SELECT id FROM lookalike.images WHERE collection_id = %(id)s
        UNION ALL SELECT content_id FROM lookalike.blocks WHERE content_id NOT IN (SELECT id FROM lookalike.contents)
        UNION ALL SELECT 0 FROM pg_class
            WHERE relname IN ('vectors_' || %(model_id)s, 'collection_' || %(id)s || '_64')"""
    assert client.sql(remnant_query, collection_row) == []
    with pytest.raises(NotFound, match="no collection"):
        collection.status()
