"""Measures a large collection: loading its vectors, building the HNSW index, and recall against exact search.

The datasets do not have a million photos, so each synthetic image blends the stored blocks of three real photos. Groups
of SHOTS_PER_SCENE images share two of the three. An ordinary refit then projects and indexes the blended blocks.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

import lookalike
from benchmarks import inputs
from benchmarks.commands import create_temporary_home
from benchmarks.context import BenchmarkContext
from benchmarks.indexing import STORED_BYTES_SQL
from benchmarks.profiling import measure_median_milliseconds, measure_stage_seconds
from benchmarks.reporting import print_result, print_stage_seconds, print_worker_seconds
from lookalike_core.block_config import Block
from lookalike_core.enums import JobStage
from lookalike_core.recipes import Recipe
from lookalike_db.bulk_copy import copy_binary
from lookalike_db.catalog import contents
from lookalike_db.connection import execute_sql
from lookalike_db.index import models, vector_tables
from lookalike_db.records import ModelRecord
from lookalike_vision.reduction.block_serialization import deserialize_powers, serialize_blocks

INSERT_CHUNK_SIZE = 1_000
SHOTS_PER_SCENE = 5
QUERY_COUNT = 100
FILTERED_QUERY_COUNT = 30
DUPLICATES_TIMEOUT_SECONDS = 120
# Spreads the images uniformly over 1,000 days, 100 directories and 100 shops, so that each of FILTERS selects 1%.
INSERT_IMAGES_SQL = """
WITH new_contents AS (
    INSERT INTO contents (collection_id, hash, bytes, width, height, format, taken_at)
    SELECT :collection, sha256(int8send(n)), 1, 640, 480, 'JPEG',
        timestamp '2020-01-01' + abs(hashint8(n) % 1000) * interval '1 day'
    FROM generate_series(CAST(:first AS bigint), :last) n RETURNING id
), new_images AS (
    INSERT INTO images (collection_id, source_id, key, path, size, version_tag, content_id, pending, job_id, metadata)
    SELECT :collection, 1, convert_to(id || '.jpg', 'UTF8'),
        '/photos/' || abs(hashint8(id) % 100) || '/' || id || '.jpg',
        1, '1700000000000000000', id, false, :job, jsonb_build_object('shop', abs(hashint8(-id) % 100))
    FROM new_contents
)
SELECT id FROM new_contents ORDER BY id
"""
APPROXIMATE_SEARCH_SQL = """SELECT id FROM collections."default" WHERE {condition}
    ORDER BY embedding <-> lookalike.embedding('default', %(path)s) LIMIT 10"""
# Adding 0 to the distance prevents the use of the HNSW index.
EXACT_SEARCH_SQL = """SELECT id FROM collections."default" WHERE {condition}
    ORDER BY (embedding <-> (SELECT lookalike.embedding('default', %(path)s))) + 0 LIMIT 10"""
FILTERS = {
    "folder": ("starts_with(path, '/photos/7/')", "folder=/photos/7"),
    "date": ("taken_at < '2020-01-11'", "taken_at<2020-01-11"),
    "metadata": ("metadata ->> 'shop' = '7'", "shop=7"),
}
"""By name, a filter as an SQL condition and as a `where` argument."""

RealBlocks = dict[int, tuple[Block, NDArray]]
"""By fingerprint, a block's configuration and the signed square roots of its values for each real photo."""


def measure_50000_vectors(context: BenchmarkContext) -> None:
    _measure_collection(context, 50_000, target_recall=0.99)


def measure_million_vectors(context: BenchmarkContext) -> None:
    _measure_collection(context, 1_000_000, target_recall=0.98)


def _measure_collection(context: BenchmarkContext, image_count: int, target_recall: float) -> None:
    with create_temporary_home() as home, lookalike.connect(home=home.path) as client:
        collection = client.collection()
        collection.index(inputs.prepare_originals(context))
        _add_synthetic_images(client, image_count)
        _measure_refit(client, image_count)

        images = client.sql("SELECT id, path FROM lookalike.images ORDER BY md5(path) LIMIT %s", [2 * QUERY_COUNT])
        filtered_end = QUERY_COUNT + FILTERED_QUERY_COUNT
        with client.backend.engine.connect() as db:
            _measure_sql_search(db, "SQL search", "true", images[:QUERY_COUNT], target_recall, max_milliseconds=5)
            for name, (condition, _) in FILTERS.items():
                label, queries = f"SQL search, 1% {name} filter", images[QUERY_COUNT:filtered_end]
                _measure_sql_search(db, label, condition, queries, target_recall=0.95, max_milliseconds=50)
        _measure_python_search(collection, [image["id"] for image in images[filtered_end:]], target_recall)

        print_result("status", home.measure_median_seconds("status", repeat_count=3), "s", at_most=1)
        _measure_duplicate_search_rate(collection)
        start_time = time.perf_counter()
        collection.upload([("new.jpg", collection.thumbnail(1))]).wait()
        print_result("adding one image", time.perf_counter() - start_time, "s")


def _add_synthetic_images(client: lookalike.Client, image_count: int) -> None:
    """Insert synthetic images and their blocks, until the default collection has `image_count` contents."""
    with client.backend.transaction() as db:
        model = models.get_current_model_by_name(db, "default")
        assert model, "the real photos are indexed first"
        sql = f"SELECT content_id FROM {vector_tables.get_table_name(model.id)} ORDER BY content_id"
        real_ids = execute_sql(db, sql).scalars().all()
        _, blocks_by_key = contents.load_blocks(db, real_ids, model.fingerprints)
    real_blocks = {
        model.fingerprints[key]: (
            block,
            deserialize_powers(block.model_copy(update={"alpha": 0.5}), blocks_by_key[key]),
        )
        for key, block in Recipe.from_stored(model.recipe).blocks_by_key.items()
    }
    # The images are assigned to the next job, which is the refit, so that it projects them.
    job_id = client.sql("SELECT last_value + 1 AS id FROM lookalike.jobs_id_seq")[0]["id"]
    for start in range(len(real_ids), image_count, INSERT_CHUNK_SIZE):
        with client.backend.transaction() as db:
            _insert_chunk(db, model, job_id, range(start, min(start + INSERT_CHUNK_SIZE, image_count)), real_blocks)
    client.sql("VACUUM ANALYZE")


def _insert_chunk(db: Connection, model: ModelRecord, job_id: int, numbers: range, real_blocks: RealBlocks) -> None:
    """Insert a synthetic image for each of `numbers`, with blocks blended from `real_blocks`."""
    parameters: dict[str, Any] = {"collection": model.collection_id, "job": job_id}
    result = execute_sql(db, INSERT_IMAGES_SQL, first=numbers[0], last=numbers[-1], **parameters)
    content_ids = result.scalars().all()
    rng = np.random.default_rng(numbers[0])
    photo_count = len(next(iter(real_blocks.values()))[1])
    # The indices of the three real photos of each image. The first two are the same throughout a scene.
    base_photos, scene_photos = (
        rng.integers(photo_count, size=INSERT_CHUNK_SIZE // SHOTS_PER_SCENE).repeat(SHOTS_PER_SCENE)[: len(numbers)]
        for _ in range(2)
    )
    shot_photos = rng.integers(photo_count, size=len(numbers))
    weights = rng.uniform(0.2, 0.9, (len(numbers), 1)).astype(np.float32)

    def generate_rows() -> Iterator[tuple[bytes, ...]]:
        blocks_by_fingerprint = {}
        for fingerprint, (block, roots) in real_blocks.items():
            blend = roots[base_photos] + 0.6 * weights * roots[scene_photos] + 0.4 * weights * roots[shot_photos]
            blocks_by_fingerprint[fingerprint] = serialize_blocks(block, blend * np.abs(blend))
        for index, content_id in enumerate(content_ids):
            for fingerprint, blocks in blocks_by_fingerprint.items():
                yield contents.format_block_row(content_id, fingerprint, blocks[index])

    copy_binary(db, "blocks", generate_rows())


def _measure_refit(client: lookalike.Client, image_count: int) -> None:
    collection = client.collection()
    job = collection.refit()
    print_stage_seconds(measure_stage_seconds(job, JobStage.DONE))
    print_worker_seconds(job.status().timings)
    label = f"refit of {collection.status().contents:,} images: fit, load, build and publish"
    print_result(label, job.wait().seconds, "s")
    print_result("storage per image", client.sql(STORED_BYTES_SQL)[0]["bytes"] / image_count / 1e3, "KB", at_most=9)


def _measure_sql_search(
    db: Connection, label: str, condition: str, queries: Sequence[dict], target_recall: float, max_milliseconds: float
) -> None:
    """Print the recall and the latency of a search under the SQL `condition`. Each of `queries` has a `path`."""

    def search_ids(sql: str, query: dict) -> set[int]:
        return set(db.exec_driver_sql(sql.format(condition=condition), query).scalars())

    overlaps = (search_ids(APPROXIMATE_SEARCH_SQL, query) & search_ids(EXACT_SEARCH_SQL, query) for query in queries)
    print_result(f"{label}: recall@10", fmean(len(overlap) / 10 for overlap in overlaps), at_least=target_recall)
    milliseconds = measure_median_milliseconds(partial(search_ids, APPROXIMATE_SEARCH_SQL), queries)
    print_result(f"{label}: median", milliseconds, "ms", at_most=max_milliseconds)


def _measure_python_search(collection: lookalike.Collection, image_ids: Sequence[int], target_recall: float) -> None:
    def search_ids(image_id: int, exact: bool) -> set[int]:
        return {result.id for result in collection.search(image_id, exact=exact)}

    overlaps = (search_ids(image_id, exact=False) & search_ids(image_id, exact=True) for image_id in image_ids)
    print_result("Python search: recall@10", fmean(len(overlap) / 10 for overlap in overlaps), at_least=target_recall)
    print_result("Python search", measure_median_milliseconds(collection.search, image_ids), "ms")
    for name, (_, where) in FILTERS.items():
        milliseconds = measure_median_milliseconds(partial(collection.search, where=where), image_ids)
        print_result(f"Python search, 1% {name} filter", milliseconds, "ms")


def _measure_duplicate_search_rate(collection: lookalike.Collection) -> None:
    """Time the candidate search of `duplicates`, which grows with the collection. Synthetic images have no pixels."""
    deadline = time.perf_counter() + DUPLICATES_TIMEOUT_SECONDS
    progress: list[tuple[float, int]] = []

    def record_progress(completed_count: int, *_: int) -> None:
        progress.append((time.perf_counter(), completed_count))
        if time.perf_counter() > deadline:
            raise TimeoutError

    with suppress(TimeoutError):
        collection.duplicates(on_progress=record_progress)
    # The first half is excluded, because it contains the real photos, whose pixels are compared.
    (start_time, start_count), (end_time, end_count) = progress[len(progress) // 2], progress[-1]
    print_result("duplicates without comparing pixels", (end_count - start_count) / (end_time - start_time), "images/s")
