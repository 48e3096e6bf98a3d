"""What self-correction fixed, what it broke, and what it cost."""

import math
from typing import Any

import pandas as pd

from evalkit.analysis import spend
from evalkit.analysis.compare import Paired, once
from evalkit.analysis.hallucinations import grounded, with_counts
from evalkit.analysis.judges import KEYS
from evalkit.core.frames import group_totals
from evalkit.data.storage import RunData

GUIDE = "(its own check)"
STAGES = ["generate", "detect", "verify", "correct"]
_PAIR = ["case_id", "repeat"]
_COLUMNS = [
    *("variant", "unwrapped", "scorer", "independent", "answers", "rewritten", "fixed", "broken", "refusals"),
    *("caveated", "still_failing", "added_usd", "added_latency_s"),
]


def correcting(data: RunData) -> dict[str, dict[str, Any]]:
    """The settings of the run's `correct` variants, by name."""
    variants = data.info.suite.variants
    return {name: keys for name, keys in variants.items() if (keys or {}).get("kind") == "correct"}


def guides(data: RunData, variant: str) -> set[str]:
    """The scorers whose verifier is the model that guided this variant, and so cannot judge it fairly."""
    model = correcting(data)[variant]["check"]["model"]["model"]
    return {name for name, keys in grounded(data).items() if keys["model"]["model"] == model}


@once
def attempts(paired: Paired, variant: str) -> pd.DataFrame:
    """By answer: the first draft (`_before`), the kept one, and whether that became a refusal, in any turn."""
    rounds = paired.data["rounds"]
    drafts = with_counts(rounds[(rounds["variant"] == variant) & rounds["detail"].notna()])
    columns = ["round", "failed", "silent"]
    drafts = drafts.fillna({"turn": 1}).set_index([*_PAIR, "turn"])
    first, kept = (drafts[rows][columns] for rows in (drafts["round"] == 0, drafts["kept"]))
    both = kept.join(first.add_suffix("_before"))
    return both.assign(refusal=both["silent"] & ~both["silent_before"]).groupby(level=_PAIR).max()


@once
def verdicts(paired: Paired, variant: str) -> dict[str, pd.DataFrame]:
    """By scorer: whether each answer was acceptable `before` and `after`, where both sides have a score.

    Without the unwrapped variant in the run, or a scorer that is the guide, the variant's own check stands in.
    """
    data, tried, by_scorer = paired.data, attempts(paired, variant), {}
    unwrapped = correcting(data)[variant].get("wraps")

    def passes(scorer: str, name: str) -> "pd.Series[bool]":
        return paired.score_rows(scorer, name).set_index(_PAIR)["score"].dropna() >= data.scales[scorer].pass_at

    for scorer, scale in data.scales.items():
        if scale.unit == "answer" and unwrapped in data.variants:
            sides = {"before": passes(scorer, unwrapped), "after": passes(scorer, variant)}
            by_scorer[scorer] = pd.concat(sides, axis=1, join="inner")
    if not by_scorer.keys() & guides(data, variant):
        by_scorer[GUIDE] = pd.DataFrame({"before": tried["failed_before"] == 0, "after": tried["failed"] == 0})
    return {
        name: pairs.assign(
            refusal=tried["refusal"].reindex(pairs.index, fill_value=False).astype(bool),
            rewritten=tried["round"].reindex(pairs.index, fill_value=0) > 0,
        )
        for name, pairs in by_scorer.items()
    }


@once
def outcomes(paired: Paired) -> pd.DataFrame:
    """By `correct` variant and scorer, against the unwrapped variant. Added cost and latency are per answer.

    An answer is `fixed` if a rewrite made it acceptable without turning it into a refusal, and `broken` if it was
    acceptable and no longer is. A `caveated` one became acceptable with no rewrite, by saying what was not verified.
    """
    data, rows = paired.data, []
    for variant, keys in correcting(data).items():
        calls = spend.serving_calls(data)
        added = calls[(calls["variant"] == variant) & (calls["stage"] != "generate")]
        answers = len(attempts(paired, variant)) or math.nan
        costs = (spend.Money.of(added["cost_usd"]).total / answers, added["latency_s"].sum() / answers)
        for scorer, pairs in verdicts(paired, variant).items():
            before, after = pairs["before"], pairs["after"]
            fixed = ~before & after & pairs["rewritten"] & ~pairs["refusal"]
            caveated = ~before & after & ~pairs["rewritten"]
            broken = before & ~after
            still_failing = ~before & ~after
            kinds = (pairs["rewritten"], fixed, broken, pairs["refusal"], caveated, still_failing)
            counts = [int(is_of_kind.sum()) for is_of_kind in kinds]
            independent = scorer != GUIDE and scorer not in guides(data, variant)
            rows.append((variant, keys.get("wraps"), scorer, independent, len(pairs), *counts, *costs))
    return pd.DataFrame(rows, columns=_COLUMNS)


def stages(calls: pd.DataFrame, premium: dict[str, Any] | None) -> list[dict[Any, Any]]:
    """By stage and model, per answer: dollars, seconds, and the same tokens at the `premium` model's price."""
    answers = len(calls.drop_duplicates(KEYS)) or math.nan
    repriced = math.nan
    if premium:
        at_premium = calls["input_tokens"] * premium["input"] + calls["output_tokens"] * premium["output"]
        repriced = at_premium.mask(
            (calls["model"] == premium["model"]) | (at_premium.isna() & (calls["cost_usd"] == 0)), calls["cost_usd"]
        )
    groups = calls.assign(premium_usd=repriced).groupby(["stage", "model"], sort=False)
    table = group_totals(groups[["cost_usd", "premium_usd"]]).join(groups["latency_s"].sum(min_count=1)) / answers
    table = table.assign(calls=groups.size()).reset_index()
    return sorted(table.to_dict("records"), key=lambda row: STAGES.index(row["stage"]))
