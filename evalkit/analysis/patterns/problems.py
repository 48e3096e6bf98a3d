"""The answers that went wrong, each with its scorer's reason."""

import pandas as pd

from evalkit.analysis.compare import ROUNDING, Paired

OTHER = "other"
_COLUMNS = ["scorer", "case_id", "variant", "reason", "input"]
_LEAST_FALL = 0.1  # Of the scale. The reason for an acceptable score that slipped by less names no problem.


def _scores_to_read(paired: Paired) -> list[str]:
    """Where a scorer has a score of its own, that score's reason sums up those of its parts."""
    return [name for name, scale in paired.scales.items() if name == scale.scorer or scale.scorer not in paired.scales]


def problems(paired: Paired) -> pd.DataFrame:
    """A row for each score, case and variant that is below the pass mark or clearly below the baseline.

    With repeats, the reason is that of the lowest score. A missing score is no problem of the answer's.
    """
    scores = paired.data["scores"].dropna(subset="score").sort_values("score", kind="stable")
    reasons = scores.drop_duplicates(["scorer", "case_id", "variant"])
    tables = []
    for scorer in _scores_to_read(paired):
        scale, means = paired.scales[scorer], paired.means[scorer]
        for variant in scale.judged([paired.baseline, *paired.variants]):
            fall = means[paired.baseline] - means[variant]
            went_wrong = fall > _LEAST_FALL * scale.span - ROUNDING
            if scale.unit == "answer":
                went_wrong |= means[variant] < scale.pass_at - ROUNDING
            rows = reasons[(reasons["scorer"] == scorer) & (reasons["variant"] == variant)]
            tables.append(rows[rows["case_id"].isin(means.index[went_wrong])].sort_index())
    table = pd.concat(tables or [reasons.iloc[:0]], ignore_index=True)
    table = table.join(paired.data["cases"].set_index("case_id")["input"], on="case_id")[_COLUMNS]
    texts = {name: table[name].astype(object).where(table[name].notna(), "") for name in ("reason", "input")}
    return table.assign(**texts)
