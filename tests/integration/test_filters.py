"""An invalid or ambiguous filter causes an error or a note, and never changes the results silently."""

import json
import random

import pytest

from lookalike.evaluation.experiments.tuning_samples import TuningSampler
from lookalike_core.errors import InvalidRequest, NotFound
from lookalike_db.connection import execute_sql_file
from tests.support.image_factory import QUICK_RECIPE, create_photo, encode_jpeg, write_photos

PRICES = ["12,50", "9.5", "", "+30", " 19 ", "100,0", ".5", "1e3"]
COSTS = ["5", "$12", "", "50", "n/a", "1,250", "7", "8"]


@pytest.fixture(scope="module")
def shop(client, tmp_path_factory):
    """A collection of 8 table rows, 30 files without metadata, and 4 uploads, whose metadata keys keep their case."""
    directory = tmp_path_factory.mktemp("shop")
    rows = [
        f"{path};{9000 + index};{'private' if index % 2 else 'public'};{PRICES[index]};{COSTS[index]};{index};paperback"
        for index, path in enumerate(write_photos(directory / "products", range(8)))
    ]
    (directory / "table.csv").write_text("\n".join(["path;id;License;price;cost;width;format", *rows]))
    write_photos(directory / "others", range(100, 130))
    collection = client.collection("shop")
    collection.index(directory / "table.csv", directory / "others", recipe=QUICK_RECIPE)
    for sku, seeds in {"A": (50, 51), "B": (52, 53)}.items():
        collection.upload([(f"{seed}.jpg", encode_jpeg(create_photo(seed))) for seed in seeds], {"SKU": sku}).wait()
    return collection


@pytest.fixture(params=["search", "images", "statement"])
def select_ids(request, client, shop):
    """Return a function that selects the ids that match its `where` filters, through each interface."""
    query = shop.images(limit=1)[0].id

    def select_ids(*where):
        if request.param == "statement":
            return {row["id"] for row in client.sql(shop.statement(query, 100, where=where))}
        return {
            result.id
            for result in (shop.images(where) if request.param == "images" else shop.search(query, 100, where=where))
        }

    return select_ids


def get_row_ids(shop, *row_indexes):
    """Return the image ids of the table rows at `row_indexes`. The table's own `id` column starts at 9000."""
    return {shop.images(f"metadata.id={9000 + index}")[0].id for index in row_indexes}


@pytest.mark.parametrize("operator", ["=", "!=", "<>", "<", "<=", ">", ">=", "~"])
def test_unknown_field_is_rejected_with_every_operator(select_ids, operator):
    with pytest.raises(InvalidRequest, match=r"No image has a field 'licence'\. Did you mean 'license'"):
        select_ids("height>0", f"licence{operator}private")


def test_field_of_another_collection_is_rejected(shop, collection, tmp_path):
    collection.index(*write_photos(tmp_path, range(2)), recipe=QUICK_RECIPE)
    with pytest.raises(InvalidRequest, match="No image has a field 'license'"):
        collection.images("license!=private")


def test_inequality_matches_images_without_field(select_ids, shop):
    assert select_ids("height>0") - select_ids("license!=private") == get_row_ids(shop, 1, 3, 5, 7)


def test_field_lookup_respects_letter_case(select_ids, shop):
    assert len(select_ids("SKU=A")) == 2
    assert select_ids("License=private") == get_row_ids(shop, 1, 3, 5, 7)
    with pytest.raises(InvalidRequest, match="Did you mean 'SKU'"):
        select_ids("sku!=A")


@pytest.mark.parametrize(("label", "query_count"), [("SKU", 4), ("License", 8)])
def test_tuning_label_lookup_respects_letter_case(shop, label, query_count):
    assert len(TuningSampler(shop).sample_by_label(label).dataset.queries) == query_count


def test_numeric_filter_accepts_decimal_comma_and_skips_empty_cells(select_ids, shop):
    assert select_ids("price<20") == get_row_ids(shop, 0, 1, 4, 6)
    assert select_ids("price>=12,5") == get_row_ids(shop, 0, 3, 4, 5, 7)


def test_error_names_non_numeric_value(select_ids, shop):
    where = ["cost<20"]
    for value in ("$12", "n/a", "1,250"):
        with pytest.raises(InvalidRequest) as raised:
            select_ids(*where)
        assert f"cost={value!r}" in str(raised.value)
        where.append(f"cost!={value}")
    assert select_ids(*where) == get_row_ids(shop, 0, 6, 7)


@pytest.mark.parametrize("value", ["$20", "20 €", "1,250", "15%"])
def test_formatted_number_is_not_compared_as_text(select_ids, value):
    with pytest.raises(InvalidRequest, match="needs a plain number"):
        select_ids(f"price<{value}")


def test_non_numeric_value_raises_only_within_requested_page(shop):
    rng, outcomes = random.Random(0), set()
    for _ in range(30):
        query, k, limit = create_photo(rng.randrange(8)), rng.randint(1, 3), rng.choice([6, 20, 60])
        costs = [
            cost for result in shop.search(query, 8, where="metadata.id>0") if (cost := result.metadata.get("cost"))
        ]
        expected = [cost for cost in costs if not cost.isdigit() or int(cost) < limit][:k]
        outcomes.add(is_valid := all(map(str.isdigit, expected)))
        if is_valid:
            assert [result.metadata["cost"] for result in shop.search(query, k, where=f"cost<{limit}")] == expected
        else:
            with pytest.raises(InvalidRequest, match="compares numbers"):
                shop.search(query, k, where=f"cost<{limit}")
    assert outcomes == {True, False}


@pytest.mark.parametrize("where", ["id=9004", "width<5", "format=paperback", "id=A17", "width~3"])
def test_error_names_shadowed_column_when_built_in_field_matches_nothing(select_ids, where):
    with pytest.raises(InvalidRequest, match=f"write metadata.{where}"):
        select_ids(where)


def test_result_notes_name_shadowed_column(cli, shop):
    image = shop.images(limit=1)[0]
    assert "metadata.width>3" in shop.images("width>3").notes[0]
    assert "metadata.width>3" in shop.statement(image.id, where="width>3")
    assert shop.search(image.id, where=["height>3", "metadata.width>3"]).notes == []
    output = cli.run("search", image.path, "-c", shop.name, "--where", "width>3", "--json")
    assert "metadata.width>3" in output.stderr
    assert json.loads(output.stdout)["notes"] == output.stderr.splitlines()
    with pytest.raises(NotFound):
        shop.image(9004)


def test_absent_key_lookup_avoids_table_scan(client):
    select_read_count = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'images'"
    with client.backend.engine.connect() as db:  # Rolled back.
        db.exec_driver_sql(
            """INSERT INTO images (collection_id, source_id, key, path, metadata, pending, job_id)
            SELECT -1, 0, '', n::text, jsonb_build_object(CASE n WHEN 9999 THEN 'rare' ELSE 'common' END, n), false, 0
            FROM generate_series(1, 10000) n; ANALYZE images"""
        )
        initial_read_count = db.exec_driver_sql(select_read_count).scalar()
        present_keys = execute_sql_file(
            db, "index/select_present_metadata_keys", collection_id=-1, keys=["common", "rare", "absent"]
        ).scalars()
        assert list(present_keys) == ["common", "rare"]
        assert db.exec_driver_sql(select_read_count).scalar() - initial_read_count < 100


@pytest.mark.parametrize("value", ["12,50", "12.50"])
def test_equality_accepts_either_decimal_separator(select_ids, shop, value):
    assert select_ids(f"price={value}") == get_row_ids(shop, 0)


@pytest.mark.parametrize("condition", ["price<20 EUR", "price<EUR 20", "price<1 000", "price>1'000.50", "price<5kg"])
def test_number_with_unit_or_thousands_separator_is_rejected(shop, condition):
    with pytest.raises(InvalidRequest, match="needs a plain number"):
        shop.images(condition)


@pytest.mark.parametrize("condition", ["price=>1", "price=<1", "price===1", "price>>1"])
def test_unknown_operator_is_rejected(shop, condition):
    with pytest.raises(InvalidRequest, match="unknown operator"):
        shop.images(condition)
