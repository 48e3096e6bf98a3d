"""Gets one request answered: each attempt inside the budget and the rate limit, and retried by the kind of error."""

import asyncio
import logging
from collections.abc import Hashable
from dataclasses import replace
from functools import partial

from evalkit.core.errors import Failure, NotRun
from evalkit.core.thinking import without_thinking
from evalkit.models import replies
from evalkit.models.account import Reserve
from evalkit.models.backends.batch_queue import BatchQueue
from evalkit.models.backends.live import Live
from evalkit.models.budget import Budget, Hold
from evalkit.models.ledger import Ledger
from evalkit.models.model import Model
from evalkit.models.prefixes import Prefixes, may_refuse_marks
from evalkit.models.request import CallError, Reply, Request
from evalkit.models.token_limit import was_cut
from evalkit.models.traffic.call import Call
from evalkit.models.traffic.health import Health
from evalkit.models.traffic.pacing import Pacer

logger = logging.getLogger(__name__)
MAX_WAIT_S = 300
# Calls that all leave together come back together, and we would work on their replies with nothing in flight.
_STARTED_TOGETHER = 8
_CUT = Failure("budget_limit", "the reply reached the token limit that the budget had set, so it is not used")
_NOT_FRESH = Failure("gateway_cache", "a fresh sample was needed, and the gateway may have repeated a reply")
_PAST_THE_GATEWAYS_CACHE = {"cache": {"no-cache": True}}  # In LiteLLM's words.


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
        self._slots = asyncio.Semaphore(concurrency)
        self._starting = asyncio.Semaphore(_STARTED_TOGETHER)
        self._answering: set[str | None] = set()  # The addresses that have answered.
        self._caching_gateways: set[str | None] = set()  # And those that may have a cache of their own.
        self._pacers: dict[Hashable, Pacer] = {}
        self._healths: dict[Hashable, Health] = {}

    def waiting_for(self) -> str | None:
        """What holds the calls back, in words. It is read from another thread, so it works on a copy."""
        return next(filter(None, map(Health.waiting_for, self._healths.copy().values())), None)

    def has_stopped(self, model: Model) -> bool:
        return self._health(model).stopped is not None

    def note_cached_reply(self, model: Model) -> None:
        self._health(model).has_cached_replies = True

    def was_hit_by_outage(self, hold: Hold) -> bool:
        """Whether a call of the job failed in what may have been an outage, which is now over."""
        return any(health.is_back_for(hold) for health in self._healths.values())

    def _health(self, model: Model) -> Health:
        """Variants of one model share its rate limit. Each has its own health, as one may send a refused parameter."""
        key = (id(model.client), model.api_key_env, *model.headers_env.values())
        account = (model.base_url, model.provider, model.model, key)
        settings = (account, model.backend, repr(model.parameters()))
        if settings not in self._healths:
            pacer = self._pacers.setdefault(account, Pacer(model.model, self._max_wait_s))
            self._healths[settings] = Health(model.model, pacer, self._max_wait_s)
        return self._healths[settings]

    async def send(self, call: Call, request: Request) -> Reply:
        """A sound, priced reply, or a Failure. Each failed attempt is in the ledger; the caller records the reply."""
        health = self._health(request.model)
        try:
            async with self.prefixes.marked(request) as marked:
                call.limit = call.limit or self._budget.worst.token_limit(request)
                while True:
                    call.attempt += 1
                    self._check_running(health)
                    reserve = await self._budget.begin_call(call.caller.hold, request, call.limit, call.name)
                    sent = self._as_sent(call, marked, reserve)
                    try:
                        reply = await self._attempt(call, sent, health, reserve)
                    except CallError as error:
                        await self._recover(call, sent, error, health)
                        continue
                    if self._is_usable(call, sent, reply):
                        break
                self.prefixes.observe(request, reply, call.marks_were_refused)
        finally:
            if health.stopped is not None and health.stopped not in self.stop_errors:
                self.stop_errors.append(health.stopped)
        reply.text = without_thinking(reply.text)
        if "tools" not in request.extra:  # Only a conversation with tools must send them back.
            reply.other_fields = {}
        return reply

    def _as_sent(self, call: Call, request: Request, reserve: Reserve) -> Request:
        if call.limit and call.limit.is_sent:
            request = replace(request, limit=reserve.tokens)
        if call.marks_were_refused:
            request = replace(request, shared=None)
        if call.must_be_fresh and request.model.base_url in self._caching_gateways:
            request = replace(request, extra=request.extra | _PAST_THE_GATEWAYS_CACHE)
        return request

    async def _recover(self, call: Call, sent: Request, error: CallError, health: Health) -> None:
        """Return when the call should be tried again; raise when it should not."""
        self._ledger.record_error(call.caller, sent, error, call.attempt)
        if call.limit and sent.limit and call.limit.adapt(sent.limit, error):
            return
        if sent.shared is not None and may_refuse_marks(error):
            call.marks_were_refused = True
            return
        if wait := await health.recover(call, sent.model, error, sent.model.base_url in self._answering):
            with self._bulk.busy():
                await asyncio.sleep(wait)
        logger.info("%s from %s; trying again (%d)", error.kind, sent.model.model, call.attempt)

    def _is_usable(self, call: Call, sent: Request, reply: Reply) -> bool:
        """A reply that is not is booked with its fault. This raises where asking again would not help."""
        model, is_free = sent.model, replies.from_gateway_cache(reply)
        if was_cut(reply):
            self._ledger.add(
                replace(call.caller, purpose="superseded"), model.model, reply, is_free, call.attempt, _CUT
            )
            if call.limit and reply.limit:  # A batch may have been ordered by a command that had a budget.
                call.limit.raise_above(reply.limit)
            return False
        if replies.may_be_from_gateway_cache(sent, reply):
            self._caching_gateways.add(model.base_url)
            went_past = "cache" in sent.extra
            if call.must_be_fresh and (is_free or not went_past):
                self._ledger.add(call.caller, model.model, reply, is_free, call.attempt, _NOT_FRESH)
                if went_past:
                    raise Failure(_NOT_FRESH.kind, f"{_NOT_FRESH.message}. Switch the gateway's cache off")
                return False
        if (flaw := replies.flaw(reply)) is not None:
            failure = Failure("api_error", f"'{model.model}' sent a reply that cannot be used: {flaw}")
            self._ledger.add(call.caller, model.model, reply, False, call.attempt, failure)
            call.errors["odd"] += 1
            if call.errors["odd"] > min(model.retries, 1):
                raise failure
        return flaw is None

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
            self._budget.worst.observe(request, reply)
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
            was_counted = call.name in self._bulk.batches.collected_earlier
            self._budget.end_call(call.caller.hold, reserve.usd, cost, already_in_daily_total=was_counted)
            if request.model.backend == "batch":
                self._budget.account.note_order(call.name, reserve, cost, is_pending)

    async def _send_live(self, call: Call, request: Request, health: Health) -> Reply:
        self._live.backend(request.model)  # The pacer would take the time that it needs to load for time between calls.
        with self._bulk.busy():
            async with self._slots:
                async with self._starting:
                    await asyncio.sleep(0)
                await health.wait_turn()
                ticket = await health.pacer.admit(request, partial(self._check_running, health))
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
                    health.pacer.finish(ticket, request, outcome)
        health.answered(ticket.sent_at)
        self._answering.add(request.model.base_url)
        return reply

    def _check_running(self, health: Health) -> None:
        if (error := health.stopped or self.halted) is not None:
            raise Failure(error.kind, error.message)
