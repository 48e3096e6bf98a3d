"""Scores of a prompt with lines removed, each paid for once, and what they show about one case."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from evalkit.analysis.decision.rechecks import FIRST_LOOK, ROUNDING, SAMPLES, VARIED, is_break
from evalkit.core.scale import Scale

Removed = tuple[int, ...]  # The lines that a version of the prompt lacks.
WHOLE: Removed = ()
PLAIN = 0  # The repeat that has no neutral variation. The others are the gate's, in VARIED.
LOSS, GAIN = -1, 1


class Sample(NamedTuple):
    removed: Removed
    case_id: str
    repeat: int = PLAIN


# Each sample's scores by name. A failed one is NaN, and one that does not apply is left out.
Measure = Callable[[Sequence[Sample]], dict[Sample, dict[str, float]]]


class Samples:
    def __init__(self, measure: Measure, scales: Mapping[str, Scale]) -> None:
        self.scales = scales
        # For each case, the versions of the prompt that it has been scored under.
        self.removals: dict[str, set[Removed]] = defaultdict(set)
        self._measure = measure
        self.taken: dict[Sample, dict[str, float]] = {}

    def take(self, samples: Iterable[Sample]) -> None:
        new = [sample for sample in dict.fromkeys(samples) if sample not in self.taken]
        self.taken |= self._measure(new)
        for sample in new:
            if sample.removed:
                self.removals[sample.case_id].add(sample.removed)

    def scores(self, removed: Removed, case_id: str, scorer: str, repeats: Iterable[int] = (PLAIN,)) -> list[float]:
        """The case's scores under this version so far. Failed ones are left out."""
        taken = (self.taken.get(Sample(removed, case_id, repeat), {}) for repeat in repeats)
        return [scores[scorer] for scores in taken if not math.isnan(scores.get(scorer, math.nan))]

    def failed(self, removed: Removed, case_id: str, repeats: Iterable[int] = (PLAIN,)) -> bool:
        """Whether a score failed that the whole prompt does have."""
        taken = (self.taken.get(Sample(removed, case_id, repeat), {}) for repeat in repeats)
        lost = {scorer for scores in taken for scorer, score in scores.items() if math.isnan(score)}
        return any(self.scores(WHOLE, case_id, scorer) for scorer in lost)

    def change(self, removed: Removed, case_id: str, scorer: str, repeats: Sequence[int] = (PLAIN,)) -> float:
        """How far the removal moves the score. It is 0 where either side has none."""
        before, after = (self.scores(side, case_id, scorer, repeats) for side in (WHOLE, removed))
        change = sum(after) / len(after) - sum(before) / len(before) if before and after else 0.0
        return change if abs(change) > ROUNDING else 0.0

    def is_large(self, change: float, scorer: str) -> bool:
        return abs(change) >= self.scales[scorer].span / 2 - ROUNDING

    def is_borderline(self, case_id: str, scorer: str) -> bool:
        """Whether the score has swung by half the scale with no line removed."""
        scores = self.scores(WHOLE, case_id, scorer, (PLAIN, *VARIED))
        return bool(scores) and self.is_large(max(scores) - min(scores), scorer)

    def moved_cases(self, removed: Removed, cases: Iterable[str]) -> list[str]:
        """Those whose first sample without these lines moved by half the scale, borderline or not."""
        return [
            case_id
            for case_id in cases
            if any(self.is_large(self.change(removed, case_id, scorer), scorer) for scorer in self.scales)
        ]

    def swings(self, removed: Removed, case_id: str) -> dict[str, int]:
        """The scorers that the removal moves by half the scale, each with LOSS or GAIN. None is a borderline one."""
        changes = {scorer: self.change(removed, case_id, scorer) for scorer in self.scales}
        return {
            scorer: GAIN if change > 0 else LOSS
            for scorer, change in changes.items()
            if self.is_large(change, scorer) and not self.is_borderline(case_id, scorer)
        }

    def recheck(self, removals: Sequence[tuple[Removed, str]], direction: int, count: int = SAMPLES) -> list[bool]:
        """Whether each removal moves its case that way on `count` fresh samples a side, by the gate's rule."""
        standing = list(removals)
        for looked in (FIRST_LOOK, count):
            self.take(
                Sample(side, case_id, repeat)
                for removed, case_id in standing
                for side in (WHOLE, removed)
                for repeat in VARIED[:looked]
            )
            standing = [removal for removal in standing if self._holds(*removal, direction, looked, count)]
        held = set(standing)
        return [removal in held for removal in removals]

    def _holds(self, removed: Removed, case_id: str, direction: int, looked: int, count: int) -> bool:
        """The samples that are yet to be taken count in the swing's favour. One that failed counts against it."""
        for scorer, swing in self.swings(removed, case_id).items():
            scale = self.scales[scorer]
            sides = [self.scores(side, case_id, scorer, VARIED[:looked]) for side in (WHOLE, removed)]
            higher, lower = sides if direction == LOSS else reversed(sides)
            due = count - looked
            complete = len(higher) == len(lower) == looked
            if (
                swing == direction
                and complete
                and is_break(higher + [scale.high] * due, lower + [scale.low] * due, scale)
            ):
                return True
        return False
