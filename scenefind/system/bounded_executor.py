"""A thread pool for blocking work, with a bounded queue."""

import asyncio
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from weakref import WeakValueDictionary

from scenefind.errors import ScenefindError


class OverloadError(ScenefindError):
    """An executor has reached its limit of running and queued jobs."""


class BoundedExecutor:
    """Runs at most `thread_count` jobs at a time, and accepts at most `max_jobs`. Use it from the event loop only."""

    def __init__(self, name: str, thread_count: int, max_jobs: int) -> None:
        self.job_count = 0
        """The number of running and queued jobs."""
        self._max_jobs = max_jobs
        self._pool = ThreadPoolExecutor(thread_count, name)
        self._key_locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    async def run_job[T](self, job: Callable[[], T], key: Hashable | None = None) -> T:
        """Return the result of `job`. Raise `OverloadError` if the queue is full.

        Jobs with an equal `key` run sequentially, so that they occupy only one thread.
        """
        if self.job_count >= self._max_jobs:
            raise OverloadError(f"The server is busy with {self.job_count} requests of this type. Retry shortly.")
        self.job_count += 1
        try:
            async with nullcontext() if key is None else self._key_locks.setdefault(key, asyncio.Lock()):
                return await asyncio.get_running_loop().run_in_executor(self._pool, job)
        finally:
            self.job_count -= 1

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
