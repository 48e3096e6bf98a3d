"""What a grounded scorer found: the claims that the sources do not back.

An answer that asserts nothing passes `grounded`, so silence is counted too. It must not look like a gain.
"""

import json
from typing import Any

import pandas as pd

from evalkit.data.storage import RunData

VERDICTS = ["supported", "doubtful", "contradicted", "unverifiable", "skipped"]


def grounded(data: RunData) -> dict[str, dict[str, Any]]:
    """The settings of the run's grounded scorers, by name."""
    scorers = data.info.suite.scorers
    return {name: keys for name, keys in scorers.items() if keys.get("type") == "grounded" and name in data.scales}


def with_counts(rows: pd.DataFrame) -> pd.DataFrame:
    """Scores or rounds, with the claims of each verdict, `failed` and `sourced` read from their detail."""
    details = pd.DataFrame([json.loads(text) for text in rows["detail"]], rows.index, [*VERDICTS, "sourced"])
    counts = details[VERDICTS].fillna(0).astype(int)  # Older runs have no count of doubtful claims.
    return rows.join(counts).assign(
        failed=counts["contradicted"] + counts["unverifiable"],
        claims=counts.sum(axis=1),
        sourced=details["sourced"].astype(bool),
    )


def checked(scores: pd.DataFrame) -> pd.DataFrame:
    """Of a grounded scorer's rows, the answers that it checked, `with_counts`."""
    return with_counts(scores.dropna(subset=["score", "detail"]))


def _shares(scores: pd.DataFrame) -> pd.DataFrame:
    """By case_id, the share of repeats that are `silent`, `invented` (a claim failed) and `sound` (neither)."""
    answers = checked(scores)
    silent, invented = answers["claims"] == 0, answers["failed"] > 0
    kinds = pd.DataFrame({"silent": silent, "invented": invented, "sound": ~silent & ~invented})
    return kinds.groupby(answers["case_id"]).mean()


def silenced(old: pd.DataFrame, new: pd.DataFrame) -> "pd.Series[float]":
    """By case_id, the share of repeats in which a sound answer became silence, from two variants' scores.

    Repeats are not paired, so a rise in silence is taken from sound and invented answers in proportion.
    """
    before, after = _shares(old), _shares(new)
    rise = (after["silent"] - before["silent"]).clip(lower=0)
    return (rise * before["sound"] / (1 - before["silent"])).fillna(0)


def both_rates(old: pd.DataFrame, new: pd.DataFrame, baseline: str, variant: str) -> str:
    """How often each side invents, and how often it is silent, on the cases that both have. Empty if neither is."""
    before, after = _shares(old).align(_shares(new), join="inner", axis=0)
    if not (before["silent"].any() or after["silent"].any()):
        return ""
    was, now = before.mean(), after.mean()
    return (
        f"{now['invented']:.0%} of the answers of {variant} have a failed claim and {now['silent']:.0%} assert "
        f"nothing, against {was['invented']:.0%} and {was['silent']:.0%} of those of {baseline}."
    )
