"""Tables and directories that list the same files and rows."""

import random

import pytest

from tests.support.image_factory import QUICK_RECIPE, write_photos


def write_table(path, rows):
    """Write `rows` of (file index, sku, stock) to the CSV file `path`, and return `path`."""
    lines = [f"photos/{file_index:04}.jpg,{sku},{stock}\n" for file_index, sku, stock in rows]
    path.write_text("path,sku,stock\n" + "".join(lines))
    return path


def get_ids_by_row(client, collection):
    """Return the id of each (file index, sku, stock). An image without a table row has None for sku and stock."""
    rows = client.sql(f"SELECT id, path, metadata FROM collections.{collection.name}")
    ids = {(int(row["path"][-8:-4]), *map((row["metadata"] or {}).get, ("sku", "stock"))): row["id"] for row in rows}
    assert len(ids) == len(rows)
    return ids


@pytest.fixture
def directory(tmp_path):
    write_photos(tmp_path / "photos", range(3))
    return tmp_path / "photos"


@pytest.mark.parametrize("removed_name", ["a.csv", "photos"])
def test_removing_a_source_keeps_the_rows_of_another_table(client, collection, directory, tmp_path, removed_name):
    write_table(tmp_path / "a.csv", [(0, "A", "1"), (1, "X", "1"), (2, "C", "1")])
    rows = [(0, "B", "1"), (1, "X", "1")]
    sources = [tmp_path / removed_name, write_table(tmp_path / "b.csv", rows)]
    for source in reversed(sources) if removed_name == "photos" else sources:
        collection.index(source, recipe=QUICK_RECIPE)
    expected = {row: get_ids_by_row(client, collection)[row] for row in rows}
    collection.remove(tmp_path / removed_name)
    assert get_ids_by_row(client, collection) == expected
    assert collection.index().unchanged == 2
    assert collection.remove(directory) == 2


def test_removing_a_table_keeps_the_files_of_a_glob(client, collection, directory, tmp_path):
    collection.index(write_table(tmp_path / "a.csv", [(0, "A", "1"), (1, "B", "1")]), recipe=QUICK_RECIPE)
    collection.index(directory / "000[02].jpg")
    assert collection.remove(tmp_path / "a.csv") == 1
    assert set(get_ids_by_row(client, collection)) == {(0, None, None), (2, None, None)}


def test_shared_row_keeps_its_id_while_any_table_lists_it(client, collection, directory, tmp_path):
    tables = [write_table(tmp_path / name, [(0, "X", "1"), (1, "Y", "1")]) for name in ("a.csv", "b.csv")]
    for table in tables:
        collection.index(table, recipe=QUICK_RECIPE)
    ids = get_ids_by_row(client, collection)
    expected = {(0, "X", "2"): ids[0, "X", "1"], (1, "Y", "1"): ids[1, "Y", "1"]}
    for table in tables:
        write_table(table, expected)
    assert collection.index().updated == 1
    assert get_ids_by_row(client, collection) == expected
    write_table(tables[0], [(0, "X", "2")])
    collection.index()
    collection.remove(tables[0])
    assert get_ids_by_row(client, collection) == expected


def edit_rows(rng, rows):
    """Return `rows` shuffled, after random additions, deletions and stock changes. With 6 keys, tables overlap."""
    stocks = {(file_index, sku): stock for file_index, sku, stock in rows if rng.random() < 0.75}
    for _ in range(2):
        stocks[rng.randrange(3), rng.choice("AB")] = rng.choice("01")
    return rng.sample([(*item, stock) for item, stock in stocks.items()], len(stocks))


def test_view_matches_the_sources_after_random_operations(client, collection, directory, tmp_path):
    rng = random.Random(0)
    tables = [tmp_path / "a.csv", tmp_path / "b.csv"]
    rows_by_source = {directory: [(file_index, None, None) for file_index in range(3)], tables[0]: [], tables[1]: []}
    indexed_rows, ids = {}, {}
    for step in range(30):
        previous_rows, previous_ids = dict(indexed_rows), ids
        for table in tables:
            if not rows_by_source[table] or rng.random() < 0.5:
                rows_by_source[table] = edit_rows(rng, rows_by_source[table])
                write_table(table, rows_by_source[table])
        if rng.random() < 0.2:
            if len(rows_by_source[directory]) > 3:
                (directory / f"{rows_by_source[directory][-1][0]:04}.jpg").unlink()
                rows_by_source[directory] = rows_by_source[directory][:-1]
            else:
                write_photos(directory, [3 + step])
                rows_by_source[directory] = [*rows_by_source[directory], (3 + step, None, None)]

        source = rng.choice(list(rows_by_source))
        if source in indexed_rows and len(indexed_rows) > 1 and rng.random() < 0.6:
            collection.remove(source)
            del indexed_rows[source]
        else:
            scanned_sources = list(indexed_rows) if source in indexed_rows else [source]
            collection.index(*scanned_sources, recipe=QUICK_RECIPE)
            indexed_rows |= {path: rows_by_source[path] for path in scanned_sources}

        listed_rows = {row for rows in indexed_rows.values() for row in rows}
        files_with_rows = {file_index for file_index, sku, _ in listed_rows if sku}
        ids = get_ids_by_row(client, collection)
        assert set(ids) == {row for row in listed_rows if row[1] or row[0] not in files_with_rows}, step
        unchanged = {row for path, rows in indexed_rows.items() for row in rows if row in previous_rows.get(path, ())}
        for row in unchanged & ids.keys() & previous_ids.keys():
            assert ids[row] == previous_ids[row], (step, row)
