"""The tables of a run and of a comparison. No decision rests on them."""

import math
from collections import Counter
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from evalkit.analysis.compare import ROUNDING, Paired, once
from evalkit.analysis.hallucinations import VERDICTS, checked, grounded
from evalkit.analysis.stats.intervals import padded_t, rate_interval
from evalkit.core.frames import tuples

_SUMMARY_COLUMNS = [
    *("baseline", "variant", "scorer", "n", "baseline_mean", "mean"),
    *("diff", "se", "ci_low", "ci_high", "p", "detectable", "verdict"),
]
_RATE_COLUMNS = [
    *("scorer", "variant", "answers", "hallucinated", "rate", "ci_low", "ci_high"),
    *("silent", "unchecked", "no_source", "errors", *VERDICTS, "failed_answers"),
]
_CLASS_COLUMNS = ["scorer", "variant", "label", "precision", "recall", "f1", "support"]


class Level(NamedTuple):
    """A variant by itself on one score. A metric has no pass count, as no single case passes or fails it."""

    n: int
    mean: float
    ci_low: float
    ci_high: float
    passed: float = math.nan
    pass_low: float = math.nan
    pass_high: float = math.nan


@once
def level(paired: Paired, name: str, variant: str) -> Level:
    means = paired.deciding_rows(paired.means[paired.score_behind(name)])
    if name in paired.metrics:
        figure = paired.metrics[name].level(variant, means.index)
        return Level(figure.n, figure.mean, figure.low, figure.high)
    scale = paired.scales[name]
    values = paired.independence.count_once(means[[variant]].dropna())[variant]
    clusters = paired.independence.clusters(values.index)
    mean = padded_t(values, scale.low, scale.high, clusters=clusters)
    is_pass_or_fail = (scale.low, scale.high) == (0, 1) and values.isin((0, 1)).all()
    ends = rate_interval(values, clusters) if is_pass_or_fail else (mean.low, mean.high)
    passes = values >= scale.pass_at - ROUNDING
    return Level(mean.n, mean.mean, *ends, int(passes.sum()), *rate_interval(passes, clusters))


def levels(paired: Paired) -> pd.DataFrame:
    """Each variant's `Level` on each score, and how many of its scores have each status."""
    counts = Counter(tuples(paired.data["scores"], "scorer", "variant", "status"))
    statuses, rows = ("ok", "error", "not_run"), []
    for name in paired.compared:
        for variant in paired.all_variants:
            by_status = [counts[paired.score_behind(name), variant, status] for status in statuses]
            rows.append((variant, name, *level(paired, name, variant), *by_status))
    return pd.DataFrame(rows, columns=["variant", "scorer", *Level._fields, *statuses])


def comparisons(paired: Paired) -> pd.DataFrame:
    rows = []
    for variant in paired.variants:
        for name in paired.compared:
            test = paired.test(name, variant)
            sizes = (test.mean, test.se, test.low, test.high, test.p, test.detectable)
            rows.append(
                (paired.baseline, variant, name, test.n, *paired.paired_means(name, variant), *sizes, test.verdict)
            )
    return pd.DataFrame(rows, columns=_SUMMARY_COLUMNS)


def headline_verdict(paired: Paired) -> str:
    """Worse if any variant is, else better if any is."""
    verdicts = {paired.test(paired.headline, variant).verdict for variant in paired.variants}
    return next((verdict for verdict in ("worse", "better") if verdict in verdicts), "inconclusive")


def consistency(paired: Paired) -> pd.DataFrame:
    """For k tries drawn from a case's repeats, the chance that all pass and that any does, averaged over the cases.

    A missing score is no try, so a case counts only up to as many tries as it has scores.
    """
    rows = []
    for scorer, scale in paired.scales.items():
        if scale.unit != "answer":  # A comparison with the baseline neither passes nor fails.
            continue
        for variant in paired.all_variants:
            scored = paired.score_rows(scorer, variant).dropna(subset="score")
            by_case = (scored["score"] >= scale.pass_at - ROUNDING).groupby(scored["case_id"])
            tries, passes = by_case.size().to_numpy(), by_case.sum().to_numpy()
            all_pass, all_fail = np.ones(len(tries)), np.ones(len(tries))
            for drawn in range(tries.max(initial=0)):
                left = np.maximum(tries - drawn, 1)
                all_pass *= np.maximum(passes - drawn, 0) / left
                all_fail *= np.maximum(tries - passes - drawn, 0) / left
                counted = tries > drawn
                rows.append(
                    (variant, scorer, drawn + 1, all_pass[counted].mean(), 1 - all_fail[counted].mean(), counted.sum())
                )
    return pd.DataFrame(rows, columns=["variant", "scorer", "k", "pass_all", "pass_any", "cases"])


def class_table(paired: Paired) -> pd.DataFrame:
    tables = [
        classes.by_class(variant).reset_index().assign(scorer=classes.score, variant=variant)
        for classes in paired.metrics.values()
        for variant in paired.all_variants
    ]
    return pd.concat(tables, ignore_index=True)[_CLASS_COLUMNS] if tables else pd.DataFrame(columns=_CLASS_COLUMNS)


@once
def hallucination_rates(paired: Paired) -> pd.DataFrame:
    """By scorer and variant: the share of answers with a contradicted or unverifiable claim, and its interval.

    Repeats are averaged within a case, so that they do not narrow the interval. `silent` answers decline or assert
    nothing, `unchecked` ones had every claim skipped, `errors` have no score, and `failed_answers` were empty or
    blocked. The last two had no claims to check, and are left out of the rate.
    """
    rows = []
    for scorer, variant in product(grounded(paired.data), paired.all_variants):
        scores = paired.score_rows(scorer, variant)
        answers = checked(scores)
        has_failed, is_verified = answers["failed"] > 0, answers["claims"] > answers["skipped"]
        cases = has_failed.groupby(answers["case_id"]).mean()
        rate = (has_failed.sum(), cases.mean(), *rate_interval(cases, paired.independence.clusters(cases.index)))
        silent, unchecked = answers["silent"], ~is_verified & (answers["claims"] > 0)
        counts = [
            kind.sum() for kind in (silent, unchecked, is_verified & ~answers["sourced"], scores["error"].notna())
        ]
        failed_answers = scores["score"].count() - len(answers)
        rows.append((scorer, variant, len(answers), *rate, *counts, *answers[VERDICTS].sum(), failed_answers))
    return pd.DataFrame(rows, columns=_RATE_COLUMNS)
