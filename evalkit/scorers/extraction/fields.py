"""An expected JSON object against the answer, field by field."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

from pydantic import PrivateAttr

from evalkit.core.answer import Answer
from evalkit.core.case import Case, require
from evalkit.core.errors import EvalkitError
from evalkit.core.templates import render
from evalkit.core.text import fold, nfc, shorten, some, to_json, to_text
from evalkit.data.nested import structured
from evalkit.models import Scope
from evalkit.models.ask import as_case
from evalkit.scorers.extraction.dates import read_dates, same_date
from evalkit.scorers.extraction.numerals import DecimalMark, Tolerance, differ_in_currency, is_close, whole_number
from evalkit.scorers.json_answer import ABSENT, answer_text, field_at, last_object
from evalkit.scorers.rules import first_unmatched
from evalkit.scorers.scorer import Item, Score, Scorer, as_answer

MOST_FIELDS = 200
MOST_LIST_ITEMS = 500
_WHOLE = ""  # The part that is stored under the scorer's own name.
# Text that only looks like a number: a postcode, whose leading zero counts, or a card's expiry such as 12/24.
_CODE = re.compile(r"0\d+|\d+e\d+|\d+/\d{2,}", re.IGNORECASE)
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")
_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}
Path = tuple[str, ...]


class Fields(Scorer):
    """The share of the expected object's fields that the answer has right, and `NAME.FIELD`, 0 or 1, for each.

    Nested fields have names such as `vendor.name`. Numbers and dates are compared as such, and a list is one field.

    Args:
        value: A template for the expected JSON object. By default the case's `expected`.
        tolerance: How far off a number may be: an amount, or a share of the expected number such as "1%".
        decimal_mark: Settles numbers in text that could be read both ways, such as "1,234".
        day_first: Settles dates that could be read both ways, such as 03/04/2025.
        ignore_case: Whether letter case is free to differ in text.
        in_order: Whether the items of a list must come in the expected order.
    """

    kind: ClassVar[str] = "fields"
    template_keys = ("value",)
    pass_at: float | None = 1.0  # An answer with a wrong field is not acceptable.
    value: str | None = None
    tolerance: Tolerance = 0.0
    decimal_mark: DecimalMark = "."
    day_first: bool | None = None
    ignore_case: bool = True
    in_order: bool = False
    _names: dict[str, str] = PrivateAttr(default_factory=dict)  # By folded name, each field as it was first spelt.

    def bind(self, scope: Scope) -> Self:
        bound = self.model_copy()
        bound._names = {}
        return bound

    def part_names(self) -> list[str]:
        return [_WHOLE, *self._names.values()]

    def may_give(self, part: str) -> bool:
        return True

    def _expected(self, case: Case) -> dict[str, tuple[Path, Any]]:
        """By name, each field's path and value. The fields of every case that is seen become this scorer's parts."""
        cell = require(case, "expected") if self.value is None else render(self.value, case, "value")
        expected = structured(cell)
        if not isinstance(expected, dict) or not expected:
            given = shorten(to_text(cell), 80)
            raise EvalkitError(f"{case.place}: the expected value must be a JSON object with fields, not {given}")
        fields = {}
        for path, value in _leaves(expected):
            name = ".".join(key or "_" for key in path)
            fields[self._names.setdefault(fold(name), name)] = (path, value)
            if len(self._names) > MOST_FIELDS:
                raise EvalkitError(f"{case.place}: with '{name}', the cases have over {MOST_FIELDS} different fields.")
            if isinstance(value, list) and len(value) > MOST_LIST_ITEMS:
                raise EvalkitError(f"{case.place}: '{name}' has over {MOST_LIST_ITEMS} items.")
            if self._is_ambiguous_date(value):
                raise EvalkitError(f"{case.place}: '{name}' is {value}, which could be two dates. Set `day_first`.")
        return fields

    def score_failure(self, item: Item) -> Score | dict[str, Score] | None:
        """A failed answer loses only the fields that its case has."""
        failed = super().score_failure(item)
        return dict.fromkeys([_WHOLE, *self._expected(item.case)], failed) if isinstance(failed, Score) else None

    def score(self, case: Mapping[str, Any], answer: Answer | str) -> dict[str, Score]:
        expected = self._expected(as_case(case))
        given = last_object(answer_text(as_answer(answer)))
        if given is None:
            return dict.fromkeys([_WHOLE, *expected], Score(0.0, "The answer holds no whole JSON object."))
        scores = {name: self._score_field(field_at(given, path), value) for name, (path, value) in expected.items()}
        wrong = [name for name, score in scores.items() if not score.value]
        right = len(scores) - len(wrong)
        reason = f"{right} of {len(scores)} right." + (f" Wrong: {some(wrong, 10)}." if wrong else "")
        return {_WHOLE: Score(right / len(scores), reason), **scores}

    def _score_field(self, actual: Any, expected: Any) -> Score:
        if self._same(actual, expected):
            return Score(1.0)
        given = "Missing" if actual is ABSENT else f"Gives {shorten(to_json(actual), 200)}"
        hint = " That could be two dates: set `day_first`." if self._is_ambiguous_date(actual) else ""
        return Score(0.0, f"{given}; expected {shorten(to_json(expected), 200)}.{hint}")

    def _is_ambiguous_date(self, value: Any) -> bool:
        return isinstance(value, str) and len(read_dates(value, self.day_first)) > 1

    def _same(self, actual: Any, expected: Any) -> bool:
        if _is_empty(actual) or _is_empty(expected):
            return _is_empty(actual) and _is_empty(expected)
        if isinstance(expected, dict):
            return all(self._same(field_at(actual, path), value) for path, value in _leaves(expected))
        if isinstance(expected, list):
            return isinstance(actual, list) and len(actual) == len(expected) and self._same_items(actual, expected)
        if isinstance(actual, dict | list):
            return False
        if isinstance(actual, bool) or isinstance(expected, bool):
            return _TRUTHS.get(self._plain(actual).casefold()) == _TRUTHS.get(self._plain(expected).casefold())
        if self._plain(actual) == self._plain(expected):
            return True
        return self._same_number(actual, expected) or self._same_date(actual, expected)

    def _same_items(self, actual: list[Any], expected: list[Any]) -> bool:
        if self.in_order:
            return all(map(self._same, actual, expected))
        return first_unmatched(actual, expected, self._same) is None

    def _same_number(self, actual: Any, expected: Any) -> bool:
        if isinstance(expected, str) and _CODE.fullmatch(expected.strip()):
            return False
        if differ_in_currency(to_text(actual), to_text(expected)):
            return False
        given, wanted = whole_number(actual, self.decimal_mark), whole_number(expected, self.decimal_mark)
        return given is not None and wanted is not None and is_close(given, wanted, self.tolerance)

    def _same_date(self, actual: Any, expected: Any) -> bool:
        given, wanted = (read_dates(to_text(value), self.day_first) for value in (actual, expected))
        return len(given) == len(wanted) == 1 and same_date(given.pop(), wanted.pop())

    def _plain(self, value: Any) -> str:
        text = " ".join(nfc(to_text(value)).translate(_STRAIGHT_QUOTES).split())
        return text.casefold() if self.ignore_case else text


def _is_empty(value: Any) -> bool:
    return value is ABSENT or value in (None, [], {}) or (isinstance(value, str) and not value.strip())


def _leaves(fields: dict[str, Any], parents: Path = ()) -> Iterator[tuple[Path, Any]]:
    for key, value in fields.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, (*parents, key))
        else:
            yield (*parents, key), value
