"""The harm that a `checks` scorer's numbers hide: a case that already scores 0 can lose the checks that it passed."""

import json
from collections import Counter
from collections.abc import Iterator

import pandas as pd

from evalkit.analysis.decision.case_checks import case_checks
from evalkit.analysis.decision.check import Check
from evalkit.analysis.decision.gated import GatedRun
from evalkit.analysis.judges import kind
from evalkit.core.frames import tuples
from evalkit.core.text import plural, some

CheckName = tuple[str, int]  # Such as ("contains", 2), for the case's second check of that type.


def _passed(detail: object) -> set[CheckName]:
    """The checks that an answer passed. An empty answer has no detail, and passed none."""
    seen: Counter[str] = Counter()
    passed = set()
    for result in json.loads(detail).get("checks", []) if isinstance(detail, str) else []:
        seen[result["type"]] += 1
        if result["passed"]:
            passed.add((result["type"], seen[result["type"]]))
    return passed


class FailingCases:
    """`to_keep` has the cases that the baseline fails, each with the checks that it does pass there."""

    def __init__(self, gated: GatedRun, scorer: str) -> None:
        self._gated, self._scorer = gated, scorer
        paired = gated.paired.on_all_cases
        rows = paired.score_rows(scorer, paired.baseline).dropna(subset="score")
        rows = rows[rows["case_id"].isin(rows["case_id"][rows["score"] == 0])]
        in_every_repeat: dict[str, set[CheckName]] = {}
        for case_id, detail in tuples(rows, "case_id", "detail"):
            passed = _passed(detail)
            in_every_repeat[case_id] = in_every_repeat.get(case_id, passed) & passed
        self.to_keep = {case_id: checks for case_id, checks in in_every_repeat.items() if checks}

    def scored(self, table: pd.DataFrame) -> pd.DataFrame:
        """Scores or rechecks in which these cases are held to those checks alone."""
        rows = table[(table["scorer"] == self._scorer) & (table["status"] == "ok")]
        rows = rows[rows["case_id"].isin(self.to_keep)]
        scores = [float(self.to_keep[case] <= _passed(detail)) for case, detail in tuples(rows, "case_id", "detail")]
        return pd.concat([table.drop(rows.index), rows.assign(score=scores)]).sort_index()

    def gated(self) -> GatedRun:
        """The run `scored` so that a lost check is a break like any other."""
        data = self._gated.paired.on_all_cases.data
        return self._gated.with_scores(self.scored(data["scores"]), self.scored(data["rechecks"]))


def failing_cases(gated: GatedRun) -> Iterator[tuple[str, FailingCases]]:
    """For each gated `checks` scorer, its failing cases, if any has a check to lose."""
    for scorer in gated.scorers if gated.paired.variants else []:
        if kind(gated.paired.data, scorer) == "checks" and (failing := FailingCases(gated, scorer)).to_keep:
            yield scorer, failing


def lost_checks(gated: GatedRun, variant: str) -> Iterator[Check]:
    """The gate is undecided if the variant fails a check that the baseline passed, in a case that both fail."""
    for scorer, failing in failing_cases(gated):
        checks = case_checks(failing.gated(), scorer, variant)
        breaks = [check for check in checks if check.rule == "break" and check.status != "passed"]
        broken = {case_id for check in breaks for case_id in check.cases if case_id in failing.to_keep}
        fewer = _proven_to_pass_fewer(gated, scorer, variant)
        cases = tuple(sorted(broken.union(fewer)))
        if not cases:
            continue
        verb = "loses" if fewer or any(check.status == "failed" for check in breaks) else "may lose"
        clause = f"it {verb} further checks in {plural(len(cases), 'case')} that {gated.paired.baseline} fails too"
        cure = "Read those answers, and `accept` them if they are right."
        message = f"The {scorer} score of {variant} does not show that {clause}: {some(cases)}. {cure}"
        not_rechecked = not fewer and all(check.not_rechecked for check in breaks)
        yield Check("checks", variant, scorer, "undecided", message, cases, not_rechecked, clause)


def _proven_to_pass_fewer(gated: GatedRun, scorer: str, variant: str) -> tuple[str, ...]:
    """Of the cases that both sides fail, those where the variant passes fewer checks. Empty if that may be chance."""
    paired = gated.paired.on_all_cases

    def counts(side: str) -> "pd.Series[float]":
        rows = paired.score_rows(scorer, side).loc[lambda rows: rows["score"] == 0]
        passed = pd.Series([len(_passed(detail)) for detail in rows["detail"]], rows.index, float)
        return passed.groupby(rows["case_id"]).mean()

    change = (counts(variant) - counts(paired.baseline)).dropna().clip(-1, 1)
    change = change.drop(list(gated.accepted(scorer)), errors="ignore")
    if not (change < 0).any():
        return ()
    distinct = paired.independence.count_once(change.to_frame("change"))["change"]
    is_proven = paired.independence.test(distinct, 1, paired.comparisons(scorer)).verdict == "worse"
    return tuple(sorted(change.index[change < 0])) if is_proven else ()
