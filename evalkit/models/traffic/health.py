"""A circuit breaker for one model: outages to wait out, and errors that no request can get past.

An error alone does not say whose fault it is: a server that is down and a request that crashes it both give HTTP 500.
The other requests tell. While they are answered, the fault is the request's. When they all fail, it is the model's.
"""

import asyncio
import random
import re
from collections import defaultdict
from dataclasses import dataclass
from time import monotonic

from evalkit.core.text import duration, notify
from evalkit.models.budget import Hold
from evalkit.models.model import Model
from evalkit.models.request import CallError
from evalkit.models.traffic.call import Call
from evalkit.models.traffic.pacing import Pacer

_FIRST_WAIT_S = 0.25
_LONGEST_WAIT_S = 30
_LONGEST_PROBE_WAIT_S = 5
_POLL_S = 0.05
_MOST_RESENDS = 3
_FAULTS_OF_AN_OUTAGE = 10  # Different requests that fail with no success between them.
_REFUSALS_TO_STOP = 5
_REFUSALS_TO_STOP_A_WORKING_MODEL = 30  # A model that has answered is more likely to dislike only some cases.
_WAIT_PER_RETRY_S = 20  # A model that has never answered may be set up wrongly, so it is waited for only briefly.
_BRIEF_WAIT_PER_RETRY_S = 5  # For what is more likely a wrong address, or a few requests that crash the server.
_VARYING_WORDS = re.compile(r"\S*\d\S*|'[^']*'|\"[^\"]*\"")  # Ids, counts and quotations.


@dataclass
class _Outage:
    began_at: float
    gives_up_at: float
    next_probe_at: float
    is_doubtful: bool  # Too few requests fail to be sure, so giving up fails those and does not stop the model.
    probes: int = 0


class Health:
    """Whether one model, with one set of parameters, is answering."""

    def __init__(self, name: str, pacer: Pacer, max_wait_s: float) -> None:
        self.pacer = pacer
        self.stopped: CallError | None = None  # Once set, every further call to the model fails with it.
        self.in_flight = 0
        self.has_cached_replies = False
        self._name = name
        self._max_wait_s = max_wait_s
        self._answered_at = 0.0  # When the latest call that succeeded was sent.
        self._failing: dict[str, Hold] = {}  # Requests first sent since then that met a fault, with their jobs.
        self._has_waited_in_doubt = False  # Since then.
        self._refused: dict[str, set[str]] = defaultdict(set)  # By wording: the requests that got it.
        self._outage: _Outage | None = None
        self._given_up: set[str] = set()  # Requests that used their retries, with no telling whose fault it was.
        self._given_up_at: dict[Hold, float] = {}  # By their jobs.

    def waiting_for(self) -> str | None:
        """For the progress line."""
        if (outage := self._outage) is None or self.stopped:
            return self.pacer.waiting_for()
        return f"waiting up to {duration(outage.gives_up_at - monotonic())} for {self._name} to come back"

    async def wait_turn(self) -> None:
        """During an outage, one call goes now and then to see whether it is over."""
        while (outage := self._outage) is not None and not self.stopped:
            if monotonic() >= outage.next_probe_at:
                outage.probes += 1
                pause = min(_backoff(outage.probes + 1), _LONGEST_PROBE_WAIT_S)
                outage.next_probe_at = monotonic() + pause
                return
            await asyncio.sleep(_POLL_S)

    def answered(self, sent_at: float) -> None:
        self._answered_at = max(self._answered_at, sent_at)
        self._refused.clear()
        if self._outage is None or sent_at >= self._outage.began_at:  # A slow reply from before it proves nothing.
            self._outage = None
            self._failing.clear()
            self._has_waited_in_doubt = False

    def is_back_for(self, hold: Hold) -> bool:
        """Whether this job gave up on a request in what may have been an outage, and the model has answered since."""
        return self._answered_at > self._given_up_at.get(hold, self._answered_at) and not self.stopped

    def stop(self, error: CallError, cure: str = "") -> CallError:
        self.stopped = self.stopped or CallError(error.kind, f"{error.message}. {cure}" if cure else error.message)
        return self.stopped

    async def recover(self, call: Call, model: Model, error: CallError, address_has_answered: bool) -> float:
        """The seconds until the call's next attempt. It raises if there should be none."""
        call.errors[error.action] += 1
        if error.action == "resend" and call.errors["resend"] <= _MOST_RESENDS:
            return 0
        is_live = model.backend == "live"
        if error.action == "stop" or (error.action == "confirm" and not is_live):
            raise self.stop(error)
        if error.action in ("fail", "resend"):
            raise error
        if not is_live:
            if error.action == "doubt" or call.errors[error.action] > model.retries:
                raise error
            return 0
        if error.wait > self.pacer.longest_pause_s:
            cure = f"The server asks for a wait of {duration(error.wait)}. Run again then, or raise run.max_wait_s"
            raise self.stop(error, cure)
        if error.action in ("doubt", "confirm"):
            raise await self._after_refusal(call, error)
        if error.action == "retry":
            return self._after_fault(call, error, model.retries, address_has_answered)
        if (waited := self.pacer.refused_for()) > self._max_wait_s:
            cure = f"Every call was refused for {duration(waited)}. Run again later, or raise run.max_wait_s"
            raise self.stop(error, cure)
        return 0

    def _after_fault(self, call: Call, error: CallError, retries: int, address_has_answered: bool) -> float:
        """After a server error, timeout or broken connection: the seconds until the next attempt, or it raises."""
        if self.stopped:
            raise error
        if (outage := self._outage) is not None:
            self._failing[call.key] = call.caller.hold
            if outage.is_doubtful and len(self._failing) >= _FAULTS_OF_AN_OUTAGE:
                self._begin_outage(self._patience(error, retries))
            elif monotonic() >= outage.gives_up_at and outage.is_doubtful:
                self._outage = None
                self._given_up.update(self._failing)
                self._given_up_at.update(dict.fromkeys(self._failing.values(), monotonic()))
                raise error
            elif monotonic() >= outage.gives_up_at:
                waited = duration(monotonic() - outage.began_at)
                raise self.stop(error, f"It was still down after {waited}. Run again later, or raise run.max_wait_s")
            call.faults = 0
            return error.wait
        if call.key in self._given_up:
            raise error
        if not call.faults and call.sent_at > self._answered_at:
            self._failing[call.key] = call.caller.hold
        call.faults += 1
        others_are_answered = self._answered_at > call.failed_at
        call.failed_at = monotonic()
        has_retries = call.faults <= retries
        brief = _BRIEF_WAIT_PER_RETRY_S * retries
        if error.kind == "unreachable" and not (address_has_answered or self.has_cached_replies):
            if not has_retries and (error.is_misaddressed or not retries):
                raise self.stop(error)
            if not has_retries:
                notify(f"Warning: {error.message}. It is tried for {duration(min(brief, self._max_wait_s))} more.")
                self._begin_outage(brief)
                return 0
        elif retries and (len(self._failing) >= _FAULTS_OF_AN_OUTAGE or self._is_said_to_be_down(call, error, retries)):
            self._begin_outage(self._patience(error, retries))
            return error.wait
        elif retries and not has_retries and self._may_be_down(call):
            self._has_waited_in_doubt = True
            self._begin_outage(brief, is_doubtful=True)
            return error.wait
        if has_retries:
            return error.wait or _backoff(call.faults)
        if retries and not others_are_answered:
            self._given_up.add(call.key)
            self._given_up_at[call.caller.hold] = call.failed_at
        raise error

    def _is_said_to_be_down(self, call: Call, error: CallError, retries: int) -> bool:
        return error.unavailable and call.faults > retries and call.key in self._failing

    def _may_be_down(self, call: Call) -> bool:
        """Whether the requests of several jobs fail, and nothing has been answered since they were sent."""
        return call.key in self._failing and len(set(self._failing.values())) > 1 and not self._has_waited_in_doubt

    def _patience(self, error: CallError, retries: int) -> float:
        return self._max_wait_s if self._answered_at or error.unavailable else _WAIT_PER_RETRY_S * retries

    def _begin_outage(self, patience_s: float, is_doubtful: bool = False) -> None:
        now = monotonic()
        self._outage = _Outage(now, now + min(patience_s, self._max_wait_s), now + _FIRST_WAIT_S, is_doubtful)

    async def _after_refusal(self, call: Call, error: CallError) -> CallError:
        """After a 4xx that may be the model's fault: the error to fail the request with. It may stop the model too."""
        wording = _VARYING_WORDS.sub("", str(error))
        in_a_row = self._refused[wording]  # An answer ends the row, and the next refusal begins a new one.
        in_a_row.add(call.key)
        count = len(in_a_row)
        has_answered = bool(self._answered_at or self.has_cached_replies)
        if error.action == "confirm":
            most = _REFUSALS_TO_STOP if has_answered else 1
        else:
            most = _REFUSALS_TO_STOP_A_WORKING_MODEL if has_answered else _REFUSALS_TO_STOP
        if count < most:
            return error
        while self.in_flight and self._refused.get(wording) is in_a_row:  # Refusals come back sooner than answers do.
            await asyncio.sleep(_POLL_S)
        if self._refused.get(wording) is not in_a_row:
            return error
        if error.action == "confirm":  # Its message has the cure.
            return self.stop(error)
        cure = "Check the model's name and settings, the key, and the account's credit"
        return self.stop(error, f"{count} different requests in a row got this, so no more were sent. {cure}")


def _backoff(faults: int) -> float:
    longest: float = min(_FIRST_WAIT_S * 2 ** min(faults - 1, 10), _LONGEST_WAIT_S)
    return longest * random.uniform(0.75, 1)
