"""Confidence intervals and the paired test. docs/explanation/decision.md gives the methods."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri, stdtr, stdtrit  # scipy.stats takes a second longer to import.

from evalkit.analysis.stats.sign_flip import changes_to_expect, fewest_changes, sign_flip_p

Floats = NDArray[np.float64]
ALPHA = 0.05
POWER = 0.8
PAD = 0.25
JUST_PAST_ZERO = 1e-9  # An interval with a verdict must exclude 0, so its near end is moved to here and not to 0.


class Interval(NamedTuple):
    """A mean with its confidence interval and p-value. With no values, the figures are NaN."""

    n: int
    mean: float
    se: float  # The plain standard error, or the clustered one.
    low: float
    high: float
    p: float  # The p-value against a mean of 0, multiplied by the number of comparisons (Bonferroni).
    # The smallest true mean that the test would detect 80% of the time, on changes like those that were seen.
    detectable: float

    @property
    def verdict(self) -> str:
        return "better" if self.low > 0 else "worse" if self.high < 0 else "inconclusive"


NO_VALUES = Interval(0, math.nan, math.nan, math.nan, math.nan, math.nan, math.nan)


def _by_cluster(values: ArrayLike, clusters: ArrayLike | None) -> tuple[Floats, Floats]:
    """The total and the size of each cluster, NaN values left out. By default every value is a cluster."""
    numbers = np.asarray(values, dtype=float)
    known = ~np.isnan(numbers)
    if clusters is None:
        return numbers[known], np.ones(int(known.sum()))
    _, codes = np.unique(np.asarray(clusters)[known], return_inverse=True)
    return np.bincount(codes, numbers[known]).astype(float), np.bincount(codes).astype(float)


def _standard_error(totals: Floats, sizes: Floats) -> float:
    count = len(totals)
    if count < 2:
        return math.nan
    residuals = totals - sizes * totals.sum() / sizes.sum()
    return math.sqrt(float((residuals**2).sum()) * count / (count - 1)) / float(sizes.sum())


def as_equal_clusters(sizes: Floats) -> float:
    """Kish's effective number of clusters. It is smaller than their count when their sizes differ."""
    return float(sizes.sum() ** 2 / (sizes**2).sum())


def padded_t(
    values: ArrayLike, low: float, high: float, comparisons: int = 1, clusters: ArrayLike | None = None
) -> Interval:
    """A t interval with a pseudo-observation at each bound, Bonferroni-corrected for `comparisons`.

    A small sample that happens to hold no large value is the one whose plain interval is too narrow, so
    the bounds must come from the scale and never from the sample. NaN values are left out. Values with the
    same label in `clusters` are one observation, weighted by their number.
    """
    totals, sizes = _by_cluster(values, clusters)
    count, n = len(totals), int(sizes.sum())
    if n == 0:
        return NO_VALUES
    usual_size = n / count
    weight = count + 2 * PAD
    centre = (float(totals.sum()) / usual_size + PAD * (low + high)) / weight
    squares = ((totals - sizes * centre) / usual_size) ** 2
    if count > 1:  # A large cluster draws the mean towards itself, and so hides its own distance from the truth.
        squares *= (n - usual_size) / (n - sizes)
    padding = PAD * ((low - centre) ** 2 + (high - centre) ** 2)
    error = math.sqrt((float(squares.sum()) + padding) / (weight - 1) / weight)
    interval = t_interval((centre, centre), error, sizes, (low, high), comparisons)
    detectable = min(interval.detectable * weight / count, high - low)
    return interval._replace(mean=float(totals.sum()) / n, se=_standard_error(totals, sizes), detectable=detectable)


def t_interval(
    centres: tuple[float, float], error: float, sizes: Floats, bounds: tuple[float, float], comparisons: int
) -> Interval:
    """An interval that holds for both estimates in `centres`, from clusters of these `sizes`. Its mean is the first."""
    least, most = sorted(centres)
    freedom = as_equal_clusters(sizes) + 2 * PAD - 1
    critical = float(stdtrit(freedom, 1 - ALPHA / comparisons / 2))
    distance_from_zero = max(least, -most, 0.0)
    return Interval(
        n=round(float(sizes.sum())),
        mean=centres[0],
        se=error,
        low=max(least - critical * error, bounds[0]),
        high=min(most + critical * error, bounds[1]),
        p=min(2 * float(stdtr(freedom, -distance_from_zero / error)) * comparisons, 1.0),
        detectable=min((critical + float(stdtrit(freedom, POWER))) * error, bounds[1] - bounds[0]),
    )


def paired_test(
    differences: ArrayLike, span: float, comparisons: int = 1, clusters: ArrayLike | None = None
) -> Interval:
    """`padded_t` of differences within +/- `span`, with a verdict also where the sign-flip test gives one.

    The padding allows for a swing of the whole scale, so alone it cannot see a small, steady change.
    """
    test = padded_t(differences, -span, span, comparisons, clusters)
    if not test.n:
        return test
    totals, _ = _by_cluster(differences, clusters)
    test = test._replace(
        p=min(test.p, sign_flip_p(totals) * comparisons),
        detectable=min(test.detectable, _detectable_by_signs(totals, test, ALPHA / comparisons)),
    )
    if test.verdict != "inconclusive" or test.p >= ALPHA:
        return test
    near_end = min(JUST_PAST_ZERO, abs(test.mean))
    if test.mean > 0:
        return test._replace(low=near_end)
    return test._replace(high=-near_end)


def _detectable_by_signs(totals: Floats, test: Interval, alpha: float) -> float:
    """The smallest mean that the sign-flip test detects. It must exceed the noise, and enough cases must move."""
    changes = np.abs(totals[totals != 0])
    if len(changes) < fewest_changes(alpha):  # Too few cases moved to show the size of a typical change.
        return math.inf
    freedom = len(totals) - 1
    clear_of_noise = float(stdtrit(freedom, 1 - alpha / 2) + stdtrit(freedom, POWER)) * test.se
    enough_move = changes_to_expect(alpha, POWER) * float(changes.mean()) / test.n
    return max(clear_of_noise, enough_move)


def cases_needed(
    differences: ArrayLike, span: float, target: float, comparisons: int = 1, clusters: ArrayLike | None = None
) -> int:
    """About how many cases like these `paired_test` needs, to find a true mean of `target` 80% of the time."""
    totals, sizes = _by_cluster(differences, clusters)
    usual_size = float(sizes.mean()) if len(sizes) else 1.0
    alpha = ALPHA / comparisons
    variance = _standard_error(totals, sizes) ** 2 * len(totals) if len(totals) > 1 else span**2 / 4
    weight = (float(ndtri(1 - alpha / 2) + ndtri(POWER)) / target) ** 2
    unpadded = weight * variance
    # The root of n = weight * (variance + padding / n), the padding being that of `padded_t`.
    needed = (unpadded + math.sqrt(unpadded**2 + 8 * weight * PAD * span**2)) / 2
    if totals.any():
        usual_change = float(np.abs(totals[totals != 0]).mean()) / usual_size
        share_moving = min(target / usual_change, 1.0)
        needed = min(needed, max(unpadded, changes_to_expect(alpha, POWER) / share_moving))
    return math.ceil((math.ceil(needed) + 2) * usual_size)


def rate_interval(passes: ArrayLike, clusters: ArrayLike | None = None) -> tuple[float, float]:
    """`wilson` for outcomes of 0 and 1. Clustered ones count as the independent cases that they are worth."""
    totals, sizes = _by_cluster(passes, clusters)
    n = float(sizes.sum())
    if len(totals) == n:
        return wilson(float(totals.sum()), n)
    rate, error = float(totals.sum()) / n, _standard_error(totals, sizes)
    worth = as_equal_clusters(sizes)
    if error > 0:  # Korn and Graubard's effective sample size, which is reduced when the clusters are few.
        unknown = float(ndtri(1 - ALPHA / 2) / stdtrit(len(totals) - 1, 1 - ALPHA / 2)) ** 2
        worth = max(worth, min(rate * (1 - rate) / error**2, n) * unknown)
    return wilson(rate * worth, worth)


def wilson(successes: float, n: float) -> tuple[float, float]:
    """The 95% interval of a rate."""
    if n == 0:
        return (math.nan, math.nan)
    z = float(ndtri(1 - ALPHA / 2))
    half = z * math.sqrt(successes * (n - successes) / n + z * z / 4)
    centre = successes + z * z / 2
    return max((centre - half) / (n + z * z), 0.0), min((centre + half) / (n + z * z), 1.0)
