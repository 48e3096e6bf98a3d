"""How well a judge's scores agree with people's, and what people would have scored the rest."""

import math
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from evalkit.analysis.stats.intervals import ALPHA, PAD, Floats, as_equal_clusters
from evalkit.core.scale import Scale

Clusters = NDArray[np.int64] | None  # A number for each answer, shared by those that go together.
LEAST_KAPPA = 0.4  # A judge whose kappa is proven to be lower cannot support a decision.
_DRAWS = 2000
_FINEST = 100  # A wider scale is graded in this many steps.
_FEWEST_TO_FIT = 8  # With fewer labels, a fitted weight for the judge is mostly noise.


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def verdict(self) -> Literal["better", "worse", "inconclusive"]:
        if self.low > 0:
            return "better"
        return "worse" if self.high < 0 else "inconclusive"


UNKNOWN = Estimate(math.nan, math.nan, math.nan)


def design_effect(terms: Floats, clusters: Clusters) -> float:
    """How many times wider the variance of the terms' mean is for their coming in clusters. At least 1."""
    if clusters is None:
        return 1.0
    _, codes = np.unique(clusters, return_inverse=True)
    residuals, sizes = terms - terms.mean(), np.bincount(codes).astype(float)
    worst = len(terms) / as_equal_clusters(sizes)  # Each cluster is then worth one answer.
    if len(sizes) < 2 or not residuals.any():
        return worst
    count = len(sizes)
    measured = (np.bincount(codes, residuals) ** 2).sum() / (residuals**2).sum() * count / (count - 1)
    # Few clusters leave that ratio uncertain, as few cases leave a variance.
    doubt = (stdtrit(count - 1, 1 - ALPHA / 2) / stdtrit(len(terms) - 1, 1 - ALPHA / 2)) ** 2
    return max(float(measured * doubt), 1.0)


def spearman(judge: Floats, people: Floats, clusters: Clusters = None) -> Estimate:
    """Rank correlation, with Bonett and Wright's interval. Unknown where either side never varies."""
    n: float = len(judge)
    if n < 2 or not (np.ptp(judge) and np.ptp(people)):
        return UNKNOWN
    ranks = [pd.Series(scores).rank().to_numpy(np.float64) for scores in (judge, people)]
    value = float(np.corrcoef(ranks[0], ranks[1])[0, 1])
    first, second = ((rank - rank.mean()) / rank.std() for rank in ranks)
    n /= design_effect(first * second - value * (first**2 + second**2) / 2, clusters)
    if n <= 3:
        return Estimate(value, -1.0, 1.0)
    short_of_one = 1 - 1 / n  # A perfect sample does not prove a perfect judge.
    centre = math.atanh(max(min(value, short_of_one), -short_of_one))
    half = float(ndtri(1 - ALPHA / 2)) * math.sqrt((1 + value**2 / 2) / (n - 3))
    return Estimate(value, min(math.tanh(centre - half), value), max(math.tanh(centre + half), value))


def grades(scores: Floats, scale: Scale) -> Floats:
    """The classes that kappa counts: whole points; loss, tie and win; or on a scale of 0 to 1, fail and pass."""
    width = scale.high - scale.low
    if scale.baseline_score is not None:
        return np.sign(scores - scale.baseline_score)
    if width <= 1:
        return (scores >= scale.pass_at).astype(float)
    return np.rint(scores / max(width / _FINEST, 1))


def kappa(judge: Floats, people: Floats, clusters: Clusters = None) -> Estimate:
    """Cohen's kappa of two sets of grades, with quadratic weights; for two grades that is the plain kappa.

    The interval is a Bayesian bootstrap of the confusion matrix, with a pseudo-count in each of its corners
    so that a sample without a disagreement does not have an interval of no width.
    """
    both = np.concatenate([judge, people])
    if len(judge) < 2 or not np.ptp(both):
        return UNKNOWN
    cells, counts = np.unique(np.column_stack([judge, people]), axis=0, return_counts=True)
    value = float(_kappas(cells, counts[None, :].astype(float))[0])
    corners = [(a, b) for a in (both.min(), both.max()) for b in (both.min(), both.max())]
    worth = counts / design_effect((judge - people) ** 2, clusters)
    weights = np.random.default_rng(0).gamma(np.append(worth, [PAD] * 4), size=(_DRAWS, len(cells) + 4))
    low, high = np.quantile(_kappas(np.vstack([cells, corners]), weights), [ALPHA / 2, 1 - ALPHA / 2])
    return Estimate(value, min(float(low), value), max(float(high), value))


def _kappas(cells: Floats, weights: Floats) -> Floats:
    """A kappa for each row of weights: 1 - (observed squared disagreement / that expected by chance)."""
    shares = weights / weights.sum(axis=1, keepdims=True)
    a, b = cells.T
    by_chance = shares @ (a**2 + b**2) - 2 * (shares @ a) * (shares @ b)
    return np.asarray(1 - shares @ (a - b) ** 2 / by_chance)


def alpha(ratings: pd.DataFrame) -> float:
    """Krippendorff's alpha for interval data. A row is an answer, a column a rater, and NaN is no rating."""
    ratings = ratings[ratings.count(axis=1) > 1]
    values = ratings.to_numpy()[ratings.notna().to_numpy()]
    if not len(values) or not np.ptp(values):
        return math.nan
    within_answers = (ratings.count(axis=1) * ratings.var(axis=1)).sum() / len(values)
    return float(1 - within_answers / values.var(ddof=1))


def corrected_mean(
    people: Floats,
    judge: Floats,
    all_judged: Floats,
    low: float,
    high: float,
    comparisons: int = 1,
    clusters: Clusters = None,
) -> Estimate:
    """Prediction-powered inference: the mean that people would give, from their scores of a random part.

    `judge` holds the judge's scores of that part and `all_judged` of the whole. The judge gets the weight,
    from 0 to 1, that best predicts the labels, and none if it would not narrow the interval, which is then
    `padded_t` of the labels. Like that one, it speaks of cases such as these, not of these cases alone.
    """
    n = len(people)
    if n == 0:
        return UNKNOWN
    weight, unlabelled = n + 2 * PAD, max(1 - n / len(all_judged), 0)

    def padded(values: Floats) -> tuple[float, float]:
        centre = (float(values.sum()) + PAD * (low + high)) / weight
        return centre, float(((values - centre) ** 2).sum()) + PAD * ((low - centre) ** 2 + (high - centre) ** 2)

    def estimate(trust: float) -> tuple[float, float, float]:
        adjusted = people + trust * (all_judged.mean() - judge)
        centre, unexplained = padded(adjusted)
        squares = unlabelled * unexplained + (1 - unlabelled) * padded(people)[1]
        squares *= design_effect(adjusted, clusters)
        freedom = weight - 1 - (trust > 0)
        margin = float(stdtrit(freedom, 1 - ALPHA / comparisons / 2)) * math.sqrt(squares / freedom / weight)
        return margin, centre, float(adjusted.mean())

    options = [estimate(0.0)]
    if n >= _FEWEST_TO_FIT and np.ptp(judge):
        options.append(estimate(float(np.clip(np.cov(people, judge)[0, 1] / judge.var(ddof=1), 0, 1))))
    margin, centre, value = min(options)
    return Estimate(*(min(max(x, low), high) for x in (value, centre - margin, centre + margin)))


def difference(after: Estimate, before: Estimate) -> Estimate:
    """The difference of two estimates from separate samples. Their margins add in quadrature."""
    value = after.value - before.value
    down = math.hypot(after.value - after.low, before.high - before.value)
    up = math.hypot(after.high - after.value, before.value - before.low)
    return Estimate(value, value - down, value + up)
