"""The cap that all runs on one cache share for a day. Each run notes there what it holds, and what it has in flight."""

import time

from evalkit.core.text import dollars, notify
from evalkit.models.account import Account
from evalkit.models.budget import Budget, Hold
from evalkit.models.cache import Cache, today
from evalkit.models.other_runs import OtherRuns

# With a run, the names of its notes.
_IN_FLIGHT = "in-flight:"  # The most that its calls in flight can cost.
_TOPPING_UP = "topping-up:"  # It is there while one of its calls waits for money.
# In these, ?1 is the day and ?2 a run.
_COMMITTED = "SELECT TOTAL(spent) + TOTAL(held * (run != ?2)) FROM spend WHERE day = ?1"
_HOLD = "INSERT INTO spend SELECT ?1, ?2, 0, ?3, ?4 WHERE {} ON CONFLICT (day, run) DO UPDATE SET held = ?3"
_OTHER_HOLDERS = "SELECT run FROM spend WHERE day = ?1 AND run != ?2 AND held > 0"
_CLOSE = "UPDATE spend SET spent = spent + ?3, held = 0 WHERE day = ?1 AND run = ?2 AND held > 0"


class DailyBudget(Budget):
    def __init__(self, cache: Cache, account: Account, cap: float | None, others: OtherRuns, daily_cap: float) -> None:
        super().__init__(cache, account, cap)
        self.worst.cap = min(self._cap, daily_cap)
        self._others = others
        self._daily_cap = daily_cap
        self._on_order = 0.0
        self._in_flight = 0.0
        self._was_hit = False  # Whether this is the cap that last had no room.

    def prepare(self, on_order: float) -> None:
        self._on_order = on_order
        self._holders()  # This gives back what killed runs held.

    def release(self, hold: Hold) -> None:
        super().release(hold)
        self._queue_held()
        self._cache.flush()

    def _queue_held(self) -> None:
        self._cache.queue(_HOLD.format("TRUE"), today(), self._cache.run, self._held, time.time())

    def _claim(self, held: float) -> bool:
        self._was_hit = False
        if not super()._claim(held):
            return False
        self._others.join()
        # One statement looks and writes, so two runs cannot take the same money.
        if_it_fits = _HOLD.format(f"({_COMMITTED}) + ?3 <= ?5")
        room = self._daily_cap - self._on_order
        self._was_hit = not self._cache.change(if_it_fits, today(), self._cache.run, held, time.time(), room)
        return not self._was_hit

    def _free(self) -> float:
        committed: float = self._cache.execute(_COMMITTED, today(), self._cache.run)[0][0]
        return min(super()._free(), self._daily_cap - self._on_order - committed - self._held)

    def _limit(self) -> str:
        if not self._was_hit:
            return super()._limit()
        less = f", less {dollars(self._on_order)} for pending batches," if self._on_order else ""
        return f"the daily budget of {dollars(self._daily_cap)}{less}"

    def _others_hold_money(self) -> bool:
        return self._was_hit and bool(self._holders())

    def _others_are_calling(self) -> bool:
        return self._was_hit and any(self._cache.note(_IN_FLIGHT + run) for run in self._holders())

    def _a_call_is_waiting(self) -> bool:
        return super()._a_call_is_waiting() or any(self._cache.note(_TOPPING_UP + run) for run in self._holders())

    def _count_topping_up(self, calls: int) -> None:
        super()._count_topping_up(calls)
        self._cache.set_note(_TOPPING_UP + self._cache.run, self._topping_up or None)

    def _count_in_flight(self, calls: int, usd: float) -> None:
        super()._count_in_flight(calls, usd)
        self._in_flight = self._in_flight + usd if self._calls else 0.0
        if calls < 0:
            self._queue_held()
        self._cache.set_note(_IN_FLIGHT + self._cache.run, self._in_flight or None)

    def _holders(self) -> list[str]:
        """The living runs that hold some of today's budget. What a dead one held is given back."""
        living = []
        for (run,) in self._cache.execute(_OTHER_HOLDERS, today(), self._cache.run):
            if self._others.is_alive(run):
                living.append(run)
                continue
            in_flight = self._cache.note(_IN_FLIGHT + run) or 0.0
            if self._cache.change(_CLOSE, today(), run, in_flight) and in_flight:
                cost = dollars(in_flight)
                notify(f"Note: a run was killed during calls that may have cost {cost}. Today's spend counts that.")
            self._cache.set_note(_IN_FLIGHT + run, None)
        return living
