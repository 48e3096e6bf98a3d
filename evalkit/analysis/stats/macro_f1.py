"""Macro-F1 with its interval, from answers whose classes are known."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from evalkit.analysis.stats.intervals import PAD, Floats, Interval, t_interval

_NOTHING = 1e-9  # Weights are fractions, so an emptied class may keep a rounding error.


class MetricChange(NamedTuple):
    before: float
    after: float
    test: Interval


def f1(counts: Floats) -> Floats:
    """From the rows support, given and right. NaN for a class that no case has."""
    support, given, right = counts
    scores: Floats = 2 * right / np.where(support > _NOTHING, support + given, np.nan)
    return scores


class _Tally:
    """The counts of each class within each cluster. Only the pairs of a cluster and a class that occur are kept."""

    def __init__(self, answers: pd.DataFrame) -> None:
        clusters, _ = pd.factorize(answers["cluster"], sort=True)
        expected, labels = pd.factorize(answers["expected"], sort=True)
        predicted = labels.get_indexer(pd.Index(answers["predicted"]))
        weight = answers["weight"].to_numpy(dtype=float)
        is_class = predicted >= 0  # A label that no case expects is no part of macro-F1.

        # An answer adds to the pair of its expected class, and to that of the class that it gave.
        first_pair = clusters * len(labels)
        pair_of_entry = np.concatenate([first_pair + expected, (first_pair + predicted)[is_class]])
        pairs, positions = np.unique(pair_of_entry, return_inverse=True)
        as_expected, as_given = np.split(positions, [len(answers)])
        self._cluster, self._label = np.divmod(pairs, len(labels))
        support = np.bincount(as_expected, weight, len(pairs))
        given = np.bincount(as_given, weight[is_class], len(pairs))
        right = np.bincount(as_expected, weight * (expected == predicted), len(pairs))
        self._counts = np.array([support, given, right], dtype=float)
        self._totals = np.array([np.bincount(self._label, row) for row in self._counts], dtype=float)

        self.cluster_sizes = np.bincount(clusters, weight).astype(float)
        self.class_f1 = f1(self._totals)
        self.macro_f1 = float(self.class_f1.mean())

    def with_each_left_out(self) -> Floats:
        """Macro-F1 without each cluster. Only the classes that a cluster touches are worked out again."""
        before = self.class_f1[self._label]
        after = f1(self._totals[:, self._label] - self._counts)
        change = np.bincount(self._cluster, np.nan_to_num(after) - before)
        classes_left = len(self.class_f1) - np.bincount(self._cluster, np.isnan(after))
        means: Floats = (self.class_f1.sum() + change) / np.where(classes_left > 0, classes_left, np.nan)
        return means

    def padding(self, by_class: Floats) -> float:
        """The variance to allow for what the cases may happen to lack. `by_class` is each class's F1, or its change."""
        # How many clusters of one size each class is worth. Without clusters, its cases.
        worth = self._totals[0] ** 2 / np.bincount(self._label, self._counts[0] ** 2)

        # They may lack a mistake, which weighs most in a rare class, or in a cluster that reaches into every class.
        within_one_class = float(np.sqrt((1 / worth**2).mean())) / len(worth)
        swing = max(within_one_class, 1 / len(self.cluster_sizes))

        # They may lack a whole class. One with n cases had a chance of exp(-n) to be missed, and stands for those that
        # were. The jackknife already leaves out each class that has only one.
        pull = (by_class - by_class.mean()) / max(len(by_class) - 1, 1)
        missed_classes = (pull**2 * np.exp(-worth))[worth > 1 + _NOTHING]
        return 2 * PAD * swing**2 + float(missed_classes.sum())


def _jackknife(
    estimate: float, left_out: Floats, sizes: Floats, padding: float, bounds: tuple[float, float], comparisons: int = 1
) -> Interval:
    """An interval from the figure without each cluster in turn. `padding` is added to its variance."""
    count, (low, high) = len(sizes), bounds
    if count < 2:
        return Interval(round(float(sizes.sum())), estimate, math.nan, low, high, 1.0, high - low)
    variance = float(left_out.var()) * (count - 1)
    # F1 is biased on few cases. The estimate of that bias is rough, so it only ever widens the interval.
    corrected = estimate - (count - 1) * (float(left_out.mean()) - estimate)
    interval = t_interval((estimate, corrected), math.sqrt(variance + padding), sizes, bounds, comparisons)
    return interval._replace(se=math.sqrt(variance))


def level(answers: pd.DataFrame) -> Interval:
    """`answers` has expected, predicted, cluster and weight. The weights of a case's answers add up to 1."""
    tally = _Tally(answers)
    padding = tally.padding(tally.class_f1)
    return _jackknife(tally.macro_f1, tally.with_each_left_out(), tally.cluster_sizes, padding, (0, 1))


def difference(before: pd.DataFrame, after: pd.DataFrame, comparisons: int = 1) -> MetricChange:
    """Each side's macro-F1, and the change. Both sides have the same cases, and a cluster leaves both at once."""
    old, new = _Tally(before), _Tally(after)
    left_out = new.with_each_left_out() - old.with_each_left_out()
    padding = old.padding(new.class_f1 - old.class_f1)
    change = _jackknife(new.macro_f1 - old.macro_f1, left_out, old.cluster_sizes, padding, (-1, 1), comparisons)
    return MetricChange(old.macro_f1, new.macro_f1, change)
