"""The provider's Batch API.

Each order is noted in the cache before it is placed, and the note stays until the run has ended. A later
command therefore finds every request that is already ordered, failures included, and orders none twice.

A provider queues only so many tokens at a time. An order that it refuses for that has not run. It is placed again when
the queue has room or, if it was alone in the queue, as smaller orders that go one after another.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import date
from functools import partial
from typing import Any

from evalkit.core.errors import Failure, NotRun
from evalkit.core.text import digest, to_json
from evalkit.models.backends import chat_completions
from evalkit.models.backends.batch_api import ENDED, ENDPOINT, BatchApi, Line, is_temporary, problems_of
from evalkit.models.backends.batch_order import (
    MOST_BYTES,
    Lost,
    Order,
    new_order,
    not_answered,
    raise_unless_expired,
    split,
)
from evalkit.models.backends.errors import classify
from evalkit.models.backends.interface import BadReply, HttpError
from evalkit.models.backends.live import Live
from evalkit.models.cache import BATCH_NOTE, Cache
from evalkit.models.model import Model
from evalkit.models.request import CallError, Reply, Request

_FIRST_POLL_S = 0.5
_LONGEST_POLL_S = 60
_NEWEST_BATCHES = 100
_MOST_REFUSALS_OF_ONE = 3
Outcomes = dict[str, Reply | Failure]  # By the name of the request.
_Place = Callable[[dict[str, Request]], Awaitable[list[Order]]]
_Collect = Callable[[Order, dict[str, Request]], Awaitable[Outcomes]]


class Batches:
    def __init__(self, live: Live, cache: Cache, wait: bool, max_wait_s: float) -> None:
        self._live = live
        self._cache = cache
        self._wait = wait
        self._max_wait_s = max_wait_s
        self._queue_is_full = False
        self._delivered: set[str] = set()
        self.collected_earlier: set[str] = set()
        self.pending = False

    def on_order(self, excluded_keys: set[str]) -> float:
        """The most that today's uncollected requests can cost, leaving out those with these cache keys."""
        total = 0.0
        for order in self._cache.notes(BATCH_NOTE).values():
            if order["day"] == str(date.today()):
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
        model = next(iter(requests.values())).model
        place, collect = self._protocol(model)
        waiting = dict(requests)
        pause = _FIRST_POLL_S
        last_contact = time.monotonic()
        while True:
            try:
                progress_before = (len(waiting), self._room(model))
                orders = await place(waiting)
                for order in orders:
                    for name, outcome in self._noted(order, await collect(order, waiting)).items():
                        del waiting[name]
                        self._delivered.add(name)
                        yield name, outcome
                if waiting and (len(waiting), self._room(model)) != progress_before:
                    continue  # The next order may go now.
                last_contact = time.monotonic()
                reason = "the provider is still working on the batch"
                if self._queue_is_full:
                    reason = "the provider's queue is full, and the rest is ordered when it has room"
            except Lost as lost:
                reason = f"the provider does not show the batch {lost} (HTTP 404). Use the key that ordered it"
            except CallError as error:
                if error.kind == "unreachable" and not self._cache.notes(BATCH_NOTE):
                    error.action = "stop"  # Nothing is on order, so there is nothing to wait for.
                if not is_temporary(error):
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

    def _protocol(self, model: Model) -> tuple[_Place, _Collect]:
        if model.provider is None:
            api = BatchApi(self._live, model)
            return partial(self._orders, api, model), partial(self._collect, api, model)
        backend = self._live.provider_backend(model)
        from evalkit.models.backends.providers.batches import ProviderBatches

        batches = ProviderBatches(backend, model, self._live.exchange, self._cache)
        return batches.orders, batches.collect

    def _noted(self, order: Order, outcomes: Outcomes) -> Outcomes:
        if outcomes:
            self.collected_earlier.update(order["collected"])
            collected = sorted({*order["collected"], *outcomes})
            self._cache.set_note(BATCH_NOTE + order["tag"], order | {"collected": collected})
        for name, outcome in outcomes.items():
            if isinstance(outcome, Reply):
                outcome.limit = order.get("limits", {}).get(name)
        return outcomes

    def _room(self, model: Model) -> dict[str, Any] | None:
        """Once the queue has refused a lone order today: the `bytes` to try next, and the `refusals` of one request."""
        room: dict[str, Any] | None = self._cache.note(_room_note(model))
        return room if room and room["day"] == str(date.today()) else None

    async def _orders(self, api: BatchApi, model: Model, requests: dict[str, Request]) -> list[Order]:
        """The orders that hold these requests, with new ones for those not yet ordered."""
        orders: list[Order] = []
        for order in self._cache.notes(BATCH_NOTE).values():
            if requests.keys().isdisjoint(order["names"]):
                continue
            if order["id"] or await self._place(api, model, order, maybe_placed=True):
                orders.append(order)
        room = self._room(model)
        if orders and (room or self._queue_is_full):
            return orders
        if self._queue_is_full and await _has_work_queued(api):
            return []
        self._queue_is_full = False
        ordered = {name for order in orders for name in order["names"]}
        dialect = self._live.chat_completions(model).dialect(model)
        lines = {
            name: to_json(
                {"custom_id": name, "method": "POST", "url": ENDPOINT, "body": dialect.body(request)}
            ).encode()
            for name, request in requests.items()
            if name not in ordered
        }
        for names in split(
            {name: len(line) + 1 for name, line in lines.items()}, room["bytes"] if room else MOST_BYTES
        ):
            content = b"".join(lines[name] + b"\n" for name in names)
            order = new_order({name: requests[name] for name in names})
            order |= {"file": await api.upload(content), "dialect": dialect.to_stored(), "bytes": len(content)}
            if not await self._place(api, model, order, maybe_placed=False):
                break
            orders.append(order)
            if room:
                break
        return orders

    async def _place(self, api: BatchApi, model: Model, order: Order, maybe_placed: bool) -> bool:
        """Whether the queue took it. After any doubt, the batch is first looked for by its tag."""
        self._cache.set_note(BATCH_NOTE + order["tag"], order)
        order["id"] = await _find(api, order["tag"]) if maybe_placed else None
        try:
            order["id"] = order["id"] or await api.create(order["file"], order["tag"])
        except CallError as error:
            if error.kind == "batch_queue_full":
                await self._make_room(api, model, order, error.message)
                return False
            if not is_temporary(error):
                self._cache.set_note(BATCH_NOTE + order["tag"], None)
            raise
        self._cache.set_note(BATCH_NOTE + order["tag"], order)
        return True

    async def _make_room(self, api: BatchApi, model: Model, order: Order, cause: str) -> None:
        """The queue has refused the order. Wait for other batches to end or, if there are none, halve it."""
        self._cache.set_note(BATCH_NOTE + order["tag"], None)
        self._queue_is_full = await _has_work_queued(api)
        if self._queue_is_full:
            return
        earlier_refusals = (self._room(model) or {}).get("refusals", 0)
        refusals = earlier_refusals + 1 if len(order["names"]) == 1 else 0
        if refusals > _MOST_REFUSALS_OF_ONE:
            self._cache.set_note(_room_note(model), None)
            raise CallError("batch_failed", f"the provider's queue has no room for even one request: {cause}")
        size = order.get("bytes", MOST_BYTES) // 2
        self._cache.set_note(_room_note(model), {"day": str(date.today()), "bytes": size, "refusals": refusals})

    async def _collect(
        self, api: BatchApi, model: Model, order: Order, wanted: dict[str, Request]
    ) -> dict[str, Reply | Failure]:
        """An outcome for each wanted request of the order, or nothing while it is under way."""
        try:
            batch = await api.batch(str(order["id"]))
            if batch["status"] not in ENDED:
                return {}
            lines = {line["custom_id"]: line for line in await api.results(batch)}
        except CallError as error:
            if error.kind != "no_batch_api":
                raise
            raise_unless_expired(order)
            batch, lines = {"status": "expired"}, {}
        problems = problems_of(batch)
        for problem in problems:
            if problem.get("code") == "token_limit_exceeded":
                await self._make_room(api, model, order, str(problem.get("message")))
                return {}
        outcomes: dict[str, Reply | Failure] = {}
        for name in wanted.keys() & order["names"]:
            try:
                outcomes[name] = _read_line(lines.get(name, {}), batch["status"], problems)
            except HttpError as error:
                dialect = chat_completions.Dialect.from_stored(order["dialect"])
                self._live.chat_completions(model).adapt(wanted[name], dialect, error)
                outcomes[name] = classify(error, model)
            except BadReply as error:
                outcomes[name] = classify(error, model)
            except CallError as error:
                outcomes[name] = error
        return outcomes


def _cache_key(name: str) -> str:
    """A request is named by its cache key, a hyphen and the number of the attempt."""
    return name.partition("-")[0]


def _room_note(model: Model) -> str:
    return f"queue-room:{digest([model.base_url, model.model])}"


async def _find(api: BatchApi, tag: str) -> str | None:
    async for batch in api.batches():
        if (batch.get("metadata") or {}).get("evalkit") == tag:
            return str(batch["id"])
    return None


async def _has_work_queued(api: BatchApi) -> bool:
    seen = 0
    async for batch in api.batches():
        if batch.get("status") not in ENDED:
            return True
        seen += 1
        if seen == _NEWEST_BATCHES:
            break
    return False


def _read_line(line: Line, status: str, problems: list[dict[str, Any]]) -> Reply:
    response = line.get("response")
    if response and isinstance(response, dict):
        if response.get("status_code") != 200:
            raise HttpError(response.get("status_code") or 500, response.get("body"))
        reply = chat_completions.read_reply(response.get("body"), {})
        reply.batch = True
        return reply
    if status == "failed":
        causes = "; ".join(f"{problem.get('code', 'error')}: {problem.get('message')}" for problem in problems[:3])
        raise CallError("batch_failed", f"the provider refused the batch. {causes}")
    raise not_answered(was_cancelled=status == "cancelled")
