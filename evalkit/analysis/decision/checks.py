"""The gate's rules about scores.

Each rule is tried with the missing scores at their worst and at their best. If the two disagree, it is undecided.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import pandas as pd

from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.check import MOST_NAMED, Check, Rule, Status, agreed_status, count_errors
from evalkit.analysis.decision.rechecks import (
    RETIRED,
    ROUNDING,
    SAMPLES,
    GatedRun,
    RecheckSamples,
    State,
    Suspect,
    fell_far,
)
from evalkit.analysis.decision.slice_checks import slice_checks
from evalkit.core.numbers import with_interval
from evalkit.core.text import plural, shorten, some


class Rechecked(NamedTuple):
    """A case that a rule suspected, with the fresh scores of the baseline (`before`) and the variant (`after`)."""

    suspect: Suspect
    state: State
    before: list[float]
    after: list[float]

    def describe(self) -> str:
        before = f"{fmean(self.before or [self.suspect.before]):.3g} to " if self.suspect.rule == "break" else ""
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
        self._missing = gated.missing

    def of(self, variant: str) -> Iterator[Check]:
        for scorer in (*self._gated.scorers, *self._gated.metrics):
            if self._paired.means[self._paired.score_behind(scorer)][variant].isna().all():
                errors = self.missing_scores(scorer, variant)["error"]
                if len(errors):
                    message = f"{variant} has no {scorer} score at all ({count_errors(errors)})."
                    yield Check(
                        "scored", variant, scorer, "undecided", message, clause=f"it has no {scorer} score at all"
                    )
                continue
            rules = self._gated.rules_for(scorer, threshold=True)
            floors = [rule.min_mean for rule in rules if rule.min_mean is not None]
            if self._paired.variants and self.at_worst.test(scorer, variant).n:
                yield self._comparison(scorer, variant, self._gated.margin(scorer))
            if floors:
                yield self._min_mean(scorer, variant, max(floors))
            if scorer in self._gated.scorers:
                yield from self._single_cases(scorer, variant)
        yield from slice_checks(self._gated, variant)

    def cleared(self, scorer: str, variant: str) -> list[str]:
        """The cases whose large fall did not hold on fresh samples. Call it after `of(variant)`."""
        cleared = [case.suspect for case in self.rechecked if case.state == "cleared"]
        return [
            each.case_id for each in cleared if (each.rule, each.variant, each.scorer) == ("break", variant, scorer)
        ]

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
        filled = scores.assign(score=scores["score"].mask(scores.index.isin(self._missing.index), fill))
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
        clause = ""  # A proven loss is told with the other changes.
        if status == "failed":
            message = f"{variant} is significantly worse than {subject}."
        elif status == "passed" and margin is None:
            message = f"{variant} is not significantly worse than {subject}."
        elif status == "passed":
            message = f"{variant} is at most {margin:g} worse than {subject}."
        elif len(set(statuses)) > 1 or not test.n:
            message = f"{variant} against {subject}. {could_change(missing_rows)}"
            clause = f"missing {scorer} scores could change the decision"
        else:
            message = f"{variant} is not proven to be within {margin:g} of {subject}. Add cases or widen the margin."
            clause = f"it is not proven to be within the margin on {scorer}"
        return Check(rule, variant, scorer, status, message, clause=clause)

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
        clauses = {
            "failed": f"its mean {scorer} is below the gate's min_mean",
            "undecided": f"missing {scorer} scores could change the decision",
        }
        return Check("min_mean", variant, scorer, status, message, clause=clauses.get(status, ""))

    def _single_cases(self, scorer: str, variant: str) -> Iterator[Check]:
        scale, fresh = self._paired.scales[scorer], self._fresh
        rechecked = [
            Rechecked(suspect, fresh.state(suspect, scale), fresh.scores(suspect, baseline=True), fresh.scores(suspect))
            for suspect in self._gated.suspects(scorer, variant)
        ]
        # A case cannot be seen to break while the baseline has no score for it.
        rechecked = [
            case
            for case in rechecked
            if case.suspect.rule == "critical" or case.before or not math.isnan(case.suspect.before)
        ]
        self.rechecked += rechecked
        breaks = [case for case in rechecked if case.suspect.rule == "break"]
        if breaks or (self._gated.can_break(scorer) and len(self._paired.differences(scorer, variant))):
            yield self._breaks(scorer, variant, breaks)
        if len(self._gated.critical(scorer, variant)):
            yield self._critical(scorer, variant, [case for case in rechecked if case.suspect.rule == "critical"])

    def _breaks(self, scorer: str, variant: str, suspects: list[Rechecked]) -> Check:
        allowed = self._gated.breaks_allowed(scorer)
        status, account, cases = self._settle(suspects, allowed)
        rose = self._paired.differences(scorer, variant)
        fixed = sorted(rose.index[fell_far(-rose, self._paired.scales[scorer])])
        broke = f"{plural(len(cases), 'case')} on {scorer} ({some(cases, 3)})"
        but_fixed = f" and fixed {len(fixed):,} ({some(fixed, 3)})" if fixed else ""
        if status == "failed":
            message = (
                f"{variant} has a confirmed break on {scorer}{account}. It fixed {plural(len(fixed), 'case')}. "
                f"The gate's `max_breaks` is {allowed:g}: raise it if the trade is worth it, or `accept` a case."
            )
            clause = f"it broke {broke}" + (f"{but_fixed}, and max_breaks is {allowed:g}" if fixed else "")
            return Check("break", variant, scorer, status, message, cases, clause=clause)
        if status == "passed" and cases:
            message = f"{variant} has no more breaks on {scorer} than `max_breaks` allows{account}."
            are_confirmed = sum(case.state == "confirmed" for case in suspects) == len(cases)
            clause = f"it {'broke' if are_confirmed else 'may have broken'} {broke}{but_fixed}, which max_breaks allows"
            return Check("break", variant, scorer, status, message, clause=clause)
        if status == "passed":
            return Check("break", variant, scorer, status, f"{variant} has no confirmed break on {scorer}{account}.")
        message = f"{variant} may have a break on {scorer}{account}."
        unsettled = [case for case in suspects if case.state == "open"]
        if unscored := [case for case in unsettled if not self._scored_low(case.suspect)]:
            clause = f"it has no {scorer} score on {plural(len(unscored), 'case')} that it may have broken"
            return Check("break", variant, scorer, status, message, cases, clause=clause)
        was_sampled = any(case.after or self._fresh.errors(case.suspect) for case in unsettled)
        cause = "but rechecks could not settle it" if was_sampled else "with no recheck"
        clause = f"{plural(len(cases), 'case')} broke on {scorer}, {cause}"
        return Check("break", variant, scorer, status, message, cases, not_rechecked=not was_sampled, clause=clause)

    def _scored_low(self, suspect: Suspect) -> bool:
        """Whether the run's own scores make it a suspect. If not, it is one only because a score is missing."""
        scale = self._paired.scales[suspect.scorer]
        if suspect.rule == "critical":
            return suspect.after < scale.pass_at - ROUNDING
        return bool(fell_far(suspect.after - suspect.before, scale))

    def _critical(self, scorer: str, variant: str, suspects: list[Rechecked]) -> Check:
        status, account, cases = self._settle(suspects)
        pass_at = self._paired.scales[scorer].pass_at
        finding = {"failed": "misses", "undecided": "may miss", "passed": "reaches"}[status]
        which = "every critical case" if status == "passed" else "a critical case"
        message = f"{variant} {finding} {scorer}'s pass mark of {pass_at:g} on {which}{account}."
        clauses = {
            "failed": f"it fails {plural(len(cases), 'critical case')} on {scorer}",
            "undecided": f"a critical case may be below the pass mark on {scorer}",
        }
        return Check("critical", variant, scorer, status, message, cases, clause=clauses.get(status, ""))

    def _settle(self, suspects: list[Rechecked], allowed: float = 0) -> tuple[Status, str, tuple[str, ...]]:
        """Sum up one rule's suspects, of which `allowed` may be confirmed.

        Returns the rule's status, the words that end its message, and the ids of the cases that count against it.
        """

        def in_state(state: State) -> list[Rechecked]:
            return [case for case in suspects if case.state == state]

        confirmed, unsettled = in_state("confirmed"), in_state("open")
        status = agreed_status(
            "failed" if count > allowed else "passed" for count in (len(confirmed), len(confirmed) + len(unsettled))
        )
        parts = []
        if confirmed:
            parts.append(f"{some([case.describe() for case in confirmed], MOST_NAMED)}, over {SAMPLES} rechecks")
        if repeated := [case.suspect.case_id for case in confirmed if self._fresh.could_not_tell(case.suspect)]:
            parts.append(f"there is no prompt to vary, so {some(repeated)} may be borderline rather than broken")
        if low := [case for case in unsettled if self._scored_low(case.suspect)]:
            ids = some([case.suspect.case_id for case in low], MOST_NAMED)
            parts.append(f"{ids} scored low ({self._why_unsettled(low, status)})")
        if unscored := [case.suspect for case in unsettled if not self._scored_low(case.suspect)]:
            unscored_ids = [suspect.case_id for suspect in unscored]
            rows = self.missing_scores(unscored[0].scorer, self._baseline, unscored[0].variant)
            errors = count_errors(rows["error"][rows["case_id"].isin(unscored_ids)])
            cure = "fix the cause and run again" + (", or `accept` them" if unscored[0].rule == "break" else "")
            parts.append(f"no score for {some(unscored_ids, MOST_NAMED)} ({errors or 'not run'}): {cure}")
        if cleared := [case for case in in_state("cleared") if not math.isnan(case.suspect.after)]:
            parts.append(f"{plural(len(cleared), 'low score')} did not hold on fresh samples")
        if accepted := in_state("accepted"):
            named = [f"{case.suspect.case_id} ({shorten(str(case.suspect.accepted), 100)})" for case in accepted]
            parts.append(f"accepted {some(named, MOST_NAMED)}")
        account = f": {'; '.join(parts)}" if parts else ""
        counted = confirmed if status == "failed" else confirmed + unsettled
        return status, account, tuple(case.suspect.case_id for case in counted)

    def _why_unsettled(self, unsettled: list[Rechecked], status: Status) -> str:
        errors = [error for case in unsettled for error in self._fresh.errors(case.suspect)]
        errors += [error for case in unsettled for error in self._fresh.errors(case.suspect, True) if error != RETIRED]
        if errors:
            return f"rechecks are missing: {count_errors(errors)}; run again"
        if status != "undecided":
            return f"not rechecked: the gate had already {status}"
        if [rule.describe() for rule in self._gated.rules] == self._data.info.suite.gate:
            return "not rechecked, as this tried only some cases: try it on all of them"
        return "not rechecked: put these rules in the suite's gate, or set `gate: true`, and run it"


def could_change(missing_rows: pd.DataFrame) -> str:
    count = plural(len(missing_rows), "missing score")
    return f"{count} ({count_errors(missing_rows['error'])}) could change the decision; run again."
