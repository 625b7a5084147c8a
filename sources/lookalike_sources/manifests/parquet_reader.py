"""Read Parquet manifests in batches. Values keep their types."""

from collections.abc import Iterator
from typing import BinaryIO

from lookalike_sources.manifests.rows import ManifestError, ManifestRow, make_manifest_row, parse_header

BATCH_ROW_COUNT = 4096
BUFFER_BYTES = 1 << 20


def read_parquet_rows(file: BinaryIO, path_column: str | None) -> Iterator[ManifestRow]:
    import pyarrow
    import pyarrow.parquet

    try:
        parquet_file = pyarrow.parquet.ParquetFile(file, buffer_size=BUFFER_BYTES)
        # Validate the schema first: the file may have no rows, and converting a row to a dict hides duplicate columns.
        parse_header(tuple(parquet_file.schema_arrow.names), path_column)
        batches = parquet_file.iter_batches(BATCH_ROW_COUNT, use_threads=False)
        records = (record for batch in batches for record in batch.to_pylist())
        for row_number, record in enumerate(records, 1):
            yield make_manifest_row(record, f"row {row_number}", path_column)
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise ManifestError(f"it is not valid Parquet ({error}). Export it again.") from None
