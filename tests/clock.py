"""Simulated time for a run's calls, so that a wait takes no time and a busy machine changes nothing.

The calls still go over HTTP, one after another while time stands still. They overlap only in simulated time.
It does not suit a run with a blocking function or a second process, as the clock would not wait for those.
"""

import asyncio
import itertools
import random
import selectors
import threading
from contextlib import contextmanager

from evalkit.models.backends.live import Live

ONE_WAY_S = 0.005
_TICK_S = 1e-7  # No two readings are the same, as with a real clock.
_LATE_S = 0.001  # A real loop wakes a little late, and so reads replies that come close together in one turn.
_START_S = 1000.0  # The pacer takes 0 for "never".


class Clock:
    """It stands in for the `time` module. `ways_there` gives the seconds that each call needs to reach the server."""

    def __init__(self):
        self.ways_there = itertools.repeat(ONE_WAY_S)
        self.elapsed = 0.0
        self.is_stopped = False
        self._thinking_s = 0.0
        self._one_at_a_time = asyncio.Lock()

    def now(self):
        return _START_S + self.elapsed

    def time(self):
        return 1_800_000_000 + self.elapsed

    def sleep(self, seconds):
        """For a server's script: the reply that it is making leaves so much later."""
        self._thinking_s += seconds

    def monotonic(self):
        """The progress line reads it too, from another thread, and must not move it."""
        if threading.current_thread().name == "evalkit-loop":
            self.elapsed += _TICK_S
        return self.now()

    perf_counter = monotonic

    async def there_and_back(self, call):
        await asyncio.sleep(next(self.ways_there))
        way_back = ONE_WAY_S
        try:
            async with self._one_at_a_time:
                self.is_stopped = True
                try:
                    return await call
                finally:
                    self.is_stopped = False
                    way_back += self._thinking_s
                    self._thinking_s = 0.0
        finally:
            await asyncio.sleep(way_back)


class _SkippingSelector(selectors.DefaultSelector):
    """Where an event loop would sleep until its next timer, this moves the clock there."""

    def __init__(self, clock):
        super().__init__()
        self._clock = clock

    def select(self, timeout=None):
        is_stopped = self._clock.is_stopped or not asyncio.all_tasks()  # Idle connections have timers too.
        if timeout is None or (timeout > 0 and is_stopped):
            return super().select()
        events = super().select(0)
        if not events:
            self._clock.elapsed += timeout and timeout + _LATE_S
        return events


@contextmanager
def simulated(monkeypatch):
    clock, exchange = Clock(), Live.exchange
    loop = asyncio.SelectorEventLoop(_SkippingSelector(clock))
    loop.time = clock.now
    thread = threading.Thread(target=loop.run_forever, name="evalkit-loop", daemon=True)
    thread.start()
    monkeypatch.setattr("evalkit.core.loop._loop", lambda _process: loop)
    monkeypatch.setattr(Live, "exchange", lambda live, model, call: exchange(live, model, clock.there_and_back(call)))
    monkeypatch.setattr("evalkit.models.traffic.health.random", random.Random(0))
    for module in ("traffic.pacing", "traffic.health", "ask"):
        monkeypatch.setattr(f"evalkit.models.{module}.monotonic", clock.monotonic)
    for module in ("traffic.rate_limits", "backends.live", "backends.batch"):
        monkeypatch.setattr(f"evalkit.models.{module}.time", clock)
    try:
        yield clock
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
