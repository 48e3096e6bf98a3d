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
    """The cases that the baseline fails, and the checks that it passes in each of them all the same."""

    def __init__(self, gated: GatedRun, scorer: str) -> None:
        self._scorer = scorer
        paired = gated.paired.on_all_cases
        rows = paired.score_rows(scorer, paired.baseline).dropna(subset="score")
        rows = rows[rows["case_id"].isin(rows["case_id"][rows["score"] == 0])]
        self.kept: dict[str, set[CheckName]] = {}
        for case_id, detail in tuples(rows, "case_id", "detail"):
            passed = _passed(detail)
            self.kept[case_id] = self.kept.get(case_id, passed) & passed

    def scored(self, table: pd.DataFrame) -> pd.DataFrame:
        """Scores or rechecks in which these cases are held to those checks alone. Every other case scores 1."""
        rows = table[(table["scorer"] == self._scorer) & (table["status"] == "ok")]
        passes = [
            case_id not in self.kept or self.kept[case_id] <= _passed(detail)
            for case_id, detail in tuples(rows, "case_id", "detail")
        ]
        return pd.concat([table.drop(rows.index), rows.assign(score=list(map(float, passes)))]).sort_index()


def failing_cases(gated: GatedRun) -> Iterator[tuple[str, FailingCases]]:
    """By gated `checks` scorer, if any such case has a check to lose."""
    for scorer in gated.scorers if gated.paired.variants else []:
        if kind(gated.paired.data, scorer) == "checks" and any((failing := FailingCases(gated, scorer)).kept.values()):
            yield scorer, failing


def lost_checks(gated: GatedRun, variant: str) -> Iterator[Check]:
    """What would be a break but for the check that already fails leaves the gate undecided."""
    for scorer, failing in failing_cases(gated):
        view = gated.rescored(failing.scored)
        breaks = [check for check in case_checks(view, scorer, variant) if check.rule == "break" and check.cases]
        cases = tuple(sorted(case_id for check in breaks if check.status != "passed" for case_id in check.cases))
        fewer = _proven_to_pass_fewer(gated, scorer, variant)
        if cases := fewer or cases:
            clause = f"it loses further checks in {plural(len(cases), 'case')} that {gated.paired.baseline} fails too"
            cure = "Read those answers, and `accept` them if they are right."
            message = f"{variant} looks no worse on {scorer}, but {clause}: {some(cases)}. {cure}"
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
