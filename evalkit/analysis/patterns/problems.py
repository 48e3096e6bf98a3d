"""The answers that went wrong, each with its scorer's reason."""

import json
from typing import Any

import pandas as pd

from evalkit.analysis import judges
from evalkit.analysis.compare import ROUNDING, Paired
from evalkit.core.answer import failed_answer
from evalkit.core.frames import records, tuples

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
    inputs = dict(tuples(data["cases"], "case_id", "input"))
    failures = {row[:3]: row[3] for row in tuples(data["outputs"], *judges.KEYS, "failure")}
    found = []
    for scorer in _scores_to_read(paired):
        scale, means = paired.scales[scorer], paired.means[scorer]
        mark = scale.middle if scale.against_baseline else scale.pass_at
        for variant in scale.judged(paired.all_variants):
            if (failing := means.index[means[variant] < mark - ROUNDING]).empty:
                continue
            rows = paired.score_rows(scorer, variant)
            rows = rows[rows["case_id"].isin(failing)]
            for row in records(rows.loc[rows.groupby("case_id", sort=False)["score"].idxmin()]):
                case_id = row["case_id"]
                mistake = _mistake(row, failures.get((case_id, variant, row["repeat"])), judges.kind(data, scorer))
                found.append((scorer, case_id, variant, row["reason"] or "", inputs.get(case_id) or "", mistake))
    return pd.DataFrame(found, columns=_COLUMNS, dtype=object)


def _mistake(row: dict[str, Any], failure: str | None, kind: str) -> str:
    """What went wrong, where the run stores that as data. Empty where only the reason's words can tell."""
    if "pattern" in row:  # A redacted copy has no reasons, and brings its grouping.
        return str(row["pattern"] or "")
    if failure:
        return f"Failed answer: {failed_answer(failure).message}"
    detail = json.loads(row["detail"] or "{}")
    if kind == "classification" and detail:
        return f"Expected “{detail['expected']}”, given “{detail['predicted'] or ''}”"
    if kind == "grounded" and detail:
        return "A claim is contradicted" if detail["contradicted"] else "A claim is not backed by the source"
    if kind == "entails" and detail:
        contradicts = max(detail, key=detail.get) == "contradiction"
        return "Contradicts the expected answer" if contradicts else "Does not state the expected answer"
    return ""
