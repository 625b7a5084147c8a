"""Times sequential HTTP searches, and then the same requests from many concurrent clients while the server indexes.

    python -m benchmarks.http_load DIRECTORY [--preset NAME] [--repeats 200] [--clients 32] [--seconds 60]

It starts its own server on the loopback interface, with a temporary LOOKALIKE_HOME, and indexes DIRECTORY there.
The exit code is 1 if any request received the status 500 or no response.
"""

import argparse
import itertools
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from PIL import Image, ImageOps

from benchmarks.commands import LOOKALIKE_COMMAND
from lookalike.evaluation.augmentations import encode_jpeg, trim_random_border
from lookalike_core.enums import JobState

COLLECTION_PATH = "/collections/load"
QUERY_PHOTO_COUNT = 24
QUERY_MAX_SIZE = 1024
UPLOADS_PER_JOB = 32
MEMORY_SAMPLE_COUNT = 10
MULTIPART_BOUNDARY = "lookalike-benchmark-multipart-boundary"
REQUEST_PERCENTAGES = {"by id": 50, "thumbnail": 24, "by upload": 20, "jobs": 5, "verified": 1}
NO_RESPONSE = 0  # The status of a request whose connection failed.


class Request(NamedTuple):
    """A POST request if it has a `body`, and otherwise a GET request."""

    path: str
    body: bytes | None = None
    content_type: str = f"multipart/form-data; boundary={MULTIPART_BOUNDARY}"


class Timing(NamedTuple):
    status: int
    milliseconds: float


RequestsByKind = dict[str, list[Request]]
TimingsByKind = dict[str, list[Timing]]


class HttpClient:
    """One keep-alive connection. It uses `http.client`, which competes least with the server for CPU time."""

    def __init__(self, port: int) -> None:
        self._connection = HTTPConnection("127.0.0.1", port, timeout=120)

    def send_request(self, request: Request) -> tuple[int, bytes]:
        """Return the status and the body of the response, or NO_RESPONSE and the error."""
        try:
            method, headers = ("POST", {"Content-Type": request.content_type}) if request.body else ("GET", {})
            self._connection.request(method, request.path, request.body, headers)
            response = self._connection.getresponse()
            return response.status, response.read()
        except (OSError, HTTPException) as error:
            self.close()
            return NO_RESPONSE, repr(error).encode()

    def time_request(self, request: Request) -> Timing:
        start_time = time.perf_counter()
        status, _ = self.send_request(request)
        return Timing(status, 1000 * (time.perf_counter() - start_time))

    def close(self) -> None:
        self._connection.close()


def fetch_json(port: int, request: Request) -> Any:
    """Send `request` on a new connection, and parse the response. Exit if the request fails."""
    with closing(HttpClient(port)) as client:
        status, body = client.send_request(request)
    if status not in (200, 202):
        sys.exit(f"{request.path} returned the status {status}: {body.decode()}")
    return json.loads(body)


def run_job(port: int, request: Request) -> int:
    """Start a job with `request`, wait for it, and return the number of images that it indexed."""
    job = fetch_json(port, request)
    while job["state"] == JobState.RUNNING:
        time.sleep(0.25)
        job = fetch_json(port, Request(f"/jobs/{job['id']}"))
    if job["state"] != JobState.DONE:
        sys.exit(f"Job {job['id']} failed: {job['error']}")
    return job["summary"]["indexed"]


def encode_multipart(files: list[bytes]) -> bytes:
    header = f'--{MULTIPART_BOUNDARY}\r\nContent-Disposition: form-data; name="image"; filename="a.jpg"\r\n\r\n'
    return b"".join(header.encode() + file + b"\r\n" for file in files) + f"--{MULTIPART_BOUNDARY}--\r\n".encode()


def create_unindexed_copy(photo: Image.Image, rng: random.Random) -> bytes:
    """Return a JPEG of a crop of `photo`. For indexed bytes the server would look up the vector and encode nothing."""
    return encode_jpeg(trim_random_border(photo, rng), quality=85)


@contextmanager
def run_server(root: Path) -> Iterator[tuple[int, psutil.Process]]:
    """Yield the port and the process of a server that may read `root`. On exit, stop it and print its log."""
    with tempfile.TemporaryDirectory() as home:
        log_path = Path(home, "serve.log")
        environment = {name: value for name, value in os.environ.items() if not name.startswith("LOOKALIKE_")}
        command = [*LOOKALIKE_COMMAND, "serve", "--port=0", f"--root={root}"]
        with log_path.open("w") as log_file:
            server = subprocess.Popen(command, env=environment | {"LOOKALIKE_HOME": home}, stderr=log_file)
        try:
            while not (address := re.search(r"127\.0\.0\.1:(\d+)", log_path.read_text())) and server.poll() is None:
                time.sleep(0.1)
            if not address:
                sys.exit(f"`lookalike serve` exited with the code {server.returncode}.")
            yield int(address[1]), psutil.Process(server.pid)
        finally:
            server.terminate()
            server.wait()
            print(log_path.read_text(), file=sys.stderr)


def build_requests(image_ids: list[int], photos: list[Image.Image]) -> RequestsByKind:
    """Return requests for each kind in REQUEST_PERCENTAGES. Uploads are crops of `photos`."""
    rng = random.Random(1)
    bodies = [encode_multipart([create_unindexed_copy(photo, rng)]) for photo in photos]
    return {
        "by id": [Request(f"{COLLECTION_PATH}/search?id={image_id}") for image_id in image_ids],
        "by upload": [Request(f"{COLLECTION_PATH}/search", body) for body in bodies],
        "verified": [Request(f"{COLLECTION_PATH}/search?verify=true", body) for body in bodies],
        "thumbnail": [Request(f"{COLLECTION_PATH}/images/{image_id}/thumbnail") for image_id in image_ids],
        "jobs": [Request("/jobs")],
    }


def print_timings(timings_by_kind: TimingsByKind) -> None:
    print(f"{'':10}{'median ms':>10}{'p95 ms':>9}  statuses")
    for kind, timings in timings_by_kind.items():
        durations = sorted(timing.milliseconds for timing in timings if timing.status == 200) or [float("nan")]
        status_counts = dict(sorted(Counter(timing.status for timing in timings).items()))
        median, p95 = statistics.median(durations), durations[int(0.95 * len(durations))]
        print(f"{kind:10}{median:10.1f}{p95:9.1f}  {status_counts}")


def measure_sequential_requests(port: int, requests: RequestsByKind, repeat_count: int) -> TimingsByKind:
    """Send `repeat_count` searches of each kind, one at a time. No verified search is repeated."""
    timings_by_kind = {}
    with closing(HttpClient(port)) as client:
        for kind in ("by id", "by upload", "verified"):
            request_count = min(repeat_count, len(requests[kind])) if kind == "verified" else repeat_count
            client.send_request(requests[kind][-1])  # Warms up the server.
            selected_requests = itertools.islice(itertools.cycle(requests[kind]), request_count)
            timings_by_kind[kind] = list(map(client.time_request, selected_requests))
    return timings_by_kind


def measure_concurrent_requests(
    port: int,
    server: psutil.Process,
    requests: RequestsByKind,
    photos: list[Image.Image],
    client_count: int,
    duration_seconds: int,
) -> TimingsByKind:
    """Send random `requests` from `client_count` threads for `duration_seconds`, while indexing crops of `photos`."""
    timings_by_kind = defaultdict(list)
    stop_event = threading.Event()

    def send_requests(seed: int) -> None:
        rng = random.Random(seed)
        with closing(HttpClient(port)) as client:
            while not stop_event.is_set():
                [kind] = rng.choices(list(REQUEST_PERCENTAGES), list(REQUEST_PERCENTAGES.values()))
                timings_by_kind[kind].append(client.time_request(rng.choice(requests[kind])))

    def index_uploads() -> int:
        rng, indexed_count = random.Random(2), 0
        while not stop_event.is_set():
            files = [create_unindexed_copy(rng.choice(photos), rng) for _ in range(UPLOADS_PER_JOB)]
            indexed_count += run_job(port, Request(f"{COLLECTION_PATH}/images", encode_multipart(files)))
        return indexed_count

    with ThreadPoolExecutor(client_count + 1) as pool:
        indexing_future = pool.submit(index_uploads)
        client_results = pool.map(send_requests, range(client_count))
        resident_megabytes = []
        try:
            for _ in range(MEMORY_SAMPLE_COUNT):
                time.sleep(duration_seconds / MEMORY_SAMPLE_COUNT)
                resident_megabytes.append(round(server.memory_info().rss / 1e6))
        finally:
            stop_event.set()
        list(client_results)  # Propagates the exceptions of the threads.
    print(f"\n{client_count} clients for {duration_seconds} s, while {indexing_future.result()} uploads were indexed")
    print(f"The server's resident memory in MB, at equal intervals: {resident_megabytes}")
    return timings_by_kind


def load_query_photo(path: str) -> Image.Image:
    photo = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    photo.thumbnail((QUERY_MAX_SIZE, QUERY_MAX_SIZE))
    return photo


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--preset", default="default")
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=int, default=60)
    arguments = parser.parse_args()
    directory = arguments.directory.resolve()
    with run_server(directory) as (port, server):
        body = json.dumps({"sources": [str(directory)], "preset": arguments.preset}).encode()
        indexed_count = run_job(port, Request(f"{COLLECTION_PATH}/jobs", body, "application/json"))
        images = fetch_json(port, Request(f"{COLLECTION_PATH}/images?limit=1000"))
        query_images = random.Random(0).sample(images, min(QUERY_PHOTO_COUNT, len(images)))
        photos = [load_query_photo(image["path"]) for image in query_images]
        requests = build_requests([image["id"] for image in images], photos)
        print(f"{indexed_count:,} images, preset {arguments.preset}, k=10, {psutil.cpu_count()} cores. One client:")
        sequential = measure_sequential_requests(port, requests, arguments.repeats)
        print_timings(sequential)
        concurrent = measure_concurrent_requests(port, server, requests, photos, arguments.clients, arguments.seconds)
        print_timings(concurrent)
    statuses = {timing.status for timings in (*sequential.values(), *concurrent.values()) for timing in timings}
    sys.exit(1 if statuses & {500, NO_RESPONSE} else 0)


if __name__ == "__main__":
    main()
