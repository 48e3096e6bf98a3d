"""Scorers that need no model: 1 when the rule holds, else 0."""

import json
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, ClassVar, Literal, NoReturn, Self

from pydantic import Field, field_validator, model_validator

from evalkit.core.answer import Answer
from evalkit.core.case import Case, require, texts
from evalkit.core.errors import EvalkitError
from evalkit.core.templates import render
from evalkit.core.text import nfc, shorten, to_json
from evalkit.models.ask import as_case
from evalkit.scorers import timed_regex
from evalkit.scorers.json_schema import JsonSchema, misfit
from evalkit.scorers.scorer import Score, Scorer, as_answer

_JSON_START = re.compile(r'\{\s*["}]|\[\s*[-\d"\[\]{tfn]')
_MOST_STARTS = 1000


class Rule(Scorer):
    """`negate` makes a rule score 1 when it does not hold."""

    negate: bool = False

    @abstractmethod
    def test(self, case: Case, answer: Answer) -> tuple[bool, str]:
        """Whether the rule holds, and the reason."""

    def score(self, case: Mapping[str, Any], answer: Answer | str) -> Score:
        holds, reason = self.test(as_case(case), as_answer(answer))
        return Score(float(holds != self.negate), reason)


def references(value: str | list[str] | None, case: Case) -> list[str]:
    """The texts that a scorer's `value` gives for the case; by default its expected answers."""
    if value is None:
        return [text for text in texts(require(case, "expected")) if text.strip()]
    filled = [render(template, case, "value") for template in texts(value)]
    if not filled or not all(text.strip() for text in filled):
        raise EvalkitError(f"{case.place}: the value to look for is empty.")
    return filled


class _Match(Rule):
    template_keys = ("value",)
    value: str | list[str] | None = None
    ignore_case: bool = False

    def _wanted(self, case: Case) -> list[str]:
        wanted = references(self.value, case)
        return [text.strip() for text in wanted] if self.value is None else wanted

    def _plain(self, text: str) -> str:
        return nfc(text.casefold() if self.ignore_case else text)


def _quoted(values: list[str]) -> str:
    return shorten(", ".join(map(to_json, values)), 200)


class Equals(_Match):
    """The answer, trimmed, is `value` (a template, or any of a list); by default the case's `expected`.

    JSON objects and lists are compared as values, so spacing and the order of keys do not count.
    """

    kind: ClassVar[str] = "equals"

    def test(self, case: Case, answer: Answer) -> tuple[bool, str]:
        wanted = self._wanted(case)
        holds = self._plain(answer.output).strip() in [self._plain(text).strip() for text in wanted]
        if not holds and isinstance(value := parsed(answer.output), list | dict):
            whole = [case["expected"]] if self.value is None else []  # A list may itself be the answer.
            holds = any(same(value, other) for other in [*map(parsed, wanted), *whole])
        return holds, f"{'Equals' if holds else 'Differs from'} {_quoted(wanted)}."


class Contains(_Match):
    """The answer holds `value` (a template, or `any` or `all` of a list); by default the case's `expected`.

    With `at_start`, the answer must begin with it.
    """

    kind: ClassVar[str] = "contains"
    match: Literal["any", "all"] = "any"
    at_start: bool = False

    def test(self, case: Case, answer: Answer) -> tuple[bool, str]:
        wanted, text = self._wanted(case), self._plain(answer.output)
        if self.at_start:
            present = [value for value in wanted if text.lstrip().startswith(self._plain(value))]
        else:
            present = [value for value in wanted if self._plain(value) in text]
        if present == wanted or (present and self.match == "any"):
            return True, f"{'Starts with' if self.at_start else 'Contains'} {_quoted(present)}."
        absent = [value for value in wanted if value not in present]
        return False, f"{'Does not start with' if self.at_start else 'Lacks'} {_quoted(absent)}."


class Regex(Rule):
    """A Python regular expression is found somewhere in the answer."""

    kind: ClassVar[str] = "regex"
    pattern: str = Field(min_length=1)

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            re.compile(pattern)
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern

    def test(self, case: Case, answer: Answer) -> tuple[bool, str]:
        match = timed_regex.search(nfc(self.pattern), nfc(answer.output))
        if match is None:
            return False, "No match."
        return True, f"Matches at {_quoted([match])}."


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def parsed(text: str) -> Any:
    """The JSON value, or the error that says why there is none."""
    try:
        return json.loads(text, parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        return error


def same(actual: Any, wanted: Any) -> bool:
    """Equality of JSON values: 1 is 1.0, but not true."""
    if isinstance(actual, dict) and isinstance(wanted, dict):
        return actual.keys() == wanted.keys() and all(same(actual[key], wanted[key]) for key in wanted)
    if isinstance(actual, list) and isinstance(wanted, list):
        return len(actual) == len(wanted) and all(map(same, actual, wanted))
    if isinstance(actual, str) and isinstance(wanted, str):
        return nfc(actual) == nfc(wanted)
    return bool(actual == wanted) and isinstance(actual, bool) == isinstance(wanted, bool)


def first_unmatched(given: Sequence[Any], wanted: Sequence[Any], fits: Callable[[Any, Any], bool]) -> int | None:
    """The index of the first wanted item that cannot have a given item of its own, in any order.

    This is bipartite matching. A library's would need every pair compared first, which is slow on a long list.
    """
    takers: dict[int, int] = {}  # By the position of a given item, the wanted one that has it.

    def take(index: int, tried: set[int]) -> bool:
        """Take a free item, or else one whose taker can move to another."""
        for position in sorted(range(len(given)), key=lambda position: position in takers):
            if position not in tried and fits(given[position], wanted[index]):
                tried.add(position)
                if position not in takers or take(takers[position], tried):
                    takers[position] = index
                    return True
        return False

    return next((index for index in range(len(wanted)) if not take(index, set())), None)


def _embedded(text: str) -> Iterator[Any]:
    decoder, end = json.JSONDecoder(parse_constant=_refuse_constant), 0
    for start in islice(_JSON_START.finditer(text), _MOST_STARTS):
        if start.start() >= end:
            try:
                value, end = decoder.raw_decode(text, start.start())
            except (ValueError, RecursionError):
                continue
            yield value


class Json(Rule):
    """The answer is JSON and, if a JSON Schema is given as `json_schema`, fits it.

    With `anywhere`, it is enough that the answer holds such an object or list, as in a code fence.
    """

    kind: ClassVar[str] = "json"
    json_schema: JsonSchema | None = None
    anywhere: bool = False

    def test(self, case: Case, answer: Answer) -> tuple[bool, str]:
        problem: str | None = "Holds no JSON object or list."
        for value in _embedded(answer.output) if self.anywhere else [parsed(answer.output)]:
            problem = f"Not JSON: {value}." if isinstance(value, Exception) else misfit(value, self.json_schema)
            if problem is None:
                break
        return problem is None, problem or "Valid JSON."


class Length(Rule):
    """The answer has from `min` to `max` characters, or words."""

    kind: ClassVar[str] = "length"
    min: int | None = Field(default=None, ge=0)
    max: int | None = Field(default=None, ge=0)
    unit: Literal["characters", "words"] = "characters"

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        has_none = self.min is None and self.max is None
        is_reversed = self.max is not None and (self.min or 0) > self.max
        if has_none or is_reversed:
            raise ValueError("give min, max or both, with min not above max")
        return self

    def test(self, case: Case, answer: Answer) -> tuple[bool, str]:
        text = nfc(answer.output)
        size = len(text.split() if self.unit == "words" else text)
        fits = (self.min or 0) <= size and (self.max is None or size <= self.max)
        return fits, f"{size:,} {self.unit}."
