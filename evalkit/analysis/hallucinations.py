"""What a grounded scorer found: the claims that the sources do not back.

An answer that declines or asserts nothing passes `grounded`, so silence is counted too. It must not look like a gain.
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
    """Scores or rounds, with the claims of each verdict, `failed`, `sourced` and `silent` read from their detail."""
    keys = [*VERDICTS, "sourced", "declines"]
    details = pd.DataFrame([json.loads(text) for text in rows["detail"]], rows.index, keys)
    counts = details[VERDICTS].fillna(0).astype(int)  # Older runs have no count of doubtful claims.
    failed, claims = counts["contradicted"] + counts["unverifiable"], counts.sum(axis=1)
    return rows.join(counts).assign(
        failed=failed,
        claims=claims,
        silent=(claims == 0) | (details["declines"].notna() & (failed == 0)),
        sourced=details["sourced"].astype(bool),
    )


def checked(scores: pd.DataFrame) -> pd.DataFrame:
    """Of a grounded scorer's rows, the answers that it checked, `with_counts`."""
    return with_counts(scores.dropna(subset=["score", "detail"]))


def _answer_kinds(scores: pd.DataFrame) -> pd.DataFrame:
    """Whether each checked answer is `silent`, `invented` (a claim failed) or `sound` (neither).

    An answer whose claims were all skipped counts as silent. The others are `sourced`, or checked `from_memory`.
    """
    answers = checked(scores)
    silent, invented = answers["silent"] | (answers["claims"] == answers["skipped"]), answers["failed"] > 0
    kinds = pd.DataFrame({"silent": silent, "invented": invented, "sound": ~silent & ~invented})
    return kinds.assign(sourced=answers["sourced"], from_memory=~silent & ~answers["sourced"])


def is_of_kind(scores: pd.DataFrame, kind: str) -> "pd.Series[bool]":
    return _answer_kinds(scores)[kind].reindex(scores.index, fill_value=False).astype(bool)


def shares(scores: pd.DataFrame) -> pd.DataFrame:
    """By case_id, the share of repeats that are of each kind."""
    return _answer_kinds(scores).groupby(scores["case_id"]).mean()


def silenced(before: pd.DataFrame, after: pd.DataFrame) -> "pd.Series[float]":
    """By case_id, the share of repeats in which a sound answer became silence, from two variants' `shares`.

    Repeats are not paired, so a rise in silence is taken from sound and invented answers in proportion.
    """
    rise = (after["silent"] - before["silent"]).clip(lower=0)
    return (rise * before["sound"] / (1 - before["silent"])).fillna(0)
