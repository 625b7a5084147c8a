"""A query on a collection's view returns its rows whenever a new model is published."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from lookalike import Recipe
from tests.support.cli_runner import wait_until
from tests.support.image_factory import QUICK_RECIPE, write_photos

# The planner evaluates this function, after it has listed the partitions. It blocks on advisory lock 42.
BLOCKING_FUNCTION_SQL = """
CREATE FUNCTION pg_temp.wait_in_planner() RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM pg_advisory_lock_shared(42);
    RETURN 0;
END $$
"""
# Each model's vectors are one partition of the collection's table. 64 is the dimension of QUICK_RECIPE.
PARTITION_COUNT_QUERY = """SELECT count(*) FROM pg_inherits, lookalike.collections
    WHERE name = %s AND inhparent = to_regclass('lookalike.collection_' || id || '_64')"""


def test_statement_planned_before_the_partition_is_attached_returns_rows(client, collection, tmp_path):
    write_photos(tmp_path, range(6))
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    query = f"SELECT count(*) FROM collections.{collection.name} WHERE id > pg_temp.wait_in_planner()"
    with (
        ThreadPoolExecutor() as pool,
        psycopg.connect(client.database_url, autocommit=True) as reader,
        psycopg.connect(client.database_url, autocommit=True) as blocker,
    ):
        reader.execute(BLOCKING_FUNCTION_SQL)
        blocker.execute("SELECT pg_advisory_lock(42)")
        count_future = pool.submit(lambda: reader.execute(query).fetchone())
        wait_until(lambda: blocker.execute("SELECT 1 FROM pg_locks WHERE objid = 42 AND NOT granted").fetchone())
        job = collection.refit()
        wait_until(lambda: blocker.execute(PARTITION_COUNT_QUERY, [collection.name]).fetchone() == (2,))
        blocker.execute("SELECT pg_advisory_unlock(42)")
        assert count_future.result() == (6,)
    job.wait()


def test_open_transaction_sees_the_rows_of_a_new_model(client, collection, tmp_path):
    write_photos(tmp_path, range(6))
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    query = f"SELECT count(embedding), max(model) FROM collections.{collection.name}"
    with psycopg.connect(client.database_url) as plain, psycopg.connect(client.database_url) as prepared:
        for _ in range(2):
            model = collection.status().model
            assert prepared.execute(query, prepare=True).fetchone() == (6, model)
            assert plain.execute(query).fetchone() == (6, model)
            collection.refit().wait()


def test_prepared_statement_raises_after_another_recipe_is_published(client, collection, tmp_path):
    write_photos(tmp_path, range(6))
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    query = f"SELECT count(embedding) FROM collections.{collection.name}"
    with psycopg.connect(client.database_url) as reader:
        for _ in range(2):
            assert reader.execute(query, prepare=True).fetchone() == (6,)
        recipe_fields = QUICK_RECIPE.model_dump()
        del recipe_fields["blocks"]["colour"]
        collection.refit(recipe=Recipe.model_validate(recipe_fields)).wait()
        with pytest.raises(psycopg.errors.SerializationFailure, match="model was replaced"):
            reader.execute(query, prepare=True)
        reader.rollback()
        assert reader.execute(query, prepare=True).fetchone() == (6,)
