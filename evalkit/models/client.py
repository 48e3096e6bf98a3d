"""The one way to a model. Callers know nothing of the cache, retries, money or batching."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, Self, TypeVar

from evalkit.core.errors import Failure, NotRun, Unreadable
from evalkit.models import prices, replies
from evalkit.models.account import Account
from evalkit.models.backends.batch_queue import BatchQueue
from evalkit.models.backends.live import Live
from evalkit.models.budget import Budget, Hold
from evalkit.models.cache import Cache, Cached
from evalkit.models.daily_budget import DailyBudget
from evalkit.models.forecast import Forecast
from evalkit.models.ledger import Caller, Ledger, Row, Spend
from evalkit.models.other_runs import OtherRuns
from evalkit.models.request import Reply, Request
from evalkit.models.snapshots import Snapshots
from evalkit.models.traffic.call import Call
from evalkit.models.traffic.sender import MAX_WAIT_S, Sender
from evalkit.models.trimming import trimming_warning
from evalkit.models.user_code import UserCode

T = TypeVar("T")
_FIRST_SAMPLE = "0"


class Activity(NamedTuple):
    """What the progress line shows."""

    calls: int
    local_tokens: int
    waiting_for: str | None


class _Question(NamedTuple, Generic[T]):
    llm: "BoundClient"
    request: Request
    parse: Callable[[Reply], T]
    key: str
    sample: str


@dataclass(frozen=True)
class BoundClient(Caller):
    """A client that books its calls to one case, repeat and variant or scorer."""

    client: "Client"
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
        sample = self.sample + sample
        return await self.client._ask(_Question(self, request, parse, request.key(sample), sample))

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
        self._wait = wait
        self._ledger = Ledger()
        self._account = Account(cache)
        self._others = OtherRuns(cache)
        if daily_budget_usd is None:
            self._budget = Budget(cache, self._account, budget_usd)
        else:
            self._budget = DailyBudget(cache, self._account, budget_usd, self._others, daily_budget_usd)
        self._has_own_cap = budget_usd is not None
        self._live = Live(environment)
        self._bulk = BatchQueue(self._live, cache, wait, max_wait_s)
        self._sender = Sender(self._live, self._bulk, self._budget, self._ledger, concurrency, max_wait_s)
        self._snapshots = Snapshots(cache)
        self._trimmed: dict[str, str] = {}  # A warning for each model whose server trims prompts.
        self._flights: dict[str, asyncio.Future[Reply | Failure]] = {}
        self.user_code = UserCode(concurrency, executor, self._bulk.busy, environment)
        self.is_capped = self._budget.worst.cap is not None
        self.lengths = self._ledger.lengths
        self.stop_errors = self._sender.stop_errors
        self.has_stopped = self._sender.has_stopped
        self.was_hit_by_outage = self._sender.was_hit_by_outage
        self.used_stale_reply = self._snapshots.used_stale_reply
        self.release = self._budget.release

    @property
    def calls(self) -> list[Row]:
        """The rows of the calls table."""
        return [row for row in self._ledger.rows if not (row["purpose"] == "superseded" and row["from_cache"])]

    @property
    def spend(self) -> Spend:
        return Spend(self._ledger.billed, self._ledger.unpriced, self._ledger.saved)

    @property
    def warnings(self) -> list[str]:
        """Reasons to distrust the scores."""
        return [*self._snapshots.warnings(), *self._trimmed.values()]

    @property
    def notes(self) -> list[str]:
        """What is worth knowing about the replies, and harms no comparison."""
        return list(self._snapshots.notes())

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

    def halt(self, error: Failure | None) -> None:
        """Fail every call that the cache cannot answer with this error. None lets calls go again."""
        self._sender.halted = error

    def prepare(self, examples: Iterable[Request], keys: set[str], prefixes: Counter[int], batch_run: str) -> None:
        """Refuse a missing key or price before any call. `keys` and `prefixes` are those of the calls to come.

        `batch_run` is empty unless the run uses a batch. It is then a name that all its commands share.
        """
        for request in examples:
            self._budget.worst.of_call(request, 1)
            if request.model.backend != "local":
                self._live.check(request)
        self._budget.prepare(self._bulk.batches.on_order(keys))
        self._sender.prefixes.foreseen |= prefixes
        self._account.is_batch_run |= bool(batch_run)
        if batch_run and self._has_own_cap:
            self._account.carry_over(batch_run)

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

    def supersede(self, hold: Hold) -> None:
        """The job's result is thrown away. What it paid stays in the ledger."""
        self._snapshots.forget_uses(hold)
        self._ledger.supersede(hold)

    async def close(self) -> None:
        self._others.leave()
        await self._bulk.close()
        await self._live.close()
        self._snapshots.store()
        self._account.keep()

    def settle(self) -> None:
        """Call once the run is stored. Unless it still waits for a batch, its replies stop being owed."""
        if not self._is_waiting:
            self._bulk.batches.forget(self._account.owed)
            self._account.settle()

    async def _ask(self, question: _Question[T]) -> T:
        request, key = question.request, question.key
        if (flight := self._flights.get(key)) is not None:
            reply = await asyncio.shield(flight)
            if isinstance(reply, Failure):
                raise reply
            self._ledger.record(question.llm, request, reply, from_cache=True, attempt=1, error=None)
            value = question.parse(reply)
        else:
            cached = self._cache.get(key)
            reply, value = self._use(question, cached) or await self._fly(question, cached)
        self._snapshots.note_use(question.llm.hold, key, request.model, reply.model)
        name = request.model.model
        if name not in self._trimmed and (warning := trimming_warning(request, reply)):
            self._trimmed[name] = warning
        return value

    def _use(self, question: _Question[T], cached: Cached | None) -> tuple[Reply, T] | None:
        """The cached reply and its value, unless it is stale or cannot be read."""
        if cached is None:
            return None
        model, reply = question.request.model, cached.reply
        self._snapshots.observe(model, question.llm.variant, reply.model, is_new=False)
        if not self._snapshots.is_stale(question.key, model, reply.model):
            with suppress(Failure):  # This version may read replies more strictly than the one that cached it.
                value = question.parse(reply)
                self._record_hit(question, reply, cached.owed)
                return reply, value
        return None

    def _record_hit(self, question: _Question[T], reply: Reply, owed: bool) -> None:
        llm, request, key = question.llm, question.request, question.key
        if self._ledger.reinstate(llm, key):
            return
        if not reply.cost_reported and (reply.cost_usd is None or request.model.price is not None):
            reply.cost_usd = prices.cost(request.model, reply.usage, reply.batch, reply.service_tier)
        if reply.finish_reason != "content_filter":
            self._sender.note_cached_reply(request.model)
        billed_to_this_run = owed and key not in self._account.owed
        if billed_to_this_run:
            self._account.owed.add(key)
            self._budget.pay_earlier(llm.hold, reply.cost_usd or 0)
        self._ledger.record(llm, request, reply, from_cache=not billed_to_this_run, attempt=1, error=None)

    async def _fly(self, question: _Question[T], unusable: Cached | None) -> tuple[Reply, T]:
        """Of all identical calls, in this run and in others on its cache, one asks. The rest wait, and pay nothing."""
        key = question.key
        flight = self._flights[key] = asyncio.get_running_loop().create_future()
        try:
            async with self._others.turn(key, wait=self._wait or question.request.model.backend != "batch"):
                cached = self._cache.get(key)
                from_another_run = Cached(cached.reply, owed=False) if cached and cached != unusable else None
                reply, value = self._use(question, from_another_run) or await self._fetch(question, cached)
            await asyncio.sleep(0)  # Replies that came together share one commit, which saves a tenth of a run's time.
            flight.set_result(reply)
            return reply, value
        except Failure as failure:
            flight.set_result(failure)
            raise
        finally:
            flight.cancel()
            del self._flights[key]
            self._cache.flush()

    async def _fetch(self, question: _Question[T], cached: Cached | None) -> tuple[Reply, T]:
        llm, request, parse, key, sample = question
        snapshot = cached.reply.model if cached else None
        stale = snapshot if self._snapshots.is_stale(key, request.model, snapshot) else None
        must_be_fresh = sample != _FIRST_SAMPLE or not self._cache.reuse or stale is not None
        call = Call(caller=llm, key=key, must_be_fresh=must_be_fresh)
        while True:
            reply = await self._sender.send(call, request)
            is_free = replies.from_gateway_cache(reply)  # It keeps its price, or its variant would look cheap to serve.
            try:
                value = parse(reply)
                break
            except Failure as failure:
                self._ledger.record(llm, request, reply, is_free, call.attempt, failure)
                failure.raw = reply.text
                if request.again or not isinstance(failure, Unreadable):
                    raise
                request = request.reminded(failure.message)
        owed = (self._account.is_batch_run or reply.batch) and not is_free
        self._cache.put(key, reply, owed)
        if owed:
            self._account.owed.add(key)
        self._ledger.paid_rows[key] = self._ledger.record(llm, request, reply, is_free, call.attempt, error=None)
        self._snapshots.observe(request.model, llm.variant, reply.model, not is_free, stale)
        if stale is not None:
            self._snapshots.note_replacement(key, reply.model)
        return reply, value
