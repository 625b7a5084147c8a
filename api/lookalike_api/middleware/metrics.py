"""Prometheus metrics. Callers control no label value, except the names of a bounded number of collections."""

import time
from collections.abc import Iterator
from contextlib import suppress

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lookalike.client import Client
from lookalike.status import Status
from lookalike_api.executors import Executors
from lookalike_core.enums import JobState
from lookalike_core.errors import LookalikeError

LATENCY_BUCKETS_SECONDS = (0.005, 0.01, 0.025, 0.06, 0.15, 0.3, 0.6, 1.5, 5, 20)  # Includes each latency target.
MAX_REPORTED_COLLECTIONS = 50  # Only the largest collections are reported.
# Counting is linear in the number of images, so the counts are cached for this multiple of the query's duration.
CACHE_TIME_FACTOR = 200
MIN_CACHE_SECONDS = 30
# By field of CollectionStatus.
COLLECTION_GAUGES = {
    "images": ("lookalike_collection_images", "Images that can be searched."),
    "contents": ("lookalike_collection_contents", "Distinct contents."),
    "failed": ("lookalike_collection_failed", "Files that could not be indexed."),
}


class Metrics(Collector):
    def __init__(self, client: Client, executors: Executors) -> None:
        self._client = client
        self._executors = executors
        self._cached_status: Status | None = None
        self._cache_expires_at = 0.0
        self.registry = registry = CollectorRegistry()
        self.request_count = Counter("lookalike_http_requests", "Answers.", ["route", "status"], registry=registry)
        self.request_seconds = Histogram(
            "lookalike_http_request_seconds",
            "Time to answer.",
            ["route"],
            buckets=LATENCY_BUCKETS_SECONDS,
            registry=registry,
        )
        ProcessCollector(registry=registry)
        registry.register(self)

    def collect(self) -> Iterator[Metric]:
        pending_counts = {executor.name: executor.pending_count for executor in self._executors}
        yield _create_labeled_gauge("lookalike_lane_requests", "Requests that run or wait.", "lane", pending_counts)
        try:
            database_metrics = list(self._collect_database_metrics())
        except LookalikeError:
            database_metrics = []
        yield GaugeMetricFamily("lookalike_database_up", "Whether the database answers.", bool(database_metrics))
        yield from database_metrics
        with suppress(LookalikeError):  # Only the database can tell whether a stopped embedded broker is needed.
            is_broker_up = self._client.operations.get_broker_error() is None
            yield GaugeMetricFamily("lookalike_broker_up", "Whether the broker answers, if it is needed.", is_broker_up)

    def _collect_database_metrics(self) -> Iterator[Metric]:
        running_jobs = [job for job in self._client.jobs() if job.state == JobState.RUNNING]
        waiting_count = sum(bool(job.waiting) for job in running_jobs)
        remaining_item_count = sum(job.total - job.done for job in running_jobs)
        yield GaugeMetricFamily("lookalike_jobs_running", "Unfinished jobs.", len(running_jobs))
        yield GaugeMetricFamily("lookalike_jobs_waiting", "Unfinished jobs that make no progress.", waiting_count)
        yield GaugeMetricFamily(
            "lookalike_job_items_left", "Items left in the jobs' current stages.", remaining_item_count
        )
        status = self._get_cached_status()
        process_count = sum(worker.processes for worker in status.workers)
        yield GaugeMetricFamily("lookalike_worker_processes", "Processes of the live workers.", process_count)
        largest = sorted(status.collections, key=lambda collection: -collection.images)[:MAX_REPORTED_COLLECTIONS]
        for field_name, (metric_name, description) in COLLECTION_GAUGES.items():
            counts = {collection.name: getattr(collection, field_name) for collection in largest}
            yield _create_labeled_gauge(metric_name, description, "collection", counts)

    def _get_cached_status(self) -> Status:
        started_at = time.monotonic()
        if self._cached_status is None or started_at >= self._cache_expires_at:
            self._cached_status = self._client.status()
            self._cache_expires_at = started_at + max(
                MIN_CACHE_SECONDS, CACHE_TIME_FACTOR * (time.monotonic() - started_at)
            )
        return self._cached_status


class MetricsMiddleware:
    """Counts and times each request, labeled with its route's `name`, or with `other` if it reached no route."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started_at, status = time.perf_counter(), 500

        async def send_and_record_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, send_and_record_status)
        finally:
            route = getattr(scope.get("route"), "name", "other")
            self._metrics.request_count.labels(route, status).inc()
            self._metrics.request_seconds.labels(route).observe(time.perf_counter() - started_at)


def _create_labeled_gauge(name: str, description: str, label: str, values: dict[str, int]) -> Metric:
    """Return a gauge with a sample for each of `values`, whose keys are the values of `label`."""
    gauge = GaugeMetricFamily(name, description, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge
