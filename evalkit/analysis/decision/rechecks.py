"""What fresh samples say of a case that the gate suspects."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal, NamedTuple

import pandas as pd

from evalkit.core.errors import Failure
from evalkit.core.frames import records
from evalkit.core.scale import Scale

SAMPLES = 5  # For each side. A case that fails half the time is then mistaken for a break once in 1,024 rechecks.
FIRST_LOOK = 2  # These samples come first, as they are enough to clear most false alarms.
# The `repeat` of a recheck tells how it was made: with the prompts as they are, or under neutral variations.
UNVARIED, VARIED = range(SAMPLES), range(SAMPLES, 2 * SAMPLES)
POOLED = range(2 * SAMPLES, 4 * SAMPLES)  # Under variations too, to be pooled over the cases of an instruction.
ROUNDING = 1e-9
RETIRED = "model_not_found"  # On the baseline, this kind of error is for good: its provider has dropped the model.
CRASHED = "function_error"  # The user's own code raised.
State = Literal["confirmed", "cleared", "open", "accepted"]


def fell_far(differences: Any, scale: Scale) -> Any:
    """For each change in score, whether it is a fall of half the scale. Such a case *broke*, unless it is cleared."""
    return differences <= ROUNDING - scale.span / 2


def is_break(before: Sequence[float], after: Sequence[float], scale: Scale) -> bool:
    """Whether fresh samples show a break: the mean falls by half the scale, and the two sides do not overlap."""
    return max(after) < min(before) and fell_far(fmean(after) - fmean(before), scale)


class Suspect(NamedTuple):
    """A case that fell by half the scale, or may have (a `break`), or a `critical` one below the pass mark."""

    rule: Literal["break", "critical"]
    variant: str
    scorer: str
    case_id: str
    before: float  # Either score is NaN if it is missing.
    after: float
    accepted: str | None = None

    def scored_low(self, scale: Scale) -> bool:
        """Whether the run's own scores make it a suspect. If not, it is one only because a score is missing."""
        if self.rule == "critical":
            return self.after < scale.pass_at - ROUNDING
        return bool(fell_far(self.after - self.before, scale))


@dataclass
class Samples:
    """One variant's fresh samples of one case."""

    scores: list[float] = field(default_factory=list)
    replies: set[str | None] = field(default_factory=set)
    errors: list[str] = field(default_factory=list)  # Their kinds.
    due: int = SAMPLES  # How many have not come, or have failed.


class Rechecked(NamedTuple):
    suspect: Suspect
    state: State
    before: Samples  # The baseline's.
    after: Samples
    was_varied: bool

    @property
    def could_not_tell(self) -> bool:
        """Whether the recheck of a break varied no prompt, and only got the same replies again.

        It then cannot tell a break from a borderline case. The case's `state` is not softened for that.
        """
        repeats_itself = len(self.before.replies) == len(self.after.replies) == 1
        return self.suspect.rule == "break" and not self.was_varied and repeats_itself


def cleared_breaks(rechecked: list[Rechecked], scorer: str, variant: str) -> list[str]:
    """The ids of the cases whose large fall did not hold on fresh samples."""
    cleared = [case.suspect for case in rechecked if case.state == "cleared"]
    return [each.case_id for each in cleared if (each.rule, each.variant, each.scorer) == ("break", variant, scorer)]


_NO_SAMPLES = Samples()


class RecheckSamples:
    """The rechecks table, by case, variant and scorer."""

    def __init__(self, rechecks: pd.DataFrame, baseline: str) -> None:
        self._baseline = baseline
        self._samples: dict[tuple[str, str, str, bool], Samples] = defaultdict(Samples)
        for row in records(rechecks[rechecks["repeat"] < POOLED.start]):
            samples = self._samples[row["case_id"], row["variant"], row["scorer"], row["repeat"] in VARIED]
            samples.due -= row["status"] in ("ok", "not_applicable")
            if row["status"] == "ok":
                samples.scores.append(row["score"])
                samples.replies.add(row["output"])
            if row["error"]:
                samples.errors.append(Failure.from_stored(row["error"]).kind)

    def varied(self, suspect: Suspect) -> bool:
        """Whether it was rechecked under variations. A critical case must pass with the very prompt that ships."""
        return suspect.rule == "break" and (suspect.case_id, suspect.variant, suspect.scorer, True) in self._samples

    def of(self, suspect: Suspect, scale: Scale) -> Rechecked:
        varied = self.varied(suspect)
        before = self._samples.get((suspect.case_id, self._baseline, suspect.scorer, varied), _NO_SAMPLES)
        after = self._samples.get((suspect.case_id, suspect.variant, suspect.scorer, varied), _NO_SAMPLES)
        return Rechecked(suspect, _state(suspect, before, after, scale), before, after, varied)

    def state(self, suspect: Suspect, scale: Scale) -> State:
        return self.of(suspect, scale).state


def _state(suspect: Suspect, before: Samples, after: Samples, scale: Scale) -> State:
    """A suspect stays `open` while its missing samples could change the answer."""
    if suspect.accepted is not None:
        return "accepted"
    if before is _NO_SAMPLES and after is _NO_SAMPLES:  # A table of a million scores has many of these.
        return "open"

    def holds(variant_fill: float, baseline_fill: float) -> bool:
        if RETIRED in before.errors and not math.isnan(suspect.before):
            baseline_fill = suspect.before  # It will never answer again, so its cached answer stands for fresh ones.
        old, new = before.scores + [baseline_fill] * before.due, after.scores + [variant_fill] * after.due
        if suspect.rule == "critical":
            return bool(new) and fmean(new) < scale.pass_at - ROUNDING
        return bool(new) and is_break(old or [scale.high], new, scale)  # It applied to none of the baseline's.

    if holds(scale.high, scale.low):
        return "confirmed"
    return "open" if holds(scale.low, scale.high) else "cleared"
