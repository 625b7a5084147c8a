"""Concurrent jobs: deduplication of work, priority, cancellation and resumption."""

import math
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import numpy as np
import pytest

from lookalike_core.errors import JobFailed
from lookalike_db import locks
from lookalike_db.catalog import collections
from lookalike_db.queue import jobs
from tests.support.cli_runner import wait_until
from tests.support.image_factory import QUICK_RECIPE, create_photo, edit_image, encode_jpeg, write_photos


@pytest.fixture
def large_directory(tmp_path_factory):
    """4,000 files, made distinct by trailing bytes, so that a test can act while most batches are queued."""
    directory = tmp_path_factory.mktemp("large")
    photos = [path.read_bytes() for path in write_photos(directory / "seeds", range(50))]
    for index in range(3950):
        (directory / f"{index}.jpg").write_bytes(photos[index % 50] + b"%d" % index)
    return directory


def test_identical_requests_share_one_job(collection, tmp_path):
    write_photos(tmp_path, range(40))
    first, second = (collection.submit(tmp_path, recipe=QUICK_RECIPE) for _ in range(2))
    assert first.id == second.id
    assert second.wait().indexed == 40


def test_overlapping_requests_index_each_file_once(collection, tmp_path):
    write_photos(tmp_path, range(60))
    write_photos(tmp_path / "inner", range(60, 80))
    outer_job, inner_job = collection.submit(tmp_path, recipe=QUICK_RECIPE), collection.submit(tmp_path / "inner")
    inner_count = inner_job.wait().indexed
    assert collection.search(edit_image(create_photo(70)))[0].path.endswith("0070.jpg")
    assert inner_count + outer_job.wait().indexed == collection.status().images == 80


def test_status_counts_match_view(client, collection, tmp_path):
    def get_counts():
        status = collection.status()
        sql = f"SELECT count(*) AS images, count(DISTINCT content) AS contents FROM collections.{collection.name}"
        assert client.sql(sql) == [{"images": status.images, "contents": status.contents}]
        return status.images, status.contents, status.failed

    first, second, _ = write_photos(tmp_path, range(3))
    (tmp_path / "copy.jpg").write_bytes(first.read_bytes())
    (tmp_path / "broken.jpg").write_text("no image")
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    collection.upload([("new.jpg", encode_jpeg(create_photo(9)))]).wait()
    assert get_counts() == (5, 4, 1)

    second.unlink()
    second.symlink_to("nowhere")  # Reading it fails, and its indexed content is retained.
    collection.index()
    assert get_counts() == (5, 4, 2)

    # No worker has this feature version, so the job fails after its scan, with a new, a changed and a failed image.
    client.sql("""UPDATE lookalike.models SET signature = '{"code": "0"}' WHERE id = %s""", [collection.status().model])
    write_photos(tmp_path, [20])
    first.write_bytes(encode_jpeg(create_photo(21)))
    (tmp_path / "dangling.jpg").symlink_to("nowhere")
    with pytest.raises(JobFailed, match="another version"):
        collection.index()
    assert get_counts() == (5, 4, 3)


@pytest.mark.parametrize("action", ["cancel", "drop"])
def test_cancel_or_drop_stops_training_job(action, client, collection, large_directory, tmp_path):
    write_photos(tmp_path, range(2))
    job = collection.submit(tmp_path, recipe=QUICK_RECIPE, train=large_directory)
    training_job_row = client.sql("SELECT training_job_id AS id FROM lookalike.jobs WHERE id = %s", [job.id])[0]
    assert training_job_row["id"]
    (job.cancel if action == "cancel" else collection.drop)()
    assert client.sql("SELECT FROM lookalike.jobs WHERE id = %(id)s AND state = 'running'", training_job_row) == []


def test_drop_does_not_deadlock_with_scan_commit(client, collection, tmp_path):
    write_photos(tmp_path, range(2))
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    with ThreadPoolExecutor(1) as pool:
        with client.backend.transaction() as db:  # This transaction takes the locks of a scan, in the same order.
            locks.acquire_lock(db, locks.IMAGES, collections.get_collection_by_name(db, collection.name).id)
            job = collection.submit(tmp_path)
            drop_future = pool.submit(collection.drop)
            wait_until(lambda: job.status().state == "cancelled")
            jobs.lock_job(db, job.id)
        drop_future.result()
    assert collection.name not in [status.name for status in client.status().collections]


def test_upload_metadata_is_normalized_like_manifest_metadata(collection, tmp_path):
    write_photos(tmp_path, range(2))
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    metadata = {"day": date(2024, 1, 31), "score": math.nan, "from": "https://shop.example/a?token=s3cret"}
    collection.upload([("sent.jpg", encode_jpeg(create_photo(9)))], metadata | {"size": np.int64(3)}).wait()
    expected = {"day": "2024-01-31", "score": None, "from": "https://shop.example/a?token=REDACTED"}
    assert collection.search(create_photo(9))[0].metadata == expected | {"size": 3}


def test_retry_resumes_canceled_upload(collection, tmp_path):
    write_photos(tmp_path, range(3))
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    collection.upload([(f"{seed}.jpg", encode_jpeg(create_photo(seed))) for seed in range(10, 30)]).cancel()
    collection.retry().wait()
    assert collection.status().images == 23


def test_large_job_yields_to_small_jobs_and_resumes_after_cancel(client, collection, large_directory, tmp_path):
    job = collection.submit(large_directory, recipe=QUICK_RECIPE)
    wait_until(lambda: (status := job.status()).stage == "encoding" and status.done)
    write_photos(tmp_path, range(100, 110))
    other_collection = client.collection(collection.name + "_small")
    for small_job in [target.submit(tmp_path, recipe=QUICK_RECIPE) for target in (collection, other_collection)]:
        assert small_job.wait().indexed == 10
    assert collection.search(edit_image(create_photo(105)))[0].path.endswith("0105.jpg")
    status = job.status()
    assert (status.state, status.stage, status.total) == ("running", "encoding", 4000)

    assert job.cancel()
    with pytest.raises(JobFailed, match="cancelled"):
        job.wait()
    assert not job.cancel()
    pending_images = client.sql("SELECT path FROM lookalike.images WHERE job_id = %s AND pending", [job.id])
    for image in pending_images[300:]:  # Keep only 300 pending files, to shorten the test.
        Path(image["path"]).unlink()
    kept_count = 4000 - len(pending_images[300:])
    resumed_job = collection.retry()
    encoding_status = wait_until(lambda: (status := resumed_job.status()).stage == "encoding" and status)
    assert encoding_status.total <= 300 + 10 < kept_count  # The small job's 10 images are encoded again.
    assert resumed_job.wait().indexed == kept_count
    assert collection.status().images == kept_count + 10
    assert {"read", "decode", "extract", "database", "fit", "build"} <= resumed_job.status().timings.keys()
