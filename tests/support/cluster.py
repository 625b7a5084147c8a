"""A dedicated PostgreSQL, Valkey and `lookalike worker` processes for one test, with fault injection."""

import contextlib
import os
import signal
import subprocess

import psutil
import psycopg2
import redis

import lookalike
from tests.support.cli_runner import Cli, wait_until

# A worker commits a batch by deleting its row. While a test holds the advisory lock for the batch's kind, this trigger
# blocks the worker just before that commit, so that a test can inject a fault while the results are uncommitted.
# The table `committed_batches` lists every batch that did commit.
INSTRUMENTATION_SQL = """
CREATE TABLE public.committed_batches (job_id integer, kind text, ids bigint[]);
CREATE FUNCTION public.before_batch_commit() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF OLD.lease_owner = current_setting('application_name') THEN
        PERFORM pg_advisory_xact_lock_shared(1, hashtext(OLD.kind));
        INSERT INTO public.committed_batches VALUES (OLD.job_id, OLD.kind, OLD.ids);
    END IF;
    RETURN OLD;
END $$;
CREATE TRIGGER before_batch_commit BEFORE DELETE ON lookalike.batches
    FOR EACH ROW EXECUTE FUNCTION public.before_batch_commit();
"""
BLOCKED_SESSIONS_SQL = """
SELECT application_name FROM pg_stat_activity JOIN pg_locks USING (pid)
WHERE locktype = 'advisory' AND classid = 1 AND NOT granted
"""


def list_home_processes(home):
    """Return the processes that supervise the embedded servers of the LOOKALIKE_HOME `home`, and their descendants."""
    all_processes = psutil.process_iter(["cmdline"])
    supervisors = [process for process in all_processes if f"{home}/run/" in " ".join(process.info["cmdline"] or ())]
    processes = list(supervisors)
    for supervisor in supervisors:
        with contextlib.suppress(psutil.NoSuchProcess):
            processes += supervisor.children(recursive=True)
    return processes


def filter_alive(processes):
    def is_alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return [process for process in processes if is_alive(process)]


def send_signal(pid, signal_number):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal_number)


class Cluster:
    """Embedded servers that restart when killed, and workers that connect by URL, as they would to external servers."""

    def __init__(self, home, **settings):
        self.home = home
        self.client = lookalike.connect(home=home, workers=0)
        self.client.backend.prepare_for_jobs()
        servers = self.client.backend.servers
        self.urls = {"database_url": servers.database_url, "broker_url": servers.broker_url}
        self.cli = Cli(home=home / "cli_home", workers=0, **self.urls, **settings)
        self.log_path = home / "workers.log"
        self.workers = []
        self.client.sql(INSTRUMENTATION_SQL)

    def add_worker(self, processes=1, prefix=(), **environment):
        """Start a worker with `processes` pool processes, under the wrapper command `prefix`. Return its Popen."""
        with self.log_path.open("a") as log:
            options = {"env": self.cli.environment | environment, "stdout": log, "stderr": subprocess.STDOUT}
            self.workers.append(self.cli.start("worker", "--workers", processes, prefix=prefix, **options))
        return self.workers[-1]

    def wait_for_workers(self):
        """Wait until every worker has registered its heartbeat."""
        wait_until(lambda: len(self.execute_sql("SELECT FROM lookalike.workers")) == len(self.workers))

    def kill_worker(self, worker):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(worker.pid, signal.SIGKILL)
        worker.wait()
        self.workers.remove(worker)

    def get_worker_by_pid(self, pid):
        """Return the worker whose process group contains `pid`."""
        return next(worker for worker in self.workers if worker.pid == os.getpgid(pid))

    def signal_server(self, name, signal_number):
        """Send `signal_number` to the server `name`, which is "database" or "broker"."""
        send_signal(int((self.home / "run" / name / "pid").read_text().split()[0]), signal_number)

    def flush_redis(self):
        url = self.urls["broker_url"].replace("redis+socket", "unix")
        with contextlib.suppress(redis.RedisError), redis.Redis.from_url(url) as connection:
            connection.flushall()

    def execute_sql(self, query, parameters=None):
        """Return the rows of `query`, retrying while the database restarts."""

        def try_query():
            with contextlib.suppress(lookalike.LookalikeError):
                return [self.client.sql(query, parameters)]  # Wrapped, so that an empty result is truthy.

        return wait_until(try_query)[0]

    @contextlib.contextmanager
    def block_commits(self, kind):
        """Block commits of `kind` batches. Yield a function that waits for a blocked process and returns its pid."""
        with contextlib.closing(psycopg2.connect(self.urls["database_url"])) as connection:
            connection.autocommit = True
            connection.cursor().execute("SELECT pg_advisory_lock(1, hashtext(%s))", [kind])
            yield lambda: int(
                wait_until(lambda: self.execute_sql(BLOCKED_SESSIONS_SQL))[0]["application_name"].split()[-1]
            )

    def wait_for_blocked_workers(self):
        """Wait until each worker with a pool process is blocked on a commit, which shows that no consumer stalled."""
        expected_count = sum(worker.args[-1] != "0" for worker in self.workers)  # The value of --workers.
        wait_until(lambda: len(self.execute_sql(BLOCKED_SESSIONS_SQL)) == expected_count, timeout_seconds=35)

    def close(self):
        for worker in list(self.workers):
            self.kill_worker(worker)
        self.client.close()
