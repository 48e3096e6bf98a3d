"""An answer that asserts nothing passes `grounded`. These keep that from looking like a gain in truthfulness."""

import pandas as pd

from evalkit.analysis import hallucinations
from evalkit.data.storage import RunData


def shares(data: RunData, scorer: str, variant: str) -> pd.DataFrame:
    """By case_id, the share of repeats that are `silent`, `invented` (a claim failed) and `sound` (neither)."""
    answers = hallucinations.checked(data)
    answers = answers[(answers["scorer"] == scorer) & (answers["variant"] == variant)]
    silent, invented = answers["claims"] == 0, answers["failed"] > 0
    kinds = pd.DataFrame({"silent": silent, "invented": invented, "sound": ~silent & ~invented})
    return kinds.groupby(answers["case_id"]).mean()


def silenced(data: RunData, scorer: str, baseline: str, variant: str) -> "pd.Series[float]":
    """By case_id, the share of repeats in which a sound answer became silence.

    Repeats are not paired, so a rise in silence is taken from sound and invented answers in proportion.
    """
    before, after = shares(data, scorer, baseline), shares(data, scorer, variant)
    rise = (after["silent"] - before["silent"]).clip(lower=0)
    return (rise * before["sound"] / (1 - before["silent"])).fillna(0)


def both_rates(data: RunData, scorer: str, baseline: str, variant: str) -> str:
    """How often each side invents, and how often it is silent, on the cases that both have. Empty if neither is."""
    before, after = shares(data, scorer, baseline).align(shares(data, scorer, variant), join="inner", axis=0)
    if not (before["silent"].any() or after["silent"].any()):
        return ""
    was, now = before.mean(), after.mean()
    return (
        f"{now['invented']:.0%} of the answers of {variant} have a failed claim and {now['silent']:.0%} assert "
        f"nothing, against {was['invented']:.0%} and {was['silent']:.0%} of those of {baseline}."
    )
