"""The harm that a grounded scorer's numbers hide: answers that pass it only because it had nothing to hold them to."""

from collections.abc import Iterator

import pandas as pd

from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.check import Check
from evalkit.analysis.decision.gated import GatedRun
from evalkit.analysis.decision.score_checks import score_checks
from evalkit.analysis.hallucinations import grounded, is_of_kind
from evalkit.core.text import plural, some

_CURE = "Read those answers, and `accept` them if they are right."


class SilentCases:
    """The cases in which one side gave a sound answer, and one was silent or only called a tool."""

    def __init__(self, gated: GatedRun, scorer: str, variant: str) -> None:
        self._gated, self._scorer = gated, scorer
        rows = pd.concat([gated.paired.score_rows(scorer, side) for side in (gated.paired.baseline, variant)])
        is_silent = is_of_kind(rows, "silent") | (rows["status"] == "not_applicable")
        self.ids = set(rows["case_id"][is_silent]) & set(rows["case_id"][is_of_kind(rows, "sound")])
        self.ids -= gated.accepted(scorer).keys()

    def scored(self, table: pd.DataFrame) -> pd.DataFrame:
        """Scores or rechecks in which only a sound answer to these cases scores 1. Every other case scores 1 too."""
        rows = table[(table["scorer"] == self._scorer) & table["status"].isin(["ok", "not_applicable"])]
        passes = is_of_kind(rows, "sound") | ~rows["case_id"].isin(self.ids)
        return pd.concat([table.drop(rows.index), rows.assign(score=passes.astype(float), status="ok")]).sort_index()

    def gated(self) -> GatedRun:
        """The run `scored` so that a sound answer that falls silent is a break like any other."""
        data = self._gated.paired.on_all_cases.data
        scores = self.scored(data["scores"]).dropna(subset="score")  # Missing scores have rules of their own.
        return self._gated.with_scores(scores, self.scored(data["rechecks"]))


def silent_cases(gated: GatedRun, variant: str) -> Iterator[tuple[str, SilentCases]]:
    """By gated grounded scorer, if it has any."""
    for scorer in grounded(gated.paired.data) if gated.paired.variants else []:
        if scorer in gated.scorers and (silent := SilentCases(gated, scorer, variant)).ids:
            yield scorer, silent


def silenced_answers(gated: GatedRun, variant: str) -> Iterator[Check]:
    """What would fail the gate if silence scored 0 leaves it undecided, as a refusal may be right."""
    for scorer, silent in silent_cases(gated, variant):
        view = silent.gated()
        has_gain = gated.paired.on_all_cases.test(scorer, variant).verdict == "better"
        objections = [
            check for check in score_checks(view, variant) if check.scorer == scorer and _objects(check, has_gain)
        ]
        if not objections:
            continue
        fell = view.paired.differences(scorer, variant).loc[lambda change: change < 0].index
        named = {case_id for check in objections for case_id in check.cases or fell}
        cases = tuple(sorted(named.intersection(fell) or named))  # A slice also names its cases that did not fall.
        clause = f"it declines, or gives no claim to check, where {gated.paired.baseline} gave sound answers"
        message = f"{variant} passes {scorer} on {plural(len(cases), 'case')}, but {clause}: {some(cases)}. {_CURE}"
        not_rechecked = all(check.not_rechecked for check in objections)
        yield Check("silence", variant, scorer, "undecided", message, cases, not_rechecked, clause)


def _objects(check: Check, has_gain: bool) -> bool:
    """A gain has already counted silence as a loss, so it answers for the mean. It excuses no case or slice."""
    if check.rule in ("regression", "margin"):
        return check.status == "failed" and not has_gain
    return check.rule in ("slice", "break", "critical") and check.status != "passed"


def lost_sources(gated: GatedRun, variant: str) -> Iterator[Check]:
    """With no source, a verifier goes by what it knows. That is another, easier test than the baseline's."""
    paired = gated.paired
    for scorer in grounded(paired.data) if paired.variants else []:
        before, after = _both_sides(paired, scorer, variant)
        lost = after["from_memory"] * before["sourced"] - before["from_memory"] * after["sourced"]
        lost = lost.drop(list(gated.accepted(scorer)), errors="ignore")
        if not (lost > 0).any():
            continue
        distinct = paired.independence.count_once(lost.to_frame("share"))["share"]
        is_proven = paired.independence.test(-distinct, 1, paired.comparisons(scorer)).verdict == "worse"
        if is_proven or lost.index[lost == 1].isin(gated.critical(scorer, variant)["case_id"]).any():
            cases = tuple(sorted(lost.index[lost > 0]))
            clause = f"its claims were checked against no source, where those of {paired.baseline} had one"
            message = f"In {plural(len(cases), 'case')} of {variant}, {clause}: {some(cases)}. {_CURE}"
            is_advisory = scorer not in gated.scorers
            yield Check("silence", variant, scorer, "undecided", message, cases, clause=clause, advisory=is_advisory)


def _both_sides(paired: Paired, scorer: str, variant: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    before, after = paired.answer_kinds(scorer, paired.baseline), paired.answer_kinds(scorer, variant)
    return before.align(after, join="inner", axis=0)


def both_rates(paired: Paired, scorer: str, variant: str) -> str:
    """How often each side invents, and how often it is silent, on the cases that both have. Empty if neither is."""
    was, now = (side.mean() for side in _both_sides(paired, scorer, variant))
    if not (was["silent"] > 0 or now["silent"] > 0):
        return ""
    return (
        f"{now['invented']:.0%} of the answers of {variant} have a failed claim and {now['silent']:.0%} decline or "
        f"assert nothing, against {was['invented']:.0%} and {was['silent']:.0%} of those of {paired.baseline}."
    )
