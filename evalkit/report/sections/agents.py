"""What conversations took, and how reliably cases pass over their repeats."""

from typing import Any
from weakref import WeakKeyDictionary

import pandas as pd

from evalkit.analysis.compare import Paired
from evalkit.analysis.consistency import consistency
from evalkit.analysis.effort import effort
from evalkit.core.text import dollars, plural
from evalkit.report.sections.parts import Section, View, fill

_NUMBER_WORDS = dict(enumerate(["two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"], 2))
_MOST_SENTENCES = 4
_MOST_COLUMNS = 8
_EFFORTS: WeakKeyDictionary[Paired, list[dict[Any, Any]]] = WeakKeyDictionary()


def _efforts(paired: Paired) -> list[dict[Any, Any]]:
    """Counted once, as that reads every transcript and each screen asks for it."""
    if paired not in _EFFORTS:
        compared = {paired.baseline, *paired.variants}
        _EFFORTS[paired] = [row for row in effort(paired.data).to_dict("records") if row["variant"] in compared]
    return _EFFORTS[paired]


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


def _reliability(paired: Paired) -> pd.DataFrame:
    """The rows of the scores that have repeats."""
    if not paired.data["scores"]["repeat"].any():
        return pd.DataFrame(columns=["variant", "scorer"])
    table = consistency(paired)
    return table[table.groupby("scorer")["k"].transform("max") > 1]


def _sentences(table: pd.DataFrame, scorer: str) -> list[str]:
    sentences = []
    for variant, rows in table[table["scorer"] == scorer].groupby("variant", sort=False):
        once, every_time = rows.iloc[0], rows.iloc[-1]
        if every_time["k"] > 1:
            times = _NUMBER_WORDS.get(every_time["k"], every_time["k"])
            fewer = every_time["cases"] < once["cases"]
            sentences.append(
                f"On {scorer}, {variant!s} solves {once['pass_all']:.0%} of tasks once, "
                f"and {every_time['pass_all']:.0%} {times} times out of {times}"
                + (f" (of the {every_time['cases']:,} that have {times} scores)." if fewer else ".")
            )
    return sentences


def notes(paired: Paired) -> list[str]:
    return _sentences(_reliability(paired), paired.headline)[:_MOST_SENTENCES]


def section(view: View) -> Section | None:
    efforts, table = _efforts(view.paired), _reliability(view.paired)
    if not efforts and table.empty:
        return None
    tries = sorted(set(table["k"])) if len(table) else []
    if len(tries) > _MOST_COLUMNS:
        tries = [*tries[: _MOST_COLUMNS - 1], tries[-1]]
    reliability = [
        (scorer, variant, {row["k"]: row for row in rows.to_dict("records")})
        for (scorer, variant), rows in table.groupby(["scorer", "variant"], sort=False)
    ]
    html = fill("sections/agents", efforts=efforts, tries=tries, reliability=reliability)
    return Section(28, "reliability", "Conversations" if efforts else "Reliability", html)
