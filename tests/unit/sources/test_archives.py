"""Tar and zip sources: listing, sidecar metadata, random access and corrupt archives."""

import gzip
import io
import random
import struct
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from lookalike_core.errors import LookalikeError, SourceError, SourceUnavailable, UnreadableImage
from lookalike_core.limits import MAX_BYTES
from lookalike_sources.kinds import tar
from lookalike_sources.storage import gzip_index
from tests.unit.sources.source_factory import create_source, read_contents, scan_location, write_archive

parametrize_archive_name = pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.zip"])


@parametrize_archive_name
def test_members_are_listed_and_read_without_extraction(name, tmp_path):
    images = {"a.jpg": b"A" * 700, "é/b c.PNG": b"B", "long/" * 60 + "c.jpg": b"", "../d::e.jpg": b"D"}
    path = write_archive(tmp_path / name, {**images, "./f.jpg": b"F", "__MACOSX/._a.jpg": b"", "x.mov": b""})
    assert read_contents(path) == {**images, "f.jpg": b"F"}
    source = create_source(path, ["f.*"])
    assert {entry.path.decode() for entry in source.scan_entries()} == {f"{path}::{key}" for key in images}
    assert source.skipped_count == 3
    assert list(tmp_path.iterdir()) == [path]


@parametrize_archive_name
def test_sidecars_become_metadata(name, tmp_path):
    members = {
        "0.cls": b"007\n",
        "0.jpg": b"",
        "0.json": b'{"score": NaN, "note": "a\\u0000b", "url": "https://example.invalid/a?token=hunter2"}',
        "0.txt": "Café".encode(),
        "1.jpg": b"",
        "1.json": b"{broken",
        "2.left.jpg": b"",
        "2.txt": b"pair",
    }
    url = "https://example.invalid/a?token=REDACTED"
    assert [entry.metadata for entry in scan_location(write_archive(tmp_path / name, members))] == [
        {"cls": "007", "score": None, "note": "a\ufffdb", "url": url, "txt": "Café"},
        None,
        {"txt": "pair"},
    ]


def test_all_members_are_listed_when_hundreds_share_name_before_first_dot(tmp_path):
    members = {f"2024.{number}.jpg": b"x" for number in range(250)}
    assert read_contents(write_archive(tmp_path / "a.tar", members)) == members


@pytest.mark.parametrize("pattern", ["shard-{00..02}.tar", "shard-*.tar", "*"])
def test_glob_expands_shards_and_reports_corrupt_shard(pattern, tmp_path):
    for number in range(2):
        write_archive(tmp_path / f"shard-0{number}.tar", {"a.jpg": b"%d" % number})
    (tmp_path / "shard-02.tar").write_bytes(b"junk")
    contents = read_contents(f"{tmp_path}/{pattern}")
    assert "truncated or damaged" in contents.pop("shard-02.tar")
    assert contents == {"shard-00.tar::a.jpg": b"0", "shard-01.tar::a.jpg": b"1"}
    # The entries are equal except for their first field, the key.
    assert scan_location(f"{tmp_path}/{pattern}")[0][1:] == scan_location(tmp_path / "shard-00.tar")[0][1:]


@parametrize_archive_name
def test_scan_raises_when_archive_is_truncated(name, tmp_path):
    members = {f"{number}.jpg": random.Random(number).randbytes(512) for number in range(3)}
    path = write_archive(tmp_path / name, members)
    data = path.read_bytes()
    for size in (0, 100, 600, 1024, 1100, 1500):
        path.write_bytes(data[:size])
        with pytest.raises(SourceError, match="truncated or damaged"):
            scan_location(path)


@parametrize_archive_name
def test_random_bit_flips_raise_only_lookalike_errors(name, tmp_path):
    generator = random.Random(0)
    members = {"a.jpg": b"A" * 99, "a.txt": b"text", "b.jpg": b"B"}
    valid_data = write_archive(tmp_path / name, members).read_bytes()[:4096]
    error_count = 0
    for number in range(200):
        data = bytearray(valid_data)
        data[generator.randrange(len(data))] ^= 1 << generator.randrange(8)
        (path := tmp_path / f"{number}{name}").write_bytes(data)
        try:
            read_contents(path)
        except LookalikeError:
            error_count += 1
    assert 0 < error_count < 200


@parametrize_archive_name
def test_read_detects_replaced_or_deleted_archive(name, tmp_path):
    path = write_archive(tmp_path / name, {"a.jpg": b"old", "b.jpg": b"B"})
    source = create_source(path)
    replaced_entry, removed_entry = source.scan_entries()
    assert source.read_entry(replaced_entry.key, replaced_entry.offset, replaced_entry.size) == b"old"
    write_archive(path, {"a.jpg": b"new", "c.jpg": bytes(20_000)})
    assert scan_location(path)[0].version_tag != replaced_entry.version_tag
    assert read_contents(path)["a.jpg"] == b"new"
    with pytest.raises(UnreadableImage, match="changed since"):
        source.read_entry(removed_entry.key, removed_entry.offset, removed_entry.size)
    path.unlink()
    with pytest.raises(SourceUnavailable):
        source.read_entry(replaced_entry.key, replaced_entry.offset, replaced_entry.size)


@parametrize_archive_name
def test_concurrent_reads_in_reverse_order_return_correct_members(name, tmp_path):
    members = {f"{number}.jpg": random.Random(number).randbytes(9000) for number in range(100)}
    source = create_source(write_archive(tmp_path / name, members))
    entries = list(source.scan_entries())[::-1]
    with ThreadPoolExecutor(8) as pool:
        contents = pool.map(
            lambda entry: (entry.key.decode(), source.read_entry(entry.key, entry.offset, entry.size)), entries
        )
    assert dict(contents) == members


def test_gzip_random_reads_are_correct_with_bounded_read_amplification(monkeypatch):
    class CountingFile(io.BytesIO):
        requested_bytes = 0

        def read(self, size):
            self.requested_bytes += size
            return super().read(size)

    monkeypatch.setattr(gzip_index, "MIN_CHECKPOINT_SPACING_BYTES", 4000)
    monkeypatch.setattr(gzip_index, "CHUNK_BYTES", 1000)
    generator = random.Random(0)
    parts = [generator.randbytes(300_000), b"", b"x", bytes(5000), generator.randbytes(300_000)]
    data, file = b"".join(parts), CountingFile(b"".join(map(gzip.compress, parts)))
    index = gzip_index.GzipIndex(file, len(file.getvalue()))
    for start in [299_990, len(data) - 5, *generator.sample(range(len(data)), 100)]:
        assert index.read_range(start, 6000) == data[start : start + 6000]
    assert file.requested_bytes < 4 * len(data)


def test_gzipped_tar_over_size_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(tar, "MAX_GZIP_BYTES", 10)
    with pytest.raises(SourceError, match="gunzip"):
        scan_location(write_archive(tmp_path / "a.tgz", {"a.jpg": b""}))


@pytest.mark.parametrize(
    ("field_offset", "value", "cause"),
    [(24, struct.pack("<I", MAX_BYTES + 1), "limit"), (24, struct.pack("<I", 9), "damaged"), (8, b"\1", "encrypted")],
)
def test_zip_bomb_or_encrypted_member_fails_only_that_member(field_offset, value, cause, tmp_path):
    """`field_offset` is in the first central directory header: 24 is the uncompressed size, and 8 is the flags."""
    path = write_archive(tmp_path / "a.zip", {"a.jpg": bytes(1_000_000), "b.jpg": b"B"})
    data = bytearray(path.read_bytes())
    start = data.index(b"PK\1\2") + field_offset
    data[start : start + len(value)] = value
    path.write_bytes(data)
    with pytest.raises(UnreadableImage, match=cause):
        create_source(path).read_entry(b"a.jpg", None, None)
    assert create_source(path).read_entry(b"b.jpg", None, None) == b"B"


def test_zip_member_names_from_macos_and_windows_are_decoded(tmp_path):
    path = write_archive(tmp_path / "a.zip", {"XX.jpg": b"mac"})
    with zipfile.ZipFile(path, "a") as archive:
        info = zipfile.ZipInfo("sub\\b.jpg")
        info.create_system = 0  # Windows.
        archive.writestr(info, b"windows")
    # Substitute a UTF-8 name of the same size without setting the UTF-8 flag, as macOS does.
    path.write_bytes(path.read_bytes().replace(b"XX.jpg", "é.jpg".encode()))
    assert read_contents(path) == {"é.jpg": b"mac", "sub/b.jpg": b"windows"}
