"""Scorers that need no model: 1 when the rule holds, else 0."""

import json
import re
from abc import abstractmethod
from typing import Any, ClassVar, Literal, NoReturn, Self

from pydantic import Field, field_validator, model_validator

from evalkit.cases import Case, require, texts
from evalkit.errors import EvalkitError
from evalkit.models import Forecast, Llm
from evalkit.prompts import render
from evalkit.scorers.base import Item, Outcome, Score, Scorer
from evalkit.text import nfc, shorten, to_json


class Rule(Scorer):
    """`negate` turns a rule round."""

    negate: bool = False

    @abstractmethod
    def test(self, item: Item) -> tuple[bool, str]:
        """Whether the rule holds, and what was found."""

    def forecast(self, item: Item, dry: Forecast) -> None:
        self.test(item)

    async def score(self, item: Item, llm: Llm) -> Outcome:
        holds, found = self.test(item)
        return Score(float(holds != self.negate), found)


class _Match(Rule):
    value: str | list[str] | None = None
    ignore_case: bool = False

    def _wanted(self, case: Case) -> list[str]:
        if self.value is None:
            return texts(require(case, "expected"))
        wanted = [render(template, case, "value") for template in texts(self.value)]
        if not wanted or not all(text.strip() for text in wanted):
            raise EvalkitError(f"{case.place}: the value to look for is empty.")
        return wanted

    def _plain(self, text: str) -> str:
        return nfc(text.casefold() if self.ignore_case else text)


def _quoted(values: list[str]) -> str:
    return shorten(", ".join(map(to_json, values)), 200)


class Equals(_Match):
    """The answer, trimmed, is `value` (a template, or any of a list); by default the case's `expected`."""

    kind: ClassVar[str] = "equals"

    def test(self, item: Item) -> tuple[bool, str]:
        wanted = self._wanted(item.case)
        holds = self._plain(item.answer.text).strip() in [self._plain(text).strip() for text in wanted]
        if not holds and self.value is None and isinstance(item.case["expected"], list):
            holds = _parsed(item.answer.text) == item.case["expected"]  # The list may itself be the answer.
        return holds, f"{'Equals' if holds else 'Differs from'} {_quoted(wanted)}."


class Contains(_Match):
    """The answer holds `value` (a template, or `any` or `all` of a list); by default the case's `expected`."""

    kind: ClassVar[str] = "contains"
    match: Literal["any", "all"] = "any"

    def test(self, item: Item) -> tuple[bool, str]:
        wanted, text = self._wanted(item.case), self._plain(item.answer.text)
        present = [value for value in wanted if self._plain(value) in text]
        if present == wanted or (present and self.match == "any"):
            return True, f"Contains {_quoted(present)}."
        return False, f"Lacks {_quoted([value for value in wanted if value not in present])}."


class Regex(Rule):
    """A Python regular expression is found somewhere in the answer."""

    kind: ClassVar[str] = "regex"
    pattern: str = Field(min_length=1)

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern

    def forecast(self, item: Item, dry: Forecast) -> None:
        """A pattern needs nothing of the case."""

    def test(self, item: Item) -> tuple[bool, str]:
        found = re.search(nfc(self.pattern), nfc(item.answer.text))
        return (True, f"Matches at {_quoted([found[0]])}.") if found else (False, "No match.")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def _parsed(text: str) -> Any:
    """The JSON value, or the error that says why there is none."""
    try:
        return json.loads(text, parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        return error


class Json(Rule):
    """The answer is JSON and, if a JSON Schema is given as `json_schema`, fits it."""

    kind: ClassVar[str] = "json"
    json_schema: dict[str, Any] | None = None

    @field_validator("json_schema")
    @classmethod
    def _is_a_schema(cls, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        import jsonschema

        try:
            jsonschema.validators.validator_for(schema or {}).check_schema(schema or {})
        except jsonschema.SchemaError as error:
            raise ValueError(f"not a JSON Schema: {error.message}") from None
        if re.search(r'"\$ref": "(?!#)', to_json(schema)):
            raise ValueError("a $ref must point inside the schema")
        return schema

    def test(self, item: Item) -> tuple[bool, str]:
        value = _parsed(item.answer.text)
        if isinstance(value, Exception):
            return False, f"Not JSON: {value}."
        if self.json_schema is not None:
            import jsonschema

            validator = jsonschema.validators.validator_for(self.json_schema)(self.json_schema)
            for error in validator.iter_errors(value):
                return False, f"At {error.json_path}: {shorten(error.message, 200)}."
        return True, "Valid JSON."


class Length(Rule):
    """The answer has from `min` to `max` characters, or words."""

    kind: ClassVar[str] = "length"
    min: int | None = Field(default=None, ge=0)
    max: int | None = Field(default=None, ge=0)
    unit: Literal["characters", "words"] = "characters"

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if (self.min is None and self.max is None) or (self.max is not None and (self.min or 0) > self.max):
            raise ValueError("give min, max or both, with min not above max")
        return self

    def test(self, item: Item) -> tuple[bool, str]:
        text = nfc(item.answer.text)
        size = len(text.split() if self.unit == "words" else text)
        return (self.min or 0) <= size and (self.max is None or size <= self.max), f"{size:,} {self.unit}."
