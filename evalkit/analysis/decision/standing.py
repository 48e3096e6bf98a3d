"""Where each variant stands: its changes, its checks, its cost, and the advice that follows from them."""

import math
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import pandas as pd

from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.check import Check
from evalkit.analysis.metrics import MetricChange
from evalkit.analysis.stats import Interval
from evalkit.core.scale import Scale

Advice = Literal["ship", "no_harm_found", "unsure", "hold"]
SAME_COST = 0.005  # Two costs that differ by less than this share count as the same.
_RANKS = ("ship", "no_harm_found", "baseline", "unsure", "hold")


class Change(NamedTuple):
    """One variant against the baseline on one score, over the cases that both have."""

    scorer: str
    scale: Scale
    test: Interval
    independent_cases: int  # How many clusters were paired or, with no clusters, how many distinct cases.
    gated: bool
    acceptable_before: int = 0
    acceptable_after: int = 0
    fell: int = 0
    rose: int = 0
    broke: int = 0  # Cases that fell by half the scale or more, less those that fresh samples cleared.
    fixed: int = 0  # Cases that rose by half the scale or more.
    metric: MetricChange | None = None  # Set for a metric of the whole variant, which has no such counts.


@dataclass
class Standing:
    variant: str
    is_baseline: bool  # False for a baseline that is the only variant, as the rules then judge it.
    means: dict[str, float]  # By scorer, on the cases that all the variants have.
    cost_usd: float  # Of serving one answer; NaN if unknown.
    latency_p95_s: float
    changes: list[Change] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    doubts: list[Check] = field(default_factory=list)  # They make the advice unsure, and change no exit code.
    failed_answers: dict[str, int] = field(default_factory=dict)  # By kind, such as `empty`.
    baseline_cost_usd: float = math.nan

    @property
    def gains(self) -> list[Change]:
        return [change for change in self.changes if change.test.verdict == "better"]

    @property
    def losses(self) -> list[Change]:
        return [change for change in self.changes if change.test.verdict == "worse"]

    @property
    def failed(self) -> list[Check]:
        return [check for check in self.checks if check.status == "failed"]

    def weightiest_scorer(self, names: Container[str]) -> str | None:
        """The one of `names` that the advice rests on most: a proven loss, a break, a proven gain, or the first."""
        broken = [check for check in self.failed if check.cases]
        findings: list[Change | Check] = [*self.losses, *broken, *self.gains, *self.changes]
        return next((finding.scorer for finding in findings if finding.scorer in names), None)

    @property
    def undecided(self) -> list[Check]:
        return [check for check in self.checks if check.status == "undecided"]

    @property
    def passes_margin(self) -> bool:
        """Whether it is proven to lie within a `margin`, and no other rule fails or is in doubt."""
        has_margin = any(check.rule == "margin" for check in self.checks)
        return has_margin and not (self.failed or self.undecided or self.doubts)

    @property
    def is_cheaper(self) -> bool:
        return self.cost_usd < self.baseline_cost_usd * (1 - SAME_COST)

    @property
    def open_questions(self) -> list[Check]:
        """The checks that keep the advice unsure.

        Breaks that were not rechecked are left out for a scorer with a proven gain, as that gain already includes them.
        """
        gained = {change.scorer for change in self.gains}
        undecided = [check for check in self.undecided if not (check.not_rechecked and check.scorer in gained)]
        return sorted([*undecided, *self.doubts], key=lambda check: check.not_rechecked)

    @property
    def advice(self) -> Advice:
        if self.failed:
            return "hold"
        if self.open_questions:
            return "unsure"
        if self.gains or (self.passes_margin and self.is_cheaper):
            return "ship"
        return "no_harm_found"

    @property
    def label(self) -> str:
        return "baseline" if self.is_baseline else self.advice


def common_means(paired: Paired) -> tuple[pd.DataFrame, int]:
    """Variant by scorer: the means on the cases that all the variants have, and how many the headline has.

    A variant with no score at all is left out of "all", so that it does not empty the table.
    """
    names = [paired.baseline, *paired.variants]
    tested = {scorer: paired.deciding_rows(table) for scorer, table in paired.means.items()}
    shared = {scorer: table[names].dropna(axis=1, how="all").dropna() for scorer, table in tested.items()}
    means = pd.DataFrame({scorer: table.mean() for scorer, table in shared.items()}, index=names, dtype=float)
    for name, metric in paired.metrics.items():
        means[name] = [metric.level(variant, shared[metric.score].index).mean for variant in names]
    headline = shared[paired.headline]
    return means, 0 if headline.empty else len(headline)


def ranked(standings: list[Standing], headline: str) -> list[Standing]:
    """The best first: by advice, then by the headline mean. Of variants that are only cheaper, the cheapest leads."""

    def rank(standing: Standing) -> tuple[float, ...]:
        mean = standing.means[headline]
        ships = standing.label == "ship"
        only_cheaper = ships and not standing.gains
        return (
            _RANKS.index(standing.label),
            any(not loss.gated for loss in standing.losses),
            only_cheaper,
            standing.cost_usd if only_cheaper else 0,
            math.inf if math.isnan(mean) else -mean,
        )

    return sorted(standings, key=rank)
