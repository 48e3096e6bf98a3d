"""`stop_early`: follows the headline comparison as cases come in, and says when it is settled."""

import math
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from evalkit.analysis.decision.rules import breaks_allowed, covered_scores, margin_of
from evalkit.analysis.stats.sequential import BettingTest
from evalkit.core.errors import EvalkitError
from evalkit.core.text import digest
from evalkit.data.cases import as_record
from evalkit.data.storage import table
from evalkit.data.storage.records import EarlyStopInfo, SequentialInterval
from evalkit.runner.plan import Plan
from evalkit.runner.units import Unit
from evalkit.scorers.cascade import Cascade
from evalkit.scorers.grounded.scorer import Grounded
from evalkit.scorers.pairwise import Pairwise
from evalkit.scorers.scorer import Score, bounds_of, score_names, score_parents

Group = list[list[str]]  # The distinct cases of one cluster, each as the ids of its copies.


class EarlyStop:
    """Runs a sequential test for each variant. A whole cluster is one observation, as is a case with its copies."""

    def __init__(self, plan: Plan) -> None:
        self._name, scorer = next(iter(plan.scorers.items()))
        self._baseline, *variants = plan.variants
        self._plan = plan
        if not variants:
            raise EvalkitError("stop_early needs a second variant to compare with the baseline.")
        if "batch" in plan.backends:
            raise EvalkitError("stop_early cannot go with a batch backend, which pays for all cases at once.")
        if isinstance(scorer, Cascade):
            raise EvalkitError("stop_early cannot have a cascade as the headline: its audit needs the whole run.")
        if bounds_of(scorer) is None:
            raise EvalkitError(f"stop_early needs the bounds of '{self._name}'. Give that scorer a scale.")
        span = scorer.scale_for(self._name).span
        self._tests = {variant: BettingTest(span, len(variants)) for variant in variants}
        self._span = span
        scores = score_parents(plan.scorers, [rule.scorer for rule in plan.gate])
        headline = next(iter(scores))
        # The cases that a stop skips could hold breaks, so a gate that looks for those may stop only to hold.
        self._may_stop_on_gain = all(
            breaks_allowed(plan.gate, scores, score) == math.inf or isinstance(plan.scorers[name], Pairwise)
            for score, name in scores.items()
        )
        if isinstance(scorer, Grounded):  # Its gain may be silence, which only the whole run shows.
            self._may_stop_on_gain = False
        self._loss_holds = not plan.gate or any(headline in covered_scores(rule, scores) for rule in plan.gate)
        self._margin = margin_of(plan.gate, scores, headline) or 0
        self._beyond_margin = {variant: BettingTest(span + self._margin, len(variants)) for variant in variants}
        self._groups = _independent_groups(plan)
        self._group_of = {
            case_id: number for number, group in enumerate(self._groups) for copies in group for case_id in copies
        }
        self._largest_group = max(map(len, self._groups))
        self._scores: dict[tuple[str, str], list[float]] = defaultdict(list)  # Of the open group, by case and variant.
        self._units_seen = 0  # Of the open group.
        self._cases = 0

    def order(self, units: list[Unit]) -> list[Unit]:
        """The groups in a seeded order, each whole. Where every case is its own group, that is the usual order."""
        ranks = [digest([self._plan.settings.seed, min(map(min, group))]) for group in self._groups]
        return sorted(units, key=lambda unit: ranks[self._group_of[unit.case["case_id"]]])

    def observe(self, unit: Unit) -> bool:
        """Take the next unit of `order`. True once every variant's comparison is settled."""
        for variant, outcome in unit.outcomes.get(self._name, {}).items():
            self._plan.note_parts(self._name, outcome)
            score = outcome.get(self._plan.parts(self._name)[0]) if isinstance(outcome, dict) else outcome
            if isinstance(score, Score):
                self._scores[unit.case["case_id"], variant].append(score.value)
        self._units_seen += 1
        group = self._groups[self._group_of[unit.case["case_id"]]]
        rows = sum(map(len, group))
        if self._units_seen == rows * self._plan.settings.repeats:
            for variant, test in self._tests.items():
                if differences := list(self._differences(group, variant)):
                    # Summing gives each case the same weight. Dividing by the largest group keeps it on the scale.
                    test.add(sum(differences) / self._largest_group)
                    with_margin = sum(differences) + self._margin * len(differences)
                    self._beyond_margin[variant].add(with_margin / self._largest_group)
            self._scores.clear()
            self._units_seen = 0
            self._cases += rows
        return all(map(self._is_settled, self._tests))

    def _is_settled(self, variant: str) -> bool:
        test = self._tests[variant]
        if test.proves_loss:
            return self._beyond_margin[variant].proves_loss if self._loss_holds else self._may_stop_on_gain
        return test.proves_gain and self._may_stop_on_gain

    def _differences(self, group: Group, variant: str) -> Iterator[float]:
        """One for each distinct case that both sides have a score for."""
        for copies in group:
            pairs = [(self._scores[case_id, self._baseline], self._scores[case_id, variant]) for case_id in copies]
            if differences := [fmean(after) - fmean(before) for before, after in pairs if before and after]:
                yield fmean(differences)

    def describe(self, stopped: bool) -> EarlyStopInfo:
        """For run.json."""
        per_case = self._largest_group / fmean(map(len, self._groups))  # Undoes the divisor in `observe`.
        intervals = {}
        for variant, test in self._tests.items():
            low, high = (min(max(end * per_case, -self._span), self._span) for end in test.interval())
            intervals[variant] = SequentialInterval(low=low, high=high, p=test.p)
        return EarlyStopInfo(
            scorer=score_names(self._name, self._plan.parts(self._name))[0],
            baseline=self._baseline,
            stopped=stopped,
            n=self._cases,
            of=len(self._plan.cases),
            variants=intervals,
        )


def _independent_groups(plan: Plan) -> list[Group]:
    from evalkit.analysis.independence import Independence  # It imports pandas, which is slow to load.

    cases = table("cases", [as_record(case) for case in plan.cases])
    return Independence(cases, plan.describe()).groups()
