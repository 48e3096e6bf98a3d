"""An anytime-valid test of a mean difference, by betting (Waudby-Smith and Ramdas, arXiv 2010.09686).

Two gamblers bet, case by case, that the mean lies above or below a value. If it does not, the chance that
either ever multiplies their stake by 2 / alpha is at most alpha, however often we look.
"""

import math
from bisect import bisect_left

import numpy as np

ALPHA = 0.025  # Half of the 5%. A run that reaches its end unsettled spends the other half on the usual test.
_BET_CAP = 0.9  # The share of their wealth that one case may take. Any value under 1 is valid.
_STEPS = 2**40  # The ends of the interval are sought among this many means.


class BettingTest:
    """Takes differences one at a time. They must lie within +/- `span`, and their order must not depend on them."""

    def __init__(self, span: float, comparisons: int = 1) -> None:
        self._span = span
        self._comparisons = comparisons
        self._goal = math.log(2 * comparisons / ALPHA)
        self._values: list[float] = []
        self._bets: list[float] = []
        self._sum = 0.5
        self._squares = 0.25
        self._log_wealth = [0.0, 0.0]
        self._best = [0.0, 0.0]  # The most that the bets on a gain, and on a loss, have ever made.

    def add(self, difference: float) -> None:
        x = (difference / self._span + 1) / 2
        t = len(self._values) + 1
        bet = math.sqrt(2 * self._goal / (self._squares * math.log(1 + t)))  # From earlier cases only.
        self._values.append(x)
        self._bets.append(bet)
        self._sum += x
        self._squares += (x - self._sum / (t + 1)) ** 2
        for side, sign in enumerate((1, -1)):
            self._log_wealth[side] += math.log1p(sign * min(bet, _BET_CAP / 0.5) * (x - 0.5))
            self._best[side] = max(self._best[side], self._log_wealth[side])

    @property
    def proves_gain(self) -> bool:
        return self._best[0] >= self._goal

    @property
    def proves_loss(self) -> bool:
        return self._best[1] >= self._goal

    @property
    def settled(self) -> bool:
        return self.proves_gain or self.proves_loss

    @property
    def p(self) -> float:
        return min(4 * self._comparisons * math.exp(-max(self._best)), 1.0)

    def interval(self) -> tuple[float, float]:
        """The confidence interval: the mean differences that no bet, upward or downward, has ever ruled out."""
        values, bets = np.array(self._values), np.array(self._bets)

        def lower_end(x: np.ndarray) -> float:
            def is_possible(step: int) -> bool:
                mean = step / _STEPS
                wealth = np.log1p(np.minimum(bets, _BET_CAP / mean) * (x - mean)).cumsum()
                return bool(wealth.max(initial=0) < self._goal)

            ruled_out = bisect_left(range(1, _STEPS), True, key=is_possible)
            return (2 * ruled_out / _STEPS - 1) * self._span

        return lower_end(values), -lower_end(1 - values)
