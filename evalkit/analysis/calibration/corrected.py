"""The result as people would have scored it, from their labels of a random part of the answers."""

from functools import cached_property

import pandas as pd

from evalkit.analysis.calibration.agreement import Estimate, corrected_mean, difference
from evalkit.analysis.calibration.analysis import Calibrated

_MOSTLY_PAIRED = 2 / 3
_ESTIMATE = ["estimate", "ci_low", "ci_high"]


class Corrected:
    def __init__(self, calibrated: Calibrated) -> None:
        self.calibrated, self.paired, self.data = calibrated, calibrated.paired, calibrated.data

    def _by_case(self, scorer: str, variant: str) -> pd.DataFrame:
        rows = self.calibrated.rated[scorer]
        return rows[rows["variant"] == variant].groupby("case_id")[["label", "judged"]].mean()

    def _judged(self, scorer: str, variant: str) -> "pd.Series[float]":
        """By case, the judge's mean score of all that it scored, on the labels' scale."""
        if scorer not in self.calibrated.pass_or_fail:
            return self.paired.means[scorer][variant].dropna()
        scores = self.data["scores"].loc[lambda rows: (rows["scorer"] == scorer) & (rows["variant"] == variant)]
        return self.calibrated.as_labels(scorer, scores["score"]).groupby(scores["case_id"]).mean().dropna()

    def _judged_differences(self, scorer: str, variant: str) -> "pd.Series[float]":
        return (self._judged(scorer, variant) - self._judged(scorer, self.paired.baseline)).dropna()

    def _mean(self, scorer: str, variant: str, comparisons: int = 1) -> Estimate:
        scale, labelled = self.calibrated.label_scale(scorer), self._by_case(scorer, variant)
        judged = self._judged(scorer, variant).to_numpy().astype(float)
        clusters = self.calibrated.clusters(labelled.index)
        people, judge = labelled["label"].to_numpy(), labelled["judged"].to_numpy()
        return corrected_mean(people, judge, judged, scale.low, scale.high, comparisons, clusters)

    @cached_property
    def means(self) -> pd.DataFrame:
        rows = [
            (scorer, variant, n, self._judged(scorer, variant).mean(), *self._mean(scorer, variant))
            for scorer in (self.calibrated.rated if self.calibrated.random else ())
            for variant in self.data.variants
            if (n := len(self._by_case(scorer, variant)))
        ]
        return pd.DataFrame(rows, columns=["scorer", "variant", "n", "judge_mean", *_ESTIMATE])

    def _difference(self, scorer: str, variant: str) -> tuple[int, Estimate]:
        """Paired by case if most cases are labelled on both sides. Else the difference of the two sides' means."""
        paired, scale, count = self.paired, self.calibrated.label_scale(scorer), len(self.paired.variants)
        after, before = self._by_case(scorer, variant), self._by_case(scorer, paired.baseline)
        if scale.baseline_score is None:
            pairs, fewest = (after - before).dropna(), min(len(after), len(before))
        else:
            pairs, fewest = after - scale.baseline_score, len(after)
        if len(pairs) >= _MOSTLY_PAIRED * fewest:
            people, judge = pairs["label"].to_numpy(), pairs["judged"].to_numpy()
            judged = self._judged_differences(scorer, variant).to_numpy().astype(float)
            clusters = self.calibrated.clusters(pairs.index)
            return len(pairs), corrected_mean(people, judge, judged, -scale.span, scale.span, count, clusters)
        return fewest, difference(self._mean(scorer, variant, count), self._mean(scorer, paired.baseline, count))

    @cached_property
    def differences(self) -> pd.DataFrame:
        rows = []
        for scorer in self.calibrated.rated if self.calibrated.random else ():
            for variant in self.paired.variants:
                n, estimate = self._difference(scorer, variant)
                if n:
                    judged = self._judged_differences(scorer, variant).mean()
                    rows.append((scorer, self.paired.baseline, variant, n, judged, *estimate, estimate.verdict))
        return pd.DataFrame(rows, columns=["scorer", "baseline", "variant", "n", "judge_diff", *_ESTIMATE, "verdict"])
