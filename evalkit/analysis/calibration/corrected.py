"""The result as people would have scored it, from their labels of a random part of the answers."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from evalkit.analysis.calibration.agreement import Estimate, corrected_mean, difference
from evalkit.analysis.calibration.analysis import Calibrated
from evalkit.analysis.stats.intervals import paired_test

_MOSTLY_PAIRED = 2 / 3


class Result(NamedTuple):
    """A variant's mean, or its difference from the baseline, as people would have scored it."""

    scorer: str
    variant: str
    n: int  # How many cases are labelled.
    by_judge: float
    estimate: Estimate


class Corrected:
    def __init__(self, calibrated: Calibrated) -> None:
        self.calibrated, self.paired, self.data = calibrated, calibrated.paired, calibrated.data
        self.by_case = cache(self._by_case)

    def _by_case(self, scorer: str, variant: str) -> pd.DataFrame:
        """The `label` and the `judged` score of each case whose answer was drawn at random. Copies count once."""
        rows = self.calibrated.rated[scorer]
        baseline_score = self.calibrated.label_scale(scorer).baseline_score
        if baseline_score is not None and variant == self.paired.baseline:
            return pd.DataFrame(baseline_score, rows["case_id"].unique(), ["label", "judged"])
        drawn = rows[rows["random"] & (rows["variant"] == variant)]
        return self.paired.independence.count_once(drawn.groupby("case_id")[["label", "judged"]].mean())

    def _judged(self, scorer: str, variant: str) -> "pd.Series[float]":
        """By case, the judge's mean score of all that it scored, on the labels' scale."""
        if scorer not in self.calibrated.pass_or_fail:
            return self.paired.means[scorer][variant].dropna()
        scores = self.paired.score_rows(scorer, variant)
        return self.calibrated.as_labels(scorer, scores["score"]).groupby(scores["case_id"]).mean().dropna()

    def _mean(self, scorer: str, variant: str, comparisons: int = 1) -> Estimate:
        scale, labelled = self.calibrated.label_scale(scorer), self.by_case(scorer, variant)
        judged = self._judged(scorer, variant).to_numpy().astype(float)
        clusters = self.calibrated.clusters(labelled.index)
        people, judge = labelled["label"].to_numpy(), labelled["judged"].to_numpy()
        return corrected_mean(people, judge, judged, scale.low, scale.high, comparisons, clusters)

    def means(self) -> list[Result]:
        return [
            Result(scorer, variant, n, self._judged(scorer, variant).mean(), self._mean(scorer, variant))
            for scorer in self.calibrated.rated
            for variant in self.paired.scales[scorer].judged(self.data.variants)
            if (n := len(self.by_case(scorer, variant)))
        ]

    def difference(self, scorer: str, variant: str) -> Result:
        """Paired by case if most cases are labelled on both sides. Else the difference of the two sides' means."""
        baseline, count = self.paired.baseline, len(self.paired.variants)
        after, before = self.by_case(scorer, variant), self.by_case(scorer, baseline)
        pairs, fewest = (after - before).dropna(), min(len(after), len(before))
        judged = (self._judged(scorer, variant) - self._judged(scorer, baseline)).dropna()
        if len(pairs) < _MOSTLY_PAIRED * fewest:
            estimate = difference(self._mean(scorer, variant, count), self._mean(scorer, baseline, count))
            return Result(scorer, variant, fewest, judged.mean(), estimate)
        span, clusters = self.calibrated.label_scale(scorer).span, self.calibrated.clusters(pairs.index)
        people, judge = pairs["label"].to_numpy(float).round(12), pairs["judged"].to_numpy(float)
        estimate = corrected_mean(people, judge, np.asarray(judged, dtype=float), -span, span, count, clusters)
        own = paired_test(people, span, count, clusters)
        if estimate.verdict == "inconclusive" and own.verdict != "inconclusive":
            estimate = Estimate(own.mean, own.low, own.high)  # The labels' own test also sees a small, steady change.
        return Result(scorer, variant, len(pairs), judged.mean(), estimate)

    def differences(self) -> list[Result]:
        every = [self.difference(name, variant) for name in self.calibrated.rated for variant in self.paired.variants]
        return [each for each in every if each.n]
