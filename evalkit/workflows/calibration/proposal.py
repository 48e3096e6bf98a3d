"""A taught judge, and whether it agrees with the labels better than the one that it would replace."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from evalkit.analysis.calibration.agreement import grades, kappa
from evalkit.analysis.stats.intervals import paired_test
from evalkit.core.numbers import number, with_interval
from evalkit.core.scale import Scale
from evalkit.core.text import dollars, plural
from evalkit.scorers.judge import Judge

_MOST_MISSING = 0.1  # With more of the answers unscored, those that are left may flatter the new judge.


class Gain:
    """Agreement is 1 less the mean gap between score and label, as a share of the scale."""

    def __init__(self, table: pd.DataFrame, scale: Scale) -> None:
        """`table` has each answer's `label` and `group`, and its scores `before` and `after`, NaN where missing."""
        scored = table.dropna()
        labels = scored["label"].to_numpy()
        sides = [scored[name].to_numpy() for name in ("before", "after")]
        before, after = (pd.Series(1 - np.abs(scores - labels) / scale.span) for scores in sides)
        self.before, self.after = before.mean(), after.mean()
        labelled = grades(labels, scale)
        self.kappa_before, self.kappa_after = (kappa(grades(scores, scale), labelled).value for scores in sides)
        self.test = paired_test((after - before).round(12), 1.0, clusters=scored["group"])
        self.missing = len(table) - len(scored)

    @property
    def doubt(self) -> str | None:
        """Why a higher agreement is not to be believed, if it is not."""
        if self.missing > _MOST_MISSING * (self.test.n + self.missing):
            return f"{plural(self.missing, 'answer')} got no score"
        # A judge that gives everything the commonest label gains agreement, and has a kappa of 0.
        if self.test.verdict == "better" and not self.kappa_after > max(np.nan_to_num(self.kappa_before) - 0.05, 0):
            return "its scores moved towards the usual label, but it tells good answers from bad no better"
        return None

    @property
    def verdict(self) -> str:
        if self.doubt or self.test.verdict == "inconclusive":
            return "not_proven"
        return "improved" if self.test.verdict == "better" else "worse"


@dataclass(frozen=True, repr=False)
class Proposal:
    """Made by `Calibration.teach`. Nothing changes until the suite names its files.

    Attributes:
        judge: The taught judge, as `Run.rescore` and `Suite` take it.
        files: By the judge's key that takes it, each file that was written.
        cost_usd: What teaching paid. None if a price is unknown.
    """

    scorer: str
    _name_in_suite: str
    judge: Judge
    _gain: Gain
    files: dict[str, Path]
    cost_usd: float | None
    notes: list[str]

    @property
    def verdict(self) -> str:
        """`improved`, `worse` or `not_proven`."""
        return self._gain.verdict

    @property
    def summary(self) -> pd.DataFrame:
        """One row: agreement `before` and `after`, their `diff` with its interval, and the `verdict`."""
        gain = self._gain
        row = {"scorer": self.scorer, "n": gain.test.n, "before": gain.before, "after": gain.after}
        row |= {"diff": gain.test.mean, "ci_low": gain.test.low, "ci_high": gain.test.high}
        row |= {"kappa_before": gain.kappa_before, "kappa_after": gain.kappa_after, "verdict": self.verdict}
        return pd.DataFrame([row | {key: str(path) for key, path in self.files.items()}])

    def __repr__(self) -> str:
        gain, test = self._gain, self._gain.test
        headline = {
            "improved": f"The taught {self.scorer} agrees with the labels better. Adopt it.",
            "worse": f"The taught {self.scorer} agrees with the labels less. Keep the judge that you have.",
            "not_proven": f"A gain for {self.scorer} is not proven: {gain.doubt or 'the difference could be chance'}.",
        }
        lines = [headline[self.verdict]]
        if test.n:
            change = with_interval(100 * test.mean, 100 * test.low, 100 * test.high, "+.1f", named=True)
            lines += [
                f"  Agreement went from {gain.before:.1%} to {gain.after:.1%}: in points, {change}.",
                f"  Kappa went from {number(gain.kappa_before, 2)} to {number(gain.kappa_after, 2)}.",
                f"  Each of the {plural(test.n, 'answer')} was judged with no help from its own case's labels.",
            ]
        lines += [
            f"Teaching cost {dollars(self.cost_usd)}. Examples lengthen each of the judge's calls.",
            f"{'To adopt it' if self.verdict == 'improved' else 'To use it all the same'}, copy the files beside the "
            f"suite, and give scorers.{self._name_in_suite} these keys:",
            *(f"  {key}: {path.name}  # from {path}" for key, path in self.files.items()),
        ]
        if "rubric_file" in self.files:
            lines.append("Read the rubric first. It replaces any `rubric` key.")
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])
