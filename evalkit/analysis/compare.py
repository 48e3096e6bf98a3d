"""Variants against a baseline, paired by case."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import pandas as pd

from evalkit.analysis import hallucinations, silence
from evalkit.analysis.class_scores import Classes
from evalkit.analysis.independence import Independence
from evalkit.analysis.metrics import Metric, MetricChange
from evalkit.analysis.stats import Interval, cases_needed, padded_t, paired_test, rate_interval
from evalkit.analysis.stats.intervals import Floats
from evalkit.core.errors import EvalkitError, suggest
from evalkit.core.frames import tuples
from evalkit.core.scale import Scale, is_part
from evalkit.data.storage import RunData, error_kinds
from evalkit.data.storage.run_info import EarlyStopInfo, SequentialInterval

ByCase = TypeVar("ByCase", pd.DataFrame, "pd.Series[float]")
SUMMARY_COLUMNS = [
    *("baseline", "variant", "scorer", "n", "baseline_mean", "mean"),
    *("diff", "se", "ci_low", "ci_high", "p", "detectable", "verdict"),
]
ROUNDING = 1e-12  # A smaller difference comes only from adding up the same repeats in another order.
# Besides the headline's test of the whole, two families of tests can find a loss: the other scorers, and the slices.
# They share equally an error rate like the headline's, so that all together block 5% of harmless edits at most.
FURTHER_FAMILIES = 2
_ERRORS_TO_FIND = 2.80  # A true difference of this many standard errors is detected 80% of the time.
_ERRORS_IN_MARGIN = 1.96  # A 95% interval reaches this many standard errors each way.


class Paired:
    """A run seen as `variants` against `baseline`; by default all the others against the first."""

    def __init__(self, data: RunData, baseline: str | None = None, variants: Sequence[str] = ()) -> None:
        self.data = data
        self.scales = data.scales
        self.headline = next(iter(self.scales))
        self._tests: dict[tuple[str, str], Interval] = {}
        self._pairs: dict[tuple[str, str, str], pd.DataFrame] = {}
        self._metric_changes: dict[tuple[str, str], MetricChange] = {}
        self.baseline = data.variants[0] if baseline is None else str(baseline)
        if self.baseline not in data.variants:  # In merged runs it is named `variant@run`. Take the oldest.
            self.baseline = next((v for v in data.variants if v.startswith(f"{self.baseline}@")), self.baseline)
        self.variants = list(dict.fromkeys(variants)) or [v for v in data.variants if v != self.baseline]
        for name in (self.baseline, *self.variants):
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
    def metrics(self) -> dict[str, Metric]:
        """By name, the metrics of a whole variant. They have no scores by case, and are not in `scales`."""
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

    def metric_change(self, name: str, variant: str) -> MetricChange:
        if (name, variant) not in self._metric_changes:
            change = self.metrics[name].change(variant, self.comparisons(name))
            test = self._strict_about_a_loss(name, change.test, lambda n: self.metrics[name].change(variant, n).test)
            self._metric_changes[name, variant] = change._replace(test=test)
        return self._metric_changes[name, variant]

    def mean(self, name: str, variant: str) -> float:
        """A variant's mean score, or the value of a metric."""
        return self.metrics[name].level(variant).mean if name in self.metrics else self.means[name][variant].mean()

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

    def deciding_rows(self, by_case: ByCase) -> ByCase:
        """The rows that means and verdicts rest on: all of them, or in a confirmation the held-out cases."""
        info = self.data.info
        return by_case.loc[by_case.index.isin(info.held_out)] if info.decided_on_held_out else by_case

    def differences(self, scorer: str, variant: str) -> "pd.Series[float]":
        """The variant's score minus the baseline's, by case_id. Cases that lack either score are left out."""
        means = self.means[scorer]
        change = _difference(means[self.baseline], means[variant])
        is_paired = ~np.isnan(change)
        return pd.Series(change[is_paired], index=means.index[is_paired])

    @cached_property
    def independence(self) -> Independence:
        return Independence(self.data["cases"], self.data.info.suite)

    @property
    def warnings(self) -> list[str]:
        """Warnings about odd replies, copied rows, shared contexts and too few clusters."""
        return [*self.data.info.warnings, *self.independence.warnings]

    def pairs(self, scorer: str, variant: str, against: str | None = None) -> pd.DataFrame:
        """`before`, `after` and `diff` on the cases that it shares with `against`, by default the baseline.

        Copies of a case count once.
        """
        key = (scorer, variant, against or self.baseline)
        if key not in self._pairs:
            means = self.means[scorer]
            both = pd.DataFrame({"before": means[against or self.baseline], "after": means[variant]}).dropna()
            both = self.independence.count_once(self.deciding_rows(both))
            self._pairs[key] = both.assign(diff=_difference(both["before"], both["after"]))
        return self._pairs[key]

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

    def test(self, scorer: str, variant: str) -> Interval:
        if scorer in self.metrics:
            return self.metric_change(scorer, variant).test
        if (scorer, variant) not in self._tests:
            test = self._test(scorer, variant)
            if test.verdict == "better" and (strict := self.with_silence_as_a_loss(scorer, variant)):
                test = test._replace(low=min(test.low, strict.low), p=max(test.p, strict.p) if strict.mean > 0 else 1.0)
            self._tests[scorer, variant] = test
        return self._tests[scorer, variant]

    def with_silence_as_a_loss(self, scorer: str, variant: str) -> Interval | None:
        """The test of a grounded scorer if each sound answer that became silence scored 0. None if none did."""
        if scorer not in hallucinations.grounded(self.data):
            return None
        lost = silence.silenced(self.data, scorer, self.baseline, variant)
        pairs = self.pairs(scorer, variant)
        lost = self.independence.count_once(lost.to_frame("share"))["share"].reindex(pairs.index, fill_value=0)
        if not lost.any():
            return None
        clusters = self.independence.clusters(pairs.index)
        return paired_test(pairs["diff"] - lost, self.scales[scorer].span, self.comparisons(scorer), clusters)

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

    def _strict_about_a_loss(self, scorer: str, test: Interval, retest: Callable[[int], Interval]) -> Interval:
        """A loss on any scorer holds an edit, so all but the headline share an error rate. Parts count as one."""
        if scorer == self.headline or not test.mean < 0:
            return test
        others = {tuple(self._parts_of_a_whole(name)) or name for name in self.compared if name != self.headline}
        strict = retest(self.comparisons(scorer) * FURTHER_FAMILIES * len(others))
        return test._replace(high=strict.high, p=strict.p)

    def head_to_head(self, scorer: str, variant: str, against: str, comparisons: int = 1) -> Interval:
        """One variant against another, on the cases that those two share."""
        scale, differences = self.scales[scorer], self.pairs(scorer, variant, against)["diff"]
        span = scale.span if against == self.baseline else scale.high - scale.low
        return paired_test(differences, span, comparisons, self.independence.clusters(differences.index))

    def _test(self, scorer: str, variant: str) -> Interval:
        span, test_with = self.scales[scorer].span, partial(self.head_to_head, scorer, variant, self.baseline)
        test = self._strict_about_a_loss(scorer, test_with(self.comparisons(scorer)), test_with)
        if test.n and (settled := self.early_stop_interval(scorer, variant)):
            detectable = min((settled.high - settled.low) / 2 * _ERRORS_TO_FIND / _ERRORS_IN_MARGIN, 2 * span)
            return test._replace(low=settled.low, high=settled.high, p=settled.p, detectable=detectable)
        return test

    def cases_needed(self, scorer: str, variant: str, difference: float) -> int:
        """About how many cases like these would find a true `difference` 80% of the time."""
        differences = self.pairs(scorer, variant)["diff"]
        clusters = self.independence.clusters(differences.index)
        return cases_needed(differences, self.scales[scorer].span, difference, self.comparisons(scorer), clusters)

    @cached_property
    def summary(self) -> pd.DataFrame:
        rows = []
        for variant in self.variants:
            for scorer in self.compared:
                if scorer in self.metrics:
                    *both, test = self.metric_change(scorer, variant)
                else:
                    test = self.test(scorer, variant)
                    both = [self.pairs(scorer, variant)[side].mean() for side in ("before", "after")]
                sizes = (test.mean, test.se, test.low, test.high, test.p, test.detectable)
                rows.append((self.baseline, variant, scorer, test.n, *both, *sizes, test.verdict))
        return pd.DataFrame(rows, columns=SUMMARY_COLUMNS)

    @property
    def verdict(self) -> str:
        """On the headline scorer: worse if any variant is, else better if any is."""
        verdicts = set(self.summary["verdict"][self.summary["scorer"] == self.headline])
        return next((verdict for verdict in ("worse", "better") if verdict in verdicts), "inconclusive")

    def changed(self, sign: int, scorer: str | None = None) -> pd.DataFrame:
        """The cases that fell (-1) or rose (1), the largest change first."""
        scorer = scorer or self.headline
        means, rows = self.means[scorer], []
        for variant in self.variants:
            before, after = means[self.baseline], means[variant]
            columns = (means.index, before, after, _difference(before, after))
            for case_id, *scores, change in zip(*(column.tolist() for column in columns), strict=True):
                if change * sign > 0:
                    rows.append((case_id, variant, scorer, *scores, change))
        rows.sort(key=lambda row: (-abs(float(row[-1])), row[0]))
        table = pd.DataFrame(rows, columns=["case_id", "variant", "scorer", "baseline_score", "score", "diff"])
        return table if rows else table.astype({"baseline_score": float, "score": float, "diff": float})

    @cached_property
    def levels(self) -> pd.DataFrame:
        """Each variant by itself: its mean and its rate of acceptable cases, with their intervals."""
        counts = Counter(tuples(self.data["scores"], "scorer", "variant", "status"))
        rows = []
        for name in self.compared:
            score = self.score_behind(name)
            for variant in (self.baseline, *self.variants):
                level = self._metric_level(name, variant) if name in self.metrics else self._score_level(name, variant)
                statuses = {status: counts[score, variant, status] for status in ("ok", "error", "not_run")}
                rows.append({"variant": variant, "scorer": name} | level | statuses)
        return pd.DataFrame(rows)

    def _score_level(self, scorer: str, variant: str) -> dict[str, float]:
        scale = self.scales[scorer]
        scored = self.means[scorer][variant].dropna().to_frame()
        values = self.independence.count_once(self.deciding_rows(scored))[variant]
        clusters = self.independence.clusters(values.index)
        passes = values >= scale.pass_at - ROUNDING
        pass_low, pass_high = rate_interval(passes, clusters)
        mean = padded_t(values, scale.low, scale.high, clusters=clusters)
        low, high = (mean.low, mean.high)
        if (scale.low, scale.high) == (0, 1) and values.isin((0, 1)).all():
            low, high = rate_interval(values, clusters)
        level = {"n": mean.n, "mean": mean.mean, "ci_low": low, "ci_high": high}
        return level | {"passed": int(passes.sum()), "pass_low": pass_low, "pass_high": pass_high}

    def _metric_level(self, name: str, variant: str) -> dict[str, float]:
        """A metric's value and interval. It has no pass count, as no single case passes or fails a metric."""
        metric = self.metrics[name]
        level = metric.level(variant, self.deciding_rows(self.means[metric.score]).index)
        return {"n": level.n, "mean": level.mean, "ci_low": level.low, "ci_high": level.high}


def _difference(before: "pd.Series[float]", after: "pd.Series[float]") -> Floats:
    change = after.to_numpy(float) - before.to_numpy(float)
    return np.where(np.abs(change) < ROUNDING, 0.0, change)


def missing(data: RunData) -> pd.DataFrame:
    """The scores that should be there and are not, with each one's `kind` of error. Stopping early is no failure."""
    scores = data["scores"]
    kinds = error_kinds(scores["error"])
    return scores.assign(kind=kinds)[kinds.notna() & (kinds != "stopped_early")]
