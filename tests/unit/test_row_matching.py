"""`match_rows` maps the indices of a file's old table rows to those of its new rows, which keeps the image ids."""

import itertools
import random

import pytest

from lookalike_db.catalog.row_matching import match_rows


@pytest.mark.parametrize("has_sku", [True, False])
@pytest.mark.parametrize("seed", range(20))
def test_rows_match_after_shuffle_and_price_change(seed, has_sku):
    generator = random.Random(seed)
    variants = itertools.product(["red", "navy", "black"], ["S", "M", "L", "XL"])
    rows = [{"sku": str(n)} if has_sku else {"color": color, "size": size} for n, (color, size) in enumerate(variants)]
    order = generator.sample(range(len(rows)), len(rows))
    old = [row | {"price": str(generator.randrange(20))} for row in rows]
    new = [rows[index] | {"price": str(generator.randrange(20))} for index in order]
    expected = {old_index: new_index for new_index, old_index in enumerate(order)}
    assert match_rows(old, new, [], has_other_rows=False) == expected


def test_thousands_of_rows_with_one_file_match():
    old = [{"sku": str(number), "brand": "Acme", "price": "1"} for number in range(5_000)]
    new = [row | {"price": "2"} for row in reversed(old)]
    assert match_rows(old, new, [], has_other_rows=False) == {index: 4_999 - index for index in range(5_000)}


def test_changed_sku_keeps_id_only_when_file_has_one_row():
    old, new = [{"sku": "A", "color": "red"}], [{"sku": "B", "color": "red"}]
    assert match_rows(old, new, [], has_other_rows=True) == {}
    assert match_rows(old, new, [], has_other_rows=False) == {0: 0}


def parse_rows(header, lines):
    """Return a dictionary for each of the space-separated CSV `lines`."""
    return [dict(zip(header.split(","), line.split(","), strict=True)) for line in lines.split()]


@pytest.mark.parametrize(
    ("header", "old", "new", "unchanged", "expected"),
    [
        ("product_id,sku", "P,S", "P,XL", "P,M", {}),
        ("product_id,sku", "P,S", "P,XL", "Q,M", {}),
        ("product_id,size", "P,S", "P,XL", "P,M", {}),
        ("sku", "A B", "C D", "", {}),
        ("size,stock", "38,5", "44,5", "40,1", {}),
        ("size,stock", "38,1 40,2 42,3", "42,2 40,1 38,0", "", {0: 2, 1: 1, 2: 0}),
        ("size,qty", "38,1 40,2", "40,1 38,2", "", {0: 1, 1: 0}),
        ("country,price", "DE,5", "FR,5", "IT,5", {}),
        ("size,price", "S,1 S,2", "S,3 S,4", "", {}),
        ("product_id,size,sale_price", "P,S,5", "P,S,4", "P,M,5", {0: 0}),
        ("product_id,sku,title", "P,S,Shrit", "P,S,Shirt", "P,M,Shirt", {0: 0}),
    ],
)
def test_rows_match_only_when_they_describe_same_item(header, old, new, unchanged, expected):
    rows = [parse_rows(header, lines) for lines in (old, new, unchanged)]
    assert match_rows(*rows, has_other_rows=bool(unchanged)) == expected


def test_added_column_keeps_ids():
    old, new = parse_rows("size", "S M"), parse_rows("size,ean", "M,1 S,2")
    assert match_rows(old, new, [], has_other_rows=False) == {0: 1, 1: 0}
