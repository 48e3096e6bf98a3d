"""What can be told of a judge without labels: does it repeat itself, follow the order, or reward length?"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from evalkit.analysis.compare import Paired, once
from evalkit.analysis.judges import KEYS, judges, orders
from evalkit.analysis.stats.intervals import ALPHA

_FEWEST_CASES = 10
_CLEARLY_LONGER = 1.1


class Length(NamedTuple):
    length_ratio: float = math.nan  # The variant's mean length over the baseline's.
    diff: float = math.nan
    adjusted_diff: float = math.nan
    adjusted_low: float = math.nan
    adjusted_high: float = math.nan
    length_explains: bool = False


class Repeats(NamedTuple):
    rejudged: int = 0  # Answers that came out the same in several repeats, and so were judged afresh.
    consistency: float = math.nan  # The share of those that got the same score every time.
    judge_sd: float = math.nan
    repeat_sd: float = math.nan  # Over all repeats of a case: the model's noise and the judge's together.


@once
def _lengths(paired: Paired) -> pd.DataFrame:
    """Case by variant: characters in the answer, from the outputs or from a table's `output_chars`."""
    data = paired.data
    rows = data["scores"] if data["outputs"].empty else data["outputs"]
    if data["outputs"].empty and "output_chars" not in rows:
        return pd.DataFrame(columns=data.variants, dtype=float)
    sizes = pd.to_numeric(rows["output_chars"], errors="coerce") if "output_chars" in rows else rows["output"].str.len()
    table = sizes.where(sizes >= 0).groupby([rows["case_id"], rows["variant"]], sort=False).mean().unstack()
    return table.reindex(columns=data.variants).astype(float)


@once
def length_effect(paired: Paired, scorer: str, variant: str) -> Length:
    """Fit each case's difference to the log of its length ratio, and read the line where lengths are equal."""
    differences = paired.differences(scorer, variant)
    after, before = _lengths(paired)[[variant, paired.baseline]].reindex(differences.index).to_numpy().T
    known = np.isfinite(after + before)
    after, before, changes = after[known], before[known], differences.to_numpy()[known]
    if not before.sum():
        return Length()
    n, ratio, raw = len(changes), float(after.sum() / before.sum()), float(changes.mean())
    log_ratio = np.log1p(after) - np.log1p(before)
    if n < _FEWEST_CASES or np.ptp(log_ratio) < 1e-9:
        return Length(ratio, raw)
    design = np.column_stack([np.ones(n), log_ratio])
    solve = np.linalg.pinv(design)
    fit = solve @ changes
    errors = np.sqrt(solve**2 @ (changes - design @ fit) ** 2 * n / (n - 2))  # Robust to unequal spread.
    (adjusted, slope), (margin, slope_margin) = fit, errors * stdtrit(n - 2, 1 - ALPHA / 2) + 1e-9
    explains = (
        ratio >= _CLEARLY_LONGER
        and slope > slope_margin
        and adjusted < raw
        and (adjusted <= raw / 2 or adjusted <= margin)
        and paired.test(scorer, variant).verdict == "better"
    )
    # The line may be read far from the lengths that were seen. The baseline plus the difference must stay on the scale.
    scale = paired.scales[scorer]
    baseline_mean = paired.means[scorer][paired.baseline][differences.index[known]].mean()
    room = (scale.low - baseline_mean, scale.high - baseline_mean)
    value, low, high = np.clip([adjusted, adjusted - margin, adjusted + margin], *room).round(8).tolist()
    return Length(ratio, raw, value, low, high, bool(explains))


def _spreads(rows: pd.DataFrame, *keys: str) -> pd.DataFrame:
    """The count and the variance of the scores of each case that has several, among rows alike in `keys`."""
    groups = rows.groupby(["case_id", *keys], sort=False)["score"].agg(["count", "var"])
    return groups[groups["count"] > 1]


def _pooled_sd(spreads: pd.DataFrame) -> float:
    return math.sqrt(np.average(spreads["var"], weights=spreads["count"] - 1)) if len(spreads) else math.nan


@once
def numbered_answers(paired: Paired) -> pd.DataFrame:
    """Each `answer` as a number that equal ones share. Different conversations often end in the same words."""
    outputs = paired.data["outputs"]
    if "answer" in outputs:  # A redacted copy has no texts, and brings their numbers.
        return outputs[[*KEYS, "answer"]]
    return outputs[KEYS].assign(answer=outputs.groupby(["output", "tool_calls", "transcript"], dropna=False).ngroup())


def repeats(paired: Paired, scorer: str, variant: str) -> Repeats:
    """Only repeats with the very same answer tell the judge's noise from the model's."""
    scores = paired.score_rows(scorer, variant)
    if not scores["repeat"].any():
        return Repeats()
    scores, answers = scores[[*KEYS, "score"]].dropna(), numbered_answers(paired)
    judged, keys = scores.merge(answers, on=KEYS), ["answer"]
    if paired.scales[scorer].unit == "pair":
        # The baseline's answer must be the same too. Two equal answers tie without the judge being asked.
        baselines = answers[answers["variant"] == paired.baseline].drop(columns="variant")
        judged = judged.merge(baselines.rename(columns={"answer": "baseline"}), on=["case_id", "repeat"])
        judged = judged[judged["answer"] != judged["baseline"]]
        keys.append("baseline")
    rejudged = _spreads(judged, *keys)
    return Repeats(len(rejudged), (rejudged["var"] < 1e-18).mean(), _pooled_sd(rejudged), _pooled_sd(_spreads(scores)))


def health(paired: Paired) -> pd.DataFrame:
    """One row for each judge and variant. What the run cannot show, such as noise without repeats, is NaN."""
    rows = []
    for scorer in judges(paired.data):
        for variant in paired.scales[scorer].judged(paired.all_variants):
            length = Length() if variant == paired.baseline else length_effect(paired, scorer, variant)
            order = orders(paired, scorer, variant)
            rows.append(
                (scorer, variant, *repeats(paired, scorer, variant), *length, order.flip_rate, order.first_rate)
            )
    columns = ["scorer", "variant", *Repeats._fields, *Length._fields, "flip_rate", "first_rate"]
    return pd.DataFrame(rows, columns=columns)
