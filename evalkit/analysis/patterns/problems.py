"""The answers that went wrong, each with its scorer's reason."""

import json
from typing import Any

import pandas as pd

from evalkit.analysis import judges
from evalkit.analysis.compare import ROUNDING, Paired
from evalkit.core.answer import failed_answer
from evalkit.core.frames import records

OTHER = "other"
_COLUMNS = ["scorer", "case_id", "variant", "reason", "input", "mistake"]


def _scores_to_read(paired: Paired) -> list[str]:
    """Where a scorer has a score of its own, that score's reason sums up those of its parts."""
    return [name for name, scale in paired.scales.items() if name == scale.scorer or scale.scorer not in paired.scales]


def problems(paired: Paired) -> pd.DataFrame:
    """A row for each score, case and variant that fails: it is below the pass mark, or loses to the baseline.

    With repeats, the reason is that of the lowest score. A missing score is no problem of the answer's.
    """
    data = paired.data
    scores = data["scores"].dropna(subset="score").sort_values("score", kind="stable")
    lowest = scores.drop_duplicates(["scorer", "case_id", "variant"]).sort_index()
    lowest = lowest.merge(data["outputs"][[*judges.KEYS, "failure"]], on=judges.KEYS, how="left")
    inputs = data["cases"].set_index("case_id")["input"].dropna().to_dict()
    found = []
    for scorer in _scores_to_read(paired):
        scale, means, kind = paired.scales[scorer], paired.means[scorer], judges.kind(data, scorer)
        mark = scale.middle if scale.against_baseline else scale.pass_at
        for variant in scale.judged([paired.baseline, *paired.variants]):
            rows = lowest[(lowest["scorer"] == scorer) & (lowest["variant"] == variant)]
            for row in records(rows[rows["case_id"].isin(means.index[means[variant] < mark - ROUNDING])]):
                case_input = inputs.get(row["case_id"], "")
                found.append((scorer, row["case_id"], variant, row["reason"] or "", case_input, _mistake(row, kind)))
    return pd.DataFrame(found, columns=_COLUMNS, dtype=object)


def _mistake(row: dict[str, Any], kind: str) -> str:
    """What went wrong, where the run stores that as data. Empty where only the reason's words can tell."""
    if row["failure"]:
        return f"Failed answer: {failed_answer(row['failure']).message}"
    detail = json.loads(row["detail"] or "{}")
    if kind == "classification" and detail:
        return f"Expected “{detail['expected']}”, given “{detail['predicted'] or ''}”"
    if kind == "grounded" and detail:
        return "A claim is contradicted" if detail["contradicted"] else "A claim is not backed by the source"
    if kind == "entails" and detail:
        contradicts = max(detail, key=detail.get) == "contradiction"
        return "Contradicts the expected answer" if contradicts else "Does not state the expected answer"
    return ""
