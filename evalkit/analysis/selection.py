"""A small set of cases, chosen from a large pool by how past variants scored on it."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from evalkit.analysis.agreement import Floats
from evalkit.analysis.compare import ROUNDING, Paired

Places = NDArray[np.intp]
MOST_REPRESENTATIVE = 1000
_POOL = 2000  # A larger pool is thinned to this many first, which adds little error beside that of the set.
_NOISE = 0.1  # The part of a case's score that no other case foretells, against the part that its like do.
_LEAST_SPREAD = 0.3  # No case is taken to be so steady that a new variant could not move it.
_LEAST_WEIGHT = 0.05  # Of an equal share.


def unanimous(paired: Paired, scorer: str) -> pd.DataFrame:
    """The cases that every variant passes or every variant fails, the failures first."""
    means, passes = paired.means[scorer], paired.acceptable(scorer)
    if paired.scales[scorer].against_baseline:
        means, passes = means.drop(columns=paired.baseline), passes.drop(columns=paired.baseline)
    scored, passed = means.count(axis=1), passes.sum(axis=1)
    outcome = passed.eq(0).map({True: "fails", False: "passes"})
    found = pd.DataFrame({"every_variant": outcome, "mean": means.mean(axis=1)})
    found = found[(scored >= max(min(2, means.shape[1]), 1)) & (passed.eq(0) | passed.eq(scored))]
    return found.sort_values(["every_variant", "mean"], kind="stable").reset_index()


def spread(paired: Paired, scorer: str) -> "pd.Series[float]":
    """By case, the variance between variants, less what the noise between its repeats would give alone."""
    between, scores = paired.means[scorer].var(axis=1).fillna(0.0), paired.data["scores"]
    if scores["repeat"].any():
        groups = scores[scores["scorer"] == scorer].groupby(["case_id", "variant"], sort=False)["score"]
        noise = (groups.var() / groups.count()).groupby("case_id").mean()
        between -= noise.reindex(between.index).fillna(0.0)
    return between.where(between > ROUNDING, 0.0)


def telling(spreads: Floats, means: Floats, groups: Places, size: int) -> Places:
    """The cases that spread the variants most, the harder first among equals, with each group's best."""
    order = np.lexsort((means, -spreads.round(12)))
    leads = np.zeros(len(order), dtype=bool)
    leads[np.unique(groups[order], return_index=True)[1]] = True
    return order[np.sort(np.argsort(~leads, kind="stable")[:size])]


def representative(scores: Floats, groups: Places, size: int) -> tuple[Places, Floats]:
    """Cases and weights whose weighted mean best predicts a new variant's mean over the whole pool.

    This is Bayesian quadrature. `scores`, case by variant, give a covariance between cases. The case that
    most cuts the error of the predicted mean is taken, again and again, and the weights minimise that error.
    """
    if size >= len(scores):
        return np.arange(len(scores)), np.full(len(scores), 1 / len(scores))
    scores = _filled(scores)
    pool, shares = _thinned(scores, groups)
    groups = groups[pool]
    covariance = _covariance(scores[pool], groups)
    target = covariance @ shares
    open_target, open_variance = target.copy(), covariance.diagonal().copy()
    factors, chosen = np.zeros((size, len(pool))), np.zeros(size, dtype=np.intp)
    free, uncovered = np.ones(len(pool), dtype=bool), np.ones(len(pool), dtype=bool)
    for step in range(size):
        pressed = len(np.unique(groups[uncovered])) >= size - step  # The last places go to missing groups.
        gains = open_target**2 / np.maximum(open_variance, ROUNDING)
        chosen[step] = best = np.where(uncovered if pressed else free, gains, -1).argmax()
        free[best] = False
        uncovered &= groups != groups[best]
        root = np.sqrt(open_variance[best])
        factors[step] = (covariance[best] - factors[:step, best] @ factors[:step]) / root
        open_target -= factors[step] * open_target[best] / root
        open_variance -= factors[step] ** 2
    weights = np.linalg.solve(covariance[np.ix_(chosen, chosen)], target[chosen])
    weights = np.maximum(weights, _LEAST_WEIGHT / size)
    return pool[chosen], weights / weights.sum()


def _filled(scores: Floats) -> Floats:
    """Each score less its variant's mean. A missing one takes the mean of the case's others."""
    centred = scores - np.nanmean(scores, axis=0)
    return np.where(np.isnan(centred), np.nanmean(centred, axis=1, keepdims=True), centred).astype(float)


def _thinned(scores: Floats, groups: Places) -> tuple[Places, Floats]:
    """Cases evenly spaced by group and difficulty, with one of each group, and the share that each stands for."""
    count = len(scores)
    if count <= _POOL:
        return np.arange(count), np.full(count, 1 / count)
    order = np.lexsort((np.random.default_rng(0).random(count), scores.mean(axis=1), groups))
    firsts = np.unique(groups[order], return_index=True)[1][:MOST_REPRESENTATIVE]
    starts = np.union1d(np.arange(_POOL) * count // _POOL, firsts)
    widths = np.diff(starts, append=count)
    return order[starts + widths // 2], widths / count


def _likeness(points: Floats, reach: float) -> Floats:
    """From 0 to 1 for each two rows; `reach` is in units of their mean squared distance."""
    squares = (points**2).sum(axis=1)
    distances = np.maximum(squares[:, None] + squares - 2 * points @ points.T, 0)
    return np.asarray(np.exp(-distances / (reach * distances.mean() + ROUNDING)))


def _covariance(scores: Floats, groups: Places) -> Floats:
    """Cases move together if they did so before, if past variants ranked them alike, or if they share a group."""
    standard = scores / (scores.std(axis=0) + ROUNDING)
    ranks = pd.DataFrame(scores).rank(pct=True).to_numpy()
    ease = ranks.mean(axis=1, keepdims=True)
    near = _likeness(ease, 0.1)
    near /= near.sum(axis=1, keepdims=True)
    variance = near @ ((standard - near @ standard) ** 2).mean(axis=1)  # Pooled over cases about as easy.
    variance += _LEAST_SPREAD * variance.mean() + 1e-3
    alike = _likeness(ranks, 1) + 0.3 * _likeness(ease, 0.5) + _NOISE * np.eye(len(scores))
    if groups.any():
        alike += 0.1 * (groups[:, None] == groups)
    covariance = standard @ standard.T / scores.shape[1] + np.sqrt(np.outer(variance, variance)) * alike
    # A new variant's level is unknown, which makes the weights add up to 1.
    return np.asarray(covariance + 1000 * covariance.diagonal().mean())
