"""What blame found, as the run stores it: a table and a summary."""

import math

from evalkit.core.numbers import with_interval
from evalkit.core.text import plural, shorten, to_json
from evalkit.data import storage
from evalkit.data.storage import RunData
from evalkit.data.storage.records import BlameRecord
from evalkit.workflows.blame.hunks import Edit, Piece
from evalkit.workflows.blame.measure import Measure
from evalkit.workflows.blame.search import Finding, Recovery

COLUMNS = ["added", "removed", "recovery", "ci_low", "ci_high", "blamed"]


def record(
    data: RunData, edit: Edit, finding: Finding, variant: str, measure: Measure, held_out: int, cause: str = ""
) -> None:
    """Add the blame table and its summary to the run. `held_out` counts the cases that the search kept off."""
    unknown = Recovery(math.nan, math.nan, math.nan)

    def rank(hunk: int) -> tuple[bool, bool, float]:
        mean = finding.recoveries.get(hunk, unknown).mean
        return hunk not in finding.blamed, hunk not in finding.harmful_alone, math.inf if math.isnan(mean) else -mean

    rows = []
    for hunk in sorted(range(len(edit.hunks)), key=rank):
        piece = edit.hunks[hunk]
        detail = to_json({"field": piece.field, "line": piece.line})
        cells = (piece.added, piece.removed, *finding.recoveries.get(hunk, unknown), hunk in finding.blamed)
        row = {"variant": variant, "scorer": measure.scorer, "hunk": hunk, "detail": detail}
        rows.append(row | dict(zip(COLUMNS, cells, strict=True)))
    data.tables["blame"] = storage.table("blame", rows)
    reverted = finding.to_revert
    fixed_prompt = edit.without(reverted)
    texts = [edit.hunks[hunk].field for hunk in reverted if edit.hunks[hunk].field in ("system", "user")]
    data.info.blame = BlameRecord(
        variant=variant,
        scorer=measure.scorer,
        outcome=finding.outcome,
        summary=_summary(edit, finding, variant, str(measure), held_out, cause) + _unsearched(data, variant),
        cases=finding.cases,
        prompt={key: text for key in texts if (text := getattr(fixed_prompt, key))},
    )


def _unsearched(data: RunData, variant: str) -> str:
    """An edit can also do harm by making answers fail, which leaves no score to recover."""
    outputs = data["outputs"]
    kinds = outputs["error"][outputs["variant"] == variant].dropna().pipe(storage.error_kinds)
    asked_for = kinds[~kinds.isin(("stopped_early", "budget_exhausted"))]
    counts = ", ".join(f"{count} {kind}" for kind, count in asked_for.value_counts().items())
    return f" Some answers of {variant} failed ({counts}), and blame cannot search those cases." if counts else ""


def hunk_name(piece: Piece) -> str:
    is_in_a_description = piece.field.startswith("tools.") and piece.line > 0
    return _change(piece) + (f" in {piece.field}" if is_in_a_description else "")


def _change(piece: Piece) -> str:
    if piece.added and piece.added == piece.removed:
        return f"the move of “{shorten(piece.added, 200)}”"
    if piece.added and piece.removed:  # The harm may lie in either half.
        return f"“{shorten(piece.added, 200)}” (which replaced “{shorten(piece.removed, 200)}”)"
    if piece.added:
        return f"“{shorten(piece.added, 200)}”"
    return f"the removal of “{shorten(piece.removed, 200)}”" if piece.removed else "a change of white space"


def _summary(edit: Edit, finding: Finding, variant: str, scorer: str, held_out: int, cause: str) -> str:
    if finding.outcome == "unfinished":
        return f"Blame did not finish, so nothing is blamed: {cause.rstrip('.')}."
    if finding.outcome == "unchanged":
        return f"There is nothing to blame: {variant} has the same prompt and model as the baseline."
    if finding.outcome == "no_regression" and held_out:
        return (
            f"No case outside the holdout scores lower on {scorer} with {variant}, "
            f"and blame does not search the {plural(held_out, 'held-out case')}."
        )
    if finding.outcome == "no_regression":
        return f"There is nothing to blame: no case scores lower on {scorer} with {variant}."
    if finding.outcome == "whole":
        change = f"{variant} is one change, so there is nothing to search: {hunk_name(edit.hunks[0])}."
        if not finding.blamed:
            return f"{change} The drops in {scorer} may be chance, so it is not blamed."
        cases = plural(len(finding.cases), "case")
        drop = f"It drops {scorer} by {finding.drop:.3g} on the {cases} that fell most."
        return f"{change} {drop} Its recovery is the mean over all the cases."
    if finding.outcome == "noise":
        return f"No single hunk explains it, and none is blamed: the drops in {scorer} did not hold on fresh samples."
    drop = (
        f"{variant} drops {scorer} by {finding.drop:.3g} on the {plural(len(finding.cases), 'regressed case')} examined"
    )
    if finding.outcome == "spread":
        alone = " and ".join(hunk_name(edit.hunks[hunk]) for hunk in finding.harmful_alone)
        hint = f" Each of these does the damage when added to the baseline alone: {alone}." if alone else ""
        return f"No single hunk explains it: {drop}, and reverting any one hunk does not bring that back.{hint}"
    gains = "; ".join(
        f"reverting {hunk_name(edit.hunks[hunk])} recovers {with_interval(*finding.recoveries[hunk], named=True)}"
        for hunk in finding.blamed
    )
    opening = {
        "one": "One hunk did the damage.",
        "partly": "One hunk did part of the damage; no single hunk explains all of it.",
        "several": "No single hunk explains it: several each do part of the damage.",
        "together": "No single hunk explains it: these do harm only together, so reverting one of them is enough.",
    }[finding.outcome]
    return f"{opening} {drop}; {gains}."
