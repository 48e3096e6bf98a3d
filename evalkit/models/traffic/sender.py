"""Gets one request answered: each attempt inside the budget and the rate limit, and retried by the kind of error."""

import asyncio
import logging
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import partial

from evalkit.core.errors import Failure, NotRun
from evalkit.core.text import duration
from evalkit.models import replies
from evalkit.models.backends.batch_queue import BatchQueue
from evalkit.models.backends.live import Live
from evalkit.models.budget import Budget, Hold, Reserve
from evalkit.models.ledger import Caller, Ledger
from evalkit.models.model import Model
from evalkit.models.prefixes import Prefixes, may_refuse_marks
from evalkit.models.request import CallError, Reply, Request
from evalkit.models.token_limit import TokenLimit, was_cut
from evalkit.models.traffic.health import Attempts, Health
from evalkit.models.traffic.pacing import Pacer

logger = logging.getLogger(__name__)
MAX_WAIT_S = 300
_SHORT_PAUSE_S = 1  # Taken even when the user allows no wait.
_MOST_RESENDS = 3
# Calls that all leave together come back together, and we would work on their replies with nothing in flight.
_STARTED_TOGETHER = 8
_CUT = Failure("budget_limit", "the reply reached the token limit that the budget had set, so it is not used")


@dataclass(eq=False, kw_only=True)
class Call(Attempts):
    """One request, from its first attempt to its last."""

    caller: Caller
    attempt: int = 0
    limit: TokenLimit | None = None
    marks_were_refused: bool = False
    errors: Counter[str] = field(default_factory=Counter)  # By action.

    @property
    def name(self) -> str:
        """Of this attempt, in this command and in later ones."""
        return f"{self.key}-{self.attempt}"


class Sender:
    def __init__(
        self, live: Live, bulk: BatchQueue, budget: Budget, ledger: Ledger, concurrency: int, max_wait_s: float
    ) -> None:
        self.halted: Failure | None = None  # Once set, every further call fails with it.
        self.stop_errors: list[CallError] = []  # Why each model that has stopped did so.
        self.prefixes = Prefixes()
        self._live = live
        self._bulk = bulk
        self._budget = budget
        self._ledger = ledger
        self._max_wait_s = max_wait_s
        self._longest_pause_s = max(max_wait_s, _SHORT_PAUSE_S)
        self._slots = asyncio.Semaphore(concurrency)
        self._starting = asyncio.Semaphore(_STARTED_TOGETHER)
        self._answering: set[str | None] = set()  # The addresses that have answered.
        self._pacers: dict[Hashable, Pacer] = {}
        self._healths: dict[Hashable, Health] = {}

    def waiting_for(self) -> str | None:
        """What holds the calls back, in words. It is read from another thread, so it works on copies."""
        parts: list[Health | Pacer] = [*self._healths.copy().values(), *self._pacers.copy().values()]
        return next(filter(None, (part.waiting_for() for part in parts)), None)

    def has_stopped(self, model: Model) -> bool:
        return self._health(model).stopped is not None

    def note_cached_reply(self, model: Model) -> None:
        self._health(model).has_cached_replies = True

    def is_back_for(self, hold: Hold) -> bool:
        return any(health.is_back_for(hold) for health in self._healths.values())

    def _pacer(self, model: Model) -> Pacer:
        account = _account(model)
        if account not in self._pacers:
            self._pacers[account] = Pacer(model.model, self._longest_pause_s)
        return self._pacers[account]

    def _health(self, model: Model) -> Health:
        """Variants of one model may differ in a parameter that it refuses, so each set of them has its own."""
        settings = (_account(model), model.backend, repr(model.parameters()))
        if settings not in self._healths:
            self._healths[settings] = Health(model.model, self._max_wait_s)
        return self._healths[settings]

    async def send(self, call: Call, request: Request) -> Reply:
        """A priced reply, or a Failure. Each failed attempt is in the ledger, and the caller records the reply."""
        health = self._health(request.model)
        try:
            async with self.prefixes.marked(request) as marked:
                call.limit = call.limit or self._budget.token_limit(request)
                while was_cut(reply := await self._reply(call, marked, health)):
                    caller = replace(call.caller, purpose="superseded")
                    self._ledger.add(
                        caller, request.model.model, reply, replies.from_gateway_cache(reply), call.attempt, _CUT
                    )
                    if call.limit and reply.limit:  # A batch may have been ordered by a command that had a budget.
                        call.limit.raise_above(reply.limit)
                self.prefixes.observe(request, reply, call.marks_were_refused)
                return reply
        finally:
            if health.stopped is not None and health.stopped not in self.stop_errors:
                self.stop_errors.append(health.stopped)

    async def _reply(self, call: Call, request: Request, health: Health) -> Reply:
        while True:
            call.attempt += 1
            self._check_running(health)
            reserve = await self._budget.begin_call(call.hold, request, call.limit, call.name)
            sent = request
            if call.limit and call.limit.is_sent:
                sent = replace(sent, limit=reserve.tokens)
            if call.marks_were_refused:
                sent = replace(sent, shared=None)
            try:
                return await self._attempt(call, sent, health, reserve)
            except CallError as error:
                self._ledger.record_error(call.caller, sent, error, call.attempt)
                if call.limit and sent.limit and call.limit.adapt(sent.limit, error):
                    continue
                if sent.shared is not None and may_refuse_marks(error):
                    call.marks_were_refused = True
                    continue
                await self._recover(call, sent, error, health)
                logger.info("%s from %s; trying again (%d)", error.kind, request.model.model, call.attempt)

    async def _recover(self, call: Call, request: Request, error: CallError, health: Health) -> None:
        """Return when the call should be tried again; raise when it should not."""
        call.errors[error.action] += 1
        if error.action == "resend" and call.errors["resend"] <= _MOST_RESENDS:
            return
        is_live = request.model.backend == "live"
        if error.action == "stop" or (error.action == "confirm" and not is_live):
            raise health.stop(error)
        if error.action in ("fail", "resend"):
            raise error
        if not is_live:
            if error.action == "doubt" or call.errors[error.action] > request.model.retries:
                raise error
        elif error.wait > self._longest_pause_s:
            cure = f"The server asks for a wait of {duration(error.wait)}. Run again then, or raise run.max_wait_s"
            raise health.stop(error, cure)
        elif error.action in ("doubt", "confirm"):
            raise await health.after_refusal(call, error)
        elif error.action == "slow_down":
            if (waited := self._pacer(request.model).refused_for()) > self._max_wait_s:
                cure = f"Every call was refused for {duration(waited)}. Run again later, or raise run.max_wait_s"
                raise health.stop(error, cure)
        else:
            wait = health.after_fault(call, error, request.model.retries, request.model.base_url in self._answering)
            with self._bulk.busy():
                await asyncio.sleep(wait)

    async def _attempt(self, call: Call, request: Request, health: Health, reserve: Reserve) -> Reply:
        is_pending = False
        cost: float | None = 0.0
        last_sent_at = call.sent_at
        try:
            if reserve.had_to_wait and self._bulk.batches.pending:  # The money that it waited for is still on order.
                raise NotRun("batch_pending", "a batch is pending. Run the same command later, or add --wait")
            if request.model.backend == "live":
                reply = await self._send_live(call, request, health)
            else:
                try:
                    reply = await self._bulk.send(request, call.name)
                except (NotRun, asyncio.CancelledError):
                    is_pending = True
                    raise
            replies.price(request, reply)
            self._budget.observe(request, reply)
            cost = 0.0 if replies.from_gateway_cache(reply) else reply.cost_usd
            return reply
        except CallError as error:
            if error.kind == "refused":
                # Some filters block with an HTTP error. It is the provider's reply all the same, and it is free.
                return Reply(
                    "", finish_reason="content_filter", refusal=error.message, cost_usd=0.0, cost_reported=True
                )
            cost = None if error.maybe_billed else 0.0
            raise
        except asyncio.CancelledError:
            if call.sent_at != last_sent_at:  # The provider finishes the call and bills it all the same.
                cost = None
                cancelled = CallError("cancelled", "the run ended while this call was in flight", maybe_billed=True)
                self._ledger.record_error(call.caller, request, cancelled, call.attempt)
            raise
        finally:
            self._budget.end_call(call.hold, reserve.usd, cost, call.name in self._bulk.batches.collected_earlier)
            if request.model.backend == "batch":
                self._budget.note_order(call.name, reserve, cost, is_pending)

    async def _send_live(self, call: Call, request: Request, health: Health) -> Reply:
        pacer = self._pacer(request.model)
        self._live.backend(request.model)  # The pacer would take the time that it needs to load for time between calls.
        with self._bulk.busy():
            async with self._slots:
                async with self._starting:
                    await asyncio.sleep(0)
                await health.wait_turn()
                ticket = await pacer.admit(request, partial(self._check_running, health))
                call.sent_at = ticket.sent_at
                outcome: Reply | CallError | None = None
                health.in_flight += 1
                try:
                    outcome = reply = await self._live.send(request)
                except CallError as error:
                    outcome = error
                    raise
                finally:
                    health.in_flight -= 1
                    pacer.finish(ticket, request, outcome)
        health.answered(ticket.sent_at)
        self._answering.add(request.model.base_url)
        return reply

    def _check_running(self, health: Health) -> None:
        if (error := health.stopped or self.halted) is not None:
            raise Failure(error.kind, error.message)


def _account(model: Model) -> Hashable:
    """What a provider counts its limits by: one model, under one key."""
    key = (id(model.client), model.api_key_env, *model.headers_env.values())
    return (model.base_url, model.provider, model.model, key)
