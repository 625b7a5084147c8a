"""Automatic refits of a growing collection, requested refits, and their concurrency with searches and additions."""

import json
import shutil
import threading
import traceback

import pytest

from lookalike_core.enums import JobState
from lookalike_core.errors import InvalidRequest, JobFailed
from lookalike_core.feature_version import FEATURE_VERSION
from lookalike_core.recipes import Recipe, Reduction
from lookalike_db.index import models
from lookalike_db.queue import jobs
from lookalike_services import job_submission
from lookalike_workers.scheduling import draft_models
from synthetic.format_samples import make_flat_webp
from tests.support.cli_runner import wait_until
from tests.support.image_factory import QUICK_RECIPE, create_photo, edit_image, encode_jpeg, write_photos

BLOCKED_SESSIONS_QUERY = "SELECT FROM pg_stat_activity WHERE %s = ANY(pg_blocking_pids(pid))"


def get_model_row(client, collection):
    return client.sql("SELECT * FROM lookalike.models WHERE id = %s", [collection.status().model])[0]


def list_vectors(client, collection):
    return client.sql(f"SELECT path, embedding::text FROM collections.{collection.name} ORDER BY path")


def create_recipe(dimension, **options):
    return QUICK_RECIPE.model_copy(update={"reduction": Reduction(length=dimension, **options)})


@pytest.fixture(scope="module")
def large_directory(tmp_path_factory):
    """More photos than VOCABULARY_IMAGE_COUNT, so that their vocabularies are final."""
    return write_photos(tmp_path_factory.mktemp("photos"), range(300))[0].parent


def test_search_is_correct_at_every_collection_size(client, collection, tmp_path):
    for image_count in (1, 2, 3, 20):
        write_photos(tmp_path, range(collection.status().images if image_count > 1 else 0, image_count))
        collection.index(tmp_path, recipe=QUICK_RECIPE)
        assert get_model_row(client, collection)["vocabulary_images"] == image_count
        for seed in range(image_count):
            assert collection.search(edit_image(create_photo(seed)))[0].path == f"{tmp_path}/{seed:04}.jpg"
        unrelated_results = collection.search(create_photo(999), k=50)
        assert len(unrelated_results) == image_count
        assert unrelated_results[0].distance > max(0.1, collection.search(edit_image(create_photo(0)))[0].distance)


def test_addition_encodes_only_new_images_when_vocabularies_are_final(client, collection, large_directory, tmp_path):
    collection.index(large_directory, recipe=QUICK_RECIPE)
    before = get_model_row(client, collection)
    last_content_id = client.sql("SELECT max(content_id) FROM lookalike.blocks")[0]["max"]
    write_photos(tmp_path, [500])
    assert collection.index(tmp_path).indexed == 1
    assert get_model_row(client, collection) == before
    new_blocks = client.sql("SELECT 1 FROM lookalike.blocks WHERE content_id > %s", [last_content_id])
    assert len(new_blocks) == len(QUICK_RECIPE.blocks)
    assert collection.search(edit_image(create_photo(500)))[0].path == f"{tmp_path}/0500.jpg"

    write_photos(tmp_path, range(501, 800))
    collection.index(tmp_path)
    refitted_row = get_model_row(client, collection)
    assert (refitted_row["projection_images"], refitted_row["fingerprints"]) == (600, before["fingerprints"])


def test_vectors_are_independent_of_paths_and_source_order(client, collection, large_directory, tmp_path):
    collection.index(large_directory, recipe=QUICK_RECIPE)
    shutil.copytree(large_directory, tmp_path / "b")
    (tmp_path / "a").mkdir()
    for path in sorted((tmp_path / "b").iterdir())[200:]:
        path.rename(tmp_path / "a" / path.name)
    other_collection = client.collection(collection.name + "_twin")
    other_collection.index(tmp_path / "a", tmp_path / "b", recipe=QUICK_RECIPE)
    expected, actual = (target.search(create_photo(1000), exact=True) for target in (collection, other_collection))
    assert [result.distance for result in actual] == pytest.approx([result.distance for result in expected], abs=0.005)


def test_frozen_collection_keeps_vectors_when_it_grows(client, collection, tmp_path):
    write_photos(tmp_path, range(5))
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    collection.freeze()
    before = list_vectors(client, collection)
    write_photos(tmp_path, range(5, 30))
    collection.index()
    assert list_vectors(client, collection)[:5] == before
    assert collection.status().images == 30


def test_refit_reads_files_for_new_blocks_but_not_for_new_weights(client, collection, tmp_path):
    write_photos(tmp_path / "photos", range(20))
    collection.index(tmp_path / "photos", recipe=QUICK_RECIPE)
    before = list_vectors(client, collection)
    (tmp_path / "photos" / "0003.jpg").unlink()
    recipe_fields = QUICK_RECIPE.model_dump()
    recipe_fields["blocks"]["colour"] |= {"weight": 3, "alpha": 0.2}
    collection.refit(recipe=Recipe.model_validate(recipe_fields)).wait()
    after = list_vectors(client, collection)
    assert len(after) == 20
    assert after != before

    recipe_fields["blocks"]["colour"]["words"] = 8
    with pytest.raises(JobFailed, match=r"0003\.jpg"):
        collection.refit(recipe=Recipe.model_validate(recipe_fields)).wait()
    assert list_vectors(client, collection) == after
    collection.index()
    collection.refit(recipe=Recipe.model_validate(recipe_fields)).wait()
    assert collection.recipe.blocks["colour"].words == 8
    assert collection.search(edit_image(create_photo(4)))[0].path.endswith("0004.jpg")


def test_cleanup_deletes_old_models_and_blocks(client, collection, tmp_path):
    for image_count in (4, 12):
        write_photos(tmp_path, range(image_count))
        collection.index(tmp_path, recipe=QUICK_RECIPE)
    parameters = [get_model_row(client, collection)["collection_id"]]
    wait_until(lambda: len(client.sql("SELECT 1 FROM lookalike.models WHERE collection_id = %s", parameters)) == 1)
    block_query = """SELECT 1 FROM lookalike.blocks JOIN lookalike.contents ON id = content_id
        WHERE collection_id = %s"""
    assert len(client.sql(block_query, parameters)) == 12 * len(QUICK_RECIPE.blocks)


def test_vocabulary_refit_changes_every_fingerprint(client, collection, tmp_path):
    def get_fingerprints():
        return set(get_model_row(client, collection)["fingerprints"].values())

    write_photos(tmp_path, range(4))
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    first = get_fingerprints()
    collection.refit(vocabularies=True).wait()
    second = get_fingerprints()
    assert len(second) == len(first) and second.isdisjoint(first)
    collection.refit().wait()
    assert get_fingerprints() == second
    write_photos(tmp_path, range(4, 12))
    assert collection.index().indexed == 8
    assert collection.search(edit_image(create_photo(1)))[0].path.endswith("0001.jpg")


def test_cleanup_keeps_draft_of_concurrently_resumed_job(client, collection, tmp_path):
    write_photos(tmp_path, range(4))
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    with client.backend.transaction() as db:  # A refit that is canceled before any worker claims it.
        canceled_job = job_submission.submit_refit_job(
            db, collection.name, job_submission.ModelRequest(), refit_vocabularies=True
        )
        draft = draft_models.get_or_create_draft(
            db, canceled_job, models.get_current_model(db, canceled_job.collection_id)
        )
        jobs.stop_job(db, canceled_job.id, JobState.CANCELED)

    with client.backend.transaction() as db:  # Other sessions see the job as canceled until this commits.
        jobs.resume_job(db, canceled_job)
        later_job = collection.refit()  # After publishing, this job's cleanup treats `draft` as abandoned.
        backend_pid = db.exec_driver_sql("SELECT pg_backend_pid()").scalar()
        wait_until(lambda: later_job.status().state == "done" or client.sql(BLOCKED_SESSIONS_QUERY, [backend_pid]))
    later_job.wait()
    client.job(canceled_job.id).wait()
    assert collection.status().model == draft.id


def simulate_long_stall(client, job):
    """Backdate the last progress of the waiting `job` by an hour. Return its status after a worker's next attempt."""
    wait_until(lambda: job.status().waiting)
    sql = "UPDATE lookalike.jobs SET progressed_at = now() - interval '1 hour', waiting = NULL WHERE id = %s"
    client.sql(sql, [job.id])
    return wait_until(lambda: ((status := job.status()).waiting or status.state != "running") and status)


@pytest.mark.parametrize("remedy", ["restore", "remove"])
def test_refit_waits_for_unavailable_source(client, collection, tmp_path, remedy):
    write_photos(tmp_path / "local", range(3))
    write_photos(tmp_path / "drive", range(3, 6))
    collection.index(tmp_path / "local", tmp_path / "drive", recipe=QUICK_RECIPE)
    (tmp_path / "drive").rename(tmp_path / "unmounted")
    job = collection.refit(vocabularies=True)
    # A closing draft pauses additions, so a stalled refit must return it to the state 'draft'.
    client.sql("UPDATE lookalike.models SET state = 'closing' WHERE job_id = %s", [job.id])
    wait_until(lambda: "extract" in job.status().timings)  # The source `local` has been encoded.
    status = simulate_long_stall(client, job)
    assert status.state == "running"
    assert f"{tmp_path}/drive" in status.waiting
    assert "lookalike remove" in status.waiting
    assert client.sql("SELECT state FROM lookalike.models WHERE job_id = %s", [job.id]) == [{"state": "draft"}]

    if remedy == "restore":
        (tmp_path / "unmounted").rename(tmp_path / "drive")
    else:
        collection.remove(tmp_path / "drive")
    job.wait()
    assert get_model_row(client, collection)["job_id"] == job.id
    assert (collection.status().images, collection.failures()) == (6 if remedy == "restore" else 3, [])


def test_refit_fails_when_files_were_deleted(client, collection, tmp_path):
    write_photos(tmp_path / "kept", range(3))
    write_photos(tmp_path / "deleted", range(3, 6))
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    shutil.rmtree(tmp_path / "deleted")
    status = simulate_long_stall(client, collection.refit(vocabularies=True))
    assert status.state == "failed"
    assert "lookalike index" in status.error


def test_searches_and_additions_succeed_during_refits(client, collection, large_directory):
    collection.index(large_directory, recipe=QUICK_RECIPE)
    stop_event, errors, added_seeds = threading.Event(), [], []
    neighbor_query = f"""SELECT path, embedding <-> lookalike.embedding(%(name)s, %(path)s) AS distance
        FROM collections.{collection.name} ORDER BY 2 LIMIT 5"""

    def check_search():
        assert collection.search(edit_image(create_photo(7)))[0].path == f"{large_directory}/0007.jpg"
        rows = client.sql(neighbor_query, {"name": collection.name, "path": f"{large_directory}/0007.jpg"})
        assert (len(rows), rows[0]["distance"]) == (5, 0)

    def add_photo():
        seed = 1000 + len(added_seeds)
        collection.upload([(f"{seed}.jpg", encode_jpeg(create_photo(seed)))]).wait()
        added_seeds.append(seed)
        for recent_seed in added_seeds[-3:]:
            assert collection.search(edit_image(create_photo(recent_seed)))[0].path.endswith(f"{recent_seed}.jpg")

    def repeat_until_stopped(action):
        try:
            while not stop_event.wait(0.02):
                action()
        except Exception:
            errors.append(traceback.format_exc())

    threads = [threading.Thread(target=repeat_until_stopped, args=[action]) for action in (check_search, add_photo)]
    for thread in threads:
        thread.start()
    model_ids = {collection.status().model}
    for options in ({}, {"vocabularies": True}, {"recipe": create_recipe(48)}):
        collection.refit(**options).wait()
        model_ids.add(collection.status().model)
    stop_event.set()
    for thread in threads:
        thread.join()
    assert not errors, "\n".join(errors)
    assert len(model_ids) == 4
    assert collection.status().images == 300 + len(added_seeds) > 300


def test_user_view_survives_refits_and_blocks_dimension_change(client, collection, tmp_path):
    write_photos(tmp_path, range(2))
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    client.sql(f"CREATE VIEW user_view AS SELECT path, embedding FROM collections.{collection.name}")
    write_photos(tmp_path, range(2, 12))
    collection.index()
    assert len(client.sql("SELECT * FROM user_view")) == 12
    for action in (lambda: collection.refit(recipe=create_recipe(32)), collection.drop):
        with pytest.raises(InvalidRequest, match="view user_view"):
            action()
    with pytest.raises(JobFailed, match="view user_view"):
        collection.refit(recipe=create_recipe(64, method="none")).wait()
    client.sql("DROP VIEW user_view")
    collection.refit(recipe=create_recipe(32)).wait()
    assert len(collection.encode(create_photo(0))) == 32


def test_search_is_exact_above_hnsw_dimension_limit(collection, tmp_path):
    write_photos(tmp_path, range(5))
    texture = {"sampler": "dense", "descriptor": "surf", "side": 160}
    summary = collection.index(tmp_path, recipe=Recipe(blocks={"texture": texture}, reduction={"method": "none"}))
    assert "too long for an HNSW index" in summary.notes[0]
    assert collection.search(edit_image(create_photo(3)))[0].path.endswith("0003.jpg")


@pytest.mark.parametrize("fit_on", ["collection", "training"])
def test_growth_keeps_vocabularies_and_projection_fitted_on_training_set(client, collection, tmp_path, fit_on):
    write_photos(tmp_path / "training", range(100, 140))
    write_photos(tmp_path / "photos", range(4))
    collection.index(tmp_path / "photos", recipe=create_recipe(32, fit_on=fit_on), train=tmp_path / "training")
    first = get_model_row(client, collection)
    assert (first["vocabulary_images"], collection.status().images) == (40, 4)

    write_photos(tmp_path / "photos", range(4, 20))
    collection.index(tmp_path / "photos", train=tmp_path / "training")
    second = get_model_row(client, collection)
    assert second["fingerprints"] == first["fingerprints"]
    assert (second["id"] == first["id"]) == (fit_on == "training")
    assert collection.search(edit_image(create_photo(15)))[0].path.endswith("0015.jpg")
    assert client.sql("SELECT 1 FROM lookalike.collections WHERE name IS NULL") == []


def test_feature_version_mismatch_fails_job_without_marking_images_failed(client, collection, tmp_path):
    write_photos(tmp_path, range(10))
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    client.sql(
        """UPDATE lookalike.models SET signature = '{"code": "99"}' WHERE id = %s""", [collection.status().model]
    )
    write_photos(tmp_path, range(10, 30))
    with pytest.raises(JobFailed, match="another version"):
        collection.refit().wait()
    assert collection.failures() == []
    collection.refit(vocabularies=True).wait()
    assert collection.index().indexed == 20


def test_feature_upgrade_skips_frozen_collection_and_keeps_vectors_of_unreadable_and_oversized_files(
    client, collection, tmp_path
):
    paths = write_photos(tmp_path, range(6))
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    collection.freeze()
    old_model, before = collection.status().model, list_vectors(client, collection)
    client.sql(  # As if another version had computed the blocks.
        """UPDATE lookalike.blocks SET fingerprint = -fingerprint FROM lookalike.contents c, lookalike.models m
            WHERE c.id = content_id AND c.collection_id = m.collection_id AND m.id = %(id)s;
        UPDATE lookalike.models SET signature = '{"code": "1"}',
            fingerprints = (SELECT jsonb_object_agg(key, -value::bigint) FROM jsonb_each_text(fingerprints))
            WHERE id = %(id)s""",
        {"id": old_model},
    )
    assert collection.index().notes == []

    paths[2].unlink()
    paths[3].write_bytes(make_flat_webp(15_000))  # Too many pixels to decode.
    collection.freeze(False)
    wait_until(lambda: collection.status().model != old_model)
    for old, new in zip(before, list_vectors(client, collection), strict=True):
        assert json.loads(new["embedding"]) == pytest.approx(json.loads(old["embedding"]), abs=1e-3)
    assert get_model_row(client, collection)["signature"] == {"code": str(FEATURE_VERSION)}
    assert "could not be read" in client.jobs(collection.name)[0].notes[0]
