"""Uses repeats to tell whether one case's change is larger than the noise in its score."""

import numpy as np
import pandas as pd

from evalkit.analysis.compare import Paired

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


def with_noise(changed: pd.DataFrame, paired: Paired) -> pd.DataFrame:
    """Adds `beyond_noise` to the rows of `Paired.changed`, in a run with repeats."""
    if not paired.variants or not paired.data["scores"]["repeat"].any():
        return changed
    scorer = paired.headline if changed.empty else changed["scorer"].iloc[0]
    real = pd.concat({variant: beyond_noise(paired, scorer, variant) for variant in paired.variants})
    return changed.join(real.rename("beyond_noise"), on=["variant", "case_id"])
