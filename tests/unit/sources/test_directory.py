"""Directory sources: ignore rules, symbolic links, and per-file versus whole-drive errors."""

import errno
import os
import random
import shutil
import sys

import pytest

from lookalike_core.errors import SourceUnavailable, UnreadableImage
from lookalike_core.limits import MAX_BYTES
from lookalike_sources import EmptySourceError, base
from tests.unit.sources.source_factory import create_source, list_keys, read_contents, scan_location, write_files


def test_names_with_special_characters_are_listed_and_read(tmp_path):
    stems = ["a b", "'\"", "100%", "*", "[x]", "new\nline", "🙂", "<script>", "-rf", "=1+1", "a::b", "back\\slash"]
    stems += ["caf\udce9"] if sys.platform == "linux" else []
    names = [f"{stem}/{stem}.jpg" for stem in stems] + [
        "b.JPG",
        "c.jpeg",
        "d.jfif",
        "e.CR3",
        "h.jxl",
        "i.psd",
        "j.RAW",
        "f.jpg/g.png",
    ]
    write_files(tmp_path, *names)
    assert read_contents(tmp_path) == {name: os.fsencode(name) for name in names}
    assert all(entry.path == os.fsencode(tmp_path) + b"/" + entry.key for entry in scan_location(tmp_path))


def test_previews_videos_and_sidecars_are_skipped_and_counted(tmp_path):
    expected_keys = ["P.photoslibrary/originals/0/a.heic", "a.jpg"]
    skipped_names = [
        "._a.jpg",
        ".thumbnails/a.png",
        "@eaDir/a.jpg/SYNO.jpg",
        "C Previews.lrdata/a.jpg",
        ".b.jpg.icloud",
    ]
    skipped_names += [
        "P.photoslibrary/resources/derivatives/a.jpeg",
        "$RECYCLE.BIN/a.jpg",
        "a.mov",
        "a.xmp",
        "a.jpg.json",
    ]
    write_files(tmp_path, *expected_keys, *skipped_names)
    os.mkfifo(tmp_path / "pipe.jpg")
    source = create_source(tmp_path)
    for _ in range(2):  # The second scan must reset the counts.
        assert sorted(entry.key.decode() for entry in source.scan_entries()) == expected_keys
        assert source.skipped_count == len(skipped_names) + 1  # The FIFO is skipped too.
        file_counts = {".jpg": 2, ".icloud": 1, ".mov": 1, ".xmp": 1, ".json": 1}
        assert source.skipped_by_suffix == {"directory": 5, **file_counts}


def test_skipped_suffixes_are_lowercase_and_bounded(tmp_path):
    write_files(tmp_path, "A.MOV", "B.mov", "LICENSE", ".DS_Store", *(f"data.{number:04}" for number in range(500)))
    source = create_source(tmp_path)
    assert list(source.scan_entries()) == []
    counts = source.skipped_by_suffix
    assert (counts[".mov"], counts["no suffix"], counts.total(), len(counts)) == (2, 2, 504, base.MAX_SUFFIX_COUNT + 1)


def test_hidden_directory_is_scanned_when_it_is_source_root(tmp_path):
    write_files(tmp_path, ".photos/a.jpg")
    assert list_keys(tmp_path / ".photos") == ["a.jpg"]


@pytest.mark.parametrize(
    ("glob", "expected_keys"),
    [
        ("*.png", "a.jpg raw/b.jpg"),
        ("raw", "a.jpg x/d.png"),
        ("raw/", "a.jpg x/d.png"),
        ("**/raw/**", "a.jpg x/d.png"),
        ("*/raw/*", "a.jpg x/d.png"),
        ("x/raw", "a.jpg raw/b.jpg x/d.png"),
        ("{}/raw", "a.jpg x/d.png x/raw/c.png"),
    ],
)
def test_exclude_glob_omits_matching_paths(glob, expected_keys, tmp_path):
    write_files(tmp_path, "a.jpg", "raw/b.jpg", "x/raw/c.png", "x/d.png")
    assert list_keys(tmp_path, [glob.format(tmp_path)]) == expected_keys.split()


def test_scan_follows_symlinks_and_prefers_real_paths(tmp_path):
    write_files(tmp_path, "root/z/a.jpg", "root/.store/b.jpg", "outside/c.jpg", "d.jpg")
    links = {"alias": "z", "z/loop": "..", "a-link.jpg": "z/a.jpg", "b.jpg": ".store/b.jpg", "d.jpg": "../d.jpg"}
    for link, target in {**links, "out": "../outside", "out2": "../outside"}.items():
        (tmp_path / "root" / link).symlink_to(target)
    assert list_keys(tmp_path / "root") == ["b.jpg", "d.jpg", "out/c.jpg", "z/a.jpg"]


def test_random_symlink_cycles_list_each_file_once(tmp_path):
    generator = random.Random(0)
    directories = ["a", "a/b", "a/b/c", "d", "d/e"]
    names = sorted(f"{directory}/x.jpg" for directory in directories)
    write_files(tmp_path, *names)
    for number in range(30):
        (tmp_path / generator.choice(directories) / str(number)).symlink_to(
            tmp_path / generator.choice(["", *directories])
        )
        assert list_keys(tmp_path) == names


def test_broken_symlinks_are_listed_as_errors(tmp_path):
    (tmp_path / "drive").symlink_to("unmounted")
    (tmp_path / "self.jpg").symlink_to("self.jpg")
    assert [entry.error.startswith("can't follow the link") for entry in scan_location(tmp_path)] == [True, True]


def test_scan_order_is_independent_of_listdir_order(tmp_path, monkeypatch):
    write_files(tmp_path, "b/2.jpg", "b/1.jpg", "a/1.jpg", "c.jpg")
    first = scan_location(tmp_path)
    monkeypatch.setattr(os, "listdir", lambda path, listdir=os.listdir: listdir(path)[::-1])
    assert scan_location(tmp_path) == first


def test_scan_reports_unreadable_directory_and_opens_no_file(tmp_path, deny_access):
    write_files(tmp_path, "a.jpg", "private/b.jpg")
    deny_access(tmp_path / "private")
    deny_access(tmp_path / "a.jpg")
    assert [(entry.key, entry.error) for entry in scan_location(tmp_path)] == [
        (b"a.jpg", None),
        (b"private", "can't list the directory: permission denied"),
    ]
    with pytest.raises(UnreadableImage, match="permission denied"):
        create_source(tmp_path).read_entry(b"a.jpg", None, None)


def test_unmounted_drive_raises_source_unavailable(tmp_path):
    write_files(tmp_path, "drive/a.jpg", "drive/.marker")
    source = create_source(tmp_path / "drive")
    for simulate_unmount, expected_error in [
        ((tmp_path / "drive/a.jpg").unlink, EmptySourceError),
        (lambda: shutil.rmtree(tmp_path / "drive"), SourceUnavailable),
    ]:
        simulate_unmount()
        for action in (
            source.check_available,
            lambda: list(source.scan_entries()),
            lambda: source.read_entry(b"a.jpg", None, None),
        ):
            with pytest.raises(SourceUnavailable, match="mount the drive") as exc_info:
                action()
            assert type(exc_info.value) is expected_error


def test_scan_raises_when_drive_is_unmounted_midway(tmp_path):
    write_files(tmp_path, "drive/a.jpg", "drive/b.jpg")
    entries = create_source(tmp_path / "drive").scan_entries()
    next(entries)
    shutil.rmtree(tmp_path / "drive")
    with pytest.raises(SourceUnavailable):
        list(entries)


def test_stale_mount_raises_source_unavailable(tmp_path, deny_access):
    write_files(tmp_path, "a.jpg")
    deny_access(tmp_path / "a.jpg", errno.ESTALE)
    with pytest.raises(SourceUnavailable):
        create_source(tmp_path).read_entry(b"a.jpg", None, None)


@pytest.mark.parametrize(
    ("key", "cause"), [(b"missing.jpg", "no such file"), (b"pipe.jpg", "not a file"), (b"big.jpg", "limit")]
)
def test_per_file_errors_raise_unreadable_image(key, cause, tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    write_files(tmp_path, "big.jpg")
    os.truncate(tmp_path / "big.jpg", MAX_BYTES + 1)
    with pytest.raises(UnreadableImage, match=cause):
        create_source(tmp_path).read_entry(key, None, None)


def test_long_paths_are_truncated_and_remain_distinct(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "MAX_PATH_BYTES", 300)
    write_files(tmp_path, *(f"{'x' * 200}/{'y' * 200}/{name}.jpg" for name in "ab"))
    first, second = scan_location(tmp_path)
    assert "path is over the limit" in first.error
    assert first.path != second.path and first.key != second.key
    assert max(len(first.path), len(first.key)) <= 300
