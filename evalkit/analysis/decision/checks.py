"""The gate's rules about scores.

Each rule is tried with the missing scores at their worst and at their best. If the two disagree, it is undecided.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import pandas as pd

from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.check import Check, Rule, Status, agreed_status, count_errors
from evalkit.analysis.decision.rechecks import ROUNDING, SAMPLES, GatedRun, RecheckSamples, State, Suspect, missing
from evalkit.core.numbers import with_interval
from evalkit.core.text import plural, shorten, some

MOST_NAMED = 10


class Rechecked(NamedTuple):
    """A case that a rule suspected, with the fresh scores of the baseline (`before`) and the variant (`after`)."""

    suspect: Suspect
    state: State
    before: list[float]
    after: list[float]

    def describe(self) -> str:
        before = f"{fmean(self.before):.3g} to " if self.suspect.rule == "break" else ""
        return f"{self.suspect.case_id} ({before}{round(fmean(self.after), 3):g})"


class ScoreChecks:
    """Applies the rules about scores to one run. `rechecked` fills up with the cases that they suspected."""

    def __init__(self, gated: GatedRun) -> None:
        self.rechecked: list[Rechecked] = []
        self._gated = gated
        self._paired = gated.paired
        self._data = gated.paired.data
        self._baseline = gated.paired.baseline
        self._fresh = RecheckSamples(self._data["rechecks"], self._baseline)
        self._missing = self._data["scores"][missing(self._data["scores"])]

    def of(self, variant: str) -> Iterator[Check]:
        for scorer in (*self._gated.scorers, *self._gated.metrics):
            if self._paired.means[self._paired.score_behind(scorer)][variant].isna().all():
                errors = self.missing_scores(scorer, variant)["error"]
                if len(errors):
                    message = f"{variant} has no {scorer} score at all ({count_errors(errors)})."
                    yield Check("scored", variant, scorer, "undecided", message)
                continue
            rules = self._gated.rules_for(scorer, threshold=True)
            margins = [rule.margin for rule in rules if rule.margin is not None]
            floors = [rule.min_mean for rule in rules if rule.min_mean is not None]
            if self._paired.variants and self.at_worst.test(scorer, variant).n:
                yield self._comparison(scorer, variant, min(margins, default=None))
            if floors:
                yield self._min_mean(scorer, variant, max(floors))
            if scorer in self._gated.scorers:
                yield from self._single_cases(scorer, variant)

    def count_cleared(self, scorer: str, variant: str) -> int:
        """How many large falls did not hold on fresh samples. Call it after `of(variant)`."""
        cleared = [case.suspect for case in self.rechecked if case.state == "cleared"]
        return sum(each.rule == "break" and each.variant == variant and each.scorer == scorer for each in cleared)

    def missing_scores(self, scorer: str, *variants: str) -> pd.DataFrame:
        rows = self._missing
        return rows[(rows["scorer"] == self._paired.score_behind(scorer)) & rows["variant"].isin(variants)]

    @cached_property
    def at_worst(self) -> Paired:
        """The run with the variants' missing scores at the bottom of the scale, and the baseline's at the top."""
        return self._filled(favour_variants=False)

    @cached_property
    def at_best(self) -> Paired:
        return self._filled(favour_variants=True)

    def _filled(self, favour_variants: bool) -> Paired:
        if self._missing.empty:
            return self._paired
        scores, scales = self._data["scores"], self._paired.scales
        low = scores["scorer"].map({name: scale.low for name, scale in scales.items()})
        high = scores["scorer"].map({name: scale.high for name, scale in scales.items()})
        is_baseline = ~scores["variant"].isin(self._gated.variants)
        fill = high.mask(is_baseline, low) if favour_variants else low.mask(is_baseline, high)
        # On a pairwise score the baseline ties with itself, whatever went wrong.
        fixed_score = scores["scorer"].map({name: scale.baseline_score for name, scale in scales.items()})
        fill = fill.mask(is_baseline & fixed_score.notna(), fixed_score.astype(float))
        filled = scores.assign(score=scores["score"].mask(missing(scores), fill))
        data = replace(self._data, tables=self._data.tables | {"scores": filled})
        return Paired(data, self._baseline, self._paired.variants)

    def _comparison(self, scorer: str, variant: str, margin: float | None) -> Check:
        """Check that the variant is not significantly worse. With a margin, it must be proven to lie within it."""
        rule: Rule = "regression" if margin is None else "margin"
        missing_rows = self.missing_scores(scorer, self._baseline, variant)
        if margin is not None and missing_rows.empty and self._is_unchanged(variant):
            message = f"{variant} is the same prompt and model as {self._baseline}, so no worse on {scorer}."
            return Check(rule, variant, scorer, "passed", message)

        views = (self._paired, self.at_worst, self.at_best)
        statuses = [self._comparison_status(view, scorer, variant, margin) for view in views]
        status = agreed_status(statuses)
        test = self._paired.test(scorer, variant)
        size = "no case has both scores"
        if test.n:
            low, high = round(test.low, 8), round(test.high, 8)  # An end that is just past 0 is shown as 0.
            size = f"{with_interval(test.mean, low, high, '+.3g', named=True)}, {plural(test.n, 'case')}"
        subject = f"{self._baseline} on {scorer}: {size}"
        if status == "failed":
            message = f"{variant} is significantly worse than {subject}."
        elif status == "passed" and margin is None:
            message = f"{variant} is not significantly worse than {subject}."
        elif status == "passed":
            message = f"{variant} is no more than {margin:g} worse than {subject}."
        elif len(set(statuses)) > 1 or not test.n:
            message = f"{variant} against {subject}. {could_change(missing_rows)}"
        else:
            message = (
                f"{variant} is not proven to be within {margin:g} of {subject}. These cases can detect a change of "
                f"about {test.detectable:.3g}: add cases or widen the margin."
            )
        return Check(rule, variant, scorer, status, message)

    def _comparison_status(self, view: Paired, scorer: str, variant: str, margin: float | None) -> Status:
        test = view.test(scorer, variant)
        if self._paired.early_stop_interval(scorer, variant) is not None:
            # The early stop stored its interval, and it cannot be computed again. So it is shifted by the filled
            # scores.
            shift = test.mean - self._paired.test(scorer, variant).mean
            test = test._replace(low=test.low + shift, high=test.high + shift)
        if margin is not None and test.low > -margin:
            return "passed"
        if test.verdict == "worse":
            return "failed"
        return "passed" if margin is None and test.n else "undecided"

    def _is_unchanged(self, variant: str) -> bool:
        def settings(name: str) -> dict[str, object]:
            description = self._data.info.suite.variants[name]
            return {key: value for key, value in description.items() if not key.endswith("_file")}

        if settings(variant) != settings(self._baseline) or settings(variant)["kind"] != "prompt":
            return False
        return not self._paired.differences(self._paired.headline, variant).any()

    def _min_mean(self, scorer: str, variant: str, floor: float) -> Check:
        worst = self.at_worst.mean(scorer, variant)
        best = self.at_best.mean(scorer, variant)
        status = agreed_status("passed" if mean >= floor - ROUNDING else "failed" for mean in (worst, best))
        message = f"{variant} has a mean {scorer} of {self._paired.mean(scorer, variant):.4g}"
        if status == "undecided":
            message += f" where scored, and {worst:.3g} to {best:.3g} in all; min_mean is {floor:g}. "
            message += could_change(self.missing_scores(scorer, variant))
        else:
            message += f", {'below' if status == 'failed' else 'which meets'} min_mean {floor:g}."
        return Check("min_mean", variant, scorer, status, message)

    def _single_cases(self, scorer: str, variant: str) -> Iterator[Check]:
        scale, fresh = self._paired.scales[scorer], self._fresh
        rechecked = [
            Rechecked(suspect, fresh.state(suspect, scale), fresh.scores(suspect, baseline=True), fresh.scores(suspect))
            for suspect in self._gated.suspects(scorer, variant)
        ]
        self.rechecked += rechecked
        if self._gated.can_break(scorer) and len(self._paired.differences(scorer, variant)):
            yield self._breaks(scorer, variant, [case for case in rechecked if case.suspect.rule == "break"])
        critical_rows = self._gated.critical(scorer, variant)
        if len(critical_rows):
            suspects = [case for case in rechecked if case.suspect.rule == "critical"]
            yield self._critical(scorer, variant, suspects, critical_rows)

    def _breaks(self, scorer: str, variant: str, suspects: list[Rechecked]) -> Check:
        status, account, cases = self._settle(suspects)
        finding = {
            "failed": "has a confirmed break",
            "undecided": "may have a break",
            "passed": "has no confirmed break",
        }
        message = f"{variant} {finding[status]} on {scorer}{account}."
        was_sampled = any(case.after or self._fresh.errors(case.suspect) for case in suspects)
        return Check("break", variant, scorer, status, message, cases, status == "undecided" and not was_sampled)

    def _critical(self, scorer: str, variant: str, suspects: list[Rechecked], rows: pd.DataFrame) -> Check:
        status, account, cases = self._settle(suspects)
        pass_at = self._paired.scales[scorer].pass_at
        unscored = rows[missing(rows) & ~rows["case_id"].isin([case.suspect.case_id for case in suspects])]
        unscored = unscored[unscored["case_id"].map(self.at_worst.means[scorer][variant]) < pass_at - ROUNDING]
        if status != "failed" and len(unscored):
            status = "undecided"
            unscored_ids = list(unscored["case_id"].unique())
            cases += tuple(unscored_ids)
            account += f"; no score for {some(unscored_ids, MOST_NAMED)} ({count_errors(unscored['error'])})"
        finding = {"failed": "misses", "undecided": "may miss", "passed": "reaches"}[status]
        which = "every critical case" if status == "passed" else "a critical case"
        message = f"{variant} {finding} {scorer}'s pass mark of {pass_at:g} on {which}{account}."
        return Check("critical", variant, scorer, status, message, cases)

    def _settle(self, suspects: list[Rechecked]) -> tuple[Status, str, tuple[str, ...]]:
        """Sum up one rule's suspects.

        Returns the rule's status, the words that end its message, and the ids of the cases that decided the status.
        """

        def in_state(state: State) -> list[Rechecked]:
            return [case for case in suspects if case.state == state]

        confirmed, unsettled = in_state("confirmed"), in_state("open")
        parts = []
        if confirmed:
            parts.append(f"{some([case.describe() for case in confirmed], MOST_NAMED)}, over {SAMPLES} rechecks")
        if repeated := [case.suspect.case_id for case in confirmed if self._fresh.could_not_tell(case.suspect)]:
            parts.append(
                f"the rechecks of {some(repeated)} varied no prompt and got the same replies again, "
                "so they could not tell a break from a borderline case"
            )
        if unsettled:
            ids = [case.suspect.case_id for case in unsettled]
            parts.append(f"{some(ids, MOST_NAMED)} scored low ({self._why_unsettled(unsettled, bool(confirmed))})")
        if cleared := in_state("cleared"):
            parts.append(f"{plural(len(cleared), 'low score')} did not hold on fresh samples")
        if accepted := in_state("accepted"):
            named = [f"{case.suspect.case_id} ({shorten(str(case.suspect.accepted), 100)})" for case in accepted]
            parts.append(f"accepted {some(named, MOST_NAMED)}")
        status: Status = "undecided" if unsettled else "passed"
        if confirmed:
            status = "failed"
        account = f": {'; '.join(parts)}" if parts else ""
        return status, account, tuple(case.suspect.case_id for case in confirmed or unsettled)

    def _why_unsettled(self, unsettled: list[Rechecked], already_failed: bool) -> str:
        errors = [error for case in unsettled for error in self._fresh.errors(case.suspect)]
        if errors:
            return f"rechecks are missing: {count_errors(errors)}; run again"
        if already_failed:
            return "not rechecked: the gate had already failed"
        if [rule.describe() for rule in self._gated.rules] == self._data.info.suite.gate:
            return "not rechecked, as this tried only some cases: try it on all of them"
        return "not rechecked: put these rules in the suite's gate, or set `gate: true`, and run it"


def could_change(missing_rows: pd.DataFrame) -> str:
    count = plural(len(missing_rows), "missing score")
    return f"{count} ({count_errors(missing_rows['error'])}) could change the decision; run again."
