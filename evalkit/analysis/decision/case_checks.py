"""The gate's rules about single cases: no confirmed break, and no critical case below the pass mark."""

import math
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from evalkit.analysis.decision.check import MOST_NAMED, Check, Status, agreed_status, count_errors
from evalkit.analysis.decision.gated import GatedRun
from evalkit.analysis.decision.rechecks import RETIRED, SAMPLES, Rechecked, fell_far
from evalkit.core.text import plural, shorten, some


def case_checks(gated: GatedRun, scorer: str, variant: str) -> Iterator[Check]:
    rechecked = [gated.fresh.of(suspect, gated.paired.scales[scorer]) for suspect in gated.suspects(scorer, variant)]
    critical = [case for case in rechecked if case.suspect.rule == "critical"]
    breaks = [case for case in rechecked if case.suspect.rule == "break"]
    # A case cannot be seen to break while the baseline has no score for it.
    breaks = [case for case in breaks if case.before.scores or not math.isnan(case.suspect.before)]
    gated.rechecked += [*critical, *breaks]
    if breaks or (gated.can_break(scorer) and len(gated.paired.differences(scorer, variant))):
        yield _breaks(gated, scorer, variant, _Suspects(gated, breaks, gated.breaks_allowed(scorer)))
    if len(gated.critical(scorer, variant)):
        yield _critical(gated, scorer, variant, _Suspects(gated, critical, allowed=0))


class _Suspects:
    """One rule's suspects, of which `allowed` may be confirmed. `cases` has the ids that count against the rule."""

    def __init__(self, gated: GatedRun, rechecked: list[Rechecked], allowed: float) -> None:
        self._gated, self.allowed = gated, allowed
        self._by_state = defaultdict(list)
        for case in rechecked:
            self._by_state[case.state].append(case)
        self.confirmed, self.unsettled = self._by_state["confirmed"], self._by_state["open"]
        self.low = [case for case in self.unsettled if self._scored_low(case)]
        self.unscored = [case for case in self.unsettled if not self._scored_low(case)]
        possible = (self.confirmed, self.confirmed + self.unsettled)
        self.status: Status = agreed_status("failed" if len(cases) > allowed else "passed" for cases in possible)
        self.cases = _ids(self.confirmed if self.status == "failed" else self.confirmed + self.unsettled)

    def _scored_low(self, case: Rechecked) -> bool:
        return case.suspect.scored_low(self._gated.paired.scales[case.suspect.scorer])

    @property
    def account(self) -> str:
        """The words that end the rule's message."""
        parts = "; ".join(self._findings())
        return f": {parts}." if parts else "."

    def _findings(self) -> Iterator[str]:
        if self.confirmed:
            yield f"{some([_with_scores(case) for case in self.confirmed], MOST_NAMED)}, over {SAMPLES} rechecks"
        if repeated := [case for case in self.confirmed if case.could_not_tell]:
            yield f"there is no prompt to vary, so {some(_ids(repeated))} may be borderline rather than broken"
        if self.low:
            yield f"{some(_ids(self.low), MOST_NAMED)} scored low ({self._why_unsettled()})"
        if self.unscored:
            first = self.unscored[0].suspect
            rows = self._gated.missing_scores(first.scorer, self._gated.paired.baseline, first.variant)
            errors = count_errors(rows["error"][rows["case_id"].isin(_ids(self.unscored))])
            cure = "fix the cause and run again" + (", or `accept` them" if first.rule == "break" else "")
            yield f"no score for {some(_ids(self.unscored), MOST_NAMED)} ({errors or 'not run'}): {cure}"
        if cleared := [case for case in self._by_state["cleared"] if not math.isnan(case.suspect.after)]:
            yield f"{plural(len(cleared), 'low score')} did not hold on fresh samples"
        if accepted := [case.suspect for case in self._by_state["accepted"]]:
            named = [f"{suspect.case_id} ({shorten(str(suspect.accepted), 100)})" for suspect in accepted]
            yield f"accepted {some(named, MOST_NAMED)}"

    def _why_unsettled(self) -> str:
        errors = [error for case in self.low for error in case.after.errors]
        errors += [error for case in self.low for error in case.before.errors if error != RETIRED]
        if errors:
            return f"rechecks are missing: {count_errors(errors)}; run again"
        if self.status == "failed":
            return "not rechecked: the gate had already failed"
        if self.status == "passed":
            return "not rechecked: the rule allows that many"
        if [rule.describe() for rule in self._gated.rules] == self._gated.paired.data.info.suite.gate:
            return "not rechecked, as this tried only some cases: try it on all of them"
        return "not rechecked: put these rules in the suite's gate, or set `gate: true`, and run it"


def _ids(cases: list[Rechecked]) -> tuple[str, ...]:
    return tuple(case.suspect.case_id for case in cases)


def _with_scores(case: Rechecked) -> str:
    before = f"{fmean(case.before.scores or [case.suspect.before]):.3g} to " if case.suspect.rule == "break" else ""
    return f"{case.suspect.case_id} ({before}{round(fmean(case.after.scores), 3):g})"


def _breaks(gated: GatedRun, scorer: str, variant: str, suspects: _Suspects) -> Check:
    status, cases, allowed = suspects.status, suspects.cases, suspects.allowed
    rose = gated.paired.differences(scorer, variant)
    fixed = sorted(rose.index[fell_far(-rose.to_numpy(), gated.paired.scales[scorer])].tolist())
    broke = f"{plural(len(cases), 'case')} on {scorer} ({some(cases, 3)})"
    but_fixed = f" and fixed {len(fixed):,} ({some(fixed, 3)})" if fixed else ""
    if status == "failed":
        message = (
            f"{variant} has a confirmed break on {scorer}{suspects.account} It fixed {plural(len(fixed), 'case')}. "
            f"The gate's `max_breaks` is {allowed:g}: raise it if the trade is worth it, or `accept` a case."
        )
        clause = f"it broke {broke}" + (f"{but_fixed}, and max_breaks is {allowed:g}" if fixed else "")
        return Check("break", variant, scorer, status, message, cases, clause=clause)
    if status == "passed" and cases:
        message = f"{variant} has no more breaks on {scorer} than `max_breaks` allows{suspects.account}"
        clause = (
            f"it {'may have broken' if suspects.unsettled else 'broke'} {broke}{but_fixed}, which max_breaks allows"
        )
        return Check("break", variant, scorer, status, message, clause=clause)
    if status == "passed":
        return Check(
            "break", variant, scorer, status, f"{variant} has no confirmed break on {scorer}{suspects.account}"
        )
    message = f"{variant} may have a break on {scorer}{suspects.account}"
    if suspects.unscored:
        clause = f"it has no {scorer} score on {plural(len(suspects.unscored), 'case')} that it may have broken"
        return Check("break", variant, scorer, status, message, cases, clause=clause)
    was_sampled = any(case.after.scores or case.after.errors for case in suspects.unsettled)
    cause = "but rechecks could not settle it" if was_sampled else "with no recheck"
    clause = f"{plural(len(cases), 'case')} broke on {scorer}, {cause}"
    return Check("break", variant, scorer, status, message, cases, not_rechecked=not was_sampled, clause=clause)


def _critical(gated: GatedRun, scorer: str, variant: str, suspects: _Suspects) -> Check:
    mark = f"{scorer}'s pass mark of {gated.paired.scales[scorer].pass_at:g}"
    finding, clause = {
        "failed": (f"misses {mark} on a", f"it fails {plural(len(suspects.cases), 'critical case')} on {scorer}"),
        "undecided": (f"may miss {mark} on a", f"a critical case may be below the pass mark on {scorer}"),
        "passed": (f"reaches {mark} on every", ""),
    }[suspects.status]
    message = f"{variant} {finding} critical case{suspects.account}"
    return Check("critical", variant, scorer, suspects.status, message, suspects.cases, clause=clause)
