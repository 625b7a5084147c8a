"""Glob sources and pattern parsing."""

import os

import pytest

from lookalike_core.errors import SourceError
from lookalike_sources import EmptySourceError, patterns
from tests.unit.sources.source_factory import create_source, list_keys, read_contents, scan_location, write_files


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.jpg", "a.jpg"),
        ("*", "2023/b.jpg 2024/c.png 2024/x/d.jpg a.jpg"),
        ("**/*.jpg", "2023/b.jpg 2024/x/d.jpg a.jpg"),
        ("202?/*.{jpg,png}", "2023/b.jpg 2024/c.png"),
        ("202[4-9]", "2024/c.png 2024/x/d.jpg"),
        ("{2022..2023}", "2023/b.jpg"),
        ("{2023/b,a}.jpg", "2023/b.jpg a.jpg"),
        ("2024/**", "c.png x/d.jpg"),
    ],
)
@pytest.mark.parametrize("directory", ["plain", "Photos [2020] {a,b} *?"])
def test_pattern_lists_matching_images(pattern, expected, directory, tmp_path):
    write_files(tmp_path / directory, "a.jpg", "._a.jpg", "a.txt", "2023/b.jpg", "2024/c.png", "2024/x/d.jpg")
    contents = read_contents(f"{tmp_path}/{directory}/{pattern}")
    assert sorted(contents) == expected.split()
    assert all(data.endswith(key.encode()) for key, data in contents.items())


def test_skipped_count_includes_only_files_that_match_pattern(tmp_path):
    write_files(tmp_path, "a1.jpg", "a2.jpg", "a.mov", "b.jpg", "c/d.jpg")
    source = create_source(f"{tmp_path}/a*", ["a2*"])
    assert ([entry.key for entry in source.scan_entries()], source.skipped_count) == ([b"a1.jpg"], 2)


def test_missing_file_in_brace_range_is_listed_as_error(tmp_path):
    write_files(tmp_path, "08.jpg", "10.jpg")
    assert [entry.error for entry in scan_location(f"{tmp_path}/{{08..10}}.jpg")] == [None, "no such file", None]


def test_pattern_without_matches_raises_empty_source_error(tmp_path):
    write_files(tmp_path, "drive/a.jpg", "other.txt")
    source = create_source(f"{tmp_path}/*/*.jpg")
    (tmp_path / "drive/a.jpg").unlink()
    with pytest.raises(EmptySourceError, match="Nothing matches"):
        list(source.scan_entries())


def test_recursive_pattern_terminates_on_symlink_cycle(tmp_path):
    write_files(tmp_path, "a/b.jpg")
    (tmp_path / "a/loop").symlink_to("..")
    assert list_keys(f"{tmp_path}/**/*.jpg") == ["a/b.jpg"]


def test_brace_range_over_expansion_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(patterns, "MAX_EXPANSION_COUNT", 10)
    with pytest.raises(SourceError, match="Use a"):
        patterns.expand_braces(b"{0..999999999999}.tar")


@pytest.mark.parametrize("directory", ["/", "/a[b]", "/[*]", "/{a,b}/?", "/a]b[", "/[{]"])
def test_split_pattern_restores_escaped_directory(directory):
    location = patterns.escape_pattern(os.fsencode(directory.rstrip("/"))) + b"/*.jpg"
    assert patterns.split_pattern(location) == (os.fsencode(directory), b"*.jpg")
