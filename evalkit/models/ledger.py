"""A row for every call."""

import logging
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from evalkit.core.errors import Failure
from evalkit.core.text import dollars, plural
from evalkit.models import prices
from evalkit.models.budget import Hold
from evalkit.models.forecast import role
from evalkit.models.request import CallError, Reply, Request

logger = logging.getLogger(__name__)
# Only the calls of a "run" are part of the cost of an answer. A "superseded" call was made for a job that was redone.
Purpose = Literal[
    "run", "recheck", "blame", "coverage", "draft", "patterns", "propose", "rubric", "judge", "superseded"
]
_LOG_LINE = "%s for case %s, variant %s: model %s, attempt %d, %s"
Row = dict[str, Any]  # Of the calls table.


class Spend(NamedTuple):
    """What has been billed so far."""

    known_usd: float
    unpriced_calls: int
    saved_usd: float = 0.0  # By the providers' prompt caches.

    @property
    def total(self) -> float | None:
        """None if a price is unknown."""
        return None if self.unpriced_calls else self.known_usd

    def __str__(self) -> str:
        unpriced = f" + {plural(self.unpriced_calls, 'unpriced call')}" if self.unpriced_calls else ""
        return dollars(self.known_usd) + unpriced


@dataclass(frozen=True, kw_only=True)
class Caller:
    """On whose behalf a call is made."""

    hold: Hold  # Its job.
    case_id: str
    variant: str
    repeat: int
    stage: str = "generate"
    scorer: str | None = None
    round: int = 0
    purpose: Purpose = "run"


class Ledger:
    """The rows of the calls table, with running totals."""

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self.billed = 0.0
        self.unpriced = 0
        self.saved = 0.0
        self.lengths: dict[str, Counter[str]] = defaultdict(Counter)  # By role, for later estimates.
        self.paid_rows: dict[str, Row] = {}  # By the cache key of the reply.
        self._rows_of_job: dict[Hold, list[Row]] = defaultdict(list)

    def supersede(self, hold: Hold) -> None:
        """Keep a job's calls so far out of the cost of its answers, as it will be done again."""
        for row in self._rows_of_job.pop(hold, []):
            row["purpose"] = "superseded"

    def reinstate(self, caller: Caller, key: str) -> bool:
        """If a job that is done again uses a reply that it paid for the first time, that call counts after all."""
        row = self.paid_rows.get(key)
        if row is None or row["purpose"] != "superseded":
            return False
        if (row["case_id"], row["variant"]) != (caller.case_id, caller.variant):
            return False
        row["purpose"] = caller.purpose
        self._rows_of_job[caller.hold].append(row)
        return True

    def add(
        self, caller: Caller, model: str, reply: Reply, from_cache: bool, attempt: int, error: Failure | None
    ) -> Row:
        usage = reply.usage
        billed = 0.0 if from_cache else reply.cost_usd
        self.billed += billed or 0
        self.unpriced += billed is None
        # An error's message may quote a prompt or a reply, so only its kind is logged.
        outcome = error.kind if error else "from the cache" if from_cache else "answered"
        row = {
            "case_id": caller.case_id,
            "variant": caller.variant,
            "repeat": caller.repeat,
            "stage": caller.stage,
            "scorer": caller.scorer,
            "round": caller.round,
            "attempt": attempt,
            "model": model,
            "input_tokens": usage and usage.input,
            "cached_tokens": usage and usage.cached,
            "output_tokens": usage and usage.output,
            "latency_s": reply.latency_s,
            "from_cache": from_cache,
            "error": error and str(error),
            "cost_usd": reply.cost_usd,
            "billed_usd": billed,
            "purpose": caller.purpose,
            "reply_model": reply.model,
        }
        logger.debug(_LOG_LINE, caller.stage, caller.case_id, caller.variant, model, attempt, outcome)
        self.rows.append(row)
        self._rows_of_job[caller.hold].append(row)
        return row

    def record(
        self, caller: Caller, request: Request, reply: Reply, from_cache: bool, attempt: int, error: Failure | None
    ) -> Row:
        """As `add`, for a sound reply of a model, whose length and saving count too."""
        model = request.model.model
        if reply.usage is not None and not from_cache:
            self.saved += prices.saving(request.model, reply.usage, reply.batch, reply.service_tier)
        if reply.usage is not None and caller.purpose == "run":
            totals = self.lengths[role(caller.stage, caller.scorer, caller.round, model, caller.variant)]
            totals["calls"] += 1
            totals["again"] += request.again
            totals["size"] += request.size
            totals["characters"] += len(reply.text)
            totals["input"] += reply.usage.input
            totals["cached"] += reply.usage.cached
            totals["output"] += reply.usage.output
        return self.add(caller, model, reply, from_cache, attempt, error)

    def record_error(self, caller: Caller, request: Request, error: CallError, attempt: int) -> None:
        nothing = Reply("", cost_usd=None if error.maybe_billed else 0.0)
        self.add(caller, request.model.model, nothing, False, attempt, error)
