"""The change within groups of cases, corrected for looking at many groups."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from evalkit.analysis.compare import FURTHER_FAMILIES, Paired, once
from evalkit.analysis.stats.intervals import ALPHA, JUST_PAST_ZERO, Interval, padded_t
from evalkit.analysis.stats.max_t import loss_limit, standardised
from evalkit.core.case import column_named
from evalkit.core.frames import text_dtype
from evalkit.core.text import fold, nfc

MOST_VALUES = 30
LEFT_OUT = "(left out)"  # A redacted copy's columns that only tell cases apart end in this, and are no slices.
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


def is_slice(cases: pd.DataFrame, name: str) -> bool:
    return "=" in name and fold(name.partition("=")[0]) in map(fold, cases.columns)


def cases_in(cases: pd.DataFrame, name: str) -> list[str]:
    """The ids of the cases in the slice that is written `column=value`, in any letter case."""
    column, _, value = name.partition("=")
    cells = cases[column_named(column, cases)].astype(text_dtype())
    is_member = pd.Series(False, cases.index)
    for labels in (cells, _labels(cells)):  # The value is a cell's own, or a label such as "1 to 5" or "(empty)".
        if labels is not None:
            is_member |= labels.astype("string").str.strip().str.casefold().isin([nfc(value).strip().casefold()])
    return list(cases["case_id"][is_member])


@once
def groups(paired: Paired, column: str | None = None) -> Groups:
    """One column, where free text is grouped by its length; or else every column that sorts cases into groups."""
    data, cases = paired.data, paired.data["cases"].set_index("case_id")
    if column is not None:
        name = column_named(column, cases)
        cells = cases[name].astype(text_dtype())
        labels = _labels(cells)
        return {name: _quarters(cells.str.len(), " characters") if labels is None else labels}
    answer_columns = {fold(str(variant.get("column"))) for variant in data.info.suite.variants.values()}
    by_column: Groups = {}
    for name in cases.columns:
        is_text = any(cases[name].equals(cases[text]) for text in _TEXTS if text in cases)
        is_files = fold(name) == "files" and "files" in data.tables
        if is_text or is_files or fold(name) in answer_columns or name.endswith(LEFT_OUT):
            continue
        labels = _labels(cases[name].astype(text_dtype()))
        if labels is not None and labels.nunique() > 1 and len(by_column) < _MOST_COLUMNS:
            by_column[name] = labels
    return by_column


class SliceLoss(NamedTuple):
    column: str
    value: str
    case_ids: tuple[str, ...]
    diff: float

    @property
    def name(self) -> str:
        return f"{self.column}={self.value}"


class SliceTests:
    """Finds the slices on which one variant is worse. All the slices and scorers share one error rate."""

    def __init__(self, paired: Paired, variant: str) -> None:
        self.by = by = groups(paired)
        self._independence = paired.independence
        self._differences = {scorer: paired.pairs(scorer, variant)["diff"] for scorer in paired.scales if by}
        self._slices = [(column, str(value)) for column, labels in by.items() for value in labels.cat.categories]
        if by:
            alpha = ALPHA / 2 / FURTHER_FAMILIES / len(paired.variants)
            tests = sparse.vstack([self._table(each) for each in self._differences.values()], format="csr")
            self._limit = loss_limit(sparse.csr_array(tests), alpha)

    def _table(self, values: "pd.Series[float]") -> sparse.csr_array:
        """The sums of `values`, with a row for each slice and a column for each cluster or case."""
        all_ids = next(iter(self.by.values())).index
        places = all_ids.get_indexer(values.index)
        clusters = self._independence.clusters(values.index)
        units = places if clusters is None else clusters
        tables = []
        for labels in self.by.values():
            rows, shape = labels.cat.codes.to_numpy()[places], (len(labels.cat.categories), len(all_ids))
            tables.append(sparse.csr_array((values.to_numpy(dtype=float), (rows, units)), shape=shape))
        return sparse.csr_array(sparse.vstack(tables, format="csr"))

    def losses(self, scorer: str, margin: float = 0, without: Collection[str] = ()) -> list[SliceLoss]:
        """The slices that are proven worse by more than `margin`, the clearest first. `without` leaves cases out."""
        if not self.by:
            return []
        differences = self._differences[scorer].drop(list(without), errors="ignore")
        evidence = standardised(self._table(differences + margin))
        losses = []
        for row in np.argsort(evidence, kind="stable")[: (evidence < self._limit).sum()]:
            column, value = self._slices[row]
            members = differences[self.by[column][differences.index] == value]
            losses.append(SliceLoss(column, value, tuple(members.index), float(members.mean())))
        return losses


@once
def slice_tests(paired: Paired, variant: str) -> SliceTests:
    """The gate and the table of slices both read these."""
    return SliceTests(paired, variant)


def _as_the_gate_sees_it(test: Interval, is_worse: bool) -> Interval:
    """The interval, with its upper end moved to 0 where it would disagree with the gate's test of the slice."""
    return test._replace(high=min(test.high, -JUST_PAST_ZERO) if is_worse else max(test.high, 0.0))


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
    gate_tests = {variant: slice_tests(paired, variant) for variant in paired.variants}
    worse = {(name, loss.column, loss.value) for name, tests in gate_tests.items() for loss in tests.losses(scorer)}
    rows = []
    for column, value, variant, members in samples:
        if paired.variants:
            test = paired.independence.test(members["diff"], scale.span, len(samples))
            if column in gate_tests[variant].by:
                test = _as_the_gate_sees_it(test, (variant, column, value) in worse)
            sizes = (members["before"].mean(), members["after"].mean(), test.mean, test.low, test.high, test.verdict)
        else:
            clusters = paired.independence.clusters(members.index)
            test = padded_t(members["after"], scale.low, scale.high, len(samples), clusters)
            sizes = (np.nan, test.mean, np.nan, test.low, test.high, "")
        rows.append((column, value, variant, scorer, test.n, *sizes))
    return pd.DataFrame(rows, columns=COLUMNS)
