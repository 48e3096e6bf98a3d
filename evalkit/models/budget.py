"""The hard cap: money is set aside before it can be spent.

A unit of work is admitted with a hold for the worst case of all its calls, so that it can finish. Each
call then moves its own worst case out of that hold, topped up from what is free, so the cap stands even
where the forecast was wrong. A reply has no worst case unless it has a token limit, so a model without
max_tokens is sent the limit that the call's reserve pays for.
"""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass

from evalkit.core.errors import NotRun
from evalkit.core.text import dollars
from evalkit.models.account import Account, Reserve
from evalkit.models.cache import Cache
from evalkit.models.forecast import Forecast
from evalkit.models.request import Request
from evalkit.models.token_limit import TokenLimit
from evalkit.models.worst_case import WorstCases

_POLL_S = 0.1


@dataclass(eq=False)
class Hold:
    """The dollars that are set aside for one job. It also tells that job's calls from all others."""

    left: float = 0.0


class Budget:
    """The cap of one run, if it has one. `DailyBudget` adds the cap that runs share."""

    def __init__(self, cache: Cache, account: Account, cap: float | None) -> None:
        self.worst = WorstCases(cap)
        self.exhausted: NotRun | None = None
        self._cache = cache
        self.account = account
        self._cap = math.inf if cap is None else cap
        self._held = 0.0
        self._units = 0  # Units that are admitted and not yet released.
        self._calls = 0  # Calls in flight.
        self._topping_up = 0  # Calls that wait for more than their unit holds.
        self._changed = asyncio.Event()

    async def admit(self, rehearse: Callable[[Forecast], None], sample: str) -> Hold:
        """Wait until a unit's worst case fits. Raises NotRun when it never will."""
        while True:
            amount, least = self._needs(rehearse, sample)
            must_give_way = amount > 0 and self._a_call_is_waiting()  # Units that have started get the money first.
            if not must_give_way and self._take(amount):
                break
            if self.account.has_orders_to_collect:  # Each new call finds its own money.
                amount = 0.0
                break
            if self._units:
                await self._wait_for_change()
            elif must_give_way or self._others_hold_money():
                await asyncio.sleep(_POLL_S)  # They will give back what they do not use.
            elif self._take(amount := least):
                break
            else:
                raise self._refuse(amount)
        self._units += 1
        self.account.units += 1
        return Hold(amount)

    def _needs(self, rehearse: Callable[[Forecast], None], sample: str) -> tuple[float, float]:
        if self.worst.cap is None:
            return 0.0, 0.0
        dry_run = Forecast(self._cache, self.worst.usual_length, sample)
        rehearse(dry_run)
        owed = 0.0 if self.account.was_carried_over else sum(dry_run.cached)
        worst, least = self.worst.of_unit(dry_run.unpaid)
        return owed + worst, owed + least

    def release(self, hold: Hold) -> None:
        """Give back what a unit that has ended did not spend."""
        self._units -= 1
        self._held = self._held - hold.left if self._units else 0.0
        self._changed.set()

    async def begin_call(self, hold: Hold, request: Request, limit: TokenLimit | None, name: str) -> Reserve:
        """Wait until the call's worst case fits. If no more money can come back, its limit shrinks to fit."""
        if ordered := self.account.take_order(name):
            self._held += ordered.usd
            self._count_in_flight(1, ordered.usd)
            return ordered
        tokens = limit.wanted if limit else request.model.max_tokens or 0
        had_to_wait = was_quiet = False
        try:
            while not self._take((amount := self.worst.of_call(request, tokens)) - hold.left):
                if not had_to_wait:
                    had_to_wait = True
                    self._count_topping_up(1)
                is_quiet = not (self._calls or self._others_are_calling())
                if not (is_quiet and was_quiet):  # At one look, other units may only be between two calls.
                    was_quiet = is_quiet
                    await (self._wait_for_change() if self._calls else asyncio.sleep(_POLL_S))
                elif limit and (affordable := self._affordable(hold, request)) >= limit.fewest:
                    tokens = min(affordable, tokens - 1)
                else:
                    raise self._refuse(self.worst.of_call(request, limit.fewest) if limit else amount)
        finally:
            if had_to_wait:
                self._count_topping_up(-1)
        hold.left = max(hold.left - amount, 0.0)
        self._count_in_flight(1, amount)
        return Reserve(amount, tokens if limit else None, had_to_wait)

    def _affordable(self, hold: Hold, request: Request) -> int:
        for_the_reply = hold.left + max(self._free(), 0) - self.worst.of_call(request, 0)
        return int(for_the_reply / self.worst.of_token(request))

    def end_call(self, hold: Hold, reserved: float, cost: float | None, already_in_daily_total: bool) -> None:
        """A call of unknown cost counts as its worst case. What it did not use goes back to its unit."""
        self.worst.has_lost_a_reserve |= cost is None
        paid = reserved if cost is None else cost
        unused = max(reserved - paid, 0.0)
        hold.left += unused
        self._held -= reserved - unused
        self.account.spent += paid
        self._changed.set()
        if paid and not already_in_daily_total:
            self._cache.pay(paid)
        self._count_in_flight(-1, -reserved)

    def pay_earlier(self, hold: Hold, cost: float) -> None:
        """Count a reply that an earlier command fetched for this run. The daily total already includes it."""
        if self.account.was_carried_over:
            return
        covered = min(cost, hold.left)
        hold.left -= covered
        self._held -= covered
        self.account.spent += cost

    def _take(self, amount: float) -> bool:
        """Set `amount` aside, if there is room for it."""
        if amount <= 0:
            return True
        if not self._claim(self._held + amount):
            return False
        self._held += amount
        return True

    def _refuse(self, amount: float) -> NotRun:
        message = f"{self._limit()} has no room for the next work, which could cost {dollars(amount)}"
        self.exhausted = self.exhausted or NotRun("budget_exhausted", message)
        return self.exhausted

    async def _wait_for_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    # The daily budget extends the rest.

    def prepare(self, on_order: float) -> None:
        """`on_order` is the worst case of the batches that other runs have ordered today and not collected."""

    def _claim(self, held: float) -> bool:
        return self.account.spent + held <= self._cap

    def _free(self) -> float:
        return self._cap - self.account.spent - self._held

    def _limit(self) -> str:
        """The cap that last had no room, in words."""
        return f"the budget of {dollars(self._cap)}"

    def _others_hold_money(self) -> bool:
        return False

    def _others_are_calling(self) -> bool:
        return False

    def _a_call_is_waiting(self) -> bool:
        return self._topping_up > 0

    def _count_topping_up(self, calls: int) -> None:
        self._topping_up += calls

    def _count_in_flight(self, calls: int, usd: float) -> None:
        self._calls += calls
