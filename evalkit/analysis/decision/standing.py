"""Where each variant stands: its changes, its checks, its cost, and the advice that follows from them."""

import math
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.check import Check
from evalkit.analysis.stats.intervals import Interval
from evalkit.core.scale import Scale

Advice = Literal["ship", "no_harm_found", "unsure", "hold"]
SAME_COST = 0.005  # Two costs that differ by less than this share count as the same.
_OPENINGS = {"ship": "Ship", "no_harm_found": "No harm found in", "hold": "Hold", "unsure": "Not sure about"}
_RANKS = ("ship", "no_harm_found", "baseline", "unsure", "hold")


class Change(NamedTuple):
    """One variant against the baseline on one score, over the cases that both have."""

    scorer: str
    scale: Scale
    test: Interval
    independent_cases: int  # How many clusters were paired or, with no clusters, how many distinct cases.
    gated: bool
    before: float  # The mean of the baseline, and of the variant.
    after: float
    margin: float | None
    is_metric: bool  # A metric of the whole variant has none of the counts below.
    acceptable_before: int = 0
    acceptable_after: int = 0
    fell: int = 0
    rose: int = 0
    broke: int = 0  # Cases that fell by half the scale or more, less those that fresh samples cleared.
    fixed: int = 0  # Cases that rose by half the scale or more.
    may_flip: bool = False  # Whether cases break by chance on this score, so that a few are to be expected.
    is_labelled: bool = False  # People's labels have taken the place of the judge's scores.
    silence: str = ""  # For a grounded scorer, a sentence on how often each side invents and how often it is silent.


@dataclass
class Standing:
    variant: str
    baseline: str
    is_baseline: bool  # False for a baseline that is the only variant, as the rules then judge it.
    means: dict[str, float]  # By scorer, on the cases that it shares with the baseline. No third variant affects it.
    cost_usd: float  # Of serving one answer; NaN if unknown.
    baseline_cost_usd: float
    latency_p95_s: float
    failed_answers: dict[str, int]  # By kind, such as `empty`.
    changes: list[Change] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    doubts: list[Check] = field(default_factory=list)  # They make the advice unsure, and change no exit code.
    is_unchanged: bool = False  # It is the baseline under another name, as when the wrong file was edited.
    undercuts: str | None = None  # A variant that scores higher but costs more, and cannot be told apart from this one.

    def add(self, checks: Iterable[Check]) -> None:
        for check in checks:
            (self.doubts if check.advisory else self.checks).append(check)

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
    def within_margin(self) -> list[str]:
        """The scorers on which it is proven to be at most the `margin` worse."""
        return [check.scorer for check in self.checks if check.rule == "margin" and check.status == "passed"]

    @property
    def passes_margin(self) -> bool:
        """Whether it is proven to lie within a `margin`, and no other rule fails or is in doubt."""
        return bool(self.within_margin) and not (self.failed or self.undecided or self.doubts)

    @property
    def is_cheaper(self) -> bool:
        return self.cost_usd < self.baseline_cost_usd * (1 - SAME_COST)

    @property
    def open_questions(self) -> list[Check]:
        """The checks that keep the advice unsure."""
        undecided = [check for check in self.undecided if not self._is_outweighed(check)]
        return sorted([*undecided, *self.doubts], key=lambda check: (check.not_rechecked, check.rule == "break"))

    @property
    def hidden_losses(self) -> list[Check]:
        """Losses that no score shows. They hold nothing, but no other feature may take such an edit for a good one."""
        return [check for check in self.open_questions if check.rule in ("silence", "checks")]

    def _is_outweighed(self, check: Check) -> bool:
        """With no gate, nothing is rechecked. Breaks that can be chance then pass, if a proven gain fixed more."""
        if check.rule == "not_run":
            return check.not_rechecked and bool(self.gains)
        if check.rule == "silence":  # A gain on a grounded scorer has already counted each as a loss.
            return check.not_rechecked and any(change.scorer == check.scorer for change in self.gains)
        if check.rule == "checks":  # The score counts none of these cases as broken.
            gains = [change for change in self.gains if change.scorer == check.scorer]
            return check.not_rechecked and any(gain.fixed > gain.broke + len(check.cases) for gain in gains)
        outweighing = {change.scorer for change in self.gains if change.may_flip and change.fixed > change.broke}
        return check.not_rechecked and check.rule == "break" and check.scorer in outweighing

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

    @property
    def lead(self) -> str:
        """Such as "Ship v2"."""
        return f"{_OPENINGS[self.advice]} {self.variant}"


def ranked(standings: list[Standing], paired: Paired) -> list[Standing]:
    """The best first: by advice, then by the gain on the headline. Of variants that are only cheaper, the cheapest."""

    def tier(standing: Standing) -> tuple[int, bool]:
        return _RANKS.index(standing.label), any(not loss.gated for loss in standing.losses)

    def rank(standing: Standing) -> tuple[float, ...]:
        gain = next((change.test.mean for change in standing.changes if change.scorer == paired.headline), -math.inf)
        only_cheaper = standing.label == "ship" and not standing.gains
        return *tier(standing), only_cheaper, standing.cost_usd if only_cheaper else 0, -gain

    order = sorted(standings, key=rank)
    winners = [standing for standing in order if standing.label == "ship" and tier(standing) == tier(order[0])]
    if len(winners) > 1 and winners[0].gains:
        pick = _pick(winners, paired)
        order.sort(key=lambda standing: standing is not pick)
    return order


def _pick(winners: list[Standing], paired: Paired) -> Standing:
    """The cheapest winner that is not proven worse than the best. Two are compared on the cases that they share."""
    best = winners[0]
    for rival in winners[1:]:
        if rival.gains and paired.head_to_head(paired.headline, rival.variant, best.variant).mean > 0:
            best = rival

    def is_as_good(rival: Standing) -> bool:
        tests = (paired.head_to_head(scorer, rival.variant, best.variant) for scorer in paired.scales)
        return all(test.verdict != "worse" for test in tests)

    cheaper = [rival for rival in winners if rival.cost_usd < best.cost_usd * (1 - SAME_COST) and is_as_good(rival)]
    if not cheaper:
        return best
    pick = min(cheaper, key=lambda rival: rival.cost_usd)
    pick.undercuts = best.variant
    return pick
