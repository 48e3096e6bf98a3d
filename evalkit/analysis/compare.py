"""Variants against a baseline, paired by case."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, wraps
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from evalkit.analysis import hallucinations
from evalkit.analysis.classes import Classes
from evalkit.analysis.independence import Independence
from evalkit.analysis.stats.intervals import Floats, Interval
from evalkit.core.errors import EvalkitError, suggest
from evalkit.core.scale import Scale, is_part
from evalkit.data.storage import RunData, error_kinds
from evalkit.data.storage.records import EarlyStopInfo, SequentialInterval

ByCase = TypeVar("ByCase", pd.DataFrame, "pd.Series[float]")
Function = TypeVar("Function", bound=Callable[..., Any])
ROUNDING = 1e-12  # A smaller difference comes only from adding up the same repeats in another order.
# Besides the headline's test of the whole, two families of tests can find a loss: the other scorers, and the slices.
# They share equally an error rate like the headline's, so that all together block 5% of harmless edits at most.
FURTHER_FAMILIES = 2
_ERRORS_TO_FIND = 2.80  # A true difference of this many standard errors is detected 80% of the time.
_ERRORS_IN_MARGIN = 1.96  # A 95% interval reaches this many standard errors each way.


def once(compute: Function) -> Function:
    """Keeps each result with the `Paired` that is the first argument, so that all screens share it."""

    @wraps(compute)
    def kept(paired: "Paired", *arguments: Any) -> Any:
        key = (compute, *arguments)
        if key not in paired.results:
            paired.results[key] = compute(paired, *arguments)
        return paired.results[key]

    return cast(Function, kept)


class Paired:
    """A run seen as `variants` against `baseline`; by default all the others against the first."""

    def __init__(self, data: RunData, baseline: str | None = None, variants: Sequence[str] = ()) -> None:
        self.data = data
        self.scales = data.scales
        self.headline = next(iter(self.scales))
        self.results: dict[tuple[Any, ...], Any] = {}
        self.baseline = data.variants[0] if baseline is None else str(baseline)
        if self.baseline not in data.variants:  # In merged runs it is named `variant@run`. Take the oldest.
            self.baseline = next((v for v in data.variants if v.startswith(f"{self.baseline}@")), self.baseline)
        self.variants = list(dict.fromkeys(variants)) or [v for v in data.variants if v != self.baseline]
        self.all_variants = [self.baseline, *self.variants]
        for name in self.all_variants:
            if name not in data.variants:
                raise EvalkitError(f"there is no variant '{name}'. {suggest(name, data.variants)}")
        if self.baseline in self.variants:
            raise EvalkitError(f"'{self.baseline}' cannot be compared with itself.")
        fixed = [name for name, scale in self.scales.items() if scale.baseline_score is not None]
        if fixed and self.baseline != data.variants[0]:
            raise EvalkitError(
                f"'{fixed[0]}' judged each answer against '{data.variants[0]}', so that is the baseline."
            )

    def scorer_named(self, name: str | None) -> str:
        """The scorer that a user asked for, by default the headline. An unknown name is an error."""
        if name is not None and name not in self.scales:
            raise EvalkitError(f"there is no scorer '{name}'. {suggest(name, self.scales)}")
        return name or self.headline

    @cached_property
    def metrics(self) -> dict[str, Classes]:
        """By name, the metrics of a whole variant, such as macro-F1. They are not in `scales`."""
        metrics = [
            Classes(self.data, score, self.baseline, self.independence, self.deciding_rows(self.means[score]).index)
            for score in self.scales
            if self.data.settings_of(score).get("type") == "classification"
        ]
        return {metric.name: metric for metric in metrics}

    @cached_property
    def compared(self) -> dict[str, Scale]:
        """The scales of the summary tables' rows, by name. Each score is followed by its metrics."""
        scales = {}
        for score, scale in self.scales.items():
            scales[score] = scale
            metrics = [metric.name for metric in self.metrics.values() if metric.score == score]
            scales |= dict.fromkeys(metrics, Scale(0.0, 1.0, np.nan, scale.scorer))
        return scales

    def score_behind(self, name: str) -> str:
        """The name of the score that a metric is computed from. The name of a score is returned as it is."""
        return self.metrics[name].score if name in self.metrics else name

    def mean(self, name: str, variant: str) -> float:
        """A variant's mean score, or the value of a metric."""
        return self.metrics[name].level(variant).mean if name in self.metrics else self.means[name][variant].mean()

    def paired_means(self, name: str, variant: str) -> tuple[float, float]:
        """The `mean` of the baseline and of the variant, on the cases that they share."""
        if name in self.metrics:
            return self.metrics[name].change(variant)[:2]
        pairs = self.pairs(name, variant)
        return float(pairs["before"].mean()), float(pairs["after"].mean())

    @once
    def score_rows(self, scorer: str, variant: str) -> pd.DataFrame:
        scores = self.data["scores"]
        return scores[(scores["scorer"] == scorer) & (scores["variant"] == variant)]

    @cached_property
    def means(self) -> dict[str, pd.DataFrame]:
        """For each scorer, a table with a row for each case and a column for each variant.

        Repeats are averaged, and NaN marks a case with no score.
        """
        scores = self.data["scores"]
        table = scores.groupby(["scorer", "case_id", "variant"], sort=False)["score"].mean().unstack("variant")
        table = table.reindex(columns=self.data.variants)
        present = set(table.index.unique("scorer"))
        nothing = pd.DataFrame(columns=table.columns, index=pd.Index([], name="case_id", dtype=str), dtype=float)
        return {name: pd.DataFrame(table.loc[name]) if name in present else nothing for name in self.scales}

    @cached_property
    def on_all_cases(self) -> "Paired":
        """A confirmation as a plain run would see it."""
        if not self.data.info.decided_on_held_out:
            return self
        data = replace(self.data, info=self.data.info.model_copy(update={"decided_on_held_out": False}))
        return Paired(data, self.baseline, self.variants)

    def deciding_rows(self, by_case: ByCase) -> ByCase:
        """The rows that means and verdicts rest on: all of them, or in a confirmation the held-out cases."""
        info = self.data.info
        return by_case.loc[by_case.index.isin(info.held_out)] if info.decided_on_held_out else by_case

    @once
    def differences(self, scorer: str, variant: str) -> "pd.Series[float]":
        """The variant's score minus the baseline's, by case_id. Cases that lack either score are left out."""
        means = self.means[scorer]
        change = _difference(means[self.baseline], means[variant])
        is_paired = ~np.isnan(change)
        return pd.Series(change[is_paired], index=means.index[is_paired])

    @cached_property
    def independence(self) -> Independence:
        return Independence(self.data["cases"], self.data.info.suite)

    def pairs(self, scorer: str, variant: str) -> pd.DataFrame:
        """`before`, `after` and `diff` on the cases that it shares with the baseline. Copies of a case count once."""
        return self._pairs(scorer, variant, self.baseline)

    @once
    def _pairs(self, scorer: str, variant: str, against: str) -> pd.DataFrame:
        means = self.means[scorer]
        both = pd.DataFrame({"before": means[against], "after": means[variant]}).dropna()
        both = self.independence.count_once(self.deciding_rows(both))
        return both.assign(diff=_difference(both["before"], both["after"]))

    def independent_cases(self, scorer: str, variant: str) -> int:
        """The number of independent observations: the paired clusters or, with no clusters, the distinct cases."""
        case_ids = self.pairs(scorer, variant).index
        clusters = self.independence.clusters(case_ids)
        return len(case_ids if clusters is None else np.unique(clusters))

    def acceptable(self, scorer: str) -> pd.DataFrame:
        """Whether each case's score reaches the pass mark, with a column for each variant. A missing score does not."""
        return self.means[scorer] >= self.scales[scorer].pass_at - ROUNDING

    @property
    def early_stop(self) -> EarlyStopInfo | None:
        """What `stop_early` recorded, if it was on and compared with this same baseline."""
        watched = self.data.info.early_stop
        return watched if watched and watched.baseline == self.baseline else None

    def early_stop_interval(self, scorer: str, variant: str) -> SequentialInterval | None:
        """The stopping rule's interval, if it settled this comparison. The usual one is too narrow after a stop."""
        watched = self.early_stop
        interval = watched.variants.get(variant) if watched and watched.scorer == scorer else None
        return interval if interval and (interval.low > 0 or interval.high < 0) else None

    @once
    def test(self, name: str, variant: str) -> Interval:
        """The change in a score or metric, as the decision and every screen see it."""

        def among(comparisons: int) -> Interval:
            if name in self.metrics:
                return self.metrics[name].change(variant, comparisons).test
            return self.head_to_head(name, variant, self.baseline, comparisons)

        test = among(self.comparisons(name))
        if name != self.headline and test.mean < 0:
            # A loss on any scorer holds an edit, so all but the headline share an error rate. Parts count as one.
            others = {tuple(self._parts_of_a_whole(each)) or each for each in self.compared if each != self.headline}
            strict = among(self.comparisons(name) * FURTHER_FAMILIES * len(others))
            test = test._replace(high=strict.high, p=strict.p)
        if test.n and (settled := self.early_stop_interval(name, variant)):
            margin = (settled.high - settled.low) / 2
            detectable = min(margin * _ERRORS_TO_FIND / _ERRORS_IN_MARGIN, 2 * self.scales[name].span)
            test = test._replace(low=settled.low, high=settled.high, p=settled.p, detectable=detectable)
        if test.verdict == "better" and (guarded := self.with_silence_as_a_loss(name, variant)):
            test = test._replace(low=min(test.low, guarded.low), p=max(test.p, guarded.p) if guarded.mean > 0 else 1.0)
        return test

    @once
    def answer_kinds(self, scorer: str, variant: str) -> pd.DataFrame:
        """By case_id, how often a grounded scorer found the answer silent, invented or sound."""
        return hallucinations.shares(self.score_rows(scorer, variant))

    def with_silence_as_a_loss(self, scorer: str, variant: str) -> Interval | None:
        """The test of a grounded scorer if each sound answer that became silence scored 0. None if none did."""
        if scorer not in hallucinations.grounded(self.data):
            return None
        lost = hallucinations.silenced(self.answer_kinds(scorer, self.baseline), self.answer_kinds(scorer, variant))
        pairs = self.pairs(scorer, variant)
        lost = self.independence.count_once(lost.to_frame("share"))["share"].reindex(pairs.index, fill_value=0)
        if not lost.any():
            return None
        return self.independence.test(pairs["diff"] - lost, self.scales[scorer].span, self.comparisons(scorer))

    def comparisons(self, scorer: str) -> int:
        """The number of tests that share the 5% error rate (Bonferroni). An early stop uses up half of that rate."""
        looks = 2 if self.early_stop and self.early_stop.scorer == scorer else 1
        return looks * max(len(self.variants), 1) * max(len(self._parts_of_a_whole(scorer)), 1)

    def _parts_of_a_whole(self, scorer: str) -> list[str]:
        """For a score such as `invoice.total`, all the parts of `invoice`. For any other score, an empty list."""
        if scorer not in self.scales or not is_part(scorer, self.scales):
            return []
        whole = self.scales[scorer].scorer
        return [name for name, scale in self.scales.items() if scale.scorer == whole and is_part(name, self.scales)]

    def head_to_head(self, scorer: str, variant: str, against: str, comparisons: int = 1) -> Interval:
        """One variant against another, on the cases that those two share."""
        scale, differences = self.scales[scorer], self._pairs(scorer, variant, against)["diff"]
        span = scale.span if against == self.baseline else scale.high - scale.low
        return self.independence.test(differences, span, comparisons)


def _difference(before: "pd.Series[float]", after: "pd.Series[float]") -> Floats:
    change = after.to_numpy(float) - before.to_numpy(float)
    return np.where(np.abs(change) < ROUNDING, 0.0, change)


def missing(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows of scores or outputs that failed, each with its `kind` of error. Stopping early is no failure."""
    rows = rows[rows["error"].notna()]
    rows = rows.assign(kind=error_kinds(rows["error"]))
    return rows[rows["kind"] != "stopped_early"]
