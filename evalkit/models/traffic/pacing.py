"""Keeps all the calls to one model inside its rate limits.

Where responses report the limits, each is tracked as a bucket that refills evenly, and a call waits until it fits.
With or without such reports, a refusal pauses every call, and they then start again a few at a time.
"""

import asyncio
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

from evalkit.core.text import duration
from evalkit.models.request import CallError, Reply, Request
from evalkit.models.traffic.rate_limits import Reading, read_limit

_UNITS = ("requests", "tokens")
_BYTES_PER_TOKEN = 3  # Fewer than English has, as it is better to guess too many tokens than too few.
_FIRST_PAUSE_S = 0.25
_SHORT_PAUSE_S = 1  # Taken even when the user allows no wait.
_LONGEST_PAUSE_S = 30
_LONGEST_GUESS_S = 60  # After this long a call goes anyway, and the server's answer says more than our count.
_ACCEPTED_AFTER_S = 0.5  # Refusals come quickly, so a call that is still out after this long was let in.


@dataclass(eq=False)
class Ticket:
    """One call that the pacer has let go. Calls that leave close together reach the server in any order."""

    sent_at: float
    calls: int  # The running totals, up to and including this call.
    tokens: float  # Of the prompts and the likely replies, without the hidden ones.
    unused: float  # What max_tokens allows beyond those replies. Only some providers count it.
    close_before: int = 0  # The calls that it may have overtaken.
    close_after: int = 0  # The calls that may have overtaken it.


class _Bucket:
    """How much of one limit is free, counting the calls that the last report cannot have seen."""

    def __init__(self, reading: Reading, read_at: float, taken_since: float) -> None:
        self.limit = reading.limit
        self.read_at = read_at
        self.full_at = read_at + reading.reset_s
        used = reading.limit - reading.remaining
        self._per_second = used / reading.reset_s if used else reading.limit / 60
        self._free = reading.remaining - taken_since
        self._counted_at = min(monotonic(), read_at + _ACCEPTED_AFTER_S)  # The latest that the server counted it.

    def free_at(self, now: float) -> float:
        return min(self._free + (now - self._counted_at) * self._per_second, self.limit)

    def wait_for(self, amount: float, now: float) -> float:
        return (min(amount, self.limit) - self.free_at(now)) / self._per_second

    def take(self, amount: float, now: float) -> None:
        self.set_free(self.free_at(now) - min(amount, self.limit), now)

    def set_free(self, free: float, now: float) -> None:
        self._free = free
        self._counted_at = now


class Pacer:
    def __init__(self, name: str, max_wait_s: float) -> None:
        self.longest_pause_s = max(max_wait_s, _SHORT_PAUSE_S)
        self._name = name
        self._buckets: dict[str, _Bucket] = {}
        self._calls = 0
        self._tokens = 0.0
        self._unused = 0.0
        self._hidden_tokens = 0.0  # The most that a prompt has counted beyond what its bytes suggest.
        self._counts_max_tokens = True  # As OpenAI does. Other providers count only what a reply really holds.
        self._longest_reply = 0
        self._queue = asyncio.Lock()
        self._changed = asyncio.Event()
        self._in_flight: set[Ticket] = set()
        self._window = math.inf  # How many calls may be in flight.
        self._last_sent_at = 0.0
        self._pause_s = _FIRST_PAUSE_S
        self._paused_at = 0.0
        self._paused_until = 0.0
        self._refused_since: float | None = None
        self._next_at = 0.0
        self._cause = ""

    def waiting_for(self) -> str | None:
        """For the progress line."""
        left = self._next_at - monotonic()
        return f"waiting {duration(left)} for {self._cause}" if left > 0 and self._queue.locked() else None

    def refused_for(self) -> float:
        """The seconds since the first of the refusals that no success has followed."""
        return 0.0 if self._refused_since is None else monotonic() - self._refused_since

    async def admit(self, request: Request, check_running: Callable[[], None]) -> Ticket:
        """Wait for the request's turn. Pass the ticket to `finish` however the call ends."""
        async with self._queue:
            check_running()
            while (wait := self._wait(request)) > 0:
                self._next_at = monotonic() + wait
                self._changed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(wait, 1)):
                        await self._changed.wait()
                check_running()
            now = self._last_sent_at = self._next_at = monotonic()
            for unit, bucket in self._buckets.items():
                bucket.take(self._amount(request, unit), now)
            self._calls += 1
            self._tokens += request.size / _BYTES_PER_TOKEN + self._longest_reply
            self._unused += request.max_tokens - self._longest_reply if request.max_tokens else 0
            ticket = Ticket(now, self._calls, self._tokens, self._unused)
            for other in self._in_flight:
                if now - other.sent_at < _ACCEPTED_AFTER_S:
                    other.close_after += 1
                    ticket.close_before += 1
            self._in_flight.add(ticket)
            return ticket

    def _amount(self, request: Request, unit: str) -> float:
        if unit == "requests":
            return 1
        reply_limit = request.max_tokens if self._counts_max_tokens else None
        return request.size / _BYTES_PER_TOKEN + self._hidden_tokens + (reply_limit or self._longest_reply)

    def _taken_since(self, ticket: Ticket, unit: str) -> float:
        calls = self._calls - ticket.calls
        if unit == "requests":
            return calls
        unused = self._unused - ticket.unused if self._counts_max_tokens else 0
        return self._tokens - ticket.tokens + calls * self._hidden_tokens + unused

    def _wait(self, request: Request) -> float:
        now = monotonic()
        wait = self._paused_until - now
        if len(self._in_flight) + 1 > self._window:
            wait = max(wait, self._last_sent_at + _ACCEPTED_AFTER_S - now)
        if wait > 0:
            self._cause = f"{self._name}'s rate limit"
        for unit, bucket in self._buckets.items():
            until_it_fits = bucket.wait_for(self._amount(request, unit), now)
            until_it_fits = min(until_it_fits, self._last_sent_at + _LONGEST_GUESS_S - now)
            if until_it_fits > max(wait, 0):
                wait = until_it_fits
                self._cause = f"{self._name}'s limit of {bucket.limit:,.0f} {unit}"
        return wait

    def finish(self, ticket: Ticket, request: Request, outcome: Reply | CallError | None) -> None:
        """Learn from how a call ended. None is a call that was cancelled."""
        if isinstance(outcome, Reply) and (usage := outcome.usage):
            self._longest_reply = max(self._longest_reply, usage.output)
            self._hidden_tokens = max(self._hidden_tokens, usage.input - request.size / _BYTES_PER_TOKEN)
        if outcome is not None:
            self._read_limits(ticket, request, outcome.headers, accepted=isinstance(outcome, Reply))
        if isinstance(outcome, Reply):
            self._window += 0.5
            self._pause_s = max(self._pause_s / 2, _FIRST_PAUSE_S)
            self._refused_since = None
        elif outcome is not None and outcome.action == "slow_down":
            self._slow_down(ticket, request, outcome.wait)
        self._in_flight.remove(ticket)
        self._changed.set()

    def _read_limits(self, ticket: Ticket, request: Request, headers: Mapping[str, str], accepted: bool) -> None:
        for unit in _UNITS:
            if (reading := read_limit(headers, unit)) is None:
                continue
            used = reading.limit - reading.remaining
            if unit == "tokens" and accepted and used < (request.max_tokens or 0) / 2:
                self._counts_max_tokens = False
            known = self._buckets.get(unit)
            if known is None or ticket.sent_at > known.read_at - _ACCEPTED_AFTER_S:
                self._buckets[unit] = self._corrected(ticket, request, unit, reading)

    def _corrected(self, ticket: Ticket, request: Request, unit: str, reading: Reading) -> _Bucket:
        """Our own count, moved into the range that the reading allows for any order of the calls close to it."""
        now = monotonic()
        if known := self._buckets.get(unit):
            counted = known.free_at(now)
        else:
            counted = reading.limit - self._taken_since(Ticket(sent_at=0, calls=0, tokens=0, unused=0), unit)
        bucket = _Bucket(reading, ticket.sent_at, self._taken_since(ticket, unit))
        one_call = self._amount(request, unit)
        least = bucket.free_at(now) - ticket.close_before * one_call
        most = bucket.free_at(now) + ticket.close_after * one_call
        bucket.set_free(min(max(counted, least), most), now)
        return bucket

    def _slow_down(self, ticket: Ticket, request: Request, asked_wait: float) -> None:
        now = monotonic()
        self._refused_since = self._refused_since or now
        self._window = max(min(self._window, len(self._in_flight)) / 2, 1)
        tokens = self._buckets.get("tokens")
        if tokens and tokens.wait_for(request.max_tokens or 0, now) > 0:
            self._counts_max_tokens = True  # That would explain the refusal.
        pause = asked_wait
        if not asked_wait and ticket.sent_at >= self._paused_at:  # The calls of one burst make one pause.
            until_full = max((bucket.full_at - now for bucket in self._buckets.values()), default=0)
            pause = min(self._pause_s, until_full) if until_full > _FIRST_PAUSE_S else self._pause_s
            self._pause_s = min(self._pause_s * 2, _LONGEST_PAUSE_S)
        if 0 < pause <= self.longest_pause_s:  # A longer one stops the model.
            self._paused_at = now
            self._paused_until = max(self._paused_until, now + pause)
