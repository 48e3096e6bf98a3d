"""What each `correct` variant fixed and spoiled, and every rewrite as a diff."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from evalkit.analysis import correction_outcomes, spend
from evalkit.analysis.compare import Paired
from evalkit.core.frames import records, tuples
from evalkit.core.text import plural
from evalkit.data.storage import RunData
from evalkit.report.diff import text_diff
from evalkit.report.sections.parts import Section, filled

_MOST_ANSWERS = 300  # For each variant.
_Labels = dict[Any, list[tuple[str, str]]]  # By case and repeat.


class _Rewrite(NamedTuple):
    input: str
    labels: list[tuple[str, str]]
    first: dict[str, Any]  # The rows of the rounds table.
    rounds: list[dict[str, Any]]
    note: str  # What was added to the draft that was kept.


def _correcting_variants(paired: Paired) -> dict[str, dict[str, Any]]:
    names = () if paired.data["rounds"].empty else paired.all_variants
    return {name: keys for name, keys in correction_outcomes.correcting(paired.data).items() if name in names}


def alerts(paired: Paired) -> Iterator[str]:
    data = paired.data
    for variant in _correcting_variants(paired):
        row = max(_outcomes(paired, variant), key=lambda row: row["independent"])
        judge = "its own check" if row["scorer"] == correction_outcomes.GUIDE else f"'{row['scorer']}'"
        yield (
            f"Of {plural(row['answers'], 'answer')}, '{variant}' fixed {row['fixed']}, spoiled {row['broken']} "
            f"and turned {row['refusals']} into refusals, by {judge}."
            + (f" The note of what could not be verified alone let {row['caveated']} pass." if row["caveated"] else "")
        )
        if data.scales.keys() <= correction_outcomes.guides(data, variant):
            yield (
                f"The only scorer is the verifier that guided '{variant}', so any gain is overstated: deleting a claim "
                "satisfies it. Add an independent scorer, such as a judge."
            )
        if count := int(data["rounds"]["error"][data["rounds"]["variant"] == variant].count()):
            yield f"{plural(count, 'correction round')} of '{variant}' failed; an earlier draft was kept."


def _outcomes(paired: Paired, variant: str) -> list[dict[Any, Any]]:
    return [row for row in correction_outcomes.outcomes(paired).to_dict("records") if row["variant"] == variant]


def section(paired: Paired) -> Section | None:
    parts = []
    for name, keys in _correcting_variants(paired).items():
        serving, premium = spend.serving_calls(paired.data), keys.get("premium")
        stages = correction_outcomes.stages(serving[serving["variant"] == name], premium)
        labels = _labels(paired, name) if paired.data.has_answers else {}
        answers = list(_rewrites(paired.data, name, labels))
        parts.append((name, _outcomes(paired, name), stages, premium, answers, max(len(labels) - _MOST_ANSWERS, 0)))
    return filled("corrections", "Corrections", parts=parts) if parts else None


def _labels(paired: Paired, variant: str) -> _Labels:
    """For each answer that went to the corrector, the tone and words of what came of it."""
    tried = correction_outcomes.attempts(paired, variant)
    tried = tried[tried["failed_before"] > 0]
    labels: _Labels = {key: [] for key in tried.index}
    for scorer, pairs in correction_outcomes.verdicts(paired, variant).items():
        pairs = pairs[pairs.index.isin(tried.index)]
        for key in pairs.index[pairs["before"] & ~pairs["after"]]:
            labels[key].append(("bad", f"spoiled on {scorer}"))
        for key in pairs.index[~pairs["before"] & pairs["after"] & pairs["rewritten"] & ~pairs["refusal"]]:
            labels[key].append(("good", f"fixed on {scorer}"))
    for key in tried.index[tried["refusal"]]:
        labels[key].append(("warn", "now a refusal"))
    return labels


def _rewrites(data: RunData, variant: str, labels: _Labels) -> Iterator[_Rewrite]:
    """The spoiled answers first."""
    by_answer = data["rounds"][data["rounds"]["variant"] == variant].groupby(["case_id", "repeat"])
    outputs = data["outputs"][data["outputs"]["variant"] == variant].set_index(["case_id", "repeat"])["output"]
    inputs = dict(tuples(data["cases"], "case_id", "input"))
    # By label, "bad" sorts before "good" and "warn", and "~" puts answers without a label last.
    for key in sorted(labels, key=lambda key: min(labels[key], default=("~",))[0])[:_MOST_ANSWERS]:
        turns = [drafts for _, drafts in by_answer.get_group(key).groupby("turn", dropna=False)]
        for drafts in turns:
            first, *later = records(drafts.sort_values("round"))
            kept = next((draft["output"] for draft in (first, *later) if draft["kept"]), first["output"])
            note = str(outputs.get(key, kept)).removeprefix(kept).strip() if drafts is turns[-1] else ""
            for draft in later:
                draft["diff"] = [] if draft["output"] is None else text_diff(first["output"], draft["output"])
            if later:
                yield _Rewrite(inputs.get(key[0]) or "", labels[key], first, later, note)
