"""How often each variant says something that its sources do not back.

An answer that asserts nothing passes `grounded`, so silence is counted too. It must not look like a gain.
"""

import json
import math
from typing import Any

import pandas as pd

from evalkit.analysis.independence import Independence
from evalkit.analysis.stats.intervals import rate_interval
from evalkit.data.storage import RunData

VERDICTS = ["supported", "doubtful", "contradicted", "unverifiable", "skipped"]
_COLUMNS = [
    *("scorer", "variant", "answers", "hallucinated", "rate", "ci_low", "ci_high"),
    *("silent", "unchecked", "no_source", "errors", *VERDICTS, "failed_answers"),
]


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


def checked(data: RunData) -> pd.DataFrame:
    """One row for each answer that a grounded scorer scored."""
    scores = data["scores"]
    return with_counts(scores[scores["scorer"].isin(grounded(data)) & scores["score"].notna()].dropna(subset="detail"))


def rates(data: RunData) -> pd.DataFrame:
    """By scorer and variant: the share of answers with a contradicted or unverifiable claim, and its interval.

    Repeats are averaged within a case, so that they do not narrow the interval. `silent` answers assert nothing,
    `unchecked` ones had every claim skipped, `errors` have no score, and `failed_answers` were empty or blocked.
    The last two had no claims to check, and are left out of the rate.
    """
    scores, answers = data["scores"], checked(data)
    errors = scores[scores["error"].notna()].groupby(["scorer", "variant"]).size().to_dict()
    failed_answers = scores[scores["score"].notna() & scores["detail"].isna()]
    failed_counts = failed_answers.groupby(["scorer", "variant"]).size().to_dict()
    independence = Independence(data["cases"], data.info.suite)
    rows = []
    for scorer in grounded(data):
        for variant in data.variants:
            scored = answers[(answers["scorer"] == scorer) & (answers["variant"] == variant)]
            cases = (scored["failed"] > 0).groupby(scored["case_id"]).mean()
            interval = rate_interval(cases, independence.clusters(cases.index))
            verified = scored["claims"] > scored["skipped"]
            rows.append(
                (
                    *(scorer, variant, len(scored), int((scored["failed"] > 0).sum())),
                    *(cases.mean() if len(cases) else math.nan, *interval),
                    int((scored["claims"] == 0).sum()),
                    int((~verified & (scored["claims"] > 0)).sum()),
                    int((verified & ~scored["sourced"]).sum()),
                    errors.get((scorer, variant), 0),
                    *(int(scored[verdict].sum()) for verdict in VERDICTS),
                    failed_counts.get((scorer, variant), 0),
                )
            )
    return pd.DataFrame(rows, columns=_COLUMNS)


def _shares(data: RunData, scorer: str, variant: str) -> pd.DataFrame:
    """By case_id, the share of repeats that are `silent`, `invented` (a claim failed) and `sound` (neither)."""
    answers = checked(data)
    answers = answers[(answers["scorer"] == scorer) & (answers["variant"] == variant)]
    silent, invented = answers["claims"] == 0, answers["failed"] > 0
    kinds = pd.DataFrame({"silent": silent, "invented": invented, "sound": ~silent & ~invented})
    return kinds.groupby(answers["case_id"]).mean()


def silenced(data: RunData, scorer: str, baseline: str, variant: str) -> "pd.Series[float]":
    """By case_id, the share of repeats in which a sound answer became silence.

    Repeats are not paired, so a rise in silence is taken from sound and invented answers in proportion.
    """
    before, after = _shares(data, scorer, baseline), _shares(data, scorer, variant)
    rise = (after["silent"] - before["silent"]).clip(lower=0)
    return (rise * before["sound"] / (1 - before["silent"])).fillna(0)


def both_rates(data: RunData, scorer: str, baseline: str, variant: str) -> str:
    """How often each side invents, and how often it is silent, on the cases that both have. Empty if neither is."""
    before, after = _shares(data, scorer, baseline).align(_shares(data, scorer, variant), join="inner", axis=0)
    if not (before["silent"].any() or after["silent"].any()):
        return ""
    was, now = before.mean(), after.mean()
    return (
        f"{now['invented']:.0%} of the answers of {variant} have a failed claim and {now['silent']:.0%} assert "
        f"nothing, against {was['invented']:.0%} and {was['silent']:.0%} of those of {baseline}."
    )
