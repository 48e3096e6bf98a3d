"""What a search tries to bring back: a score or, where instructions were lost, those instructions alone."""

from typing import NamedTuple

import pandas as pd

from evalkit.analysis.compare import Paired
from evalkit.analysis.instructions import instruction_scorers, scorecard, stored_verdicts
from evalkit.core.frames import records
from evalkit.core.text import shorten
from evalkit.data.files import Cells


class Measure(NamedTuple):
    """One lost instruction of twenty hardly moves their score. By itself, it goes from 1 to 0."""

    scorer: str
    instructions: tuple[str, ...] = ()  # In both their wordings, the most often lost first.

    def __str__(self) -> str:
        return f"{self.scorer} for “{shorten(self.instructions[0], 160)}”" if self.instructions else self.scorer

    def read(self, row: Cells) -> float:
        """From a row of the scores table that has a score."""
        if not (self.instructions and row["detail"]):
            return float(row["score"])
        verdicts = stored_verdicts(row["detail"])
        return float(all(each["followed"] for each in verdicts if each["instruction"] in self.instructions))

    def differences(self, paired: Paired, variant: str) -> "pd.Series[float]":
        if not self.instructions:
            return paired.differences(self.scorer, variant)
        scores = paired.data["scores"]
        rows = scores[(scores["scorer"] == self.scorer) & scores["score"].notna()]
        rows = rows.assign(score=[self.read(row) for row in records(rows)])
        means = rows.pivot_table("score", "case_id", "variant").reindex(columns=paired.data.variants)
        return (means[variant] - means[paired.baseline]).dropna()


def measure_of(paired: Paired, scorer: str, variant: str) -> Measure:
    if scorer not in instruction_scorers(paired.data):
        return Measure(scorer)
    tallies = [tally for tally in scorecard(paired, scorer, variant) if tally.is_gated]
    losses = {tally.instruction: len(tally.fell) - len(tally.rose) for tally in tallies}
    most = max(losses.values(), default=0)
    lost = sorted((each for each in losses if losses[each] > most / 2 > 0), key=lambda each: -losses[each])
    return Measure(scorer, tuple(text for each in lost for text in (each.text, each.old_text)))
