"""What runs that share a cache know of each other: who is alive, and who is asking what.

A run keeps a file locked for as long as it lives. The system lets go of that lock even when the run is killed.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from evalkit.core.errors import NotRun
from evalkit.core.text import to_json
from evalkit.models.cache import Cache

_CLAIM = "asking:"  # With a cache key, the name of a note that holds the run which is asking.
_DROP_CLAIM = "DELETE FROM notes WHERE name = ? AND value = ?"
_POLL_S = 0.1
_TIME_TO_ORDER_S = 5  # A run that holds a batch's request for longer is waiting for its result.


class OtherRuns:
    def __init__(self, cache: Cache) -> None:
        self.has_our_batch = False
        self._cache = cache
        self._sign_of_life: BaseFileLock | None = None
        self._waiting: dict[str, asyncio.Event] = {}  # By cache key.
        self._watcher: asyncio.Task[None] | None = None

    def waiting_for(self) -> str | None:
        """For the progress line."""
        return "waiting for the replies that another run is paying for" if self._waiting else None

    def join(self) -> None:
        """Call before this run claims a request or holds money."""
        if self._sign_of_life is None:
            self._cache.path.parent.mkdir(parents=True, exist_ok=True)
            self._sign_of_life = self._lock_of(self._cache.run)
            self._sign_of_life.acquire()

    def leave(self) -> None:
        if self._watcher is not None:
            self._watcher.cancel()
        if self._sign_of_life is not None:
            _remove(self._sign_of_life)
            self._sign_of_life = None

    def _lock_of(self, run: str) -> BaseFileLock:
        return FileLock(f"{self._cache.path}-{run}.lock", thread_local=False)

    def is_alive(self, run: str) -> bool:
        lock = self._lock_of(run)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return True
        _remove(lock)
        return False

    @asynccontextmanager
    async def turn(self, key: str, wait: bool) -> AsyncIterator[None]:
        """Entered once no other run is asking this, and keeps them from asking. Without `wait`, it may raise NotRun."""
        if not self._cache.reuse:
            yield
            return
        self.join()
        claim = (_CLAIM + key, to_json(self._cache.run))
        while not self._cache.change("INSERT OR IGNORE INTO notes VALUES (?, ?)", *claim):
            await self._wait_for(key, None if wait else _TIME_TO_ORDER_S)
        try:
            yield
        finally:
            self._cache.queue(_DROP_CLAIM, *claim)

    async def _wait_for(self, key: str, seconds: float | None) -> None:
        """Until the run that has claimed the key has its reply, has given up, or has died."""
        self._waiting[key] = is_free = asyncio.Event()
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch())
        try:
            await asyncio.wait_for(is_free.wait(), seconds)
        except TimeoutError:
            self.has_our_batch = True
            raise NotRun("batch_pending", "another run is waiting for the batch. Run again later") from None
        finally:
            del self._waiting[key]

    async def _watch(self) -> None:
        """One look at the cache serves all the requests that wait."""
        try:
            while self._waiting:
                claims = self._cache.notes(_CLAIM)
                living = {run for run in set(claims.values()) if run != self._cache.run and self.is_alive(run)}
                for key, is_free in self._waiting.items():
                    if (run := claims.get(_CLAIM + key)) not in living:
                        self._cache.execute(_DROP_CLAIM, _CLAIM + key, to_json(run))
                        is_free.set()
                await asyncio.sleep(_POLL_S)
        finally:
            for is_free in self._waiting.values():  # Each then meets the cache's error itself.
                is_free.set()


def _remove(lock: BaseFileLock) -> None:
    lock.release()
    with suppress(OSError):
        Path(lock.lock_file).unlink()
