"""Retry remote requests, and honor rate limits: HTTP 429, `Retry-After` and S3's SlowDown.

A rate-limit response pauses all requests to its host. After the pause, a single probe request is admitted, and each
success admits one more concurrent request until the host is no longer throttled.
"""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import NamedTuple, TypeVar

from lookalike_core.errors import RateLimited, UnreadableImage
from lookalike_sources.locations import format_location
from lookalike_sources.storage.remote import ServerError, ServerUnreachableError

# Without `Retry-After`, the pause doubles from the initial to the maximum duration.
INITIAL_BACKOFF_SECONDS = 1.0
MAX_BACKOFF_SECONDS = 60.0
MAX_DOUBLING_COUNT = 16  # Prevents a float overflow after many consecutive pauses.
MAX_RETRY_AFTER_SECONDS = 24 * 3600
# A backoff within both of these limits is short, and every BackoffPolicy waits for it.
SHORT_PAUSE_SECONDS = 5.0
MAX_SHORT_PAUSE_COUNT = 3
MAX_PROBE_COUNT = 5  # If this many probes for one URL are rate-limited, the response is specific to that URL.
FULL_CONCURRENCY = 16  # A host is no longer throttled once its concurrency limit exceeds this.
POLL_SECONDS = 0.25
# The retry policy for a ServerError that is not a rate limit.
MAX_ATTEMPT_COUNT = 3
RETRY_DELAY_SECONDS = 0.25
RETRY_DELAY_MULTIPLIER = 3

Result = TypeVar("Result")


class PauseRequested(Exception):
    """Raised by a backend for a rate-limit response, and always caught by `Throttle.send_request`.

    `seconds` is the duration from `Retry-After`, or None if the response has none.
    """

    def __init__(self, cause: str, seconds: float | None) -> None:
        self.cause = cause
        self.seconds = seconds


class HostPausedError(ServerUnreachableError, RateLimited):
    """The host is paused for longer than the backoff policy waits."""

    def __str__(self) -> str:
        return f"Can't read {format_location(self.url)}: {self.cause}."


class Backoff(NamedTuple):
    """The latest pause of one host."""

    cause: str
    """The response that started the pause, such as `HTTP 429`."""
    retry_at: float
    """The end of the pause, in seconds since the epoch."""
    pause_count: int
    """The number of consecutive pauses without a successful request."""

    @property
    def remaining_seconds(self) -> float:
        return self.retry_at - time.time()

    def format_message(self) -> str:
        retry_at = datetime.fromtimestamp(self.retry_at, UTC)
        return f"the host is rate limiting ({self.cause}), so requests resume at {retry_at:%Y-%m-%d %H:%M:%S} UTC"


class BackoffPolicy:
    """Determines how backoffs are shared between processes, and how long a request waits.

    This default policy shares nothing, and waits only for short backoffs. Workers override it to use the database.
    """

    def load_backoffs(self) -> Mapping[str, Backoff]:
        """Return the backoffs of all processes by host. The result may be empty if they were loaded recently."""
        return {}

    def save_backoff(self, host: str, backoff: Backoff) -> None:
        """Publish the `backoff` of `host` to other processes."""

    def record_success(self, host: str, ends_backoff: bool) -> None:
        """Record a successful request to `host`. `ends_backoff` is True for the first success after a pause."""

    def check_pause(self, host: str, url: bytes, backoff: Backoff) -> None:
        """Raise RateLimited to stop waiting for `backoff`. This is polled while the request for `url` waits."""
        if not is_short_backoff(backoff):
            raise HostPausedError(url, backoff.format_message())


def is_short_backoff(backoff: Backoff) -> bool:
    return backoff.remaining_seconds <= SHORT_PAUSE_SECONDS and backoff.pause_count <= MAX_SHORT_PAUSE_COUNT


@dataclass
class _HostState:
    backoff: Backoff
    concurrency_limit: int = 1
    in_flight_count: int = 0


class Throttle:
    """Admission control for the requests of one process. It holds state only for hosts that are being throttled."""

    def __init__(self) -> None:
        self._policy = BackoffPolicy()
        self._host_states: dict[str, _HostState] = {}
        self._condition = threading.Condition()

    @contextmanager
    def use_policy(self, policy: BackoffPolicy) -> Iterator[None]:
        """Apply `policy` to all threads. This is safe because a worker process runs one batch at a time."""
        previous_policy, self._policy = self._policy, policy
        try:
            yield
        finally:
            self._policy = previous_policy

    def send_request(self, url: bytes, request: Callable[[], Result]) -> Result:
        """Call `request` when the host of `url` is not paused, and retry it after ServerError or PauseRequested."""
        host = get_host(url)
        error_count = probe_count = 0
        while True:
            try:
                with self._admit_request(host, url) as is_probe:
                    probe_count += is_probe
                    return request()
            except PauseRequested as pause:
                if probe_count >= MAX_PROBE_COUNT:
                    raise ServerError(url, pause.cause) from None
            except RateLimited:  # HostPausedError is also a ServerError, but must not be retried.
                raise
            except ServerError:
                if (error_count := error_count + 1) >= MAX_ATTEMPT_COUNT:
                    raise
                time.sleep(RETRY_DELAY_SECONDS * RETRY_DELAY_MULTIPLIER ** (error_count - 1))

    @contextmanager
    def _admit_request(self, host: str, url: bytes) -> Iterator[bool]:
        """Wait until `host` accepts a request, yield whether that request is a probe, and record its outcome."""
        with self._condition:
            while (state := self._load_host_state(host)) and not self._acquire_slot(host, url, state):
                self._condition.wait(POLL_SECONDS)
        try:
            yield bool(state and state.backoff.pause_count)
        except PauseRequested as pause:
            self._record_pause(host, pause)
            raise
        except UnreadableImage:  # A response such as 404 shows that the host accepts requests.
            self._record_success(host)
            raise
        else:
            self._record_success(host)
        finally:
            if state:
                with self._condition:
                    state.in_flight_count -= 1
                    self._condition.notify_all()

    def _load_host_state(self, host: str) -> _HostState | None:
        """Merge the backoffs of other processes, and return the state of `host`, or None if it is not throttled."""
        for paused_host, backoff in self._policy.load_backoffs().items():
            state = self._host_states.get(paused_host)
            if not state or backoff.retry_at > state.backoff.retry_at + POLL_SECONDS:
                self._start_pause(paused_host, backoff)
        return self._host_states.get(host)

    def _acquire_slot(self, host: str, url: bytes, state: _HostState) -> bool:
        """Count one request as in flight and return True, unless `host` is paused or at its concurrency limit."""
        if state.backoff.remaining_seconds > 0:
            self._policy.check_pause(host, url, state.backoff)
            return False
        if state.in_flight_count >= state.concurrency_limit:
            return False
        state.in_flight_count += 1
        return True

    def _start_pause(self, host: str, backoff: Backoff) -> None:
        state = self._host_states.setdefault(host, _HostState(backoff))
        state.backoff, state.concurrency_limit = backoff, 1

    def _record_pause(self, host: str, pause: PauseRequested) -> None:
        with self._condition:
            previous = self._host_states[host].backoff if host in self._host_states else Backoff("", 0, 0)
            # Responses that arrive during a pause belong to concurrent requests, and count as the same pause.
            pause_count = previous.pause_count + (previous.remaining_seconds <= 0)
            doubling_count = min(pause_count - 1, MAX_DOUBLING_COUNT)
            default_seconds = min(INITIAL_BACKOFF_SECONDS * 2**doubling_count, MAX_BACKOFF_SECONDS)
            retry_at = max(time.time() + (pause.seconds or default_seconds), previous.retry_at)
            backoff = Backoff(pause.cause, retry_at, pause_count)
            self._start_pause(host, backoff)
            self._policy.save_backoff(host, backoff)

    def _record_success(self, host: str) -> None:
        with self._condition:
            state, ends_backoff = self._host_states.get(host), False
            if state and state.backoff.remaining_seconds <= 0:
                ends_backoff = state.backoff.pause_count > 0
                state.backoff = state.backoff._replace(pause_count=0)
                state.concurrency_limit += 1
                if state.concurrency_limit > FULL_CONCURRENCY:
                    del self._host_states[host]
            self._policy.record_success(host, ends_backoff)


THROTTLE = Throttle()


def get_host(url: bytes) -> str:
    """Return the lowercase scheme and authority of `url`. For S3, the authority is the bucket."""
    return format_location(b"/".join(url.partition(b"?")[0].split(b"/", 3)[:3])).lower()


def parse_retry_after(value: str | None, server_date: str | None) -> float | None:
    """Return the delay in seconds of the `Retry-After` header `value`, or None if it is invalid or not positive.

    A date in `value` is compared with `server_date`, the response's `Date` header, to compensate for clock skew.
    """
    try:
        seconds = float(value or "")
    except ValueError:
        if (retry_at := parse_http_date(value)) is None:
            return None
        seconds = retry_at - (parse_http_date(server_date) or time.time())
    return min(seconds, MAX_RETRY_AFTER_SECONDS) if seconds > 0 else None


def parse_http_date(value: str | None) -> float | None:
    """Return the HTTP date `value` in seconds since the epoch, or None if it is invalid."""
    with suppress(ValueError, OverflowError):
        parsed_date = parsedate_to_datetime(value or "")
        return parsed_date.replace(tzinfo=parsed_date.tzinfo or UTC).timestamp()
    return None
