"""The hard cap: money is set aside before it can be spent.

A unit of work is admitted with a hold for the worst case of all its calls, so that it can finish. Each
call then moves its own worst case out of that hold, topped up from what is free, so the cap stands even
where the forecast was wrong.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from evalkit.core.errors import EvalkitError, NotRun
from evalkit.core.text import dollars
from evalkit.models import prices
from evalkit.models.cache import Cache
from evalkit.models.model import Model
from evalkit.models.request import Reply, Request

FIRST_GUESS_TOKENS = 1024  # For a model without max_tokens, until one of its replies has been seen.
_HEADROOM = 1.5  # Over the longest or dearest reply seen.
_FRAME_TOKENS = 16  # What a chat template adds beyond the request's own bytes.


@dataclass(eq=False)
class Hold:
    """The dollars that are set aside for one job. It also tells that job's calls from all others."""

    left: float = 0.0


class Budget:
    def __init__(self, cache: Cache, cap: float | None, daily_cap: float | None) -> None:
        self._cache = cache
        self._cap = cap
        self._daily_cap = daily_cap
        self.capped = cap is not None or daily_cap is not None
        self.exhausted: NotRun | None = None
        self.on_order = 0.0  # The worst case of the batches that other runs have ordered today and not collected.
        self._limit = ""  # The cap that last had no room, in words.
        self._daily_cap_was_hit = False
        self._spent = 0.0
        self._held = 0.0
        self._units = 0  # Units that are admitted and not yet released.
        self._calls = 0  # Calls in flight.
        self._topping_up = 0  # Calls that wait for more than their unit holds.
        self._changed = asyncio.Event()
        # What the replies so far have shown, by the name of the model.
        self._longest: dict[str, int] = {}  # Tokens of output.
        self._hidden_input: dict[str, int] = {}  # Tokens that a gateway adds to the prompt.
        self._markup: dict[str, float] = {}  # The charge as a multiple of the model's price.
        self._dearest_free_call: dict[str, float] = {}  # What a gateway has charged for a model whose price is 0.

    def reply_limit(self, model: Model) -> int:
        """The most tokens to expect in a reply."""
        if model.max_tokens is not None:
            return model.max_tokens
        longest = self._longest.get(model.model)
        return FIRST_GUESS_TOKENS if longest is None else int(longest * _HEADROOM) + 1

    def worst(self, request: Request) -> float:
        """The most that the request can cost, or 0 where there is no cap to keep."""
        model = request.model
        if not self.capped or model.backend == "local":
            return 0.0
        size = request.size + _FRAME_TOKENS + self._hidden_input.get(model.model, 0)
        amount = prices.ceiling(model, size, self.reply_limit(model))
        if amount is None:
            raise EvalkitError(
                f"a budget cannot be kept, because the price of '{model.model}' is unknown. Give that model "
                "price: {input: ..., output: ...} in USD per million tokens (0 if it is free)."
            )
        if not amount:
            return self._dearest_free_call.get(model.model, 0.0) * _HEADROOM
        return amount * self._markup.get(model.model, 1.0)

    def observe(self, request: Request, reply: Reply) -> None:
        """Learn from a reply, so that later worst cases cover what this model really uses and charges."""
        if not self.capped:
            return
        name = request.model.model
        if reply.usage is not None:
            self._longest[name] = max(self._longest.get(name, 0), reply.usage.output)
            self._hidden_input[name] = max(self._hidden_input.get(name, 0), reply.usage.input - request.size)
        if not reply.cost_usd:
            return
        # A gateway's fee, or a dearer service tier than was asked for, raises the price.
        if reply.usage is None:
            listed = prices.ceiling(request.model, request.size, self.reply_limit(request.model))
        else:
            listed = prices.cost(request.model, reply.usage, reply.batch)
        if listed:
            self._markup[name] = max(self._markup.get(name, 1.0), reply.cost_usd / listed)
        else:
            self._dearest_free_call[name] = max(self._dearest_free_call.get(name, 0.0), reply.cost_usd)

    def _take(self, amount: float) -> bool:
        """Set `amount` aside, if both caps have room for it."""
        if amount <= 0:
            return True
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

    def _refuse(self, amount: float) -> NotRun:
        message = f"{self._limit} has no room for the next work, which could cost {dollars(amount)}"
        self.exhausted = self.exhausted or NotRun("budget_exhausted", message)
        return self.exhausted

    async def _wait_for_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    async def admit(self, worst_case: Callable[[], float]) -> Hold:
        """Wait until a unit's worst case fits. Raises NotRun when it never will."""
        while True:
            amount = worst_case()
            must_give_way = amount > 0 and self._topping_up  # Units that have started get the money first.
            if not must_give_way and self._take(amount):
                break
            if self._units:
                await self._wait_for_change()
            elif self._daily_cap_was_hit and self._cache.others_hold():
                await asyncio.sleep(0.2)  # They will give back what they do not use.
            else:
                raise self._refuse(amount)
        self._units += 1
        return Hold(amount)

    def release(self, hold: Hold) -> None:
        self._units -= 1
        self._held = self._held - hold.left if self._units else 0.0
        self._changed.set()
        if self._daily_cap is not None:
            self._cache.hold(self._held)

    async def begin_call(self, hold: Hold, amount: float) -> None:
        self._topping_up += 1
        try:
            while not self._take(amount - hold.left):
                if not self._calls:
                    raise self._refuse(amount)
                await self._wait_for_change()
        finally:
            self._topping_up -= 1
        hold.left = max(hold.left - amount, 0.0)
        self._calls += 1

    def end_call(self, hold: Hold, reserved: float, cost: float | None, already_in_daily_total: bool) -> None:
        """A call of unknown cost counts as its worst case. What it did not use goes back to its unit.

        `already_in_daily_total` says that an earlier command has already added it to the day's total.
        """
        paid = reserved if cost is None else cost
        unused = max(reserved - paid, 0.0)
        hold.left += unused
        self._held -= reserved - unused
        self._spent += paid
        self._calls -= 1
        self._changed.set()
        if paid and not already_in_daily_total:
            self._cache.pay(paid, self._held)

    def pay_earlier(self, hold: Hold, cost: float) -> None:
        """Count a reply that an earlier command fetched for this run. The daily total already includes it."""
        covered = min(cost, hold.left)
        hold.left -= covered
        self._held -= covered
        self._spent += cost
