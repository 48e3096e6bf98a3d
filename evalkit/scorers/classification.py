"""Is the answer the expected label?"""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field, field_validator

from evalkit.core.answer import Answer
from evalkit.core.case import Case, require, texts
from evalkit.core.class_labels import USUAL_NAMES, label_key
from evalkit.core.errors import EvalkitError, suggest
from evalkit.core.templates import render
from evalkit.core.text import shorten, to_json, to_text
from evalkit.models.ask import as_case
from evalkit.scorers.json_answer import ABSENT, answer_text, field_at, last_object
from evalkit.scorers.scorer import Item, Score, Scorer, as_answer

_LONGEST_LABEL = 200
_FENCE = re.compile(r"\A```(?:\w*\r?\n)?(.*)```\Z", re.DOTALL)
_TAGS = re.compile(r"\A<(\w+)>(.*)</\1>\Z", re.DOTALL)
_BOXED = re.compile(r"\A\$*\\boxed\{(?:\\text\{)?([^{}]*)\}+\$*\Z")


class Classification(Scorer):
    """1 when the answer is the expected label, so the mean is the accuracy. It adds the metric `NAME.macro_f1`.

    Letter case, quotes, a full stop and a JSON object around the label do not count.

    Args:
        labels: All the labels. By default, those that the cases expect.
        field: The JSON field that holds the label, such as `intent` or `result.intent`.
        value: A template for the expected label. By default the case's `expected`.
    """

    kind: ClassVar[str] = "classification"
    template_keys = ("value",)
    labels: list[str] | None = Field(default=None, min_length=2)
    field: str | None = Field(default=None, min_length=1)
    value: str | None = None

    @field_validator("labels", mode="before")
    @classmethod
    def _are_distinct(cls, labels: object) -> object:
        if not isinstance(labels, list | tuple):
            return labels
        by_key: dict[str, str] = {}
        for label in map(to_text, labels):
            if label_key(label) in by_key:
                raise ValueError(f"'{by_key[label_key(label)]}' and '{label}' cannot be told apart in an answer")
            by_key[label_key(label)] = label
        return list(by_key.values())

    def may_give(self, part: str) -> bool:
        return part == "macro_f1"

    def _expected(self, case: Case) -> list[str]:
        """Any of these is right, and the first is the case's class."""
        cell = require(case, "expected") if self.value is None else render(self.value, case, "value")
        labels = [read_label(text, self.field) for text in texts(cell)]
        if not labels or not all(labels):
            raise EvalkitError(f"{case.place}: the expected label is empty.")
        for label in labels:
            if len(label) > _LONGEST_LABEL:
                raise EvalkitError(f"{case.place}: '{shorten(label, 60)}' is too long to be a label.")
            if last_object(label) is not None:
                raise EvalkitError(f"{case.place}: set `field` to the key of {shorten(label, 80)} that is the label.")
            if self.labels and label not in self.labels and label_key(label) not in map(label_key, self.labels):
                raise EvalkitError(f"{case.place}: '{label}' is not among the labels. {suggest(label, self.labels)}")
        return labels

    def score_failure(self, item: Item) -> Score | dict[str, Score] | None:
        """A failed answer is a miss of its class."""
        score = super().score_failure(item)
        if isinstance(score, Score):
            score.detail = {"expected": self._expected(item.case)[0], "predicted": None}
        return score

    def score(self, case: Mapping[str, Any], answer: Answer | str) -> Score:
        expected = self._expected(as_case(case))
        given = shorten(read_label(answer_text(as_answer(answer)), self.field), _LONGEST_LABEL + 50)
        if label_key(given) in map(label_key, expected):
            return Score(1.0, f"Gives {to_json(given)}.", {"expected": expected[0], "predicted": expected[0]})
        reason = f"Gives {to_json(shorten(given, 80))}, not {' or '.join(map(to_json, expected))}."
        if given.startswith("{"):
            reason += f" It has no field '{self.field}'." if self.field else " Set `field` to the label's JSON key."
        return Score(0.0, reason, {"expected": expected[0], "predicted": given or None})


def read_label(text: str, field: str | None) -> str:
    """The label without what models put around one. Any other text comes back as it is."""
    fields = last_object(text)
    if fields is not None and (value := _label_field(fields, field)) is not ABSENT:
        text = to_text(value)
    text = _FENCE.sub(r"\1", text.strip()).strip()
    text = _TAGS.sub(r"\2", text).strip()
    return _BOXED.sub(r"\1", text)


def _label_field(fields: dict[str, Any], field: str | None) -> Any:
    if field is not None:
        return field_at(fields, tuple(field.split(".")))
    if len(fields) == 1:
        return next(iter(fields.values()))
    values = [value for name in USUAL_NAMES if (value := field_at(fields, (name,))) is not ABSENT]
    return values[0] if len(values) == 1 else ABSENT
