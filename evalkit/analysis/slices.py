"""The change within groups of cases, corrected for looking at many groups."""

from typing import Any

import numpy as np
import pandas as pd

from evalkit.analysis.compare import Paired
from evalkit.analysis.stats import padded_t, paired_test
from evalkit.core.errors import EvalkitError, suggest
from evalkit.core.frames import text_dtype
from evalkit.core.text import fold
from evalkit.data.storage import RunData

MOST_VALUES = 30
_MOST_COLUMNS = 12
_LONGEST_LABEL = 80
_TEXTS = ("input", "context", "expected")
COLUMNS = ["column", "value", "variant", "scorer", "n", "baseline_mean", "mean", "diff", "ci_low", "ci_high", "verdict"]

Groups = dict[str, "pd.Series[str]"]  # By column: each case's label, as ordered categories, by case_id.


def _quarters(numbers: "pd.Series[Any]", unit: str = "") -> "pd.Series[Any]":
    quarter = pd.qcut(numbers, 4, labels=False, duplicates="drop").fillna(0).where(numbers.notna())
    ends = numbers.groupby(quarter).agg(["min", "max"])
    names = {number: f"{low:.10g} to {high:.10g}{unit}" for number, low, high in ends.itertuples()}
    order = [*dict.fromkeys(names.values()), "(empty)"]
    return quarter.map(names).fillna("(empty)").astype(pd.CategoricalDtype(order))


def _labels(cells: "pd.Series[str]") -> "pd.Series[Any] | None":
    """A column's values, or the quarters of a column of numbers. None for free text."""
    if cells.str.len().max() > _LONGEST_LABEL:
        return None
    cells = cells.str.strip().str.normalize("NFC").replace("", None)
    cells = cells.groupby(cells.str.casefold()).transform("first")  # `Refund` and `refund` are one slice.
    counts = cells.value_counts()
    if len(counts) > 10 and np.isfinite(pd.to_numeric(counts.index.to_series(), errors="coerce")).all():
        return _quarters(pd.to_numeric(cells))
    if len(counts) and counts.iloc[0] == 1:
        return None
    kept = counts.index[:MOST_VALUES]
    labels = cells.where(cells.isin(kept) | cells.isna(), "(other)").fillna("(empty)")
    return labels.astype(pd.CategoricalDtype(list(dict.fromkeys([*sorted(kept), "(other)", "(empty)"]))))


def groups(data: RunData, column: str | None = None) -> Groups:
    """One column, where free text is grouped by its length; or else every column that sorts cases into groups."""
    cases = data["cases"].set_index("case_id")
    if column is not None:
        name = next((name for name in cases if fold(str(name)) == fold(column)), None)
        if name is None:
            raise EvalkitError(f"the cases have no column '{column}'. {suggest(column, cases.columns)}")
        cells = cases[name].astype(text_dtype())
        labels = _labels(cells)
        return {str(name): _quarters(cells.str.len(), " characters") if labels is None else labels}
    answer_columns = {fold(str(variant.get("column"))) for variant in data.info.suite.variants.values()}
    by_column: Groups = {}
    for name in cases.columns:
        is_text = any(cases[name].equals(cases[text]) for text in _TEXTS if text in cases)
        is_files = fold(name) == "files" and "files" in data.tables
        if is_text or is_files or fold(name) in answer_columns:
            continue
        labels = _labels(cases[name].astype(text_dtype()))
        if labels is not None and labels.nunique() > 1 and len(by_column) < _MOST_COLUMNS:
            by_column[name] = labels
    return by_column


def slices(paired: Paired, scorer: str, by: Groups) -> pd.DataFrame:
    """One row for each group and variant. All the intervals hold together 95% of the time (Bonferroni).

    With a single variant there is no change to show, and the interval is that of its mean.
    """
    scale = paired.scales[scorer]
    pairs_of = {variant: paired.pairs(scorer, variant) for variant in paired.variants or [paired.baseline]}
    samples = []
    for column, labels in by.items():
        for variant, pairs in pairs_of.items():
            for value, members in pairs.groupby(labels.reindex(pairs.index), observed=True):
                samples.append((column, value, variant, members))
    rows = []
    for column, value, variant, members in samples:
        clusters = paired.independence.clusters(members.index)
        if paired.variants:
            test = paired_test(members["diff"], scale.span, len(samples), clusters)
            sizes = (members["before"].mean(), members["after"].mean(), test.mean, test.low, test.high, test.verdict)
        else:
            test = padded_t(members["after"], scale.low, scale.high, len(samples), clusters)
            sizes = (np.nan, test.mean, np.nan, test.low, test.high, "")
        rows.append((column, value, variant, scorer, test.n, *sizes))
    return pd.DataFrame(rows, columns=COLUMNS)
