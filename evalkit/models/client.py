"""The one way to a model. Callers know nothing of the cache, retries, money or batching."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from evalkit.core.errors import Failure, Unreadable
from evalkit.core.thinking import without_thinking
from evalkit.models import prices, replies
from evalkit.models.backends.batch_queue import BatchQueue
from evalkit.models.backends.live import Live
from evalkit.models.budget import Budget, Hold
from evalkit.models.cache import Cache
from evalkit.models.ledger import Caller, Ledger
from evalkit.models.reply_watch import ReplyWatch
from evalkit.models.request import Reply, Request
from evalkit.models.traffic.sender import MAX_WAIT_S, Call, Sender
from evalkit.models.user_code import UserCode

T = TypeVar("T")
_FIRST_SAMPLE = "0"
_NOT_FRESH = Failure("gateway_cache", "a fresh sample was needed, and the gateway may have repeated a reply")
_PAST_THE_GATEWAYS_CACHE = {"cache": {"no-cache": True}}  # In LiteLLM's words.


@dataclass(frozen=True)
class BoundClient(Caller):
    """A client that books its calls to one case, repeat and variant or scorer."""

    client: "Client"
    hold: Hold
    sample: str

    def booked_to(self, **changes: Any) -> Self:
        """A copy with another `stage`, `scorer`, `round` or `variant` in the ledger."""
        return replace(self, **changes)

    async def ask(
        self,
        request: Request,
        *,
        parse: Callable[[Reply], T],
        sample: str = "",
        guess: Callable[[Reply], T] | None = None,
    ) -> T:
        """The parsed reply, or a Failure. Only a reply that parses is cached; a new `sample` is a new call.

        `guess` is used only when the job is rehearsed: see `Forecast.ask`.
        """
        return await self.client.ask(self, request, parse, self.sample + sample)

    async def together(self, jobs: Iterable[Awaitable[T]]) -> list[T]:
        """The results of jobs that run at the same time."""
        return await asyncio.gather(*jobs)


class Client:
    """Answers a request from an identical call in flight, else from the cache, else from the model."""

    def __init__(
        self,
        cache: Cache,
        environment: Mapping[str, str],
        *,
        concurrency: int = 16,
        budget_usd: float | None = None,
        daily_budget_usd: float | None = None,
        max_wait_s: float = MAX_WAIT_S,
        wait: bool = True,
        batched: bool = False,
        executor: Executor | None = None,
    ) -> None:
        self.cache = cache
        self.ledger = Ledger()
        self.budget = Budget(cache, budget_usd, daily_budget_usd)
        self.live = Live(environment)
        self.bulk = BatchQueue(self.live, cache, wait, max_wait_s)
        self.user_code = UserCode(concurrency, executor, self.bulk.busy, environment)
        self.sender = Sender(self.live, self.bulk, self.budget, self.ledger, concurrency, max_wait_s)
        self.watch = ReplyWatch(cache)
        self._batched = batched
        self._owed: set[str] = set()  # Cache keys of the replies that this run must show as billed.
        self._caching_gateways: set[str | None] = set()  # Their addresses.
        self._flights: dict[str, asyncio.Future[Reply | Failure]] = {}

    async def close(self) -> None:
        await self.bulk.close()
        await self.live.close()

    def settle(self) -> None:
        """Call once the run is stored. Unless it still waits for a batch, its replies stop being owed."""
        if not self.bulk.batches.pending:
            self.bulk.batches.forget(self._owed)
            self.cache.mark_billed(self._owed)

    async def ask(self, llm: BoundClient, request: Request, parse: Callable[[Reply], T], sample: str) -> T:
        key = request.key(sample)
        if (flight := self._flights.get(key)) is not None:
            shared = await asyncio.shield(flight)
            if isinstance(shared, Failure):
                raise shared
            self.ledger.record(llm, request, shared, from_cache=True)
            return parse(shared)
        if (cached := self.cache.get(key)) is not None:
            try:
                value = parse(cached.reply)
            except Failure:
                pass  # This version reads replies more strictly than the one that cached it.
            else:
                self._record_hit(llm, request, key, cached.reply, cached.owed)
                return value
        flight = asyncio.get_running_loop().create_future()
        self._flights[key] = flight
        try:
            reply, value = await self._fetch(llm, request, parse, key, sample)
        except Failure as failure:
            flight.set_result(failure)
            raise
        else:
            flight.set_result(reply)
            return value
        finally:
            flight.cancel()
            del self._flights[key]

    def _record_hit(self, llm: BoundClient, request: Request, key: str, reply: Reply, owed: bool) -> None:
        if not reply.cost_reported and (reply.cost_usd is None or request.model.price is not None):
            reply.cost_usd = prices.cost(request.model, reply.usage, reply.batch, reply.service_tier)
        self.watch.observe(request, reply, from_cache=True)
        if reply.finish_reason != "content_filter":
            self.sender.answered_earlier(request)
        billed_to_this_run = owed and key not in self._owed
        if billed_to_this_run:
            self._owed.add(key)
            self.budget.pay_earlier(llm.hold, reply.cost_usd or 0)
        self.ledger.record(llm, request, reply, from_cache=not billed_to_this_run)

    async def _fetch(
        self, llm: BoundClient, request: Request, parse: Callable[[Reply], T], key: str, sample: str
    ) -> tuple[Reply, T]:
        call = Call(caller=llm, hold=llm.hold, key=key)
        must_be_fresh = sample != _FIRST_SAMPLE or not self.cache.reuse
        while True:
            reply = await self._sound_reply(call, request, must_be_fresh)
            is_free = replies.from_gateway_cache(reply)  # It keeps its price, or its variant would look cheap to serve.
            try:
                value = parse(reply)
            except Failure as failure:
                self.ledger.record(llm, request, reply, from_cache=is_free, attempt=call.attempt, error=failure)
                failure.raw = reply.text
                if request.again or not isinstance(failure, Unreadable):
                    raise
                request = request.reminded(failure.message)
                continue
            owed = (self._batched or reply.batch) and not is_free
            self.cache.put(key, reply, owed)
            if owed:
                self._owed.add(key)
            self.ledger.record(llm, request, reply, from_cache=is_free, attempt=call.attempt)
            return reply, value

    async def _sound_reply(self, call: Call, request: Request, must_be_fresh: bool) -> Reply:
        """A reply that is well formed, with no thinking in its text. An odd one is asked for once more."""
        reply = await self._send(call, request, must_be_fresh)
        while (flaw := replies.flaw(reply)) is not None:
            failure = Failure("api_error", f"'{request.model.model}' sent a reply that cannot be used: {flaw}")
            self.ledger.add(call.caller, request.model.model, reply, False, call.attempt, failure)
            call.errors["odd"] += 1
            if call.errors["odd"] > min(request.model.retries, 1):
                raise failure
            reply = await self._send(call, request, must_be_fresh)
        reply.text = without_thinking(reply.text)
        self.watch.observe(request, reply, from_cache=False)
        return reply

    async def _send(self, call: Call, request: Request, must_be_fresh: bool) -> Reply:
        """Where a fresh sample is needed, a gateway that may have a cache is asked not to use it."""
        model = request.model
        if not (must_be_fresh and model.base_url in self._caching_gateways):
            reply = await self.sender.send(call, request)
            if not replies.may_be_from_gateway_cache(request, reply):
                return reply
            self._caching_gateways.add(model.base_url)
            if not must_be_fresh:
                return reply
            self.ledger.add(
                call.caller, model.model, reply, replies.from_gateway_cache(reply), call.attempt, _NOT_FRESH
            )
        reply = await self.sender.send(call, replace(request, extra=request.extra | _PAST_THE_GATEWAYS_CACHE))
        if replies.from_gateway_cache(reply):
            self.ledger.add(call.caller, model.model, reply, True, call.attempt, _NOT_FRESH)
            raise Failure(_NOT_FRESH.kind, f"{_NOT_FRESH.message}. Switch the gateway's cache off")
        return reply
