"""Thread pools for the client's blocking calls. Each kind of call has a pool, so slow calls can't delay fast ones."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import ParamSpec, TypeVar

from lookalike_api.errors import Overloaded
from lookalike_core.system_resources import get_cpu_count

P = ParamSpec("P")
T = TypeVar("T")


class BoundedExecutor:
    """A thread pool with a bounded queue. `name` appears in the metrics as the value of the label `lane`."""

    def __init__(self, name: str, thread_count: int, queue_size: int) -> None:
        self.name = name
        self.pending_count = 0
        """The number of running and queued calls. Only the event loop changes it, so it needs no lock."""
        self._max_pending_count = thread_count + queue_size
        self._pool = ThreadPoolExecutor(thread_count, thread_name_prefix=name)

    async def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `function` in the pool. Raise Overloaded immediately if the queue is full."""
        if self.pending_count >= self._max_pending_count:
            raise Overloaded(f"Too many {self.name} are waiting. Try again in a moment.")
        self.pending_count += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._pool, partial(function, *args, **kwargs))
        finally:
            self.pending_count -= 1


class Executors:
    """There are fewer threads in total than the client's 15 pooled connections. A full queue drains in seconds."""

    def __init__(self) -> None:
        self.lookups = BoundedExecutor("lookups", thread_count=3, queue_size=64)
        self.encodings = BoundedExecutor("encodings", thread_count=min(get_cpu_count(), 4), queue_size=32)
        self.verifications = BoundedExecutor("verifications", thread_count=1, queue_size=6)
        self.thumbnails = BoundedExecutor("thumbnails", thread_count=2, queue_size=64)
        self.changes = BoundedExecutor("changes", thread_count=1, queue_size=32)
        self.counts = BoundedExecutor("counts", thread_count=1, queue_size=32)
        self.probes = BoundedExecutor("probes", thread_count=1, queue_size=8)

    def __iter__(self) -> Iterator[BoundedExecutor]:
        return iter(vars(self).values())
