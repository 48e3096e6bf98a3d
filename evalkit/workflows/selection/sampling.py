"""A small set of cases, chosen from a large pool by how past variants scored on it."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from evalkit.analysis.compare import ROUNDING, Paired
from evalkit.analysis.stats.intervals import Floats

Indices = NDArray[np.intp]
MOST_REPRESENTATIVE = 1000
_POOL = 2000  # A larger pool is thinned to this many first, which adds little error beside that of the set.
_LEAST_SPREAD = 0.35  # A floor on each case's variance, since a new variant can move any case.
_NOISE = 0.1  # The variance of a case's score that no other case predicts, relative to what similar cases do.
_SWEEPS = 4


def unanimous(paired: Paired, scorer: str) -> pd.DataFrame:
    """The cases that every variant passes or every variant fails, the failures first."""
    variants = paired.scales[scorer].judged(paired.data.variants)
    means, passes = paired.means[scorer][variants], paired.acceptable(scorer)[variants]
    scored, passed = means.count(axis=1), passes.sum(axis=1)
    outcome = passed.eq(0).map({True: "fails", False: "passes"})
    table = pd.DataFrame({"every_variant": outcome, "mean": means.mean(axis=1)})
    table = table[(scored >= max(min(2, means.shape[1]), 1)) & (passed.eq(0) | passed.eq(scored))]
    return table.sort_values(["every_variant", "mean"], kind="stable").reset_index()


def spread(paired: Paired, scorer: str) -> "pd.Series[float]":
    """By case, the variance between variants, less what the noise between its repeats would give alone."""
    between, scores = paired.means[scorer].var(axis=1).fillna(0.0), paired.data["scores"]
    if scores["repeat"].any():
        groups = scores[scores["scorer"] == scorer].groupby(["case_id", "variant"], sort=False)["score"]
        noise = (groups.var() / groups.count()).groupby("case_id").mean()
        between -= noise.reindex(between.index).fillna(0.0)
    return between.where(between > ROUNDING, 0.0)


def most_discriminating(spreads: Floats, means: Floats, groups: Indices, size: int) -> Indices:
    """The cases that spread the variants most, the harder first among equals, with each group's best."""
    order = np.lexsort((means, -spreads.round(12)))
    leads = np.zeros(len(order), dtype=bool)
    leads[np.unique(groups[order], return_index=True)[1]] = True
    return order[np.sort(np.argsort(~leads, kind="stable")[:size])]


def representative(scores: Floats, groups: Indices, size: int) -> tuple[Indices, Floats]:
    """Cases and weights whose weighted mean predicts a new variant's mean over the whole pool.

    `scores` are case by variant. The pool is cut by difficulty into `size` strata, narrower where scores
    vary more, and each gives one case, weighted by the stratum's share. Within the strata, cases are
    swapped until the set as a whole behaves most like the pool (kernel herding).
    """
    if size >= len(scores):
        return np.arange(len(scores)), np.full(len(scores), 1 / len(scores))
    scores = _centred(scores)
    pool, shares = _thinned(scores, groups)
    ease, spreads, covariance = _case_covariance(scores[pool])
    strata = _strata(ease, spreads * shares, size)
    weights = np.array([shares[stratum].sum() for stratum in strata])
    chosen = np.array([stratum[len(stratum) // 2] for stratum in strata])
    # For each case, how it moves with the error of the set's weighted mean.
    error = covariance[:, chosen] @ weights - covariance @ shares

    def swap(slot: int, candidates: Indices) -> None:
        nonlocal error
        error = error - weights[slot] * covariance[chosen[slot]]
        costs = 2 * error[candidates] + weights[slot] * covariance.diagonal()[candidates]
        chosen[slot] = candidates[costs.argmin()]
        error = error + weights[slot] * covariance[chosen[slot]]

    for slot in [*range(size)] * _SWEEPS:
        swap(slot, strata[slot])
    groups = groups[pool]
    # For each group that is left out, one of its cases replaces a spare case that is about as easy.
    for group in np.setdiff1d(groups, groups[chosen]):
        spare = np.flatnonzero(np.bincount(groups[chosen])[groups[chosen]] > 1)
        if len(spare):
            members = np.flatnonzero(groups == group)
            gaps = np.abs(ease[chosen[spare]][:, None] - ease[members])
            nearest = gaps.min(axis=1).argmin()
            swap(spare[nearest], members[gaps[nearest] <= gaps[nearest].min() + 1 / size])
    # The weights then take up what error is left. A new variant's level is unknown, which keeps their sum at 1.
    among = covariance[np.ix_(chosen, chosen)] + _NOISE * np.diag(spreads[chosen] ** 2) + 1000 * spreads.max() ** 2
    weights = np.maximum(weights - np.linalg.solve(among, error[chosen]), weights / 5)
    return pool[chosen], weights / weights.sum()


def _strata(ease: Floats, sizes: Floats, count: int) -> list[Indices]:
    """Cut the cases, sorted by ease, into strata whose `sizes` have about the same total. No stratum is empty."""
    order = np.lexsort((np.random.default_rng(0).random(len(ease)), ease))
    totals, steps = sizes[order].cumsum(), np.arange(1, count)
    ends = np.searchsorted(totals - sizes[order] / 2, totals[-1] * steps / count)
    return np.split(order, np.maximum.accumulate(np.clip(ends - steps, 0, len(ease) - count)) + steps)


def _centred(scores: Floats) -> Floats:
    """Each score less its variant's mean. A missing one takes the mean of the case's others."""
    centred = scores - np.nanmean(scores, axis=0)
    return np.asarray(np.where(np.isnan(centred), np.nanmean(centred, axis=1, keepdims=True), centred))


def _thinned(scores: Floats, groups: Indices) -> tuple[Indices, Floats]:
    """Cases evenly spaced by group and difficulty, with one of each group, and the share that each stands for."""
    count = len(scores)
    if count <= _POOL:
        return np.arange(count), np.full(count, 1 / count)
    order = np.lexsort((np.random.default_rng(0).random(count), scores.mean(axis=1), groups))
    firsts = np.unique(groups[order], return_index=True)[1][:MOST_REPRESENTATIVE]
    starts = np.union1d(np.arange(_POOL) * count // _POOL, firsts)
    widths = np.diff(starts, append=count)
    return order[starts + widths // 2], widths / count


def _similarity(points: Floats, reach: float) -> Floats:
    """From 0 to 1 for each two rows; `reach` is in units of their mean squared distance."""
    squares = (points**2).sum(axis=1)
    distances = np.maximum(squares[:, None] + squares - 2 * points @ points.T, 0)
    return np.asarray(np.exp(-distances / (reach * distances.mean() + ROUNDING)))


def _case_covariance(scores: Floats) -> tuple[Floats, Floats, Floats]:
    """Each case's ease and spread, and their covariance: cases move together if they did, or ranked alike."""
    standard = scores / (scores.std(axis=0) + ROUNDING)
    ranks = pd.DataFrame(scores).rank(pct=True).to_numpy()
    ease = ranks.mean(axis=1, keepdims=True)
    near = _similarity(ease, 0.1)
    near /= near.sum(axis=1, keepdims=True)
    variance = near @ ((standard - near @ standard) ** 2).mean(axis=1)  # Pooled over cases about as easy.
    spreads = np.sqrt(variance + _LEAST_SPREAD * variance.mean() + 1e-3)
    together = 0.5 * standard @ standard.T / scores.shape[1]
    return ease[:, 0], spreads, together + np.outer(spreads, spreads) * _similarity(ranks, 1)
