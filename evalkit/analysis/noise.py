"""The cases that moved, with their texts, and whether repeats show each move to be more than noise."""

import numpy as np
import pandas as pd

from evalkit.analysis.compare import Paired
from evalkit.analysis.judges import KEYS

_ONE_SIDED_95 = 1.645


def beyond_noise(paired: Paired, scorer: str, variant: str) -> "pd.Series[bool]":
    """Whether each paired case changed by more than noise. It is null where no repeats show the noise.

    A case's variance is the larger of its own and the average over all cases. A few repeats that happen to
    agree prove little, and an erratic case must not look steady because the others are.
    """
    scores, change = paired.data["scores"], paired.differences(scorer, variant)
    variance = pd.Series(0.0 if scores["repeat"].any() else np.nan, index=change.index)
    if variance.notna().any():
        scores = scores[scores["scorer"] == scorer]
        for side in (paired.baseline, variant):
            repeats = scores[scores["variant"] == side].groupby("case_id")["score"].agg(["var", "count"])
            repeats = repeats.reindex(change.index)
            variance += np.fmax(repeats["var"], repeats["var"].mean()) / repeats["count"]
    return (change.abs() > _ONE_SIDED_95 * variance**0.5).astype("boolean").mask(variance.isna())


def moved_cases(paired: Paired, sign: int, scorer: str) -> pd.DataFrame:
    """The rows of `Paired.changed`, with `beyond_noise`, the input, and both sides' output and reason."""
    data, table = paired.data, paired.changed(sign, scorer)
    if paired.variants and data["scores"]["repeat"].any():
        real = pd.concat({variant: beyond_noise(paired, scorer, variant) for variant in paired.variants})
        table = table.join(real.rename("beyond_noise"), on=["variant", "case_id"])
    if data["outputs"].empty or table.empty:
        return table
    scores = data["scores"].dropna(subset="score")
    answers = scores[scores["scorer"] == scorer].merge(data["outputs"][[*KEYS, "output"]], on=KEYS)
    # For a fall, this puts the variant's lowest repeat first and the baseline's highest last. A rise is the reverse.
    answers = answers.sort_values("score", ascending=sign < 0)
    after = answers.drop_duplicates(["case_id", "variant"])[["case_id", "variant", "output", "reason"]]
    before = answers[answers["variant"] == paired.baseline].drop_duplicates("case_id", keep="last")
    before = before.set_index("case_id")[["output", "reason"]].add_prefix("baseline_")
    table = table.join(data["cases"].set_index("case_id")["input"], on="case_id").join(before, on="case_id")
    return table.merge(after, on=["case_id", "variant"], how="left")
