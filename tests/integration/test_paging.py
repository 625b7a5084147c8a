"""Pages of search results neither repeat nor skip a result, even among ties (results at equal distance)."""

import io
import random

import pytest
from PIL.PngImagePlugin import PngInfo

from lookalike_db.index import search, vector_tables
from tests.support.image_factory import QUICK_RECIPE, create_photo, edit_image, write_photos

TIE_COUNT, OTHER_COUNT = 31, 40


@pytest.fixture(scope="module")
def tied_paths(tmp_path_factory):
    """Files with the same pixels and different bytes."""
    directory = tmp_path_factory.mktemp("ties")
    write_photos(directory, range(OTHER_COUNT))
    paths = [directory / f"tie{index}.png" for index in range(TIE_COUNT)]
    for path in paths:
        info, buffer = PngInfo(), io.BytesIO()
        info.add_text("Comment", path.name)
        create_photo(500).save(buffer, "PNG", pnginfo=info)
        path.write_bytes(buffer.getvalue())
    return paths


@pytest.fixture(scope="module")
def tied_collection(client, tied_paths):
    collection = client.collection("ties")
    collection.index(tied_paths[0].parent, recipe=QUICK_RECIPE)
    return collection


@pytest.mark.parametrize(
    "options", [{}, {"exact": True}, {"where": "width>0"}, {"expand": True}, {"max_distance": 1.4}], ids=str
)
@pytest.mark.parametrize("is_indexed", [True, False])
def test_pages_of_ties_concatenate_to_full_ranking(client, tied_collection, tied_paths, options, is_indexed):
    query = tied_paths[7] if is_indexed else edit_image(create_photo(500))
    expected = [result.id for result in tied_collection.search(query, 100, **options)]
    assert len(set(expected)) == len(expected) >= TIE_COUNT
    offsets = range(0, TIE_COUNT + OTHER_COUNT, 10)
    assert [
        result.id for offset in offsets for result in tied_collection.search(query, 10, offset=offset, **options)
    ] == expected
    statements = [tied_collection.statement(query, 10, offset=offset, **options) for offset in offsets]
    assert [row["id"] for statement in statements for row in client.sql(statement)] == expected
    assert [row["id"] for row in client.sql(tied_collection.statement(query, 500, **options))] == expected


@pytest.mark.parametrize("verify", [False, True])
def test_indexed_query_ranks_first_among_ties(tied_collection, tied_paths, verify):
    for path in tied_paths[:3]:
        assert tied_collection.search(path, 1, verify=verify)[0].path == str(path)


def test_smaller_k_gives_prefix_when_index_misses_neighbors(client, tied_collection, monkeypatch):
    """Search a sparse HNSW graph of random vectors, 101 of them identical, in a transaction that is rolled back."""
    monkeypatch.setattr(search, "EF_SEARCH", 4)
    monkeypatch.setattr(search, "TIER_ENDS", (10, 40))
    rng, vector_count, model_id = random.Random(0), 3_000, 999_999
    vectors = [str([rng.randint(0, 9) for _ in range(16)]) for _ in range(vector_count - 100)]
    table = vector_tables.get_table_name(model_id)
    with client.backend.engine.connect() as db:
        db.exec_driver_sql(
            f"""CREATE TABLE {table} AS
                SELECT -n AS content_id, v::halfvec(16) AS embedding FROM unnest(%s) WITH ORDINALITY AS input (v, n);
            CREATE INDEX ON {table} USING hnsw (embedding halfvec_l2_ops)
                WITH (m = 3, ef_construction = 6);
            INSERT INTO contents (id, collection_id, hash, bytes, width, height, format) OVERRIDING SYSTEM VALUE
                SELECT -n, -1, sha256(n::text::bytea), 1, 1, 1, '' FROM generate_series(1, {vector_count}) n;
            INSERT INTO images (collection_id, source_id, key, path, content_id, pending, job_id)
                SELECT -1, 0, '', n::text, -n, false, 0 FROM generate_series(1, {vector_count}) n;
            ANALYZE images, {table}""",
            (vectors + vectors[:1] * 100,),
        )
        miss_count = 0
        for vector in vectors[:6]:
            ranking = search.find_nearest(db, model_id, vector, vector_count)
            assert len({row.content_id for row in ranking}) == vector_count
            for k in (9, 10, 11, 40, 41, *rng.sample(range(1, 150), 6)):
                assert search.find_nearest(db, model_id, vector, k) == ranking[:k]
            miss_count += ranking != search.find_nearest(db, model_id, vector, vector_count, exact=True)
        assert miss_count > 0
