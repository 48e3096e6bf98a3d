"""What a cascade saved, and whether its cheap judge can be trusted."""

import json
import math
from typing import Any

import pandas as pd

from evalkit.analysis.independence import Independence
from evalkit.analysis.spend import Money, judging_calls
from evalkit.analysis.stats import rate_interval
from evalkit.core.scale import Scale
from evalkit.data.storage import RunData

COLUMNS = [
    *("scorer", "cases", "escalated", "audited", "agreed", "agreement", "ci_low", "ci_high", "min_agreement"),
    *("fitness", "cost_usd", "strong_only_usd", "saving"),
]


def audit(data: RunData) -> pd.DataFrame:
    """One row for each cascade. `fitness` is `fit`, `unfit`, or `unknown` where the audit is too small to tell."""
    cascades = [name for name in data.scales if data.settings_of(name).get("type") == "cascade"]
    return pd.DataFrame([_row(data, name) for name in cascades], columns=COLUMNS)


def _row(data: RunData, name: str) -> dict[str, Any]:
    scale = data.scales[name]
    scores = data["scores"][(data["scores"]["scorer"] == name) & (data["scores"]["status"] == "ok")]
    scores = scores.dropna(subset="detail")  # No judge saw a failed answer.
    details = [json.loads(detail) for detail in scores["detail"]]
    scores = scores.join(pd.DataFrame(details, index=scores.index, columns=["why", "cheap_score"]))
    is_audit = scores["why"] == "audit"
    independence = Independence(data["cases"], data.info.suite)
    agrees = _agreement_by_case(scores[is_audit], scale, independence)
    low, high = rate_interval(agrees, independence.clusters(agrees.index)) if len(agrees) else (math.nan, math.nan)
    min_agreement = data.settings_of(name)["min_agreement"]
    paid, strong_only = _costs(judging_calls(data, scale.scorer), len(scores))
    return {
        "scorer": name,
        "cases": scores["case_id"].nunique(),
        "escalated": scores["case_id"][scores["why"].notna() & ~is_audit].nunique(),
        "audited": len(agrees),
        "agreed": int(agrees.sum()),
        "agreement": agrees.mean(),
        "ci_low": low,
        "ci_high": high,
        "min_agreement": min_agreement,
        "fitness": _fitness(low, high, min_agreement),
        "cost_usd": paid,
        "strong_only_usd": strong_only,
        "saving": 1 - paid / strong_only if strong_only else math.nan,
    }


def _agreement_by_case(audited: pd.DataFrame, scale: Scale, independence: Independence) -> "pd.Series[bool]":
    """Whether both judges put every answer on the same side of the pass mark. Copies of a case count once."""
    passes = audited[["cheap_score", "score"]].astype(float) >= scale.pass_at
    case_ids = audited["case_id"].map(lambda case_id: independence.originals.get(case_id, case_id))
    return (passes["cheap_score"] == passes["score"]).groupby(case_ids).all()


def _fitness(low: float, high: float, min_agreement: float) -> str:
    if high < min_agreement:
        return "unfit"
    return "fit" if low >= min_agreement else "unknown"


def _costs(calls: pd.DataFrame, answers: int) -> tuple[float, float]:
    """The cascade's price, and that of the strong judge on every answer at its mean price in this run."""
    strong = calls[calls["round"] == 1]
    judged = len(strong.drop_duplicates(["case_id", "variant", "repeat"])) or math.nan
    return Money.of(calls["cost_usd"]).total, Money.of(strong["cost_usd"]).total / judged * answers
