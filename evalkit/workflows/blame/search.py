"""Which hunk did the damage: screen the cases, narrow the hunks, then measure on fresh samples."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from evalkit.analysis.stats.intervals import ALPHA, PAD

Version = frozenset[int]  # The hunks that are reverted: none is the edit, all of them the baseline.
Scores = NDArray[np.float64]
# Fresh scores by version, case and repeat; NaN where there is none.
Probe = Callable[[Sequence[Version], Sequence[str], int], Scores]
Outcome = Literal[
    "unfinished", "unchanged", "no_regression", "noise", "whole", "one", "partly", "several", "together", "spread"
]

_EDIT: Version = frozenset()
_WORST_CASES = 10  # Only this many of the regressed cases are examined.
_CASES_PER_STEP = 4
_FEW_HUNKS = 8  # Up to this many hunks are each reverted alone. More are first narrowed down by halves.
_SAMPLES = 12  # The answers of each version in one measurement.
_LOOKS = 2  # The finalists are measured at most this often, and the looks share the error rate.
MOST_ANSWERS = 165  # No optional step takes the search past this many answers.
_SHOWS_AGAIN = 0.4  # Of the first drop. It is under half, as the cases were picked for a large one.
_SMALL_SHARE, _LARGE_SHARE = 0.2, 0.6  # Shares of the drop.


class Recovery(NamedTuple):
    mean: float
    low: float
    high: float


@dataclass
class Finding:
    outcome: Outcome = "unfinished"
    cases: list[str] = field(default_factory=list)
    drop: float = math.nan
    recoveries: dict[int, Recovery] = field(default_factory=dict)
    blamed: list[int] = field(default_factory=list)
    harmful_alone: list[int] = field(default_factory=list)

    @property
    def to_revert(self) -> list[int]:
        """The fewest hunks whose reverting takes the harm away."""
        return self.blamed[:1] if self.outcome == "together" else self.blamed or self.harmful_alone


def worst_cases(drops: dict[str, float], share: float) -> list[str]:
    """Those that fell most, and by at least this share of the largest drop."""
    worst = sorted(drops, key=lambda case: (-drops[case], case))[:_WORST_CASES]
    return [case for case in worst if drops[case] >= share * drops[worst[0]]]


def _mean(scores: Scores, axis: int | None = None) -> Scores:
    """The mean of the scores that are not NaN. Unlike np.nanmean, it does not warn when all are."""
    count = np.sum(~np.isnan(scores), axis=axis)
    return np.asarray(np.nansum(scores, axis=axis) / np.where(count, count, np.nan))


def _noise(scores: Scores, span: float) -> tuple[float, int]:
    """The variance between repeats and its degrees of freedom. It is padded: a few equal repeats prove little."""
    squares = float(np.nansum((scores - _mean(scores, -1)[..., None]) ** 2))
    freedom = max(int(np.maximum(np.sum(~np.isnan(scores), axis=-1) - 1, 0).sum()), 1)
    return (squares + 2 * PAD * (span / 2) ** 2) / freedom, freedom


def _recovery(reverted: Scores, edit: Scores, noise: tuple[float, int], span: float, comparisons: int) -> Recovery:
    """The mean gain on these very cases, so its error comes from repeats and not from the spread between cases."""
    gains = _mean(reverted, -1) - _mean(edit, -1)
    both = ~np.isnan(gains)
    if not both.any():
        return Recovery(math.nan, math.nan, math.nan)
    weights = sum(float((1 / np.sum(~np.isnan(side[both]), axis=-1)).sum()) for side in (reverted, edit))
    error = math.sqrt(noise[0] * weights) / int(both.sum())
    mean, margin = float(gains[both].mean()), float(stdtrit(noise[1], 1 - ALPHA / comparisons / 2)) * error
    return Recovery(mean, max(mean - margin, -span), min(mean + margin, span))


class Search:
    def __init__(self, probe: Probe, hunks: int, span: float) -> None:
        self.finding = Finding()
        self.answers = 0
        self._probe = probe
        self._all: Version = frozenset(range(hunks))
        self._span = span
        self._steps = 0

    def _sample(self, versions: Sequence[Version], cases: Sequence[str], repeats: int = 1) -> Scores:
        self.answers += len(versions) * len(cases) * repeats
        return self._probe(versions, cases, repeats)

    def _can_afford(self, answers: int) -> bool:
        return self.answers + answers <= MOST_ANSWERS

    def run(self, drops: dict[str, float]) -> Finding:
        """`drops` has how far each regressed case fell in the run."""
        if not drops:
            return Finding("no_regression")
        if not self._screen(drops):
            return Finding("noise")
        suspects = sorted(self._all)
        self.finding.outcome = self._measure(self._narrow(suspects) if len(suspects) > _FEW_HUNKS else suspects)
        return self.finding

    def _screen(self, drops: dict[str, float]) -> bool:
        """Keep the cases whose drop shows again. Those that only had bad luck recover by themselves."""
        worst = worst_cases(drops, _SMALL_SHARE)
        first = np.array([drops[case] for case in worst])
        edit, baseline = self._sample([_EDIT, self._all], worst)[..., 0]
        again = baseline - edit
        size = np.where(again >= first * _SHOWS_AGAIN, (first + again) / 2, 0)
        held = [index for index in np.argsort(-size, kind="stable") if size[index] > size.max() / 3]
        if held and np.any((size == 0) & (first >= size.max() * _LARGE_SHARE)):  # Some cases are flaky, so look twice.
            edit, baseline = self._sample([_EDIT, self._all], [worst[index] for index in held])[..., 0]
            held = [
                index for index, drop in zip(held, baseline - edit, strict=True) if drop >= _SMALL_SHARE * size[index]
            ] or held
        self.finding.cases = [worst[index] for index in held]
        self.finding.drop = float(size[held].mean()) if held else math.nan
        return bool(held)

    def _step(self, versions: Sequence[Version]) -> Scores:
        """One sample of the edit and of each version, on a few cases that span the list and change with each step."""
        cases = self.finding.cases
        strides = math.ceil(len(cases) / _CASES_PER_STEP)
        order = [case for start in range(strides) for case in cases[start::strides]]
        count = min(len(cases), max(_CASES_PER_STEP, 24 // (len(versions) + 1)))
        chosen = [order[(self._steps * count + index) % len(order)] for index in range(count)]
        self._steps += 1
        return self._sample([_EDIT, *versions], chosen)

    def _narrow(self, group: list[int]) -> list[int]:
        if len(group) <= _FEW_HUNKS // 2:
            return group
        halves = [group[: len(group) // 2], group[len(group) // 2 :]]
        scores = np.empty((3, 0, 1))
        for _ in range(2):
            scores = np.concatenate([scores, self._step([frozenset(half) for half in halves])], axis=1)
            shares = np.array([_mean(half_scores - scores[0]) for half_scores in scores[1:]]) / self.finding.drop
            if shares.max() >= _LARGE_SHARE and shares.min() < _SMALL_SHARE:
                break
        kept: list[int] = []
        for index in np.argsort(-np.nan_to_num(shares, nan=1)):  # A half that does not render stays a suspect.
            if not shares[index] < _SMALL_SHARE and (not kept or self._can_afford(MOST_ANSWERS // 2)):
                kept += self._narrow(halves[index])
        return kept

    def _rank(self, suspects: list[int]) -> tuple[list[int], Scores]:
        """Revert each alone. Returns the finalists, and the scores of the edit and of each suspect."""
        scores = np.empty((len(suspects) + 1, 0, 1))
        while len(suspects) > 1:
            step = self._step([frozenset({hunk}) for hunk in suspects])
            scores = np.concatenate([scores, step], axis=1)
            # Most hunks change nothing, so with several their median is a steadier zero than one sample of the edit.
            level = _mean(np.sort(scores, axis=0)[: len(scores) // 2 + 1], 0) if len(suspects) > 3 else scores[0]
            shares = np.nan_to_num([_mean(reverted - level) for reverted in scores[1:]]) / self.finding.drop
            order = np.argsort(-shares, kind="stable")
            clear = shares[order[0]] - shares[order[1]] >= 0.5
            if clear or scores.shape[1] >= 2 * _CASES_PER_STEP or not self._can_afford(step.size + 4 * _SAMPLES):
                rivals = [index for index in order[1:3] if not clear and shares[index] >= _SMALL_SHARE]
                return [suspects[index] for index in (order[0], *rivals)], scores
        return suspects, scores

    def _measure(self, suspects: list[int]) -> Outcome:
        finding = self.finding
        finalists, ranked = self._rank(suspects)
        repeats = min(max(math.ceil(_SAMPLES / len(finding.cases)), 2), 6)
        versions = [_EDIT, *(frozenset({hunk}) for hunk in finalists)]
        scores = np.empty((len(versions), len(finding.cases), 0))
        for _ in range(_LOOKS):
            look = self._sample(versions, finding.cases, repeats)
            scores = np.concatenate([scores, look], axis=2)
            noise = _noise(scores, self._span)
            measured = {
                hunk: _recovery(reverted, scores[0], noise, self._span, _LOOKS * len(finalists))
                for hunk, reverted in zip(finalists, scores[1:], strict=True)
            }
            likely = [hunk for hunk, recovery in measured.items() if recovery.mean >= _SMALL_SHARE * finding.drop]
            if all(measured[hunk].low > 0 for hunk in likely) or not self._can_afford(look.size):
                break
        for hunk, reverted in zip(suspects, ranked[1:], strict=True):
            finding.recoveries[hunk] = measured.get(hunk) or _recovery(
                reverted, ranked[0], noise, self._span, len(suspects)
            )
        finding.blamed = sorted(
            (hunk for hunk in likely if measured[hunk].low > 0), key=lambda hunk: -measured[hunk].mean
        )
        shares = [measured[hunk].mean / finding.drop for hunk in finding.blamed]
        if len(shares) > 1:
            return "together" if shares[1] >= _LARGE_SHARE else "several"
        if shares:
            return "one" if shares[0] >= _LARGE_SHARE else "partly"
        return self._unexplained(scores[0], repeats)

    def _unexplained(self, edit: Scores, repeats: int) -> Outcome:
        """No revert helps. Either the drop was chance after all, or several hunks each do the damage."""
        finding = self.finding
        (baseline,) = self._sample([self._all], finding.cases, repeats)
        noise = _noise(edit, self._span)
        drop = _recovery(baseline, edit, noise, self._span, 1)
        if not drop.low > 0:
            return "noise"
        finding.drop = drop.mean
        count = min(len(finding.cases), _CASES_PER_STEP)
        if 1 < len(self._all) <= _FEW_HUNKS and self._can_afford((len(self._all) - _CASES_PER_STEP) * count):
            alone = self._sample([self._all - {hunk} for hunk in sorted(self._all)], finding.cases[:count])
            losses = [_recovery(baseline[:count], added, noise, self._span, len(self._all)) for added in alone]
            finding.harmful_alone = [
                h for h, loss in enumerate(losses) if loss.low > 0 and loss.mean >= _LARGE_SHARE * drop.mean
            ]
        return "spread"
