"""SQL compares the vectors of two collections if they share a model, and raises if they don't."""

import contextlib

import psycopg
import psycopg2
import pytest

from lookalike_core.errors import InvalidRequest, LookalikeError
from lookalike_core.recipes import Reduction
from tests.support.image_factory import QUICK_RECIPE, write_photos

# Each statement compares vectors of collection {a} with vectors of collection {b}.
COMPARISONS = [
    """SELECT embedding <-> (SELECT embedding FROM collections.{a} WHERE path = '{path}') AS distance
        FROM collections.{b} ORDER BY 1 LIMIT 1""",
    """WITH query AS (SELECT embedding AS vector FROM collections.{a} WHERE path = '{path}')
        SELECT min("b"."embedding"::vector <-> query.vector::vector) AS distance FROM query, collections.{b} b""",
    """SELECT max(lookalike.embedding('{a}', a.path) <-> lookalike.embedding('{b}', b.path)) AS distance
        FROM collections.{a} a JOIN collections.{b} b USING (content)""",
    """SELECT max(embedding <-> lookalike.embedding('{a}', '{path}')) AS distance
        FROM (SELECT * FROM collections.{a} UNION ALL SELECT * FROM collections.{b}) both_collections
        WHERE path = '{path}'""",
    "SELECT embedding <-> lookalike.embedding('{a}', '{path}') AS distance FROM collections.{b} ORDER BY 1 LIMIT 1",
    "SELECT min(embedding <-> (SELECT lookalike.embedding('{a}', '{path}'))) AS distance FROM collections.{b}",
    "SELECT lookalike.embedding('{a}', '{path}') <-> lookalike.embedding('{b}', '{path}') AS distance",
    "SELECT max(a.embedding <-> b.embedding) AS distance FROM collections.{a} a JOIN collections.{b} b USING (content)",
    """SELECT max(l2_distance(a.embedding, b.embedding)) AS distance
        FROM collections.{a} a JOIN collections.{b} b USING (content)""",
    """SELECT distance FROM collections.{a} a, LATERAL (
        SELECT b.embedding <-> lookalike.embedding('{a}', a.path) AS distance FROM collections.{b} b ORDER BY 1 LIMIT 1
    ) nearest WHERE a.path = '{path}'""",
]
SEARCH_TEMPLATE = (
    "(SELECT path FROM collections.{name} ORDER BY embedding <-> lookalike.embedding('{name}', '{{path}}') LIMIT 2)"
)
# Each statement reads both collections, but never compares a vector of {a} with a vector of {b}.
VALID_STATEMENTS = [
    f"{SEARCH_TEMPLATE.format(name='{a}')} UNION ALL {SEARCH_TEMPLATE.format(name='{b}')}",
    """SELECT b.id FROM collections.{a} a JOIN collections.{b} b USING (content)
        ORDER BY a.embedding <-> lookalike.embedding('{a}', '{path}') LIMIT 2""",
    f"WITH a AS {SEARCH_TEMPLATE.format(name='{a}')}, b AS {SEARCH_TEMPLATE.format(name='{b}')} "
    "SELECT * FROM a JOIN b USING (path)",
    "SELECT * FROM collections.{a} JOIN collections.{b} USING (content)",
    "SELECT * FROM collections.{a} UNION ALL SELECT * FROM collections.{b}",
    "SELECT * FROM lookalike.neighbors('{a}', '{path}') a JOIN lookalike.neighbors('{b}', '{path}') b USING (path)",
    "SELECT lookalike.embedding('{a}', '{path}') FROM collections.{b}",
]


@pytest.fixture(scope="module")
def unrelated(client, tmp_path_factory):
    """The format fields of the statements: collections `a` and `b` with separate models, and a `path` in both."""
    directory = tmp_path_factory.mktemp("unrelated")
    for name, count in ("unrelated_a", 5), ("unrelated_b", 9):
        paths = write_photos(directory, range(count))
        client.collection(name).index(directory, recipe=QUICK_RECIPE)
    return {"a": "unrelated_a", "b": "unrelated_b", "path": paths[0]}


@pytest.mark.parametrize("statement", COMPARISONS)
def test_comparing_unrelated_models_raises(client, unrelated, statement):
    with pytest.raises(LookalikeError, match=r"different models.*--model-from"):
        client.sql(statement.format(**unrelated))
    assert client.sql("SET lookalike.check_models = off; " + statement.format(**unrelated))[0]["distance"] > 0


def test_valid_statements_run_directly_and_prepared(client, unrelated):
    with contextlib.closing(psycopg2.connect(client.database_url)) as connection, connection.cursor() as cursor:
        for index, statement in enumerate(VALID_STATEMENTS):
            cursor.execute(f"PREPARE statement{index} AS {statement.format(**unrelated)}")
            # The trailing space makes the second execution a new statement for the check, with a cached plan.
            for sql in statement.format(**unrelated), f"EXECUTE statement{index}", f"EXECUTE statement{index} ":
                cursor.execute(sql)
                assert cursor.fetchall()


def test_saved_vector_of_another_collection_raises(client, unrelated):
    source = client.collection(unrelated["a"])
    sql = f"SELECT embedding <-> lookalike.saved_embedding(%s, %s, %s) FROM collections.{unrelated['b']}"
    for name, message in (unrelated["a"], "different models"), (unrelated["b"], "cannot be compared"):
        with pytest.raises(LookalikeError, match=message):
            client.sql(sql, [name, source.status().model, str(source.encode(unrelated["path"]))])


def test_comparison_raises_with_cached_plan(client, unrelated):
    search = f"SELECT embedding <-> lookalike.embedding(%s, %s) FROM collections.{unrelated['b']} ORDER BY 1 LIMIT 1"
    with psycopg.connect(client.database_url, autocommit=True) as connection:
        connection.execute("SET plan_cache_mode = force_generic_plan")
        connection.execute(f"PREPARE comparison AS {COMPARISONS[4].format(**unrelated)}")
        for _ in range(3):
            assert connection.execute(search, [unrelated["b"], str(unrelated["path"])], prepare=True).fetchone() == (0,)
            with pytest.raises(psycopg.DataError, match="different models"):
                connection.execute(search, [unrelated["a"], str(unrelated["path"])], prepare=True)
            with pytest.raises(psycopg.DataError, match="different models"):
                connection.execute("EXECUTE comparison")


def test_shared_model_gives_identical_vectors_across_refits(client, cli, collection, tmp_path):
    paths = write_photos(tmp_path / "a", range(6))
    collection.index(tmp_path / "a", recipe=QUICK_RECIPE)
    sharing_collection = client.collection(collection.name + "_sharing")
    write_photos(tmp_path / "b", range(100, 120))
    cli.run("index", *paths[:3], tmp_path / "b", "-c", sharing_collection.name, "--model-from", collection.name)

    def assert_model_is_shared():
        assert sharing_collection.status().model == collection.status().model
        assert client.sql(f"SELECT DISTINCT model FROM collections.{sharing_collection.name}") == [
            {"model": collection.status().model}
        ]
        for statement in COMPARISONS:
            sql = statement.format(a=collection.name, b=sharing_collection.name, path=paths[0])
            assert client.sql(sql)[0]["distance"] < 0.002

    assert_model_is_shared()
    first_model = collection.status().model
    write_photos(tmp_path / "a", range(6, 20))
    assert len(collection.index().notes) == 2
    assert collection.status().model != first_model
    assert_model_is_shared()

    (recipe := tmp_path / "recipe.toml").write_text(
        QUICK_RECIPE.model_copy(update={"reduction": Reduction(length=32)}).to_toml()
    )
    cli.run("refit", "-c", collection.name, "--recipe", recipe)
    assert_model_is_shared()
    assert sharing_collection.recipe == collection.recipe

    sharing_collection.refit().wait()
    with pytest.raises(LookalikeError, match="different models"):
        comparison = COMPARISONS[0].format(a=collection.name, b=sharing_collection.name, path=paths[0])
        client.sql(comparison)


def test_shared_model_survives_drop_of_source_collection(client, collection, tmp_path):
    paths = write_photos(tmp_path, range(4))
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    sharing_collection = client.collection(collection.name + "_sharing")
    sharing_collection.index(tmp_path, model_from=collection.name)
    collection.drop()
    write_photos(tmp_path, range(4, 10))
    assert sharing_collection.index().indexed == 6
    assert sharing_collection.search(paths[0].read_bytes(), crop=(4, 4, 230, 170))[0].path == str(paths[0])


def test_model_from_rejects_invalid_requests(client, collection, unrelated, tmp_path):
    write_photos(tmp_path, range(2))
    with pytest.raises(InvalidRequest, match="a model of its own"):
        client.collection(unrelated["b"]).index(tmp_path, model_from=unrelated["a"])
    with pytest.raises(InvalidRequest, match="excludes --preset"):
        collection.index(tmp_path, model_from=unrelated["a"], preset="fast")
    with pytest.raises(LookalikeError, match="no collection 'missing'"):
        collection.index(tmp_path, model_from="missing")
