"""What conversations took, and how reliably cases pass over their repeats."""

from typing import Any

import pandas as pd

from evalkit.analysis.compare import Paired, once
from evalkit.analysis.effort import effort
from evalkit.analysis.tables import consistency
from evalkit.core.text import dollars, plural
from evalkit.report.sections.parts import Section, filled

_NUMBER_WORDS = dict(enumerate(["two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"], 2))
_MOST_SENTENCES = 4
_MOST_COLUMNS = 8


@once
def _efforts(paired: Paired) -> list[dict[Any, Any]]:
    return effort(paired).to_dict("records")


def variant_facts(paired: Paired, variant: str) -> dict[str, str]:
    """What the scoreboard adds for a variant that held conversations."""
    row = next((row for row in _efforts(paired) if row["variant"] == variant), None)
    if row is None:
        return {}
    return {
        "steps taken": f"{row['steps']:.1f}",
        "tool errors": f"{row['tool_errors']:.2f}",
        "per conversation": dollars(row["cost_usd"]),
    }


def alerts(paired: Paired) -> list[str]:
    return [
        f"{row['variant']} ran out of steps in {row['out_of_steps']:,} of "
        f"{plural(row['conversations'], 'conversation')}, which count as failed answers."
        for row in _efforts(paired)
        if row["out_of_steps"]
    ]


@once
def _reliability(paired: Paired) -> pd.DataFrame:
    """The rows of the scores that have repeats."""
    if not paired.data["scores"]["repeat"].any():
        return pd.DataFrame(columns=["variant", "scorer"])
    table = consistency(paired)
    return table[table.groupby("scorer")["k"].transform("max") > 1]


def notes(paired: Paired) -> list[str]:
    table, sentences = _reliability(paired), []
    for variant, rows in table[table["scorer"] == paired.headline].groupby("variant", sort=False):
        first, every_time = rows.iloc[0], rows.iloc[-1]
        if every_time["k"] > 1:
            times = _NUMBER_WORDS.get(every_time["k"], every_time["k"])
            fewer = every_time["cases"] < first["cases"]
            sentences.append(
                f"On {paired.headline}, {variant!s} solves {first['pass_all']:.0%} of tasks once, "
                f"and {every_time['pass_all']:.0%} {times} times out of {times}"
                + (f" (of the {every_time['cases']:,} that have {times} scores)." if fewer else ".")
            )
    return sentences[:_MOST_SENTENCES]


def section(paired: Paired) -> Section | None:
    efforts, table = _efforts(paired), _reliability(paired)
    if not efforts and table.empty:
        return None
    tries = sorted(set(table["k"])) if len(table) else []
    if len(tries) > _MOST_COLUMNS:
        tries = [*tries[: _MOST_COLUMNS - 1], tries[-1]]
    reliability = [
        (scorer, variant, {row["k"]: row for row in rows.to_dict("records")})
        for (scorer, variant), rows in table.groupby(["scorer", "variant"], sort=False)
    ]
    return filled(
        "reliability",
        "Conversations" if efforts else "Reliability",
        efforts=efforts,
        tries=tries,
        reliability=reliability,
    )
