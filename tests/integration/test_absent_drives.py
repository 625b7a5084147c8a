"""A scan keeps the images of an unmounted drive, whatever is at its mount point, but removes deleted files."""

import shutil
import subprocess
import zipfile

import pytest

from lookalike_core.errors import SourceUnavailable
from lookalike_db import locks
from lookalike_db.catalog import collections
from tests.support.cli_runner import wait_until
from tests.support.image_factory import QUICK_RECIPE, write_photos


class RenamedDrive:
    """Simulates a drive by renaming the directory `storage` to `mount_point`, which needs no permission to mount."""

    def __init__(self, mount_point, storage):
        self.mount_point, self.storage = mount_point, storage
        storage.mkdir()

    def mount(self):
        shutil.rmtree(self.mount_point, ignore_errors=True)
        self.storage.rename(self.mount_point)

    def unmount(self):
        self.mount_point.rename(self.storage)
        self.mount_point.mkdir()


@pytest.fixture
def create_drive(tmp_path):
    """Return a function that creates and mounts a drive of the kind `renamed`, `bind` or `tmpfs`."""
    mount_points = []

    def run_mount(*arguments):
        if subprocess.run(["mount", *arguments], capture_output=True).returncode:
            pytest.skip("requires permission to mount")
        mount_points.append(arguments[-1])

    class MountedDrive(RenamedDrive):
        def mount(self):
            self.mount_point.mkdir(exist_ok=True)
            run_mount("--bind", self.storage, self.mount_point)

        def unmount(self):
            subprocess.run(["umount", self.mount_point], check=True)
            mount_points.remove(self.mount_point)

    def create_and_mount(kind, mount_point):
        mount_point.parent.mkdir(parents=True, exist_ok=True)
        storage = tmp_path / f"storage{len(list(tmp_path.iterdir()))}"
        drive = (RenamedDrive if kind == "renamed" else MountedDrive)(mount_point, storage)
        if kind == "tmpfs":
            run_mount("-t", "tmpfs", "none", storage)
        drive.mount()
        return drive

    yield create_and_mount
    for mount_point in reversed(mount_points):
        subprocess.run(["umount", "--lazy", mount_point], check=True)


@pytest.fixture(scope="module")
def frozen_collection(client, tmp_path_factory):
    """An empty collection whose model all tests share, since fitting takes longer than a test."""
    collection = client.collection("absent_drives")
    write_photos(directory := tmp_path_factory.mktemp("fitted"), range(30))
    collection.index(directory, recipe=QUICK_RECIPE)
    collection.freeze()
    collection.remove(directory)
    return collection


@pytest.fixture
def collection(frozen_collection, tmp_path):
    yield frozen_collection
    if frozen_collection.status().sources:
        frozen_collection.remove(tmp_path)


def get_ids_by_path(collection):
    return {image.path: image.id for image in collection.images()}


def erase_directory_records(client, collection):
    """Simulate a `collection` that was indexed before scans recorded directory identities."""
    sql = """UPDATE lookalike.images SET directory_id = NULL
        WHERE collection_id = (SELECT id FROM lookalike.collections WHERE name = %s)"""
    client.sql(sql, [collection.name])


def create_sources(kind, library, files):
    """Return the sources of `kind` that cover `files`, which are under the directory `library`."""
    if kind == "table":
        (table := library.with_name("table.csv")).write_text("path,sku\n" + "".join(f"{file},1\n" for file in files))
        return [table]
    return {"directory": [library], "glob": [library / "**" / "*.jpg"], "file": files}[kind]


@pytest.mark.parametrize(
    ("source_kind", "drive_kind"),
    [("directory", "renamed"), ("directory", "tmpfs"), ("glob", "bind"), ("table", "tmpfs"), ("file", "renamed")],
)
def test_scan_keeps_images_of_drive_unmounted_from_subdirectory(
    collection, create_drive, tmp_path, source_kind, drive_kind
):
    library = tmp_path / "library"
    drive = create_drive(drive_kind, mount_point := library / "drive")
    files = write_photos(library, [0]) + write_photos(mount_point, [1, 2]) + write_photos(mount_point / "trip", [3, 4])
    collection.index(*create_sources(source_kind, library, files))
    expected = get_ids_by_path(collection)

    def check_nothing_removed():
        summary = collection.index()
        assert expected.items() <= get_ids_by_path(collection).items()
        return summary.notes

    drive.unmount()
    (note,) = check_nothing_removed()
    assert f"4 images are missing from {mount_point}," in note and "--remove-missing" in note
    (mount_point / "readme.txt").touch()
    write_photos(mount_point / "trip", range(10, 15))
    assert check_nothing_removed() == check_nothing_removed() == [note]
    shutil.rmtree(mount_point)
    if drive_kind != "renamed":  # Without a mount, this is the deletion of a subdirectory.
        check_nothing_removed()
    mount_point.symlink_to(tmp_path / "nowhere")
    check_nothing_removed()
    mount_point.unlink()

    files[1] = drive.storage / files[1].name
    files[1].unlink()
    drive.mount()
    assert collection.index().removed == 1
    del expected[str(mount_point / files[1].name)]
    assert expected.items() <= get_ids_by_path(collection).items()


@pytest.mark.parametrize("drive_kind", ["renamed", "tmpfs"])
def test_alternating_drives_at_source_root_remove_nothing(collection, create_drive, tmp_path, drive_kind):
    first_drive = create_drive(drive_kind, root := tmp_path / "card")
    write_photos(root / "DCIM", range(3))
    collection.index(root)
    first_drive.unmount()
    second_drive = create_drive(drive_kind, root)
    write_photos(root / "DCIM", range(3, 10))
    assert collection.index().removed == 0
    expected = get_ids_by_path(collection)
    second_drive.unmount()
    first_drive.mount()
    assert collection.index().removed == 0
    assert (get_ids_by_path(collection), len(expected)) == (expected, 10)
    assert collection.index(remove_missing=True).removed == 7


def test_partial_backup_drive_removes_nothing(collection, create_drive, tmp_path):
    first_drive = create_drive("tmpfs", root := tmp_path / "drive")
    write_photos(root, range(5))
    collection.index(root)
    first_drive.unmount()
    create_drive("tmpfs", root)
    write_photos(root, range(4))
    assert (collection.index().removed, len(get_ids_by_path(collection))) == (0, 5)


def test_absent_drive_keeps_archive_members(collection, create_drive, tmp_path):
    drive = create_drive("renamed", mount_point := tmp_path / "shards" / "drive")
    for directory, file in zip((mount_point, mount_point.parent), write_photos(tmp_path, range(2)), strict=True):
        with zipfile.ZipFile(directory / "a.zip", "w") as archive:
            archive.write(file, "inner/a.jpg")
    collection.index(tmp_path / "shards" / "**" / "*.zip")
    drive.unmount()
    assert collection.index().removed == 0
    drive.mount()
    (mount_point / "a.zip").unlink()
    assert collection.index().removed == 1


def test_local_copy_does_not_reuse_id_of_unmounted_file(collection, create_drive, tmp_path):
    drive = create_drive("renamed", mount_point := tmp_path / "library" / "drive")
    files = write_photos(mount_point, range(3))
    collection.index(mount_point.parent)
    expected = get_ids_by_path(collection)
    shutil.copy2(files[0], mount_point.parent)
    drive.unmount()
    collection.index()
    assert expected.items() < get_ids_by_path(collection).items()


@pytest.mark.parametrize("source_kind", ["directory", "glob", "table", "file"])
def test_scan_removes_deleted_files_without_remove_missing(collection, tmp_path, source_kind):
    library = tmp_path / "library"
    files = write_photos(library, range(2)) + write_photos(library / "emptied", range(2, 4))
    files += write_photos(library / "deleted" / "deep", range(4, 10))
    collection.index(*create_sources(source_kind, library, files))
    for file in files[1:4]:
        file.unlink()
    shutil.rmtree(library / "deleted")
    summary = collection.index()
    assert (summary.removed, summary.notes, list(get_ids_by_path(collection))) == (9, [], [str(files[0])])


def test_scan_removes_files_deleted_from_restored_copy(collection, tmp_path):
    files = write_photos(library := tmp_path / "library", range(4)) + write_photos(library / "trip", [4])
    collection.index(library)
    shutil.copytree(library.rename(tmp_path / "backup"), library)
    files[0].unlink()
    shutil.rmtree(library / "trip")
    assert collection.index().removed == 2
    for file in files[1:3]:
        file.unlink()
    assert collection.index().removed == 2


def test_scan_detects_absent_drives_without_directory_records(client, collection, tmp_path):
    files = write_photos(library := tmp_path / "library", range(3))
    for name, seeds in {"empty": [3, 4, 5], "gone": [6, 7], "excluded": [8], "renamed": [9]}.items():
        write_photos(library / name, seeds)
    collection.index(library)
    erase_directory_records(client, collection)
    files[0].unlink()
    shutil.rmtree(library / "gone")
    (library / "empty").rename(tmp_path / "unmounted")
    (library / "empty").mkdir()
    (library / "renamed").rename(library / "new name")
    summary = collection.index(exclude=["excluded"])
    # The scan removes files[0] and the excluded photo. It keeps the 5 photos of `empty` and `gone`, with a note each.
    assert (summary.removed, len(summary.notes), len(get_ids_by_path(collection))) == (2, 2, 8)
    assert collection.index(remove_missing=True).removed == 5


def test_drive_mounted_during_scan_removes_nothing(client, collection, create_drive, tmp_path):
    drive = create_drive("bind", mount_point := tmp_path / "library" / "drive")
    write_photos(mount_point, range(3))
    write_photos(mount_point.parent, [3])
    collection.index(mount_point.parent)
    drive.unmount()
    with client.backend.transaction() as db:  # The scan waits here, between its listing and its comparison.
        locks.acquire_lock(db, locks.IMAGES, collections.get_collection_by_name(db, collection.name).id)
        job = collection.submit()
        wait_until(lambda: client.sql("SELECT FROM pg_locks WHERE classid = %s AND NOT granted", [locks.IMAGES]))
        drive.mount()
    assert (job.wait().removed, len(get_ids_by_path(collection))) == (0, 4)


@pytest.mark.parametrize("source_kind", ["directory", "file"])
def test_emptied_source_requires_remove_missing(cli, collection, tmp_path, source_kind):
    files = write_photos(library := tmp_path / "library", range(2))
    collection.index(*create_sources(source_kind, library, files))
    for file in files:
        file.unlink()
    with pytest.raises(SourceUnavailable, match="--remove-missing"):
        collection.index()
    assert "2 removed" in cli.run("index", "-c", collection.name, "--remove-missing").stdout
