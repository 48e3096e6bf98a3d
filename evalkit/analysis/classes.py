"""A classification scorer's stored answers, by class."""

import json
import math
from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from evalkit.analysis.independence import Independence
from evalkit.analysis.stats import macro_f1
from evalkit.analysis.stats.intervals import NO_VALUES, Interval
from evalkit.analysis.stats.macro_f1 import MetricChange
from evalkit.core.case import texts
from evalkit.core.class_labels import label_key
from evalkit.data.cases import from_record
from evalkit.data.storage import RunData

NOT_A_LABEL, NO_ANSWER = "(not a label)", "(no answer)"


class Classes:
    """One classification score of a run. Its macro-F1 is a metric: a figure of a whole variant."""

    def __init__(
        self, data: RunData, score: str, baseline: str, independence: Independence, tested_ids: pd.Index
    ) -> None:
        self.score = score
        self.name = f"{score}.macro_f1"
        self._data = data
        self._baseline = baseline
        self._independence = independence
        self._settings = data.settings_of(score)
        self._tested_ids = tested_ids

    @cached_property
    def _stored(self) -> pd.DataFrame:
        """Each scored answer, with its expected label and what it gave, as they were written."""
        scores = self._data["scores"]
        rows = scores[(scores["scorer"] == self.score) & scores["score"].notna()]
        details = [json.loads(detail) for detail in rows["detail"].fillna("{}")]
        rows = rows[["case_id", "variant", "score", "status"]].assign(
            expected=pd.Series([detail.get("expected") for detail in details], rows.index, dtype=object),
            predicted=pd.Series([detail.get("predicted") for detail in details], rows.index, dtype=object),
        )
        measured, filled = rows[rows["status"] == "ok"].dropna(subset="expected"), rows[rows["status"] != "ok"]
        if filled.empty:
            return measured
        # The gate tries a missing score as right and as wrong. Its class is known from the case.
        expected = filled["case_id"].map(self._class_by_case(measured))
        filled = filled.assign(expected=expected, predicted=expected.where(filled["score"] == 1))
        return pd.concat([measured, filled.dropna(subset="expected")])

    def _class_by_case(self, measured: pd.DataFrame) -> dict[str, str]:
        classes = {}
        if "value" not in self._settings:
            cells = self._data["cases"][["case_id", "expected"]].itertuples(index=False)
            classes = {case_id: label for case_id, cell in cells for label in texts(from_record(cell))[:1]}
        return classes | dict(zip(measured["case_id"], measured["expected"], strict=True))

    @cached_property
    def _spellings(self) -> dict[str, str]:
        """By key, each label as the suite lists it, else as the cases most often spell it. The commonest leads."""
        spellings: dict[str, str] = {}
        counts = self._stored["expected"].value_counts().sort_index().sort_values(ascending=False, kind="stable")
        for label in [*self._settings.get("labels", []), *counts.index]:
            spellings.setdefault(label_key(label), label)
        return spellings

    @cached_property
    def _answers(self) -> pd.DataFrame:
        rows = self._stored

        def as_labels(written: "pd.Series[Any]") -> "pd.Series[Any]":
            labels = {text: self._spellings.get(label_key(text), NOT_A_LABEL) for text in written.dropna().unique()}
            return pd.Series([labels.get(text, NO_ANSWER) for text in written], written.index, dtype=object)

        return rows[["case_id", "variant"]].assign(
            expected=as_labels(rows["expected"]),
            predicted=as_labels(rows["predicted"]),
            distinct_case=self._independence.distinct(rows["case_id"]),
            cluster=self._independence.units(rows["case_id"]),
        )

    @property
    def labels(self) -> list[str]:
        """In the order of every table and figure. Answers that are no label come last, if there are any."""
        given = set(self._answers["predicted"])
        return [*self._spellings.values(), *(name for name in (NOT_A_LABEL, NO_ANSWER) if name in given)]

    @property
    def untested_labels(self) -> list[str]:
        """Those that the suite lists and no scored case expects. Macro-F1 leaves them out."""
        expected = set(self._answers["expected"])
        return [label for label in self._spellings.values() if label not in expected]

    def answers(self, variant: str, shared_with: str | None = None) -> pd.DataFrame:
        """Each has a `weight`, so that a case counts once however many repeats and copies it has."""
        every = self._answers
        rows = every[every["variant"] == variant]
        if shared_with is not None:
            rows = rows[rows["case_id"].isin(every["case_id"][every["variant"] == shared_with])]
        repeats = rows.groupby("case_id")["case_id"].transform("size")
        copies = rows.groupby("distinct_case")["case_id"].transform("nunique")
        return rows.assign(weight=1 / (repeats * copies))

    def confusion(self, variant: str) -> pd.DataFrame:
        """How many cases of each expected label (the rows) were given each label (the columns)."""
        counts = self.answers(variant).groupby(["expected", "predicted"])["weight"].sum()
        expected = set(self._answers["expected"])
        rows = [label for label in self.labels if label in expected]
        return counts.round(9).unstack().reindex(index=rows, columns=self.labels).fillna(0.0)

    def by_class(self, variant: str, shared_with: str | None = None) -> pd.DataFrame:
        """By label. As in scikit-learn, a label that is never given has a precision of 0."""
        answers = self.answers(variant, shared_with)
        right = answers[answers["expected"] == answers["predicted"]]
        counts = pd.DataFrame(
            {
                "support": answers.groupby("expected")["weight"].sum(),
                "given": answers.groupby("predicted")["weight"].sum(),
                "right": right.groupby("expected")["weight"].sum(),
            }
        )
        counts = counts.reindex([label for label in self.labels if label in counts.index]).astype(float).fillna(0.0)
        return pd.DataFrame(
            {
                "precision": (counts["right"] / counts["given"]).fillna(0.0),
                "recall": counts["right"] / counts["support"],
                "f1": macro_f1.f1(counts.to_numpy().T),
                "support": np.rint(counts["support"]).astype(int),
            }
        ).rename_axis("label")

    def level(self, variant: str, case_ids: Collection[str] | None = None) -> Interval:
        answers = self.answers(variant)
        if case_ids is not None:
            answers = answers[answers["case_id"].isin(case_ids)]
        return macro_f1.level(answers) if len(answers) else NO_VALUES

    def change(self, variant: str, comparisons: int = 1) -> MetricChange:
        """From the baseline, on the cases that both sides have scored."""
        before, after = self.answers(self._baseline, variant), self.answers(variant, self._baseline)
        before, after = (side[side["case_id"].isin(self._tested_ids)] for side in (before, after))
        if before.empty:
            return MetricChange(math.nan, math.nan, NO_VALUES)
        return macro_f1.difference(before, after, comparisons)
