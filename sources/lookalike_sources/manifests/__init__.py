"""Read the rows of a manifest: a text list of paths, or a CSV, Excel, JSON Lines or Parquet table."""

from collections.abc import Iterator
from typing import BinaryIO

from lookalike_sources.manifests.csv_reader import read_csv_rows
from lookalike_sources.manifests.jsonl_reader import read_jsonl_rows
from lookalike_sources.manifests.parquet_reader import read_parquet_rows
from lookalike_sources.manifests.rows import ManifestError, ManifestRow, MissingPathColumnError, encode_path
from lookalike_sources.manifests.xlsx_reader import read_xlsx_rows

__all__ = ["ManifestError", "MissingPathColumnError", "encode_path", "read_manifest_rows"]


def read_manifest_rows(
    file: BinaryIO, name: bytes, encoding: str = "UTF-8", path_column: str | None = None
) -> Iterator[ManifestRow]:
    """Yield (path, other columns) for each row of `file`, whose format is selected by the suffix of `name`.

    `encoding` applies to the text formats. `path_column` is the lowercase name of the column that holds the path. By
    default, it is detected from conventional names such as `path` or `url`, and a plain list needs no header.
    Iteration raises ManifestError for invalid content, possibly after yielding some rows.
    """
    name = name.lower()
    if name.endswith((b".parquet", b".pq")):
        return read_parquet_rows(file, path_column)
    if name.endswith((b".xlsx", b".xlsm")):
        return read_xlsx_rows(file, path_column)
    if name.endswith((b".jsonl", b".ndjson")):
        return read_jsonl_rows(file, encoding, path_column)
    return read_csv_rows(file, encoding, path_column, may_be_list=not name.endswith((b".csv", b".tsv")))
