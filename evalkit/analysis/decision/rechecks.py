"""The gate's rules about single cases: which to sample afresh, and what the fresh samples say."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from statistics import fmean
from typing import Any, Literal, NamedTuple

import pandas as pd

from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.rules import Gate, breaks_allowed, covered_scores, critical_ids, margin_of
from evalkit.analysis.judges import kind
from evalkit.analysis.slices import cases_in
from evalkit.core.case import Case
from evalkit.core.errors import Failure
from evalkit.core.frames import records
from evalkit.core.scale import Scale
from evalkit.core.text import fold
from evalkit.data.storage import error_kinds

SAMPLES = 5  # For each side. A case that fails half the time is then mistaken for a break once in 1,024 rechecks.
FIRST_LOOK = 2  # These samples come first, as they are enough to clear most false alarms.
# The `repeat` of a recheck tells how it was made: with the prompts as they are, or under neutral variations.
UNVARIED, VARIED = range(SAMPLES), range(SAMPLES, 2 * SAMPLES)
POOLED = range(2 * SAMPLES, 4 * SAMPLES)  # Under variations too, to be pooled over the cases of an instruction.
ROUNDING = 1e-9
RETIRED = "model_not_found"  # On the baseline, this kind of error is for good: its provider has dropped the model.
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


class _Sample(NamedTuple):
    score: float
    status: str
    error: str | None
    output: str | None


class RecheckSamples:
    """The rechecks table, by case, variant and scorer."""

    def __init__(self, rechecks: pd.DataFrame, baseline: str) -> None:
        self._baseline = baseline
        self._samples: dict[tuple[str, str, str, bool], list[_Sample]] = defaultdict(list)
        columns = ["case_id", "variant", "scorer", "repeat", *_Sample._fields]
        for case_id, variant, scorer, repeat, *fields in rechecks[rechecks["repeat"] < POOLED.start][columns].values:
            self._samples[case_id, variant, scorer, repeat in VARIED].append(_Sample(*fields))

    def varied(self, suspect: Suspect) -> bool:
        """Whether it was rechecked under variations. A critical case must pass with the very prompt that ships."""
        return suspect.rule == "break" and (suspect.case_id, suspect.variant, suspect.scorer, True) in self._samples

    def could_not_tell(self, suspect: Suspect) -> bool:
        """Whether the recheck of a break varied no prompt, and only got the same replies again.

        It then cannot tell a break from a borderline case. The case's `state` is not softened for that.
        """
        if suspect.rule != "break" or self.varied(suspect):
            return False
        sides = [self._side(suspect, baseline) for baseline in (True, False)]
        replies = [{str(sample.output) for sample in side if sample.status == "ok"} for side in sides]
        return all(len(distinct) == 1 for distinct in replies)

    def _side(self, suspect: Suspect, baseline: bool) -> list[_Sample]:
        if not self._samples:
            return []
        variant = self._baseline if baseline else suspect.variant
        return self._samples.get((suspect.case_id, variant, suspect.scorer, self.varied(suspect)), [])

    def scores(self, suspect: Suspect, baseline: bool = False) -> list[float]:
        return [sample.score for sample in self._side(suspect, baseline) if sample.status == "ok"]

    def errors(self, suspect: Suspect, baseline: bool = False) -> list[str]:
        """The kinds of one side's errors."""
        errors = [sample.error for sample in self._side(suspect, baseline)]
        return [Failure.from_stored(error).kind for error in errors if isinstance(error, str)]

    def _filled(self, suspect: Suspect, baseline: bool, fill: float) -> list[float]:
        due = SAMPLES - sum(sample.status in ("ok", "not_applicable") for sample in self._side(suspect, baseline))
        if baseline and RETIRED in self.errors(suspect, baseline) and not math.isnan(suspect.before):
            fill = suspect.before  # It will never answer again, so its cached answer stands for the fresh ones.
        return self.scores(suspect, baseline) + [fill] * due

    def state(self, suspect: Suspect, scale: Scale) -> State:
        """What the rechecks say of a suspect. It stays `open` while its missing samples could change the answer."""
        if suspect.accepted is not None:
            return "accepted"
        if not self._samples:  # A table of a million scores has many suspects, and no rechecks.
            return "open"

        def holds(variant_fill: float, baseline_fill: float) -> bool:
            after, before = self._filled(suspect, False, variant_fill), self._filled(suspect, True, baseline_fill)
            if suspect.rule == "critical":
                return bool(after) and fmean(after) < scale.pass_at - ROUNDING
            return bool(after) and is_break(before or [scale.high], after, scale)  # It applied to none of those.

        if holds(scale.high, scale.low):
            return "confirmed"
        return "open" if holds(scale.low, scale.high) else "cleared"


class GatedRun:
    """A run together with its gate's rules. The rules apply to the baseline only when it is the only variant."""

    def __init__(self, paired: Paired, rules: Sequence[Gate]) -> None:
        self.paired = paired
        self.rules = rules
        self.variants = paired.variants or [paired.baseline]
        self.parents = {name: scale.scorer for name, scale in paired.compared.items()}
        self.scorers = [name for name in paired.scales if self.rules_for(name)]
        self.metrics = [name for name in paired.metrics if self.rules_for(name)]

    def rules_for(self, scorer: str, threshold: bool = False) -> list[Gate]:
        return [rule for rule in self.rules if scorer in covered_scores(rule, self.parents, threshold)]

    def margin(self, scorer: str) -> float | None:
        return margin_of(self.rules, self.parents, scorer)

    def breaks_allowed(self, scorer: str) -> float:
        return breaks_allowed(self.rules, self.parents, scorer)

    def accepted(self, scorer: str) -> dict[str, str]:
        """By case id, the reason why the case may break. A slice stands for all its cases."""
        cases = self.paired.data["cases"]
        reasons: dict[str, str] = {}
        for rule in self.rules_for(scorer):
            for name, reason in rule.accept.items():
                is_slice = "=" in name and fold(name.partition("=")[0]) in map(fold, cases.columns)
                reasons |= dict.fromkeys([name, *(cases_in(cases, name) if is_slice else [])], reason)
        return reasons

    @cached_property
    def missing(self) -> pd.DataFrame:
        return missing_scores(self.paired)

    @cached_property
    def _cases(self) -> list[Case]:
        """The cases, if a rule needs their cells. Otherwise none, as a table of scores can have a million of them."""
        cases = self.paired.data["cases"]
        has_column = any(fold(str(name)) == "critical" for name in cases)
        if not (has_column or any(isinstance(rule.critical, dict) for rule in self.rules)):
            return []
        return [Case(row) for row in records(cases)]

    def critical(self, scorer: str, variant: str) -> pd.DataFrame:
        """The score rows of the critical cases that this scorer applies to."""
        rules = self.rules_for(scorer)
        # Few answers follow every sentence of a long prompt, so a critical case must do that only where a rule says so.
        if kind(self.paired.data, scorer) == "instructions" and len(self.scorers) > 1:
            rules = [rule for rule in rules if rule.scorer]
        ids = set().union(*(critical_ids(rule, self._cases) for rule in rules))
        scores = self.paired.data["scores"]
        if not ids:
            return scores.iloc[:0]
        scores = scores[scores["case_id"].isin(ids)]
        return scores[
            (scores["scorer"] == scorer) & (scores["variant"] == variant) & (scores["status"] != "not_applicable")
        ]

    def can_break(self, scorer: str) -> bool:
        """Whether the break rule applies. It does not on a pairwise score, where any loss is the largest fall."""
        return bool(self.paired.variants) and self.paired.scales[scorer].unit == "answer"

    def one_sided(self, scorer: str, side: str, other: str) -> "pd.Series[float]":
        """By case, the scores of `side` where a judge found that nothing applies to the answer of `other`."""
        scores, means = self.paired.data["scores"], self.paired.means[scorer]
        if kind(self.paired.data, scorer) not in ("judge", "instructions"):
            return means[side].iloc[:0]
        rows = scores[(scores["scorer"] == scorer) & (scores["variant"] == other)]
        does_not_apply = means.index.isin(rows["case_id"][rows["status"] == "not_applicable"]) & means[other].isna()
        return means[side][does_not_apply].dropna()

    def suspects(self, scorer: str, variant: str) -> Iterator[Suspect]:
        """The cases that need fresh samples: critical ones first, then possible breaks, the worst first."""
        scale, means = self.paired.scales[scorer], self.paired.means[scorer]

        def as_suspects(
            rule: Literal["break", "critical"], case_ids: list[str], accept: dict[str, str]
        ) -> Iterator[Suspect]:
            rows = means.loc[case_ids]  # One look-up for all, as a large run can have thousands.
            befores = rows[self.paired.baseline].tolist() if self.paired.variants else [math.nan] * len(rows)
            for case_id, before, after in zip(case_ids, befores, rows[variant].tolist(), strict=True):
                yield Suspect(rule, variant, scorer, case_id, float(before), float(after), accept.get(case_id))

        critical = self.critical(scorer, variant)
        if len(critical):
            worst = critical["score"].fillna(scale.low).groupby(critical["case_id"], sort=False).mean()
            yield from as_suspects("critical", worst.index[worst < scale.pass_at - ROUNDING].tolist(), {})
        if self.can_break(scorer):
            fell = self.paired.differences(scorer, variant).loc[lambda change: fell_far(change, scale)]
            worst_first = fell.sort_index().sort_values(kind="stable").index.tolist()
            hidden = [case_id for case_id in self._hidden_breaks(scorer, variant) if case_id not in fell.index]
            accepted = self.accepted(scorer)
            # Where a criterion applies on one side only, the other side did not break it.
            for case_id, after in sorted(self.one_sided(scorer, variant, self.paired.baseline).to_dict().items()):
                if fell_far(after - scale.high, scale) and case_id not in hidden:
                    yield Suspect("break", variant, scorer, str(case_id), scale.high, after, accepted.get(str(case_id)))
            yield from as_suspects("break", [*worst_first, *hidden], accepted)

    def _hidden_breaks(self, scorer: str, variant: str) -> list[str]:
        """The cases that would be breaks, if a score that failed were at its worst. Those of the variant come first.

        A case that fails alike on both sides is no suspect: the edit is not the cause.
        """
        scale, scores, baseline = self.paired.scales[scorer], self.paired.data["scores"], self.paired.baseline
        if self.missing.empty:
            return []
        failed = self.missing[(self.missing["scorer"] == scorer) & (self.missing["status"] == "error")]
        failed = failed[failed["variant"].isin([baseline, variant])]
        failed = failed.assign(kind=error_kinds(failed["error"]))
        failed = failed[~failed.duplicated(["case_id", "repeat", "kind"], keep=False)]
        rows = scores[(scores["scorer"] == scorer) & scores["case_id"].isin(failed["case_id"])]

        def means(side: str, fill: float) -> "pd.Series[float]":
            own = rows[rows["variant"] == side]
            return own["score"].mask(own.index.isin(failed.index), fill).groupby(own["case_id"]).mean()

        at_worst = means(variant, scale.low) - means(baseline, scale.high)
        on_variant = set(failed["case_id"][failed["variant"] == variant])
        return sorted(at_worst.index[fell_far(at_worst, scale)], key=lambda case_id: case_id not in on_variant)


def stopped_early(rows: pd.DataFrame) -> "pd.Series[bool]":
    return error_kinds(rows["error"]) == "stopped_early"


def missing(rows: pd.DataFrame) -> "pd.Series[bool]":
    """The rows of scores or outputs that failed or could not be afforded."""
    return rows["error"].notna() & ~stopped_early(rows)


def retired(paired: Paired) -> "pd.Series[bool]":
    """The rows of scores that the baseline lacks because its model is gone. No run will bring them."""
    scores = paired.data["scores"]
    return (error_kinds(scores["error"]) == RETIRED) & (scores["variant"] == paired.baseline) & bool(paired.variants)


def missing_scores(paired: Paired) -> pd.DataFrame:
    """The rows of scores that another run could fill in."""
    scores = paired.data["scores"]
    if scores["error"].isna().all():
        return scores.iloc[:0]
    return scores[missing(scores) & ~retired(paired)]
