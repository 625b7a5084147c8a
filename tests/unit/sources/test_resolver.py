"""Resolution of user input to a source kind and location."""

import os

import pytest

from lookalike_core.errors import SourceError, SourceUnavailable
from lookalike_sources import SourceSpec, make_absolute_location, open_source, resolve_source
from lookalike_sources.credentials import redact_credentials
from tests.unit.imports import get_imported_modules
from tests.unit.sources.source_factory import get_file_attributes, scan_location, write_files


@pytest.mark.parametrize("text", ["my photos", "./my photos/", "~/my photos", "x/../my photos//", "/{}/my photos"])
def test_equivalent_paths_resolve_to_same_directory(text, tmp_path, monkeypatch):
    write_files(tmp_path, "my photos/a.jpg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    expected = SourceSpec("directory", os.fsencode(tmp_path / "my photos"))
    assert resolve_source(text.format(tmp_path)) == resolve_source((tmp_path / "my photos").as_uri()) == expected


def test_symlink_is_not_resolved(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    assert resolve_source(f"{tmp_path}/link").location.endswith(b"/link")


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("a.JPG", "file"),
        ("no-suffix", "file"),
        ("a[1]*.jpg", "file"),
        ("a.CSV", "table"),
        ("a.txt", "table"),
        ("a.parquet", "table"),
        ("a{0..1}.tar", "tar"),
        ("a.tar.gz", "tar"),
        ("a.zip", "zip"),
    ],
)
def test_existing_file_is_classified_by_suffix(name, kind, tmp_path):
    write_files(tmp_path, name)
    assert resolve_source(f"{tmp_path}/{name}") == (kind, os.fsencode(tmp_path / name))


@pytest.mark.parametrize(
    ("url", "kind"),
    [
        ("s3://bucket", "prefix"),
        ("s3://bucket/2024/*.jpg", "glob"),
        ("s3://bucket/list.csv", "table"),
        ("https://example.invalid/photos", "prefix"),
        ("https://example.invalid:8443/a@2x.png", "file"),
        ("https://example.invalid/get?id=[1]", "file"),
        ("https://example.invalid/a.zip?download=1", "zip"),
        ("https://example.invalid/{00..09}.tar", "glob"),
        ("http://[::1]:8000/photos", "prefix"),
    ],
)
def test_url_is_classified_by_suffix_pattern_and_query(url, kind):
    assert resolve_source(url) == (kind, url.encode())


@pytest.mark.parametrize("name", ["missing", "missing [2020]", "*.jpg"])
def test_missing_path_error_includes_path_and_remedy(name, tmp_path):
    with pytest.raises(SourceUnavailable, match="mount the drive") as exc_info:
        resolve_source(f"{tmp_path}/{name}")
    assert f"{tmp_path}/{name}" in str(exc_info.value)
    assert make_absolute_location(f"{tmp_path}/{name}/") == os.fsencode(tmp_path / name)


@pytest.mark.parametrize("text", ["", "a\0b", "\ud800", "ftp://example.invalid/a.jpg", "s3://"])
def test_invalid_location_is_rejected(text):
    with pytest.raises(SourceError):
        resolve_source(text)


@pytest.mark.parametrize(("name", "remedy"), [("a.tar.xz", "repack"), ("a.xls", "Save it as CSV")])
def test_unsupported_format_error_includes_remedy(name, remedy, tmp_path):
    write_files(tmp_path, name)
    with pytest.raises(SourceError, match=remedy):
        resolve_source(f"{tmp_path}/{name}")


def test_fifo_is_rejected(tmp_path):
    os.mkfifo(tmp_path / "list.txt")
    with pytest.raises(SourceError, match="pipe"):
        resolve_source(f"{tmp_path}/list.txt")


@pytest.mark.parametrize(
    "url",
    [
        "https://me:hunter2@example.invalid/a.jpg",
        "https://me:p@hunter2@example.invalid/a.jpg",
        "https://hunter2@example.invalid/",
        "s3://AKIA:abc/hunter2@bucket/photos",
        "https://example.invalid/a.jpg?X-Amz-Expires=60&X-Amz-Signature=hunter2",
        "https://example.invalid/a.jpg?sv=1&sig=hunter2",
        "https://example.invalid/a.tar?access_token=hunter2",
        "ftp://me:hunter2@example.invalid/",
    ],
)
def test_url_with_credentials_is_rejected_and_redacted(url):
    with pytest.raises(SourceError, match="netrc") as exc_info:
        resolve_source(url)
    assert "hunter2" not in str(exc_info.value) + redact_credentials(url)
    assert redact_credentials(redact_credentials(url)) == redact_credentials(url)


def test_unknown_source_kind_is_rejected():
    with pytest.raises(SourceError, match="Upgrade"):
        open_source(SourceSpec("disk", b"/"))


def test_all_source_kinds_list_same_entry_for_same_file(tmp_path):
    write_files(tmp_path, "sub/a.jpg")
    (tmp_path / "list.txt").write_text("./sub//a.jpg")
    listings = [
        scan_location(f"{tmp_path}/{name}") for name in ("", "sub", "sub/a.jpg", "*/*.jpg", "sub/{a,a}.jpg", "list.txt")
    ]
    file_stat = (tmp_path / "sub/a.jpg").stat()
    expected = (os.fsencode(tmp_path / "sub/a.jpg"), 9, str(file_stat.st_mtime_ns), file_stat.st_mtime)
    assert [get_file_attributes(entry) for (entry,) in listings] == [expected] * 6


def test_directory_scan_imports_no_slow_modules(tmp_path):
    write_files(tmp_path, "a.jpg")
    source = f"open_source(resolve_source({str(tmp_path)!r}))"
    code = f"from lookalike_sources import open_source, resolve_source; list({source}.scan_entries())"
    assert not {"fsspec", "aiohttp", "pyarrow", "numpy", "tarfile"} & get_imported_modules(code)
