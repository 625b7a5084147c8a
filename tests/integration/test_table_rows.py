"""Table rows that share an image file, and what a scan reports about rows and skipped files."""

import os
import random
import sys

import numpy as np
import pytest

from lookalike_core.errors import InvalidRequest, JobFailed
from tests.support.image_factory import QUICK_RECIPE, create_photo, encode_jpeg, write_photos

SHIRTS_CSV = "path,sku,size,stock\n0000.jpg,A,S,0\n0000.jpg,B,M,5\n0000.jpg,C,L,0\n0001.jpg,D,S,2\n"


def get_ids_by_sku(collection):
    return {(image.metadata or {}).get("sku"): image.id for image in collection.images()}


@pytest.fixture
def table(collection, tmp_path):
    write_photos(tmp_path / "shop", range(2))
    (path := tmp_path / "shop" / "shirts.csv").write_text(SHIRTS_CSV)
    assert collection.index(path, recipe=QUICK_RECIPE).indexed == 4
    return path


def test_every_row_can_be_filtered(client, collection, table):
    assert [result.metadata["sku"] for result in collection.search(create_photo(0), where="stock>0")] == ["B", "D"]
    assert [result.metadata["sku"] for result in collection.search(create_photo(0), where=["stock>0", "size=S"])] == [
        "D"
    ]
    assert [image.metadata["sku"] for image in collection.images("size=L")] == ["C"]
    rows = client.sql(f"SELECT metadata ->> 'sku' AS sku, id FROM collections.{collection.name}")
    assert {row["sku"]: row["id"] for row in rows} == get_ids_by_sku(collection)
    assert (len(rows), collection.status().images, collection.status().contents) == (4, 4, 2)
    assert collection.remove(np.int64(get_ids_by_sku(collection)["B"])) == 1
    assert sorted(get_ids_by_sku(collection)) == ["A", "C", "D"]


def test_ids_survive_random_edits_and_reordering(collection, table):
    rng = random.Random(0)
    rows = {"A": (0, "S", 0), "B": (0, "M", 5), "C": (0, "L", 0), "D": (1, "S", 2)}
    for step in range(6):
        old_rows, old_ids = dict(rows), get_ids_by_sku(collection)
        del rows[rng.choice([sku for sku in rows if sku != "D"])]
        rows[f"N{step}"] = (0, "S", 0)
        rows = {sku: (number, size, rng.randrange(2)) for sku, (number, size, _) in rows.items()}
        lines = [f"{number:04}.jpg,{sku},{size},{stock}\n" for sku, (number, size, stock) in rows.items()]
        table.write_text("path,sku,size,stock\n" + "".join(rng.sample(lines, len(lines))))
        summary, ids = collection.index(), get_ids_by_sku(collection)
        updated_count = sum(rows[sku] != old_rows.get(sku, rows[sku]) for sku in rows)
        assert (summary.indexed, summary.removed) == (1, 1)
        assert (summary.updated, summary.unchanged) == (updated_count, 3 - updated_count)
        assert ids.keys() == rows.keys()
        assert ids.pop(f"N{step}") not in old_ids.values()
        assert ids.items() <= old_ids.items()


def test_ids_survive_moves_of_file_and_table(collection, table, tmp_path):
    expected = get_ids_by_sku(collection)
    (table.parent / "0000.jpg").write_bytes(encode_jpeg(create_photo(7)))
    assert collection.index().indexed == 3
    assert collection.search(encode_jpeg(create_photo(7)), where="sku=C")[0].distance == 0
    (table.parent / "0000.jpg").rename(table.parent / "shirt.jpg")
    table.write_text(SHIRTS_CSV.replace("0000", "shirt"))
    collection.index()
    assert get_ids_by_sku(collection) == expected
    collection.index(table.parent.rename(tmp_path / "moved") / table.name)
    assert get_ids_by_sku(collection) == expected
    assert collection.status().sources == [str(tmp_path / "moved" / table.name)]
    (tmp_path / "moved" / table.name).unlink()
    (renamed := tmp_path / "moved" / "new.csv").write_text(SHIRTS_CSV.replace("0000", "shirt").replace(",5", ",4"))
    assert collection.index(renamed).updated == 1
    assert get_ids_by_sku(collection) == expected


def test_tables_sharing_file_keep_separate_rows(collection, table):
    (other := table.with_name("hats.csv")).write_text("path,sku\n0000.jpg,H\n")
    collection.index(table.parent, other)
    assert sorted(get_ids_by_sku(collection)) == ["A", "B", "C", "D", "H"]
    summary = collection.index()
    assert (summary.indexed, summary.updated, summary.unchanged) == (0, 0, 5)
    collection.remove(table)
    assert [image.metadata for image in collection.images()] == [{"sku": "H"}, None]


def test_table_encoding_persists_across_scans(cli, collection, table):
    table.write_bytes("path;title;price\n0000.jpg;Crème;12,50\n0001.jpg;Thé;1.234,50\n".encode("cp1252"))
    with pytest.raises(JobFailed, match=r"line 2 is not UTF-8.*--encoding"):
        collection.index()
    with pytest.raises(InvalidRequest, match="not a text encoding"):
        collection.index(encoding="base64")
    cli.run("index", table, "-c", collection.name, "--encoding", "cp1252")
    assert collection.index().unchanged == 2
    assert [image.metadata["title"] for image in collection.images("price<20")] == ["Crème"]


def test_summary_counts_skipped_files_by_suffix(cli, collection, table):
    for name in ("a.MOV", "b.mov"):
        (table.parent / name).touch()
    assert "Skipped: .mov (2), .csv (1)." in cli.run("index", table.parent, "-c", collection.name).stdout
    summary = collection.index()
    assert (summary.skipped, summary.skipped_by_suffix) == (3, {".mov": 2, ".csv": 1})


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that aren't UTF-8")
def test_invalid_utf8_byte_and_its_escape_are_distinct_paths(collection, tmp_path):
    paths = [tmp_path / os.fsdecode(name) for name in (b"caf\xe9.jpg", rb"caf\xe9.jpg", rb"caf\x5cxe9.jpg")]
    for seed, path in enumerate(paths):
        path.write_bytes(encode_jpeg(create_photo(seed)))
    assert collection.index(tmp_path, recipe=QUICK_RECIPE).indexed == 3
    assert collection.index().unchanged == 3
    assert [collection.search(path)[0].path for path in paths] == list(map(str, paths))
    for count, path in enumerate(reversed(paths), 1):
        assert collection.remove(path) == 1
        assert {image.path for image in collection.images()} == set(map(str, paths[:-count]))
