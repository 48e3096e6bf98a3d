"""Which cases are not independent: copies of another case, and cases that share a cluster."""

import re
from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from evalkit.analysis.stats.intervals import Interval, paired_test
from evalkit.core.errors import EvalkitError, suggest
from evalkit.core.text import fold, plural, some, to_json
from evalkit.data.storage import SuiteInfo

_FEW_CLUSTERS = 10
_MANY_SHARING = 10  # We warn when at least this many cases, and at least half of all, share a context.


def cluster_column(name: str, columns: Iterable[str]) -> str:
    """The column that `name` means, in any letter case."""
    columns = list(columns)
    for column in columns:
        if fold(column) == fold(name):
            return column
    if fold(name) == "question" and "input" in columns:  # A table of scores stores that column as the input.
        return "input"
    raise EvalkitError(f"cluster: no column '{name}' has one value for each case. {suggest(name, columns)}")


def templated_columns(suite: SuiteInfo, columns: Iterable[str]) -> set[str]:
    """Those of `columns` that a template in a variant or scorer names."""
    tags = " ".join(re.findall(r"\{[{%][^{}]*[%}]\}", to_json([suite.variants, suite.scorers])))
    mentioned = {fold(word) for word in re.findall(r"\w+", tags)}
    return {name for name in columns if fold(name) in mentioned}


class Independence:
    """Made from a run's cases table. Copies are averaged as repeats are; clusters widen the interval."""

    def __init__(self, cases: pd.DataFrame, suite: SuiteInfo) -> None:
        self._suite = suite
        self._cases = cases.set_index("case_id", drop=False) if "case_id" in cases else cases
        self._column = cluster_column(suite.cluster, cases.columns) if suite.cluster else None
        self._clusters = self._numbered(self._column) if self._column else None

    @cached_property
    def originals(self) -> "pd.Series[str]":
        """Maps the id of each copy to the id of its original: the first case that is the same in every other column.

        Only cases with an input count: two rows of a score table that share just a category are not copies.
        """
        cases = self._cases
        inputs = sorted(({"input"} | templated_columns(self._suite, cases.columns)) & set(cases.columns))
        cases = cases[cases[inputs].notna().any(axis=1).to_numpy()]
        cases = cases[cases.duplicated(inputs, keep=False)]
        if cases.empty:
            return pd.Series([], dtype=object)
        # The id may also stand under the name that it had in the dataset.
        contents = [name for name in cases if name in inputs or not cases[name].equals(cases["case_id"])]
        first_ids = cases.groupby(contents, dropna=False, sort=False)["case_id"].transform("first")
        return first_ids[first_ids != cases["case_id"]]

    def count_once(self, scores: pd.DataFrame) -> pd.DataFrame:
        """Scores by case_id, with the copies of a case averaged under the id of the first."""
        if self.originals.empty:
            return scores
        case_ids = scores.index.to_series()
        return scores.groupby(self.originals.reindex(scores.index).fillna(case_ids), sort=False).mean()

    def _numbered(self, column: str) -> "pd.Series[int]":
        """Each case's cluster number. `Doc A` and `doc a` are one cluster, and a case with an empty cell is alone."""
        labels = self._cases[column].astype("string").str.strip().str.normalize("NFC").str.casefold()
        numbers, names = pd.factorize(labels.mask(labels.eq("").fillna(True)))
        alone = numbers < 0
        numbers[alone] = len(names) + np.arange(alone.sum())
        return pd.Series(numbers, index=self._cases.index)

    def clusters(self, case_ids: "pd.Index[str]") -> NDArray[np.int64] | None:
        """A number for each case's cluster. None where no cluster is named."""
        return None if self._clusters is None else np.asarray(self._clusters.reindex(case_ids), dtype=np.int64)

    def distinct(self, case_ids: Iterable[str]) -> "pd.Index[str]":
        """These ids, with each copy's replaced by its original's."""
        originals = self.originals.to_dict()
        return pd.Index([originals.get(case_id, case_id) for case_id in case_ids], dtype=object)

    def units(self, case_ids: Iterable[str]) -> NDArray[np.intp]:
        """For each of these cases, a number from 0 up that it shares with its copies and its cluster."""
        distinct = self.distinct(case_ids)
        clusters = self.clusters(distinct)
        return pd.factorize(distinct if clusters is None else clusters)[0]

    def test(self, differences: "pd.Series[float]", span: float, comparisons: int = 1) -> Interval:
        """The paired test of differences by case_id, in which a cluster counts as one observation."""
        return paired_test(differences.to_numpy(), span, comparisons, self.clusters(differences.index))

    @cached_property
    def shared_contexts(self) -> "pd.Series[int] | None":
        """A number for each case's context, if many cases share theirs and no cluster column is named."""
        return self._numbered("context") if self._column is None and self._context_warning() else None

    @property
    def unit(self) -> str:
        """What messages call one independent observation."""
        if self._column:
            return "cluster"
        return "case" if self.originals.empty else "distinct case"

    def groups(self) -> list[list[list[str]]]:
        """The case ids, nested: a cluster is a list of distinct cases, and each of those is a list of its copies' ids.

        Where no cluster column is named, each distinct case is a cluster by itself.
        """
        case_ids = self._cases.index
        groups: dict[int, dict[str, list[str]]] = {}
        for case_id, original, label in zip(case_ids, self.distinct(case_ids), self.units(case_ids), strict=True):
            groups.setdefault(label, {}).setdefault(original, []).append(case_id)
        return [list(cases.values()) for cases in groups.values()]

    @cached_property
    def warnings(self) -> list[str]:
        sentences = [self._copies_warning(), self._cluster_warning() if self._column else self._context_warning()]
        return [sentence for sentence in sentences if sentence]

    def _copies_warning(self) -> str | None:
        if self.originals.empty:
            return None
        examples = some([f"{copy} repeats {first}" for copy, first in self.originals.items()], most=3)
        distinct = plural(len(self._cases) - len(self.originals), "distinct case")
        return (
            f"Cases that are identical but for their id count once, so {len(self._cases):,} rows are {distinct} "
            f"({examples})."
        )

    def _cluster_warning(self) -> str | None:
        if self._cases[self._column].isna().all():
            return f"The cluster column '{self._column}' is empty, so every case counts by itself."
        count = self._numbered(str(self._column)).nunique()
        if count >= min(_FEW_CLUSTERS, len(self._cases)):
            return None
        return (
            f"The cases fall into only {plural(count, 'cluster')} by '{self._column}', so little can be proven. "
            "New clusters add more than new cases in these ones."
        )

    def _context_warning(self) -> str | None:
        if "context" not in self._cases or self._cases["context"].isna().all():
            return None
        distinct = self._cases.drop(index=self.originals.index)
        uses = distinct["context"].value_counts()
        shared = uses[uses > 1]
        sharing = int(shared.sum())
        # One context for every case is part of the task, as the system prompt is.
        if len(uses) < 2 or sharing < max(_MANY_SHARING, len(distinct) / 2):
            return None
        return (
            f"{sharing:,} of {len(distinct):,} cases share {plural(len(shared), 'context')}. If such cases rise and "
            "fall together, the intervals are too narrow: set `cluster: context`, or name the document's column."
        )
