"""Checks that a run is sound enough for any decision, whatever its rules are."""

import pandas as pd

from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.check import Check, count_errors
from evalkit.analysis.judges import judges
from evalkit.core.text import plural, some

FEWEST_CASES = 6  # With fewer, even a change in every case could be chance.
CUT_SHORT = ("waiting", "failed", "interrupted")  # No rule is applied to a run with such a status.
_FEWEST_FAILURES = 3
_FLAT_SHARE = 0.9
_FEWEST_FOR_FLAT = 20
_EMPTY_KINDS = ("empty", "truncated")


def unfinished_run(paired: Paired) -> Check | None:
    info = paired.data.info
    if info.status not in CUT_SHORT:
        return None
    return Check(
        "run", "", "", "undecided", f"The run is not finished ({info.status}): {str(info.message).rstrip('.')}."
    )


def _failed_answers(paired: Paired, variant: str) -> "pd.Series[str]":
    """For each answer that the variant gave, the kind of its failure, or null."""
    outputs = paired.data["outputs"]
    return outputs["failure"][(outputs["variant"] == variant) & outputs["error"].isna()]


def empty_setup(paired: Paired, variant: str) -> Check | None:
    """When most answers of both sides are empty, the set-up is at fault and not the edit."""
    sides = [_failed_answers(paired, name) for name in dict.fromkeys((paired.baseline, variant))]
    if not all(2 * side.isin(_EMPTY_KINDS).sum() > len(side) for side in sides):
        return None
    failures = pd.concat(sides)
    if (failures == "truncated").any():
        cure = "The token limit ran out before any text came, as when a model thinks first: raise max_tokens"
    else:
        cure = "Check the model's token limit and settings, or that the function or column gives text"
    count = f"{failures.isin(_EMPTY_KINDS).sum():,} of {plural(len(failures), 'answer')}"
    message = f"{count} are empty, the baseline's too, so the set-up is at fault. {cure}."
    return Check("empty_answers", variant, "", "undecided", message)


def lopsided_failures(paired: Paired, variant: str, other: str, scorers: list[str]) -> Check | None:
    """Flags cases that have no score on `variant` but have one on `other`. Many of those may hide breaks."""
    scores = paired.data["scores"]
    failed = scores[(scores["status"] == "error") & scores["scorer"].isin(scorers)]
    if failed.empty:
        return None

    def cases_without_score(name: str) -> set[str]:
        rows = failed[failed["variant"] == name]
        cases: set[str] = set()
        for scorer, ids in rows.groupby("scorer")["case_id"]:
            means = paired.means[str(scorer)][name]
            cases.update(ids[ids.map(means).isna()])
        return cases

    here, there = cases_without_score(variant), cases_without_score(other)
    only_here, only_there = sorted(here - there), there - here
    if len(only_here) < _FEWEST_FAILURES * (len(only_there) + 1):
        return None
    rows = failed[(failed["variant"] == variant) & failed["case_id"].isin(only_here)].drop_duplicates("case_id")
    message = (
        f"{variant} has no score on {plural(len(only_here), 'case')} where {other} has one "
        f"({count_errors(rows['error'])}): {some(only_here)}. Mend the cause, which is in those rows' `error`, "
        "and run again."
    )
    return Check("failures", variant, "", "undecided", message, tuple(only_here))


def too_few_cases(paired: Paired, variant: str) -> Check | None:
    """Under FEWEST_CASES no change can be proven. The rules still decide the exit code, unless there is one case."""
    if paired.variants:
        count = max(paired.independent_cases(scorer, variant) for scorer in paired.scales)
    else:
        count = max(int(means[variant].count()) for means in paired.means.values())
    if not 0 < count < FEWEST_CASES:
        return None
    size = plural(count, paired.independence.unit if paired.variants else "case")
    message = f"{size} cannot show whether {variant} is any good. Bring 30 or more."
    return Check("cases", variant, "", "undecided" if count == 1 else "passed", message)


def flat_judges(paired: Paired) -> list[str]:
    """Warnings about judges that give nearly every answer one score, and so cannot tell variants apart."""
    scores, warnings = paired.data["scores"], []
    for scorer in judges(paired.data):
        description = paired.data.info.suite.scorers.get(paired.scales[scorer].scorer, {})
        uses_a_model = bool(description.keys() & {"model", "strong"})
        if not uses_a_model or paired.scales[scorer].unit != "answer":
            continue
        counts = scores["score"][scores["scorer"] == scorer].value_counts()
        total = int(counts.sum())
        if total >= _FEWEST_FOR_FLAT and counts.iloc[0] >= _FLAT_SHARE * total:
            warnings.append(
                f"The judge of {scorer} gives nearly every answer the same score ({counts.index[0]:g}, on "
                f"{counts.iloc[0]:,} of {total:,}), so it may not notice a change. "
                "Sharpen its rubric or add harder cases."
            )
    return warnings
