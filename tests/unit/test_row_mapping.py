from dataclasses import dataclass

from sqlalchemy import create_engine, text

from lookalike_core.enums import BatchKind
from lookalike_db.row_mapping import fetch_all, fetch_first


@dataclass(frozen=True)
class ExampleRecord:
    kind: BatchKind
    error: str | None
    dimension: int = 0


def test_rows_map_by_column_name_with_defaults_and_unknown_enum_values():
    sql = "SELECT 1 AS unused, NULL AS dimension, NULL AS error, 'scan' AS kind UNION ALL SELECT 2, 64, 'e', 'future'"
    with create_engine("sqlite://").connect() as db:
        records = fetch_all(ExampleRecord, db.execute(text(sql)))
        assert fetch_first(ExampleRecord, db.execute(text(f"{sql} LIMIT 0"))) is None
    assert records == [ExampleRecord(BatchKind.SCAN, None, 0), ExampleRecord("future", "e", 64)]
    assert records[0].kind is BatchKind.SCAN
