"""Manifests (tables or lists of image paths): formats, header detection, listed paths and error messages."""

import csv
import io
import json
import os
import random
import sys
from datetime import date
from decimal import Decimal

import pyarrow
import pyarrow.parquet
import pytest

from lookalike_core.errors import SourceError, SourceUnavailable
from lookalike_sources import EmptySourceError
from lookalike_sources.manifests import MissingPathColumnError, read_manifest_rows
from tests.unit.sources.source_factory import create_source, list_keys, read_contents, scan_location, write_files

CSV_TEXT = 'path,sku,title\nimg/a.jpg,007,"Red, big"\nimg/b c.jpg,12,Café\n'
EXPECTED_ROWS = [(b"img/a.jpg", {"sku": "007", "title": "Red, big"}), (b"img/b c.jpg", {"sku": "12", "title": "Café"})]


@pytest.fixture
def write_manifest(tmp_path):
    """Create two images, and return a function that writes a manifest in their parent directory."""
    write_files(tmp_path, "img/a.jpg", "img/b c.jpg")

    def write_manifest(text, name="t.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write_manifest


def scan_rows(path):
    """Return (key, error or metadata) for each entry of the manifest `path`."""
    return [(entry.key, entry.error or entry.metadata) for entry in scan_location(path)]


@pytest.mark.parametrize(
    "text",
    [
        CSV_TEXT,
        "\ufeff" + CSV_TEXT.replace("\n", "\r\n"),
        CSV_TEXT.replace("\n", "\r"),
        "path;sku;title\nimg/a.jpg;007;Red, big\nimg/b c.jpg;12;Café",
        "path\tsku\ttitle\nimg/a.jpg\t007\tRed, big\nimg/b c.jpg\t12\tCafé",
        "\n,,\n" + CSV_TEXT.replace("\n", "\n\n,,\n"),
        "Spring catalogue, 2024\nPhoto\n\n" + CSV_TEXT,
        "sep=,\n" + CSV_TEXT,
        CSV_TEXT.replace("path,sku,title", " File Name , SKU,Title"),
        CSV_TEXT.replace("\n", ",,\n"),
        CSV_TEXT.replace("img/", "img\\"),
        CSV_TEXT + "path,sku,title\n",
    ],
)
@pytest.mark.parametrize("name", ["t.csv", "t.txt"])
def test_spreadsheet_export_variants_yield_same_rows(text, name, write_manifest):
    assert scan_rows(write_manifest(text, name)) == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("img/a.jpg\nimg/b c.jpg", "t.txt"),
        ('\ufeff# Chosen\r\n\r\n./img/a.jpg \r\n"img\\b c.jpg"\r\n', "t.txt"),
        ("Path\nimg/a.jpg\nimg/b c.jpg\n", "t.txt"),
        ("img/a.jpg\nimg/b c.jpg\n", "t.csv"),
        ('"img/a.jpg"\n"img/b c.jpg"\n', "t.jsonl"),
    ],
)
def test_path_list_variants_yield_same_files(text, name, write_manifest):
    assert read_contents(write_manifest(text, name)) == {"img/a.jpg": b"img/a.jpg", "img/b c.jpg": b"img/b c.jpg"}


def test_path_list_preserves_special_characters(write_manifest, tmp_path):
    names = ["a,b;c.jpg", "#1.jpg", "photo", "back\\slash.jpg", 'it\'s "x".jpg', "e\u0301.jpg"]
    names += ["caf\udce9.jpg"] if sys.platform == "linux" else []
    write_files(tmp_path, *names)
    assert read_contents(write_manifest(os.fsencode("\n".join(names)), "t.txt")) == {
        name: os.fsencode(name) for name in names
    }


def test_listed_path_matches_file_in_other_unicode_normalization_form(write_manifest, tmp_path):
    write_files(tmp_path, "\u00e9.jpg")
    assert list(read_contents(write_manifest("e\u0301.jpg", "t.txt")).values()) == ["\u00e9.jpg".encode()]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_random_values_round_trip_through_csv(delimiter, write_manifest):
    generator = random.Random(0)
    notes = ["<" + "".join(generator.choices("a0 ,;\t|\"'\n\\é🙂", k=8)) + ">" for _ in range(200)]
    with (path := write_manifest("")).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("note", "path"), *((note, "img/a.jpg") for note in notes)])
    assert [entry.metadata["note"] for entry in scan_location(path)] == notes


def test_jsonl_values_keep_types_that_jsonb_supports(write_manifest):
    record = {"Path": "img/a.jpg", "sku": "007", "n": 1, "deep": {"x": [float("nan"), True], "\0": "\ud800"}}
    expected = {"sku": "007", "n": 1, "deep": {"x": [None, True], "\ufffd": "\ufffd"}}
    assert scan_rows(write_manifest(f"\ufeff{json.dumps(record)}\r\n\r\n", "t.jsonl")) == [(b"img/a.jpg", expected)]


def test_parquet_values_are_converted_to_json(write_manifest):
    columns = {"url": ["img/a.jpg", None], "sku": ["007", "1"], "day": [date(2024, 1, 2), None]}
    columns |= {"price": [Decimal("1.50"), None], "score": [float("inf"), 1.0], "blob": [b"\xff", None]}
    pyarrow.parquet.write_table(pyarrow.table(columns), path := write_manifest("", "t.parquet"))
    expected = {"sku": "007", "day": "2024-01-02", "price": "1.50", "score": None, "blob": None}
    assert scan_rows(path) == [(b"img/a.jpg", expected)]


@pytest.mark.parametrize(
    ("text", "name", "cause"),
    [
        ("id,name\n1,img/a.jpg", "t.csv", "column named path"),
        ("image,url\nimg/a.jpg,x", "t.csv", "'image', 'url' could be the path column"),
        ("path,a,A\nimg/a.jpg,1,2", "t.csv", "two columns are named 'a'"),
        ("title\npath,a\nimg/a.jpg,1\nimg/a.jpg,1,5", "t.csv", "line 4 has more cells"),
        ('path,a\nimg/a.jpg,"open\nimg/b c.jpg,2', "t.csv", "line 2 is malformed"),
        (CSV_TEXT.encode("cp1252"), "t.csv", "line 3 is not UTF-8"),
        (CSV_TEXT.encode("utf-16"), "t.txt", "not UTF-8"),
        ('{"path": "img/a.jpg"}\n{"path": ', "t.jsonl", "line 2 is not JSON"),
        ('{"path": 7}', "t.jsonl", "line 1, the column 'path' is not text"),
        ('{"id": 7}', "t.jsonl", "none of the columns 'id'"),
        ("[1]", "t.jsonl", "not a JSON object"),
        ("path", "t.parquet", "not valid Parquet"),
    ],
)
def test_invalid_manifest_error_reports_cause_and_file_name(text, name, cause, write_manifest):
    with pytest.raises(SourceError, match=cause) as exc_info:
        scan_location(write_manifest(text, name))
    assert name in str(exc_info.value)


@pytest.mark.parametrize("text", ["", "path,sku\n"])
def test_empty_manifest_raises_empty_source_error(text, write_manifest):
    with pytest.raises(EmptySourceError):
        scan_location(write_manifest(text))


def test_invalid_rows_are_listed_as_errors_and_scan_continues(write_manifest):
    names = ["missing.jpg", "img", "a\0.jpg", "ftp://example.invalid/a", "https://me:hunter2@example.invalid/a.jpg"]
    entries = scan_location(write_manifest("\n".join(map(json.dumps, [*names, "img/a.jpg"])), "t.jsonl"))
    assert [bool(entry.error) for entry in entries] == [True] * 5 + [False]
    assert entries[4].path == b"https://REDACTED@example.invalid/a.jpg"
    assert "hunter2" not in repr(entries)


def test_manifest_applies_exclude_and_keeps_keys_after_move(write_manifest, tmp_path):
    source = create_source(write_manifest(CSV_TEXT))
    assert list_keys(tmp_path / "t.csv", ["b *"]) == ["img/a.jpg"]
    moved_directory = tmp_path.rename(f"{tmp_path}-moved")
    assert scan_rows(moved_directory / "t.csv") == EXPECTED_ROWS
    with pytest.raises(SourceUnavailable):
        source.read_entry(b"img/a.jpg", None, None)


@pytest.mark.parametrize(
    ("text", "name"),
    [("Photo, 2024, spring\nQuery,path\na.jpg,b.jpg", b"t.csv"), ('{"query": "a.jpg", "path": "b.jpg"}', b"t.jsonl")],
)
def test_path_column_parameter_overrides_detection(text, name):
    rows = read_manifest_rows(io.BytesIO(text.encode()), name, path_column="query")
    assert list(rows) == [(b"a.jpg", {"path": "b.jpg"})]


@pytest.mark.parametrize(
    ("text", "name"),
    [("path,sku\na.jpg,1", b"t.csv"), ("a.jpg", b"t.csv"), ("a.jpg", b"t.txt"), ('{"path": "a.jpg"}', b"t.jsonl")],
)
def test_path_column_parameter_requires_that_column(text, name):
    with pytest.raises(MissingPathColumnError, match="named query"):
        list(read_manifest_rows(io.BytesIO(text.encode()), name, path_column="query"))
