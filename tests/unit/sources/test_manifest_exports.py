"""Manifests as programs and spreadsheets export them: quoting, decimal commas, encodings and workbooks."""

import csv
import random
from datetime import date, datetime

import openpyxl
import pytest

from lookalike_core.errors import SourceError
from tests.unit.sources.source_factory import create_source, write_files


def scan_manifest(path, content=None, encoding=None):
    """Create images beside `path`, write `content` to `path` if it is given, and return the entries of `path`."""
    write_files(path.parent, "a.jpg", "b.jpg", "c.jpg", "café.jpg", "a", "b", "c")
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(create_source(path, encoding=encoding).scan_entries())


@pytest.mark.parametrize("suffix", [".jpg", ""])
@pytest.mark.parametrize("line_template", ["{path}\t{caption}\n", "{caption}\t{path}\n", "1\t{caption}\t{path}\n"])
@pytest.mark.parametrize(
    "captions",
    [('"Open', "plain", 'a 12"'), ('"Open', "plain", "never closed"), ('"Nice" shirt', '5" by 7"', '"')],
)
def test_unquoted_tsv_keeps_every_row(captions, line_template, suffix, tmp_path):
    records = [("path", "caption"), *zip([name + suffix for name in "abc"], captions, strict=True)]
    text = "".join(line_template.format(path=path, caption=caption) for path, caption in records)
    entries = scan_manifest(tmp_path / "t.tsv", text)
    assert [(entry.key.decode(), entry.metadata["caption"]) for entry in entries] == records[1:]


def test_unbalanced_quotes_do_not_merge_tsv_columns(tmp_path):
    (entry,) = scan_manifest(tmp_path / "t.tsv", 'path\ttitle\tsize\na.jpg\t"Big\t12"\n')
    assert entry.metadata == {"title": '"Big', "size": '12"'}


@pytest.mark.parametrize("delimiter", ",;\t")
def test_random_unbalanced_quotes_never_drop_rows(delimiter, tmp_path):
    generator = random.Random(0)
    for _ in range(200):
        lines = [["caption", "path", "size"]]
        lines += [[generator.choice(['"x', 'x"', "x", '"x"']), f"{name}.jpg", 'x"'] for name in "abcab"]
        try:
            entries = scan_manifest(tmp_path / "t.csv", "\n".join(map(delimiter.join, lines)))
        except SourceError as error:
            assert delimiter != "\t" and "line " in str(error)
        else:
            assert [entry.key.decode() for entry in entries] == [line[1] for line in lines[1:]]


def test_unbalanced_quote_error_reports_csv_line_number(tmp_path):
    with pytest.raises(SourceError, match="line 3 is malformed"):
        scan_manifest(tmp_path / "t.csv", 'path,caption\na.jpg,fine\nb.jpg,"Open\nc.jpg,a 12"\n')


@pytest.mark.parametrize("delimiter", ",;\t")
def test_quoted_multiline_values_are_preserved(delimiter, tmp_path):
    captions = ["Red, big\nand; soft", "See\nhttps://example.com/size", "Front\n\nback.jpg"]
    with (tmp_path / "t.csv").open("w", newline="") as file:
        rows = [("path", "caption"), *(("a.jpg", caption) for caption in captions)]
        csv.writer(file, delimiter=delimiter).writerows(rows)
    assert [entry.metadata["caption"] for entry in scan_manifest(tmp_path / "t.csv")] == captions


@pytest.mark.parametrize("delimiter", ";\t")
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("1.234|12,50|-0,5|7|n/a", "1234|12.50|-0.5|7|n/a"),
        ("1.234,50|1 234,50|1\u00a0234,5|1,234|1,5E+03", "1234.50|1234.50|1234.5|1.234|1.5E+03"),
        ("1,234|007", "1,234|007"),
        ("38,40|38,40,42", "38,40|38,40,42"),
        ("12.50|12,50", "12.50|12,50"),
    ],
)
def test_decimal_commas_are_converted_by_column(values, expected, delimiter, tmp_path):
    text = f"path{delimiter}price\n" + "".join(f"a.jpg{delimiter}{value}\n" for value in values.split("|"))
    assert [entry.metadata["price"] for entry in scan_manifest(tmp_path / "t.csv", text)] == expected.split("|")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "mac-roman"])
@pytest.mark.parametrize(
    ("name", "text"),
    [("t.txt", "path\ttitle\r\ncafé.jpg\tCrème\r\n"), ("t.jsonl", '{"path": "café.jpg", "title": "Crème"}')],
)
def test_non_utf8_manifest_requires_encoding_option(name, text, encoding, tmp_path):
    with pytest.raises(SourceError, match=r"is not UTF-8.*--encoding"):
        scan_manifest(tmp_path / name, text.encode(encoding))
    (entry,) = scan_manifest(tmp_path / name, encoding=encoding)
    assert (entry.key.decode(), entry.metadata, entry.error) == ("café.jpg", {"title": "Crème"}, None)


def test_undecodable_path_error_suggests_encoding_option(tmp_path):
    readable, undecodable = scan_manifest(tmp_path / "t.csv", "path\na.jpg\ncafé.jpg\n".encode("cp1252"))
    assert readable.error is None
    assert "not UTF-8" in undecodable.error and "--encoding" in undecodable.error


def test_decode_error_reports_requested_encoding(tmp_path):
    with pytest.raises(SourceError, match="is not utf-16"):
        scan_manifest(tmp_path / "t.csv", "path\na.jpg\n", "utf-16")


def test_workbook_values_match_csv_export(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes, with no path column"])
    sheet = workbook.create_sheet("Shirts")
    for row in (["Spring catalog"], [], ["Image", "SKU", "Price", "Sold", "Day"]):
        sheet.append(row)
    sheet.append(["café.jpg", "007", 0.1 + 0.2, True, date(2024, 1, 2)])
    sheet.append([])
    sheet.append(["a.jpg", 8, 12, None, datetime(2024, 1, 2, 18, 30)])
    sheet["B6"].number_format = "000"
    for title, state in (("Hats", "visible"), ("Old", "hidden")):
        other_sheet = workbook.create_sheet(title)
        other_sheet.sheet_state = state
        other_sheet.append(["path"])
        other_sheet.append(["b.jpg"])
    workbook.save(tmp_path / "t.xlsx")
    assert [(entry.key.decode(), entry.metadata) for entry in scan_manifest(tmp_path / "t.xlsx")] == [
        ("café.jpg", {"sku": "007", "price": "0.3", "sold": "TRUE", "day": "2024-01-02"}),
        ("a.jpg", {"sku": "008", "price": "12", "day": "2024-01-02T18:30:00"}),
        ("b.jpg", None),
    ]


def test_invalid_workbook_error_reports_cause(tmp_path):
    openpyxl.Workbook().save(path := tmp_path / "t.xlsx")
    with pytest.raises(SourceError, match="column named path"):
        scan_manifest(path)
    with pytest.raises(SourceError, match=r"not a valid \.xlsx"):
        scan_manifest(path, path.read_bytes()[:500])
