"""The range of a score, and the mark at which it is acceptable."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import pandas as pd


class Scale(NamedTuple):
    """The range and pass mark of one score. A judge with criteria has a Scale for each criterion.

    The field names are run.json's stored format.
    """

    low: float
    high: float
    pass_at: float
    scorer: str  # Its scorer's name in the suite.
    against_baseline: bool = False  # A pairwise score: the baseline always has the middle of the scale.

    @property
    def span(self) -> float:
        """The largest difference from the baseline that one case can have."""
        return (self.high - self.low) / (2 if self.against_baseline else 1)

    @property
    def middle(self) -> float:
        return (self.low + self.high) / 2

    @property
    def baseline_score(self) -> float | None:
        """The score that the baseline has in every case. None where the baseline is judged like any variant."""
        return self.middle if self.against_baseline else None

    @property
    def unit(self) -> str:
        """What one score is given to: an "answer", or a "pair" of a variant's answer and the baseline's."""
        return "pair" if self.against_baseline else "answer"

    @property
    def range_text(self) -> str:
        """The scale in words. Labels are stored with this text, so it must not change."""
        return "loss 0, tie 0.5, win 1" if self.against_baseline else f"{self.low:g} to {self.high:g}"

    def judged(self, variants: Sequence[str]) -> list[str]:
        """Of these variants, the baseline first, those whose scores are measured and not fixed."""
        return list(variants[1:] if self.against_baseline else variants)


def default_pass_mark(low: float, high: float) -> float:
    """70% of the way up the scale. From 0 to 1 it is a half, as such scores are mostly chances or pass and fail."""
    return 0.5 if (low, high) == (0, 1) else round(low + 0.7 * (high - low), 10)


def infer_bounds(scores: "pd.Series[float]") -> tuple[float, float]:
    """The smallest usual scale that holds the scores, else their range."""
    known = scores.dropna()
    if known.empty:
        return (0.0, 1.0)
    least, most = float(known.min()), float(known.max())
    usual = ((0.0, 1.0), (1.0, 5.0), (0.0, 10.0), (0.0, 100.0))
    fitting = (bounds for bounds in usual if bounds[0] <= least and most <= bounds[1])
    return next(fitting, (least, most if most > least else least + 1))


def is_part(score: str, scales: Mapping[str, Scale]) -> bool:
    """Whether it is a part, such as `invoice.total`, of a score that is in `scales` too."""
    whole = scales[score].scorer
    return whole in scales and score.startswith(f"{whole}.")
