"""The provider's Batch API.

Each order is noted in the cache before it is placed, and the note stays until the run has ended. A later
command therefore finds every request that is already ordered, failures included, and orders none twice.
"""

import asyncio
import time
from collections.abc import AsyncIterator

from evalkit.core.errors import Failure, NotRun
from evalkit.models.backends.batch_order import BatchApi, Lost
from evalkit.models.backends.live import Live
from evalkit.models.backends.openai_batches import OpenAiBatches
from evalkit.models.cache import BATCH_NOTE, Cache, today
from evalkit.models.model import Model
from evalkit.models.request import CallError, Reply, Request

_FIRST_POLL_S = 0.5
_LONGEST_POLL_S = 60


class Batches:
    def __init__(self, live: Live, cache: Cache, wait: bool, max_wait_s: float) -> None:
        self._live = live
        self._cache = cache
        self._wait = wait
        self._max_wait_s = max_wait_s
        self._delivered: set[str] = set()
        self.collected_earlier: set[str] = set()
        self.pending = False

    def on_order(self, excluded_keys: set[str]) -> float:
        """The most that today's uncollected requests can cost, leaving out those with these cache keys."""
        total = 0.0
        for order in self._cache.notes(BATCH_NOTE).values():
            if order["day"] == today():
                waiting = set(order["names"]).difference(order["collected"])
                total += order["worst"] * sum(_cache_key(name) not in excluded_keys for name in waiting)
        return total

    def forget(self, keys: set[str]) -> None:
        """After a run, remove from the notes the requests that it received, and every attempt with these keys."""
        for note, order in self._cache.notes(BATCH_NOTE).items():
            names = [name for name in order["names"] if name not in self._delivered and _cache_key(name) not in keys]
            if names != order["names"]:
                self._cache.set_note(note, order | {"names": names} if names else None)

    async def answer(self, requests: dict[str, Request]) -> AsyncIterator[tuple[str, Reply | Failure]]:
        """Requests to one model, by name."""
        api = self._api(next(iter(requests.values())).model)
        waiting = dict(requests)
        pause = _FIRST_POLL_S
        last_contact = time.monotonic()
        while True:
            try:
                progress_before = (len(waiting), api.room)
                for order in await api.orders(waiting):
                    if outcomes := await api.collect(order, waiting):
                        self.collected_earlier.update(order["collected"])
                        api.note(order | {"collected": sorted({*order["collected"], *outcomes})})
                    for name, outcome in outcomes.items():
                        if isinstance(outcome, Reply):
                            outcome.limit = order.get("limits", {}).get(name)
                        del waiting[name]
                        self._delivered.add(name)
                        yield name, outcome
                if waiting and (len(waiting), api.room) != progress_before:
                    continue  # The next order may go now.
                last_contact = time.monotonic()
                reason = "the provider is still working on the batch"
                if api.queue_is_full:
                    reason = "the provider's queue is full, and the rest is ordered when it has room"
            except Lost as lost:
                reason = f"the provider does not show the batch {lost} (HTTP 404). Use the key that ordered it"
            except CallError as error:
                if error.kind == "unreachable" and not self._cache.notes(BATCH_NOTE):
                    error.action = "stop"  # Nothing is on order, so there is nothing to wait for.
                if not error.is_temporary:
                    for name in waiting:
                        yield name, error
                    return
                reason = f"the Batch API did not answer ({error})"
            if not waiting or not self._wait or time.monotonic() - last_contact > self._max_wait_s + pause:
                break
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_POLL_S)
        for name in waiting:
            self.pending = True
            yield name, NotRun("batch_pending", f"{reason}. Run the same command later, or add --wait")

    def _api(self, model: Model) -> BatchApi:
        if model.provider is None:
            return OpenAiBatches(self._live, self._cache, model)
        from evalkit.models.backends.providers.batches import ProviderBatches

        return ProviderBatches(self._live, self._cache, model)


def _cache_key(name: str) -> str:
    """A request is named by its cache key, a hyphen and the number of the attempt."""
    return name.partition("-")[0]
