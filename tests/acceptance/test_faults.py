"""After any injected fault, a job has the same result as a job without faults.

By default each fault is injected in one batch kind, with short timeouts. `make faults` passes `--all-faults`, which
injects every fault in every batch kind, with the default settings.

The sweep is the periodic task that requeues expired leases and lost messages. A worker with 0 processes only sweeps.
"""

import itertools
import json
import os
import random
import re
import shutil
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress

import numpy as np
import psutil
import pytest

from lookalike import LookalikeError
from tests.support.cli_runner import Cli, add_startup_code, wait_until
from tests.support.cluster import Cluster, filter_alive, list_home_processes, send_signal
from tests.support.image_factory import QUICK_RECIPE, create_photo, encode_jpeg, write_photos

PHOTO_COUNT = 80
BATCH_KINDS = ["sample", "fit_vocabularies", "encode", "fit_projection", "project", "build"]
# Makes Pillow abort or hang on files with these suffixes, as its C libraries do on some corrupt files.
FAULTY_DECODER_CODE = """
import ctypes, os, PIL.Image
original_open = PIL.Image.open
def open_image(file, *arguments, **options):
    data = file.getvalue() if hasattr(file, "getvalue") else b""
    if data.endswith(b"crash"): os.abort()
    if data.endswith(b"hang"): ctypes.PyDLL(None).sleep(3600)
    return original_open(file, *arguments, **options)
PIL.Image.open = open_image
"""
_collection_numbers = itertools.count()


# Each fault takes the cluster and the `pid` of a worker's child process that holds the lease of a batch.
def kill_child(cluster, pid):
    os.kill(pid, signal.SIGKILL)


def kill_worker(cluster, pid):
    cluster.kill_worker(cluster.get_worker_by_pid(pid))
    cluster.add_worker()


def kill_coordinator(cluster, pid):
    """Kill the worker that only sweeps, and the child `pid`, which would have queued the next stage."""
    cluster.kill_worker(next(worker for worker in cluster.workers if worker.args[-1] == "0"))
    send_signal(pid, signal.SIGKILL)
    cluster.add_worker(0)


def flush_redis(cluster, pid):
    cluster.flush_redis()


def restart_redis(cluster, pid):
    cluster.signal_server("broker", signal.SIGKILL)


def restart_postgres(cluster, pid):
    cluster.signal_server("database", signal.SIGINT)


def kill_postgres(cluster, pid):
    cluster.signal_server("database", signal.SIGKILL)


DEFAULT_BATCH_KIND_BY_FAULT = {
    kill_child: "encode",
    kill_worker: "sample",
    kill_coordinator: "fit_projection",
    flush_redis: "sample",
    restart_redis: "encode",
    restart_postgres: "project",
    kill_postgres: "build",
}
FAULTS = list(DEFAULT_BATCH_KIND_BY_FAULT)


def pytest_generate_tests(metafunc):
    all_faults = metafunc.config.getoption("--all-faults")
    if "inject_fault" in metafunc.fixturenames:
        cases = itertools.product(FAULTS, BATCH_KINDS) if all_faults else DEFAULT_BATCH_KIND_BY_FAULT.items()
        metafunc.parametrize(("inject_fault", "batch_kind"), list(cases))
    elif "batch_kind" in metafunc.fixturenames:
        metafunc.parametrize("batch_kind", BATCH_KINDS if all_faults else ["encode"])


@pytest.fixture(scope="module")
def all_faults(request):
    return request.config.getoption("--all-faults")


@pytest.fixture(scope="module")
def photo_directory(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), range(PHOTO_COUNT))[0].parent


@pytest.fixture(scope="module")
def settings(all_faults):
    return {} if all_faults else {"lease_seconds": 4, "decode_seconds": 3}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, settings):
    """Two workers with one process each, and a worker that only sweeps."""
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), **settings)
    cluster.cli.environment = add_startup_code(cluster.cli.environment, cluster.home / "startup", FAULTY_DECODER_CODE)
    for process_count in (1, 1, 0):
        cluster.add_worker(process_count)
    yield cluster
    cluster.close()


@pytest.fixture(scope="module")
def expected_distances(cluster, photo_directory):
    """The result of `compute_pairwise_distances` for a job without faults."""
    cluster.client.collection("reference").index(photo_directory, recipe=QUICK_RECIPE)
    return compute_pairwise_distances(cluster.execute_sql(build_vector_query("reference")))


def create_collection_name():
    return f"faults{next(_collection_numbers)}"


def build_vector_query(collection_name):
    return f"SELECT path, embedding::text FROM collections.{collection_name} ORDER BY path"


def compute_pairwise_distances(rows):
    """Return the paths of `rows` and the distance matrix of their vectors, which determines every ranking."""
    vectors = np.array([json.loads(row["embedding"]) for row in rows])
    return [row["path"] for row in rows], np.linalg.norm(vectors[:, None] - vectors[None], axis=2)


def assert_same_distances(rows, expected_distances):
    paths, distances = compute_pairwise_distances(rows)
    expected_paths, expected_matrix = expected_distances
    assert paths == expected_paths
    np.testing.assert_allclose(distances, expected_matrix, atol=0.01)


def assert_job_succeeds(cluster, job, collection_name, expected_distances):
    """Wait for `job`. Check its vectors, and that exactly one encoding batch was committed for each image."""
    summary = job.wait()
    assert (summary.indexed, summary.failed) == (PHOTO_COUNT, 0)
    assert_same_distances(cluster.execute_sql(build_vector_query(collection_name)), expected_distances)
    rows = cluster.execute_sql(
        "SELECT unnest(ids) AS id FROM committed_batches WHERE job_id = %s AND kind = 'encode'", [job.id]
    )
    assert list(Counter(row["id"] for row in rows).values()) == [1] * PHOTO_COUNT


def read_batch_log(cluster, pid, job):
    """Return the (batch kind, outcome) of each batch of `job` that the process `pid` has logged."""
    return re.findall(rf"\[{pid}\] job {job.id} batch \d+ \((\w+), \d+\): (.*)", cluster.log_path.read_text())


def test_job_survives_fault(cluster, photo_directory, expected_distances, inject_fault, batch_kind):
    name = create_collection_name()
    with cluster.block_commits(batch_kind) as wait_for_blocked_pid:
        job = cluster.client.collection(name).submit(photo_directory, recipe=QUICK_RECIPE)
        inject_fault(cluster, wait_for_blocked_pid())
    committed_query = "SELECT FROM committed_batches WHERE job_id = %s AND kind = %s"
    wait_until(lambda: cluster.execute_sql(committed_query, [job.id, batch_kind]), timeout_seconds=60)
    assert_job_succeeds(cluster, job, name, expected_distances)
    if inject_fault in (flush_redis, restart_redis):  # Every worker must still consume messages.
        with cluster.block_commits("sample"):
            job = cluster.client.collection(create_collection_name()).submit(photo_directory, recipe=QUICK_RECIPE)
            cluster.wait_for_blocked_workers()
        job.wait()


def test_late_write_of_frozen_worker_is_rejected(cluster, photo_directory, expected_distances, batch_kind):
    name = create_collection_name()
    cluster.wait_for_workers()
    with cluster.block_commits(batch_kind) as wait_for_blocked_pid:
        job = cluster.client.collection(name).submit(photo_directory, recipe=QUICK_RECIPE)
        frozen_worker = cluster.get_worker_by_pid(pid := wait_for_blocked_pid())
        os.killpg(frozen_worker.pid, signal.SIGSTOP)
    try:
        assert_job_succeeds(cluster, job, name, expected_distances)
    finally:
        os.killpg(frozen_worker.pid, signal.SIGCONT)
    wait_until(lambda: any("results discarded" in outcome for _, outcome in read_batch_log(cluster, pid, job)))
    assert_job_succeeds(cluster, job, name, expected_distances)


def test_decoder_crash_or_hang_fails_only_that_file(cluster, tmp_path):
    write_photos(tmp_path, range(20))
    for seed, failure_mode in enumerate(["crash", "hang"], 100):
        (tmp_path / f"{failure_mode}.jpg").write_bytes(encode_jpeg(create_photo(seed)) + failure_mode.encode())
    collection = cluster.client.collection(create_collection_name())
    summary = collection.index(tmp_path, recipe=QUICK_RECIPE)
    assert (summary.indexed, summary.failed) == (20, 2)
    assert [failure.path for failure in collection.failures()] == [f"{tmp_path}/crash.jpg", f"{tmp_path}/hang.jpg"]
    assert all("crashed the decoder" in failure.reason for failure in collection.failures())


def test_worker_without_source_access_requeues_batches(cluster, photo_directory, expected_distances):
    hide_source_script = f'mount -t tmpfs none "{photo_directory}" && exec "$@"'
    hide_source_prefix = ["unshare", "--mount", "sh", "-c", hide_source_script, "sh"]
    if not shutil.which("unshare") or subprocess.run([*hide_source_prefix, "true"], capture_output=True).returncode:
        pytest.skip("requires permission to mount a tmpfs")
    name = create_collection_name()
    isolated_worker = cluster.add_worker(prefix=hide_source_prefix)
    cluster.wait_for_workers()
    try:
        with cluster.block_commits("sample"):
            job = cluster.client.collection(name).submit(photo_directory, recipe=QUICK_RECIPE)
            wait_until(lambda: str(photo_directory) in (job.status().waiting or ""))
        assert_job_succeeds(cluster, job, name, expected_distances)

        assert isolated_worker.poll() is None
        read_outcomes = [
            outcome
            for child in psutil.Process(isolated_worker.pid).children()
            for kind, outcome in read_batch_log(cluster, child.pid, job)
            if kind in ("scan", "sample", "encode")
        ]
        assert read_outcomes
        assert all(outcome.startswith("requeued for another worker") for outcome in read_outcomes)
    finally:
        cluster.kill_worker(isolated_worker)


def test_job_finishes_when_subdirectory_is_deleted_after_scan(cluster, tmp_path):
    write_photos(tmp_path, range(5))
    write_photos(tmp_path / "trip", range(5, 10))
    collection = cluster.client.collection(create_collection_name())
    with cluster.block_commits("scan") as wait_for_blocked_pid:
        job = collection.submit(tmp_path, recipe=QUICK_RECIPE)
        wait_for_blocked_pid()
        shutil.rmtree(tmp_path / "trip")
    backdate_sql = "UPDATE lookalike.jobs SET progressed_at = now() - interval '1 hour' WHERE id = %s RETURNING state"
    wait_until(lambda: cluster.execute_sql(backdate_sql, [job.id]) != [{"state": "running"}])
    assert (job.wait().indexed, collection.failures()) == (5, [])


def test_coordinator_error_fails_job_with_cause(cluster, photo_directory):
    cluster.execute_sql("""
        CREATE FUNCTION raise_disk_full() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
        CREATE TRIGGER raise_disk_full BEFORE INSERT ON lookalike.batches
        FOR EACH ROW WHEN (NEW.kind = 'encode') EXECUTE FUNCTION raise_disk_full()""")
    collection = cluster.client.collection(create_collection_name())
    with pytest.raises(LookalikeError, match="disk is full"):
        collection.index(photo_directory, recipe=QUICK_RECIPE)
    cluster.execute_sql("DROP TRIGGER raise_disk_full ON lookalike.batches")
    assert collection.index(photo_directory).indexed == PHOTO_COUNT


def test_job_resumes_after_all_processes_are_killed(
    tmp_path, photo_directory, quick_recipe, expected_distances, settings, batch_kind
):
    cluster = Cluster(tmp_path)
    cli = Cli(home=tmp_path, **settings)
    with cluster.block_commits(batch_kind) as wait_for_blocked_pid:
        command = cli.start("index", photo_directory, "--recipe", quick_recipe)
        wait_for_blocked_pid()
        processes = [psutil.Process(command.pid), *list_home_processes(tmp_path)]
        for process in processes:
            send_signal(process.pid, signal.SIGKILL)
        command.communicate()
        wait_until(lambda: not filter_alive(processes))
    cluster.close()

    assert cli.run_json("index", photo_directory, "--recipe", quick_recipe)[0]["indexed"] == PHOTO_COUNT
    assert_same_distances(cli.run_json("sql", build_vector_query('"default"')), expected_distances)
    repeated_items_query = """SELECT kind, id FROM committed_batches, unnest(ids) id
        WHERE kind <> 'scan' GROUP BY 1, 2 HAVING count(*) > 1"""
    assert cli.run_json("sql", repeated_items_query) == []


def test_full_disk_is_reported_and_job_resumes(
    tmp_path, photo_directory, quick_recipe, expected_distances, settings, batch_kind
):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=300m", "none", tmp_path], capture_output=True).returncode:
        pytest.skip("requires permission to mount a tmpfs")
    try:
        cluster = Cluster(tmp_path / "home")
        cli = Cli(home=tmp_path / "home", **settings)
        with cluster.block_commits(batch_kind) as wait_for_blocked_pid:
            command = cli.start("index", photo_directory, "--recipe", quick_recipe)
            wait_for_blocked_pid()
            with suppress(OSError):
                (tmp_path / "filler").write_bytes(bytes(300 << 20))
        _, stderr = command.communicate()
        assert command.returncode == 1
        assert "is full" in stderr
        assert "Traceback" not in stderr
        cluster.close()

        (tmp_path / "filler").unlink()
        assert cli.run_json("index", photo_directory, "--recipe", quick_recipe)[0]["indexed"] == PHOTO_COUNT
        assert_same_distances(cli.run_json("sql", build_vector_query('"default"')), expected_distances)
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_random_faults_neither_lose_nor_duplicate_work(cluster, photo_directory, expected_distances, all_faults):
    rng = random.Random(7)
    expected_fault_count = 200 if all_faults else 8
    jobs_by_collection, resume_times_and_pids = {}, []

    def freeze_child(cluster, pid):
        os.kill(pid, signal.SIGSTOP)
        resume_times_and_pids.append((time.monotonic() + rng.uniform(0, 30 if all_faults else 6), pid))

    def poll_lease_owner_pids():
        """Resume the children whose freeze has ended, and keep two jobs running, and return the lease owners' pids."""
        for resume_time, pid in resume_times_and_pids:
            if resume_time < time.monotonic():
                send_signal(pid, signal.SIGCONT)
        with suppress(LookalikeError):  # A server may be restarting.
            if len(cluster.execute_sql("SELECT FROM lookalike.jobs WHERE state = 'running'")) < 2:
                name = create_collection_name()
                jobs_by_collection[name] = cluster.client.collection(name).submit(photo_directory, recipe=QUICK_RECIPE)
        rows = cluster.execute_sql("SELECT lease_owner FROM lookalike.batches WHERE lease_owner IS NOT NULL")
        pids = [int(row["lease_owner"].split()[-1]) for row in rows]
        return [pid for pid in pids if psutil.pid_exists(pid)]

    fault_count = 0
    for _ in range(2 * expected_fault_count):
        time.sleep(rng.uniform(0, 0.6))
        inject_fault = rng.choice([*FAULTS, freeze_child])
        pid = rng.choice(wait_until(poll_lease_owner_pids))
        with suppress(ProcessLookupError, StopIteration):  # An earlier fault has killed `pid` or its worker.
            inject_fault(cluster, pid)
            fault_count += 1
        if fault_count == expected_fault_count:
            break
    for _, pid in resume_times_and_pids:
        send_signal(pid, signal.SIGCONT)

    assert fault_count == expected_fault_count
    assert jobs_by_collection
    for name, job in jobs_by_collection.items():
        assert_job_succeeds(cluster, job, name, expected_distances)
    assert cluster.execute_sql("SELECT FROM lookalike.jobs WHERE state <> 'done'") == []
