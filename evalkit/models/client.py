"""The one way to a model. Callers know nothing of the cache, retries, money or batching."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeVar

from evalkit.core.errors import Failure, NotRun, Unreadable
from evalkit.core.thinking import without_thinking
from evalkit.models import prices, replies
from evalkit.models.backends.batch_queue import BatchQueue
from evalkit.models.backends.live import Live
from evalkit.models.budget import Budget, Hold
from evalkit.models.cache import Cache, Cached
from evalkit.models.forecast import Forecast
from evalkit.models.ledger import Caller, Ledger, Row, Spend
from evalkit.models.model import Model
from evalkit.models.other_runs import OtherRuns
from evalkit.models.request import Reply, Request
from evalkit.models.snapshots import Snapshots
from evalkit.models.traffic.sender import MAX_WAIT_S, Call, Sender
from evalkit.models.trimming import trimming_warning
from evalkit.models.user_code import UserCode

T = TypeVar("T")
_FIRST_SAMPLE = "0"
_NOT_FRESH = Failure("gateway_cache", "a fresh sample was needed, and the gateway may have repeated a reply")
_PAST_THE_GATEWAYS_CACHE = {"cache": {"no-cache": True}}  # In LiteLLM's words.


class Activity(NamedTuple):
    """What the progress line shows."""

    calls: int
    local_tokens: int
    waiting_for: str | None


class _Used(NamedTuple):
    """A reply on which a job's result rests."""

    key: str
    model: Model
    snapshot: str | None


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

    def recall(self, key: str) -> Reply | None:
        """What `remember` has kept."""
        cached = self.client._cache.get(key)
        return cached.reply if cached else None

    def remember(self, key: str, reply: Reply) -> None:
        """Keep a result of the user's own code in the cache."""
        self.client._cache.put(key, reply)
        self.client._cache.flush()

    def record(self, model: str, reply: Reply, from_cache: bool, error: Failure | None) -> None:
        """Put a call that the user's own code made in the ledger."""
        self.client._ledger.add(self, model, reply, from_cache, 1, error)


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
        executor: Executor | None = None,
    ) -> None:
        self._cache = cache
        self._ledger = Ledger()
        self._others = OtherRuns(cache)
        self._wait = wait
        self._budget = Budget(cache, self._others, budget_usd, daily_budget_usd)
        self._live = Live(environment)
        self._bulk = BatchQueue(self._live, cache, wait, max_wait_s)
        self.user_code = UserCode(concurrency, executor, self._bulk.busy, environment)
        self._sender = Sender(self._live, self._bulk, self._budget, self._ledger, concurrency, max_wait_s)
        self._snapshots = Snapshots(cache)
        self._used: dict[Hold, list[_Used]] = defaultdict(list)  # By job.
        self._replacements: dict[str, str | None] = {}  # By key: the snapshot that answered in a stale reply's place.
        self._trimmed: dict[str, str] = {}  # A warning for each model whose server trims prompts.
        self._batched = False
        self._owed: set[str] = set()  # Cache keys of the replies that this run must show as billed.
        self._caching_gateways: set[str | None] = set()  # Their addresses.
        self._flights: dict[str, asyncio.Future[Reply | Failure]] = {}

    @property
    def is_capped(self) -> bool:
        return self._budget.capped

    @property
    def calls(self) -> list[Row]:
        """The rows of the calls table."""
        return [row for row in self._ledger.rows if not (row["purpose"] == "superseded" and row["from_cache"])]

    @property
    def spend(self) -> Spend:
        return Spend(self._ledger.billed, self._ledger.unpriced, self._ledger.saved)

    @property
    def lengths(self) -> Mapping[str, Counter[str]]:
        """Sums over the replies of each role, for later estimates."""
        return self._ledger.lengths

    @property
    def warnings(self) -> list[str]:
        """Reasons to distrust the scores."""
        return [*self._snapshots.warnings(), *self._trimmed.values()]

    @property
    def notes(self) -> list[str]:
        """What is worth knowing about the replies, and harms no comparison."""
        return list(self._snapshots.notes())

    @property
    def stop_errors(self) -> Sequence[Failure]:
        """Why each model that has stopped did so."""
        return self._sender.stop_errors

    @property
    def refusal(self) -> NotRun | None:
        """Why some jobs were not admitted."""
        waiting = NotRun("batch_pending", "a batch is pending") if self._is_waiting else None
        return self._budget.exhausted or waiting

    @property
    def _is_waiting(self) -> bool:
        return self._bulk.batches.pending or self._others.has_our_batch

    def activity(self) -> Activity:
        waiting_for = self._sender.waiting_for() or self._others.waiting_for()
        return Activity(len(self._ledger.rows), self._bulk.local_tokens, waiting_for)

    def has_stopped(self, model: Model) -> bool:
        return self._sender.has_stopped(model)

    def halt(self, error: Failure | None) -> None:
        """Fail every call that the cache cannot answer with this error. None lets calls go again."""
        self._sender.halted = error

    def prepare(self, examples: Iterable[Request], keys: set[str], prefixes: Counter[int], batch_run: str) -> None:
        """Refuse a missing key or price before any call. `keys` and `prefixes` are those of the calls to come.

        `batch_run` is empty unless the run uses a batch. It is then a name that all its commands share.
        """
        for request in examples:
            self._budget.worst(request, 1)
            if request.model.backend != "local":
                self._live.check(request)
        self._others.holders()  # This gives back what killed runs held.
        self._budget.on_order = self._bulk.batches.on_order(keys)
        self._sender.prefixes.foreseen |= prefixes
        if batch_run:
            self._batched = True
            self._budget.carry_over(batch_run)

    async def admit(self, rehearse: Callable[[Forecast], None], sample: str) -> Hold | None:
        """Wait until the most that a job can cost is set aside. None if it cannot be, and `refusal` says why."""
        try:
            hold = await self._budget.admit(rehearse, sample)
        except NotRun:
            return None
        if self._is_waiting:  # The budget is kept for the jobs that wait for a batch.
            self._budget.release(hold)
            return None
        return hold

    def release(self, hold: Hold) -> None:
        """Give back what a job that has ended did not spend."""
        self._budget.release(hold)

    def used_stale_reply(self, hold: Hold) -> bool:
        """Whether the job's result rests on a snapshot that has since turned out to be stale."""
        return any(self._is_stale(*used) for used in self._used[hold])

    def was_hit_by_outage(self, hold: Hold) -> bool:
        """Whether a call of the job failed in what may have been an outage, which is now over."""
        return self._sender.is_back_for(hold)

    def supersede(self, hold: Hold) -> None:
        """The job's result is thrown away. What it paid stays in the ledger."""
        self._used.pop(hold, None)
        self._ledger.supersede(hold)

    async def close(self) -> None:
        self._others.leave()
        await self._bulk.close()
        await self._live.close()
        self._snapshots.store()
        self._budget.keep_account()

    def settle(self) -> None:
        """Call once the run is stored. Unless it still waits for a batch, its replies stop being owed."""
        if not self._is_waiting:
            self._bulk.batches.forget(self._owed)
            self._cache.mark_billed(self._owed)
            self._budget.drop_account()

    def _is_stale(self, key: str, model: Model, snapshot: str | None) -> bool:
        """A replacement never is, so no request is paid for more than once again."""
        return self._snapshots.is_stale(model, snapshot) and self._replacements.get(key) != snapshot

    async def ask(self, llm: BoundClient, request: Request, parse: Callable[[Reply], T], sample: str) -> T:
        key = request.key(sample)
        reply, value = await self._answer(llm, request, parse, key, sample)
        self._used[llm.hold].append(_Used(key, request.model, reply.model))
        name = request.model.model
        if name not in self._trimmed and (warning := trimming_warning(request, reply)):
            self._trimmed[name] = warning
        return value

    async def _answer(
        self, llm: BoundClient, request: Request, parse: Callable[[Reply], T], key: str, sample: str
    ) -> tuple[Reply, T]:
        if (flight := self._flights.get(key)) is not None:
            shared = await asyncio.shield(flight)
            if isinstance(shared, Failure):
                raise shared
            self._ledger.record(llm, request, shared, from_cache=True)
            return shared, parse(shared)
        cached = self._cache.get(key)
        if cached and (hit := self._use(llm, request, parse, key, cached)):
            return hit
        flight = asyncio.get_running_loop().create_future()
        self._flights[key] = flight
        try:
            reply, value = await self._answer_once(llm, request, parse, key, sample, cached)
        except Failure as failure:
            flight.set_result(failure)
            raise
        else:
            flight.set_result(reply)
            return reply, value
        finally:
            flight.cancel()
            del self._flights[key]

    def _use(
        self, llm: BoundClient, request: Request, parse: Callable[[Reply], T], key: str, cached: Cached
    ) -> tuple[Reply, T] | None:
        self._snapshots.observe(request.model, llm.variant, cached.reply.model, is_new=False)
        if not self._is_stale(key, request.model, cached.reply.model):
            with suppress(Failure):  # This version may read replies more strictly than the one that cached it.
                value = parse(cached.reply)
                self._record_hit(llm, request, key, cached.reply, cached.owed)
                return cached.reply, value
        return None

    async def _answer_once(
        self,
        llm: BoundClient,
        request: Request,
        parse: Callable[[Reply], T],
        key: str,
        sample: str,
        unusable: Cached | None,
    ) -> tuple[Reply, T]:
        """Of all the runs that share the cache, one asks. The others wait for its reply, and pay nothing."""
        model = request.model
        async with self._others.turn(key, wait=self._wait or model.backend != "batch"):
            cached = self._cache.get(key)
            if (
                cached
                and cached != unusable
                and (hit := self._use(llm, request, parse, key, Cached(cached.reply, False)))
            ):
                return hit
            stale = cached.reply.model if cached and self._is_stale(key, model, cached.reply.model) else None
            must_be_fresh = sample != _FIRST_SAMPLE or not self._cache.reuse or stale is not None
            reply, value = await self._fetch(llm, request, parse, key, must_be_fresh)
        self._snapshots.observe(model, llm.variant, reply.model, not replies.from_gateway_cache(reply), stale)
        if stale is not None:
            self._replacements[key] = reply.model
        await asyncio.sleep(0)  # Replies that came together share one commit, which saves a tenth of a run's time.
        self._cache.flush()
        return reply, value

    def _record_hit(self, llm: BoundClient, request: Request, key: str, reply: Reply, owed: bool) -> None:
        if self._ledger.reinstate(llm, key):
            return
        if not reply.cost_reported and (reply.cost_usd is None or request.model.price is not None):
            reply.cost_usd = prices.cost(request.model, reply.usage, reply.batch, reply.service_tier)
        if reply.finish_reason != "content_filter":
            self._sender.note_cached_reply(request.model)
        billed_to_this_run = owed and key not in self._owed
        if billed_to_this_run:
            self._owed.add(key)
            self._budget.pay_earlier(llm.hold, reply.cost_usd or 0)
        self._ledger.record(llm, request, reply, from_cache=not billed_to_this_run)

    async def _fetch(
        self, llm: BoundClient, request: Request, parse: Callable[[Reply], T], key: str, must_be_fresh: bool
    ) -> tuple[Reply, T]:
        call = Call(caller=llm, hold=llm.hold, key=key)
        while True:
            reply = await self._sound_reply(call, request, must_be_fresh)
            is_free = replies.from_gateway_cache(reply)  # It keeps its price, or its variant would look cheap to serve.
            try:
                value = parse(reply)
            except Failure as failure:
                self._ledger.record(llm, request, reply, from_cache=is_free, attempt=call.attempt, error=failure)
                failure.raw = reply.text
                if request.again or not isinstance(failure, Unreadable):
                    raise
                request = request.reminded(failure.message)
                continue
            owed = (self._batched or reply.batch) and not is_free
            self._cache.put(key, reply, owed)
            if owed:
                self._owed.add(key)
            self._ledger.record(llm, request, reply, from_cache=is_free, attempt=call.attempt)
            self._ledger.note_paid(key)
            return reply, value

    async def _sound_reply(self, call: Call, request: Request, must_be_fresh: bool) -> Reply:
        """A reply that is well formed, with no thinking in its text. An odd one is asked for once more."""
        reply = await self._send(call, request, must_be_fresh)
        while (flaw := replies.flaw(reply)) is not None:
            failure = Failure("api_error", f"'{request.model.model}' sent a reply that cannot be used: {flaw}")
            self._ledger.add(call.caller, request.model.model, reply, False, call.attempt, failure)
            call.errors["odd"] += 1
            if call.errors["odd"] > min(request.model.retries, 1):
                raise failure
            reply = await self._send(call, request, must_be_fresh)
        reply.text = without_thinking(reply.text)
        if "tools" not in request.extra:  # Only a conversation with tools must send them back.
            reply.other_fields = {}
        return reply

    async def _send(self, call: Call, request: Request, must_be_fresh: bool) -> Reply:
        """Where a fresh sample is needed, a gateway that may have a cache is asked not to use it."""
        model = request.model
        if not (must_be_fresh and model.base_url in self._caching_gateways):
            reply = await self._sender.send(call, request)
            if not replies.may_be_from_gateway_cache(request, reply):
                return reply
            self._caching_gateways.add(model.base_url)
            if not must_be_fresh:
                return reply
            self._ledger.add(
                call.caller, model.model, reply, replies.from_gateway_cache(reply), call.attempt, _NOT_FRESH
            )
        reply = await self._sender.send(call, replace(request, extra=request.extra | _PAST_THE_GATEWAYS_CACHE))
        if replies.from_gateway_cache(reply):
            self._ledger.add(call.caller, model.model, reply, True, call.attempt, _NOT_FRESH)
            raise Failure(_NOT_FRESH.kind, f"{_NOT_FRESH.message}. Switch the gateway's cache off")
        return reply
