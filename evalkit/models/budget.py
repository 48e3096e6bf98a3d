"""The hard cap: money is set aside before it can be spent.

A unit of work is admitted with a hold for the worst case of all its calls, so that it can finish. Each
call then moves its own worst case out of that hold, topped up from what is free, so the cap stands even
where the forecast was wrong. A reply has no worst case unless it has a token limit, so a model without
max_tokens is sent the limit that the call's reserve pays for.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from evalkit.core.errors import EvalkitError, NotRun
from evalkit.core.text import dollars
from evalkit.models import prices
from evalkit.models.cache import Cache
from evalkit.models.forecast import Forecast, Planned
from evalkit.models.other_runs import OtherRuns
from evalkit.models.request import Reply, Request
from evalkit.models.token_limit import TokenLimit

FIRST_LIMIT = 4096  # Tokens, until one of the model's replies has been seen.
_LOWEST_LIMIT = 1024
_FIRST_GUESS = 250  # The tokens of a usual reply.
_OVER_LONGEST = 4
_OVER_USUAL = 6
_SHARE_OF_ONE_CALL = 0.04  # Of the cap. A call that times out costs its whole reserve, which is why that is kept small.
_HEADROOM = 1.5  # Over the most expensive reply seen.
_BYTES_PER_TOKEN = 5
_POLL_S = 0.1
_TOPPING_UP = "topping-up:"  # With a run, the name of a note that is there while one of its calls waits for money.
_FRAME_TOKENS = 16  # What a chat template adds beyond the request's own bytes.


@dataclass(eq=False)
class Hold:
    """The dollars that are set aside for one job. It also tells that job's calls from all others."""

    left: float = 0.0


class Reserve(NamedTuple):
    """What is set aside for one call."""

    usd: float
    tokens: int | None = None  # The reply that it pays for, where the model has no max_tokens.
    had_to_wait: bool = False


@dataclass
class _Seen:
    """What the replies of one model have shown."""

    replies: int = 0
    output: int = 0
    longest: int = 0
    usd: float = 0.0
    hidden_input: int = 0  # Tokens that a gateway adds to the prompt.
    markup: float = 1.0  # The charge as a multiple of the model's price.
    free_call_usd: float = 0.0  # The most that a gateway has charged for a model whose price is 0.

    @property
    def usual(self) -> int:
        return self.output // self.replies if self.replies else _FIRST_GUESS


class Budget:
    def __init__(self, cache: Cache, others: OtherRuns, cap: float | None, daily_cap: float | None) -> None:
        self._cache = cache
        self._others = others
        self._cap = cap
        self._daily_cap = daily_cap
        self.capped = cap is not None or daily_cap is not None
        self.exhausted: NotRun | None = None
        self.on_order = 0.0  # The worst case of the batches that other runs have ordered today and not collected.
        self._limit = ""  # The cap that last had no room, in words.
        self._daily_cap_was_hit = False
        self._has_lost_a_reserve = False
        self._spent = 0.0
        self._note: str | None = None  # Where a batch run's account is kept for its next command.
        self._was_carried_over = False
        self._ordered: dict[str, Reserve] = {}  # By name: the batch requests that `_spent` includes.
        self._admitted = 0  # Units, in this command.
        self._begun = 0  # The most that an earlier command admitted.
        self._held = 0.0
        self._units = 0  # Units that are admitted and not yet released.
        self._calls = 0  # Calls in flight.
        self._in_flight = 0.0  # Their reserves.
        self._topping_up = 0  # Calls that wait for more than their unit holds.
        self._changed = asyncio.Event()
        self._seen: dict[str, _Seen] = defaultdict(_Seen)  # By the name of the model.

    def carry_over(self, run: str) -> None:
        """A batch run takes several commands. Each counts all that the earlier ones paid for or ordered."""
        if self._cap is None or self._note is not None:
            return
        self._note = f"account:{run}"
        if account := self._cache.note(self._note):
            self._was_carried_over = True
            self._spent += account["spent"]
            self._begun = account["units"]
            self._ordered = {name: Reserve(*reserve) for name, reserve in account["ordered"].items()}
            self.drop_account()  # After a kill it would be out of date. The next command then counts the owed replies.

    def keep_account(self) -> None:
        if self._note is not None:
            account = {"spent": self._spent, "units": max(self._admitted, self._begun), "ordered": self._ordered}
            self._cache.set_note(self._note, account)

    def drop_account(self) -> None:
        if self._note is not None:
            self._cache.set_note(self._note, None)

    def note_order(self, name: str, reserve: Reserve, cost: float | None, is_pending: bool) -> None:
        """After `end_call` for a batch request, which the next command may meet again."""
        if is_pending:
            self._spent += reserve.usd
        if usd := reserve.usd if is_pending or cost is None else cost:
            self._ordered[name] = Reserve(usd, reserve.tokens)

    def token_limit(self, request: Request) -> TokenLimit | None:
        """None where a reply's cost is bounded without one.

        A cut reply is paid for in vain, so the limit is generous, until a call of unknown cost has taken its reserve.
        """
        model = request.model
        if not self.capped or model.max_tokens or request.task != "chat" or not (price := self._token_price(request)):
            return None
        seen = self._seen[model.model]
        # A batch's limit does not fall, as each command that resumes it must reserve as much as was ordered.
        lowest = _LOWEST_LIMIT if seen.replies and model.backend == "live" else FIRST_LIMIT
        cap = min(cap for cap in (self._cap, self._daily_cap) if cap is not None)
        generous = 0 if self._has_lost_a_reserve else int(cap * _SHARE_OF_ONE_CALL / price)
        modest = max(generous, _OVER_USUAL * seen.usual)
        return TokenLimit(min(max(lowest, _OVER_LONGEST * seen.longest), max(modest, _FIRST_GUESS)))

    def _token_price(self, request: Request) -> float:
        return self.worst(request, 1) - self.worst(request, 0)

    def worst(self, request: Request, tokens: int) -> float:
        """The most that the request can cost with a reply of so many tokens, or 0 where there is no cap to keep."""
        model = request.model
        if not self.capped or model.backend == "local":
            return 0.0
        seen = self._seen[model.model]
        amount = prices.ceiling(model, request.size + _FRAME_TOKENS + seen.hidden_input, tokens)
        if amount is None:
            raise EvalkitError(
                f"a budget cannot be kept, because the price of '{model.model}' is unknown. Give that model "
                "price: {input: ..., output: ...} in USD per million tokens (0 if it is free)."
            )
        return amount * seen.markup or seen.free_call_usd * _HEADROOM

    def observe(self, request: Request, reply: Reply) -> None:
        """Learn from a reply, so that later worst cases cover what this model really uses and charges."""
        if not self.capped:
            return
        seen = self._seen[request.model.model]
        if reply.usage is not None:
            seen.replies += 1
            seen.output += reply.usage.output
            seen.usd += reply.cost_usd or 0
            seen.longest = max(seen.longest, reply.usage.output)
            seen.hidden_input = max(seen.hidden_input, reply.usage.input - request.size)
        if not reply.cost_usd:
            return
        # A gateway's fee, or a more expensive service tier than was asked for, raises the price.
        if reply.usage is None:
            listed = prices.ceiling(request.model, request.size, request.max_tokens or 0)
        else:
            listed = prices.cost(request.model, reply.usage, reply.batch)
        if listed:
            seen.markup = max(seen.markup, reply.cost_usd / listed)
        else:
            seen.free_call_usd = max(seen.free_call_usd, reply.cost_usd)

    def _needs(self, rehearse: Callable[[Forecast], None], sample: str) -> tuple[float, float]:
        """A unit's worst case, and the least with which it is worth starting once nothing else runs."""
        if not self.capped:
            return 0.0, 0.0
        dry_run = Forecast(self._cache, lambda call: self._usual(call) * _BYTES_PER_TOKEN, sample)
        rehearse(dry_run)
        worst = likely = 0.0 if self._was_carried_over else sum(dry_run.cached)
        slack = 0.0  # A call reserves more than it costs, so the last one needs some room.
        for call in {call.key: call for call in dry_run.unpaid}.values():
            # The longest possible conversation could exceed any budget, so we reserve for one of the usual length.
            # Each further step reserves its own cost.
            count, seen = max(call.likely, 1), self._seen[call.request.model.model]
            limit = self.token_limit(call.request)
            usual = self.worst(call.request, self._usual(call))
            worst += count * (self.worst(call.request, limit.wanted) if limit else usual)
            mean = seen.usd / seen.replies if limit and seen.replies else usual
            likely += count * mean
            slack = max(slack, usual - mean)
        return worst, min(worst, likely + slack)

    def _usual(self, call: Planned) -> int:
        model = call.request.model
        return model.max_tokens or self._seen[model.model].usual

    def _take(self, amount: float) -> bool:
        """Set `amount` aside, if both caps have room for it."""
        if amount <= 0:
            return True
        self._others.join()
        held = self._held + amount
        if self._cap is not None and self._spent + held > self._cap:
            self._limit = f"the budget of {dollars(self._cap)}"
            self._daily_cap_was_hit = False
            return False
        if self._daily_cap is not None and not self._cache.hold(held, self._daily_cap - self.on_order):
            less = f", less {dollars(self.on_order)} for pending batches," if self.on_order else ""
            self._limit = f"the daily budget of {dollars(self._daily_cap)}{less}"
            self._daily_cap_was_hit = True
            return False
        self._held = held
        return True

    def _free(self) -> float:
        rooms = [] if self._cap is None else [self._cap - self._spent]
        if self._daily_cap is not None:
            rooms.append(self._daily_cap - self.on_order - self._cache.committed_today())
        return min(rooms) - self._held

    def _refuse(self, amount: float) -> NotRun:
        message = f"{self._limit} has no room for the next work, which could cost {dollars(amount)}"
        self.exhausted = self.exhausted or NotRun("budget_exhausted", message)
        return self.exhausted

    async def _wait_for_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    async def admit(self, rehearse: Callable[[Forecast], None], sample: str) -> Hold:
        """Wait until a unit's worst case fits. Raises NotRun when it never will."""
        while True:
            amount, least = self._needs(rehearse, sample)
            must_give_way = amount > 0 and self._a_call_is_waiting()  # Units that have started get the money first.
            if not must_give_way and self._take(amount):
                break
            if (
                self._admitted < self._begun
            ):  # What it has ordered must be collected. Each new call finds its own money.
                amount = 0.0
                break
            if self._units:
                await self._wait_for_change()
            elif must_give_way or (self._daily_cap_was_hit and self._others.holders()):
                await asyncio.sleep(_POLL_S)  # They will give back what they do not use.
            elif self._take(amount := least):
                break
            else:
                raise self._refuse(amount)
        self._units += 1
        self._admitted += 1
        return Hold(amount)

    def _a_call_is_waiting(self) -> bool:
        others = self._others.holders() if self._daily_cap is not None else []
        return self._topping_up > 0 or any(self._cache.note(_TOPPING_UP + run) for run in others)

    def _count_topping_up(self, calls: int) -> None:
        self._topping_up += calls
        if self._daily_cap is not None:
            self._cache.set_note(_TOPPING_UP + self._cache.run, self._topping_up or None)

    def release(self, hold: Hold) -> None:
        self._units -= 1
        self._held = self._held - hold.left if self._units else 0.0
        self._changed.set()
        if self._daily_cap is not None:
            self._cache.hold(self._held)

    async def begin_call(self, hold: Hold, request: Request, limit: TokenLimit | None, name: str) -> Reserve:
        """Wait until the call's worst case fits. If no more money can come back, its limit shrinks to fit."""
        if ordered := self._ordered.pop(name, None):
            self._spent -= ordered.usd
            self._held += ordered.usd
            self._count_in_flight(1, ordered.usd)
            return ordered
        tokens = limit.wanted if limit else request.model.max_tokens or 0
        had_to_wait = was_quiet = False
        try:
            while not self._take((amount := self.worst(request, tokens)) - hold.left):
                if not had_to_wait:
                    had_to_wait = True
                    self._count_topping_up(1)
                is_quiet = not (self._calls or (self._daily_cap_was_hit and self._others.are_calling()))
                if not (is_quiet and was_quiet):  # At one look, other units may only be between two calls.
                    was_quiet = is_quiet
                    await (self._wait_for_change() if self._calls else asyncio.sleep(_POLL_S))
                elif limit and (affordable := self._affordable(hold, request)) >= limit.fewest:
                    tokens = min(affordable, tokens - 1)
                else:
                    raise self._refuse(self.worst(request, limit.fewest) if limit else amount)
        finally:
            if had_to_wait:
                self._count_topping_up(-1)
        hold.left = max(hold.left - amount, 0.0)
        self._count_in_flight(1, amount)
        return Reserve(amount, tokens if limit else None, had_to_wait)

    def _affordable(self, hold: Hold, request: Request) -> int:
        return int((hold.left + max(self._free(), 0) - self.worst(request, 0)) / self._token_price(request))

    def _count_in_flight(self, calls: int, usd: float) -> None:
        self._calls += calls
        self._in_flight = self._in_flight + usd if self._calls else 0.0
        if self._daily_cap is not None:
            self._others.note_in_flight(self._in_flight)

    def end_call(self, hold: Hold, reserved: float, cost: float | None, already_in_daily_total: bool) -> None:
        """A call of unknown cost counts as its worst case. What it did not use goes back to its unit.

        `already_in_daily_total` says that an earlier command has already added it to the day's total.
        """
        self._has_lost_a_reserve |= cost is None
        paid = reserved if cost is None else cost
        unused = max(reserved - paid, 0.0)
        hold.left += unused
        self._held -= reserved - unused
        self._spent += paid
        self._changed.set()
        if paid and not already_in_daily_total:
            self._cache.pay(paid, self._held)
        self._count_in_flight(-1, -reserved)

    def pay_earlier(self, hold: Hold, cost: float) -> None:
        """Count a reply that an earlier command fetched for this run. The daily total already includes it."""
        if self._was_carried_over:
            return
        covered = min(cost, hold.left)
        hold.left -= covered
        self._held -= covered
        self._spent += cost
