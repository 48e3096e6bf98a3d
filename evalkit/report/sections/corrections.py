"""What each `correct` variant fixed and spoiled, and every rewrite as a diff."""

from typing import Any

from evalkit.analysis import correction_outcomes, spend
from evalkit.analysis.compare import Paired
from evalkit.core.frames import records
from evalkit.core.text import plural, shorten
from evalkit.data.storage import RunData
from evalkit.report.diff import Piece, text_diff
from evalkit.report.sections.parts import Section, filled

_MOST_ANSWERS = 300  # For each variant.


def _correcting_variants(paired: Paired) -> dict[str, dict[str, Any]]:
    names = () if paired.data["rounds"].empty else paired.all_variants
    return {name: keys for name, keys in correction_outcomes.correcting(paired.data).items() if name in names}


def alerts(paired: Paired) -> list[str]:
    data = paired.data
    messages = []
    if not (variants := _correcting_variants(paired)):
        return []
    table, rounds = correction_outcomes.outcomes(data), data["rounds"]
    for variant in variants:
        outcomes = table[table["variant"] == variant].sort_values("independent", ascending=False, kind="stable")
        row = outcomes.iloc[0]
        judge = "its own check" if row["scorer"] == correction_outcomes.GUIDE else f"'{row['scorer']}'"
        messages.append(
            f"Of {plural(int(row['answers']), 'answer')}, '{variant}' fixed {row['fixed']}, spoiled {row['broken']} "
            f"and turned {row['refusals']} into refusals, by {judge}."
            + (f" The note of what could not be verified alone let {row['caveated']} pass." if row["caveated"] else "")
        )
        if data.scales.keys() <= correction_outcomes.guides(data, variant):
            messages.append(
                f"The only scorer is the verifier that guided '{variant}', so any gain is overstated: deleting a claim "
                "satisfies it. Add an independent scorer, such as a judge."
            )
        if count := int(rounds["error"][rounds["variant"] == variant].notna().sum()):
            messages.append(f"{plural(count, 'correction round')} of '{variant}' failed; an earlier draft was kept.")
    return messages


def section(paired: Paired) -> Section | None:
    data = paired.data
    if not (variants := _correcting_variants(paired)):
        return None
    table, serving = correction_outcomes.outcomes(data), spend.serving_calls(data)
    parts = []
    for name, keys in variants.items():
        answers, count = _rewrites(data, name) if data.has_answers else ([], 0)
        stages = correction_outcomes.stages(serving[serving["variant"] == name], keys.get("premium"))
        parts.append(
            {
                "name": name,
                "outcomes": table[table["variant"] == name].to_dict("records"),
                "stages": stages.to_dict("records"),
                "premium": keys.get("premium"),
                "answers": answers,
                "left_out": count - len(answers),
            }
        )
    return filled("corrections", "Corrections", parts=parts, guide=correction_outcomes.GUIDE)


def _rewrites(data: RunData, variant: str) -> tuple[list[dict[str, Any]], int]:
    """The answers that went to the corrector, the spoiled ones first, and how many there are."""
    rounds = data["rounds"][data["rounds"]["variant"] == variant]
    tried = correction_outcomes.attempts(data, variant)
    tried = tried[tried["failed_before"] > 0]
    labels: dict[Any, list[tuple[str, str]]] = {key: [] for key in tried.index}
    for scorer, pairs in correction_outcomes.verdicts(data, variant).items():
        moved = pairs[pairs["before"] != pairs["after"]]
        for key, after, refusal, rewritten in zip(
            moved.index, moved["after"], moved["refusal"], moved["rewritten"], strict=True
        ):
            if key in labels and not after:
                labels[key].append(("bad", f"spoiled on {scorer}"))
            elif key in labels and rewritten and not refusal:
                labels[key].append(("good", f"fixed on {scorer}"))
    for key in tried.index[tried["refusal"]]:
        labels[key].append(("warn", "now a refusal"))
    # By label, "bad" sorts before "good" and "warn", and "~" puts answers without a label last.
    chosen = sorted(labels, key=lambda key: min(labels[key], default=("~",))[0])[:_MOST_ANSWERS]
    inputs, by_answer = data["cases"].set_index("case_id")["input"], rounds.groupby(["case_id", "repeat"])
    outputs = data["outputs"][data["outputs"]["variant"] == variant].set_index(["case_id", "repeat"])["output"]
    answers = []
    for key in chosen:
        first, *later = records(by_answer.get_group(key).sort_values("round"))
        question, original = inputs.get(key[0]), first["output"]
        kept = next((draft["output"] for draft in (first, *later) if draft["kept"]), original)
        answers.append(
            {
                "variant": variant,
                "note": str(outputs.get(key, kept)).removeprefix(kept).strip(),
                "case_id": key[0],
                "input": shorten(question, 300) if isinstance(question, str) else "",
                "labels": labels[key] + ([("", "original kept")] if first["kept"] else []),
                "first": first["score"],
                "rounds": [
                    draft | {"diff": _diff(original, draft["output"]), "unchanged": draft["output"] == original}
                    for draft in later
                ],
            }
        )
    return answers, len(labels)


def _diff(before: str, after: str | None) -> list[Piece]:
    return [] if after is None else text_diff(before, after)
