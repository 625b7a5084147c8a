"""Workers under the `spawn` start method, and the `waiting` reason of a job whose workers cannot run it."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from lookalike_core import system_resources
from tests.support.cli_runner import Cli, add_startup_code, make_spawn_environment, wait_until
from tests.support.cluster import Cluster, filter_alive, list_home_processes
from tests.support.image_factory import QUICK_RECIPE, write_photos

# The statement that follows this code runs only in spawned pool processes.
IN_CHILD_PREFIX = 'import os, sys\nif "--billiard-fork" in sys.orig_argv:\n    '
# Each entry: whether it needs spawn, code that breaks the worker at its start, and the expected reason.
BROKEN_WORKERS = {
    "import_error": (True, IN_CHILD_PREFIX + "sys.modules['torch'] = None", "failed to start: ModuleNotFoundError"),
    "crash": (True, IN_CHILD_PREFIX + "os.kill(os.getpid(), 9)", "exit repeatedly at startup"),
    "unregistered_in_child": (
        False,
        "from celery import current_app, signals\n"
        "signals.worker_process_init.connect(lambda **_: current_app.tasks.clear(), weak=False)",
        "lookalike.run_batch failed: Task of kind",
    ),
    "unregistered_in_consumer": (
        False,
        "from celery import signals\n"
        "signals.worker_ready.connect(lambda sender, **_: sender.strategies.clear(), weak=False)",
        "lookalike.run_batch is not registered",
    ),
}
# Skips the import of the stages and of torch, which these workers do not need.
SKIP_TORCH_CODE = "from lookalike_workers import startup\nstartup._import_stages = lambda: None\n"


@pytest.fixture(scope="module")
def photo_directory(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), range(6))[0].parent


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), device="cpu")
    yield cluster
    cluster.close()


@pytest.fixture
def job(cluster, photo_directory):
    """A job that no worker has started. Afterwards, it is canceled and the workers are killed."""
    job = cluster.client.collection().submit(photo_directory, recipe=QUICK_RECIPE)
    yield job
    for worker in list(cluster.workers):
        cluster.kill_worker(worker)
    job.cancel()


def wait_for_reason(job, text):
    wait_until(lambda: text in (job.status().waiting or ""))


def list_semaphores():
    return set(Path("/dev/shm").glob("sem.*"))


def test_spawned_workers_index_log_and_clean_up(tmp_path, photo_directory, quick_recipe):
    cli = Cli(home=tmp_path, workers=1)
    cli.environment = make_spawn_environment(cli.environment)
    command = cli.start("index", photo_directory, "--recipe", quick_recipe, "--watch", "--json")
    try:
        assert '"indexed": 6' in command.stdout.readline()
        processes = list_home_processes(tmp_path)
        [child] = [process for process in processes if "--billiard-fork" in process.cmdline()]
        mappings = Path(f"/proc/{child.pid}/maps").read_text() if sys.platform == "linux" else ""
        semaphores = {path for path in list_semaphores() if str(path) in mappings}
    finally:
        os.killpg(command.pid, signal.SIGINT)
        command.communicate()
    wait_until(lambda: not filter_alive(processes))
    assert f"INFO [{child.pid}] job 1 batch 1 (scan" in (tmp_path / "logs" / "workers.log").read_text()
    assert not semaphores & list_semaphores()


@pytest.mark.parametrize("case", BROKEN_WORKERS)
def test_job_reports_error_of_broken_worker(cluster, job, tmp_path, case):
    needs_spawn, code, expected = BROKEN_WORKERS[case]
    environment = make_spawn_environment(cluster.cli.environment) if needs_spawn else cluster.cli.environment
    cluster.add_worker(**add_startup_code(environment, tmp_path, code if needs_spawn else SKIP_TORCH_CODE + code))
    wait_for_reason(job, expected)


def test_index_fails_with_cause_when_temporary_workers_cannot_start(tmp_path, photo_directory):
    _, code, expected = BROKEN_WORKERS["import_error"]
    cli = Cli(home=tmp_path / "home", workers=1, device="cpu")
    environment = add_startup_code(make_spawn_environment(cli.environment), tmp_path / "startup", code)
    assert expected in cli.run("index", photo_directory, status=1, env=environment).stderr.splitlines()[-1]


def test_job_reports_unclaimed_messages_until_first_claim(cluster, job, tmp_path):
    # Each child stops itself at start, before it claims a message.
    code = (
        "import os, signal\nfrom lookalike_workers import startup\n"
        "from lookalike_workers.scheduling import stall_detection\nstall_detection.UNCLAIMED_TIMEOUT_SECONDS = 1\n"
        "startup._import_stages = startup._close_inherited_sockets = lambda: (\n"
        "    startup.billiard.current_process().name != 'MainProcess' and os.kill(os.getpid(), signal.SIGSTOP))"
    )
    worker = cluster.add_worker(**add_startup_code(cluster.cli.environment, tmp_path, code))
    wait_for_reason(job, "No worker process has claimed a message")
    # A spawned child can take longer than UNCLAIMED_TIMEOUT_SECONDS to stop itself.
    wait_until(lambda: any(child.status() == psutil.STATUS_STOPPED for child in psutil.Process(worker.pid).children()))
    with cluster.client.backend.transaction() as db:
        db.exec_driver_sql("LOCK TABLE lookalike.images")  # The scan is claimed, but cannot finish.
        for child in psutil.Process(worker.pid).children():
            child.resume()
        wait_until(lambda: job.status().waiting is None)


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS has no CUDA")
def test_gpu_probe_runs_in_child_and_returns_free_memory():
    script = """
import os, torch
from lookalike_core.settings import Settings
from lookalike_vision.backends import devices
from lookalike_workers import worker
from lookalike_workers.worker_context import WorkerContext

def print_probe_result(device):
    context = WorkerContext(Settings(device=device), None, "worker")
    print(worker._probe_gpu(context), context.settings.device, bool(context.device_note))

os.environ["CUDA_VISIBLE_DEVICES"] = ""
torch.cuda.device_count = lambda: 1
print_probe_result("auto")
print_probe_result("cuda:99")
parent_pid = os.getpid()
def probe_device(name):
    return devices.DeviceInfo(name, 0 if os.getpid() == parent_pid else 7)  # 7 free bytes identify the child.
devices.probe_device = probe_device
print_probe_result("cuda:0")
"""
    lines = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert lines == ["None cpu True", f"{system_resources.ASSUMED_GPU_BYTES} cuda:99 False", "7 cuda:0 False"]
