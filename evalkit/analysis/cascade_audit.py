"""What a cascade saved, and whether its cheap judge can be trusted."""

import json
import math
from typing import Literal, NamedTuple

import pandas as pd

from evalkit.analysis.compare import Paired, once
from evalkit.analysis.judges import KEYS, kind
from evalkit.analysis.spend import Money, judging_calls
from evalkit.analysis.stats.intervals import rate_interval

Fitness = Literal["fit", "unfit", "unknown"]  # It is unknown where the audit is too small to tell.


class Audit(NamedTuple):
    scorer: str
    cases: int
    escalated: int
    audited: int
    agreed: int  # The cases in which both judges put every answer on the same side of the pass mark.
    agreement: float
    ci_low: float
    ci_high: float
    min_agreement: float
    fitness: Fitness
    cost_usd: float
    strong_only_usd: float  # The strong judge on every answer, at its mean price in this run.
    saving: float


@once
def audits(paired: Paired) -> list[Audit]:
    return [_audit(paired, name) for name in paired.scales if kind(paired.data, name) == "cascade"]


def _audit(paired: Paired, name: str) -> Audit:
    data, scale = paired.data, paired.scales[name]
    scores = data["scores"][(data["scores"]["scorer"] == name) & (data["scores"]["status"] == "ok")]
    scores = scores.dropna(subset="detail")  # No judge saw a failed answer.
    details = [json.loads(detail) for detail in scores["detail"]]
    scores = scores.join(pd.DataFrame(details, index=scores.index, columns=["why", "cheap_score"]))
    is_audit = scores["why"] == "audit"
    passes = scores.loc[is_audit, ["cheap_score", "score"]].astype(float) >= scale.pass_at
    distinct_cases = paired.independence.distinct(scores["case_id"][is_audit])
    agrees = (passes["cheap_score"] == passes["score"]).groupby(distinct_cases).all()
    low, high = rate_interval(agrees, paired.independence.clusters(agrees.index))
    min_agreement = data.settings_of(name)["min_agreement"]
    calls = judging_calls(data, scale.scorer)
    strong = calls[calls["round"] == 1]
    paid = Money.of(calls["cost_usd"]).total
    strong_only = Money.of(strong["cost_usd"]).total / (len(strong.drop_duplicates(KEYS)) or math.nan) * len(scores)
    return Audit(
        scorer=name,
        cases=scores["case_id"].nunique(),
        escalated=scores["case_id"][scores["why"].notna() & ~is_audit].nunique(),
        audited=len(agrees),
        agreed=int(agrees.sum()),
        agreement=agrees.mean(),
        ci_low=low,
        ci_high=high,
        min_agreement=min_agreement,
        fitness=_fitness(low, high, min_agreement),
        cost_usd=paid,
        strong_only_usd=strong_only,
        saving=1 - paid / strong_only if strong_only else math.nan,
    )


def _fitness(low: float, high: float, min_agreement: float) -> Fitness:
    if high < min_agreement:
        return "unfit"
    return "fit" if low >= min_agreement else "unknown"
