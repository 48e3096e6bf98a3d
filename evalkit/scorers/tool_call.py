"""Whether the model called the right tool in the right way."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import Field, model_validator

from evalkit.core.answer import Answer
from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError
from evalkit.core.spec import Description
from evalkit.core.templates import render
from evalkit.core.text import shorten, to_json, to_text
from evalkit.core.transcript import Call, name_and_arguments
from evalkit.data.messages import Arguments
from evalkit.data.nested import structured
from evalkit.scorers.json_schema import JsonSchema, misfit
from evalkit.scorers.rules import Rule, first_unmatched, parsed, same

_EXPECTED_CALLS = (
    "expected_calls",
    "expected_tool_calls",
    "expected_tools",
    "expected_actions",
    "reference_tool_calls",
)
_ARGUMENTS = ("arguments", "args", "kwargs", "input_parameters", "inputParameters")


class _Call(NamedTuple):
    name: str | None  # In a wanted call, None stands for any tool.
    arguments: Any  # In a call that was made, they may be no JSON object.


class ToolCall(Rule):
    """The answer has a call to the tool `name` with these `arguments`; with neither, any tool call.

    `name` and the arguments' values are templates. `arguments` may also be one template that gives a JSON object,
    such as "{{ expected_arguments }}". Further arguments are allowed unless `exact`, and `json_schema` checks them all.
    `tools` lists the only tools that may be called, each with the JSON Schema that its arguments must fit.

    Every step of a conversation counts. `calls` lists several that must all be made, and with `in_order`, in that
    order; the default is then the case's `expected_calls`. `forbid` names tools that must not be called.
    With both `in_order` and `exact`, an expected tool may not be called more often than it is listed.
    """

    kind: ClassVar[str] = "tool_call"
    template_keys = ("name", "arguments", "calls", "forbid")
    name: str | list[str] | None = None
    arguments: Arguments | str | None = None
    exact: bool = False
    json_schema: JsonSchema | None = None
    tools: dict[str, JsonSchema] = Field(default_factory=dict)
    calls: list[str | Call] | str | None = None
    in_order: bool = False
    forbid: list[str] | str | None = None

    @model_validator(mode="after")
    def _asks_one_way(self) -> Self:
        if self.calls is not None and (self.name is not None or self.arguments is not None):
            raise ValueError("give name and arguments for one call, or calls for several, not both")
        return self

    def describe(self) -> Description:
        settings = super().describe()
        if not self.in_order:  # Runs stored without this key must still have the same scorer.
            settings.pop("in_order", None)
        return settings

    def columns_read(self) -> list[str]:
        names_no_call = self.calls is None and self.name is None and self.arguments is None
        return [*super().columns_read(), *(_EXPECTED_CALLS if self.in_order and names_no_call else ())]

    def _wanted(self, case: Case) -> list[_Call]:
        if self.calls is not None:
            return [_wanted_call(call, case) for call in _listed(self.calls, case, "calls")]
        if self.name is not None:
            names = [self.name] if isinstance(self.name, str) else self.name
            return [_Call(_tool_name(name, case), self._arguments(case)) for name in names]
        if self.arguments is not None:
            return [_Call(None, self._arguments(case))]
        if self.in_order:
            for column in _EXPECTED_CALLS:
                if case.get(column) not in (None, ""):
                    return [_wanted_call(call, case) for call in _items_in(to_text(case[column]), case, column)]
            if not self.forbid:
                raise EvalkitError(
                    f"{case.place}: in_order needs the calls to expect. List them under `calls`, "
                    f"or in a column {_EXPECTED_CALLS[0]}."
                )
        if any(to_text(case.get(column)).strip() == "[]" for column in _EXPECTED_CALLS):
            return []
        return [] if self.forbid else [_Call(None, {})]

    def _arguments(self, case: Case) -> Arguments:
        if not isinstance(self.arguments, str):
            return {key: _filled(value, case) for key, value in (self.arguments or {}).items()}
        text = render(self.arguments, case, "arguments")
        arguments = structured(text.strip() or "{}")
        if not isinstance(arguments, dict):
            raise EvalkitError(f"{case.place}: the arguments must be a JSON object, not {shorten(text, 60)}.")
        return arguments

    def _forbidden(self, case: Case) -> list[str]:
        names = _listed(self.forbid or [], case, "forbid")
        for name in names:
            if not isinstance(name, str):
                raise EvalkitError(f"{case.place}: forbid takes the names of tools, not {shorten(to_text(name), 60)}.")
        return names

    def test(self, case: Case, answer: Answer) -> tuple[bool, str]:
        wanted, forbidden = self._wanted(case), self._forbidden(case)
        calls = [_made_call(call) for call in answer.tool_calls or []]
        if invalid := next(filter(None, (self._invalid(call, forbidden) for call in calls)), None):
            return False, shorten(invalid, 400)
        if calls and not wanted and not self.forbid:
            return False, f"Called {calls[0].name}, and no call was expected."
        # For each wanted call, the positions of the calls that fit it.
        fits = [[position for position, call in enumerate(calls) if self._fits(call, one)] for one in wanted]
        for one, positions in zip(wanted, fits, strict=True):
            if not positions:
                return False, shorten(self._why_missing(one, calls), 400)
        names = [str(calls[positions[0]].name) for positions in fits]
        if self.in_order and (problem := _out_of_order(names, fits)):
            return False, problem
        if (unmatched := first_unmatched(calls, wanted, self._fits)) is not None:
            return False, f"Called {names[unmatched]} too few times."
        surplus = Counter(call.name for call in calls if call.name in names) - Counter(names)
        if self.in_order and self.exact and surplus:
            return False, f"Called {next(iter(surplus))} more often than expected."
        listed = (", then " if self.in_order else ", ").join(names)
        return True, shorten(f"Called {listed}.", 400) if wanted else "No wrong call was made."

    def _fits(self, call: _Call, wanted: _Call) -> bool:
        return wanted.name in (None, call.name) and self._fault(call.arguments, wanted.arguments) is None

    def _why_missing(self, wanted: _Call, calls: list[_Call]) -> str:
        for call in reversed(calls):
            if wanted.name in (None, call.name):
                return f"Called {call.name}. {self._fault(call.arguments, wanted.arguments)}"
        names = ", ".join(str(call.name) for call in calls)
        return f"Called {names}, not {wanted.name}." if calls else "No tool was called."

    def _invalid(self, call: _Call, forbidden: list[str]) -> str | None:
        """Why the call may not be made at all."""
        name, given = call
        if name in forbidden:
            return f"Called {name}, which is forbidden."
        if name not in self.tools:
            return f"Called {name}, which is not one of {', '.join(self.tools)}." if self.tools else None
        fault = misfit(given, self.tools[name]) if isinstance(given, dict) else "Its arguments are not a JSON object."
        return fault and f"Called {name}. {fault}"

    def _fault(self, given: Any, wanted: Arguments) -> str | None:
        if not isinstance(given, dict):
            # A forbidden call is a call even when its arguments are broken.
            return None if self.negate and not wanted else "Its arguments are not a JSON object."
        for key, value in wanted.items():
            if key not in given:
                return f"'{key}' is missing."
            acceptable = [value, parsed(value)] if isinstance(value, _Cell) else [value]
            if not any(same(given[key], option) for option in acceptable):
                return f"'{key}' is {to_json(given[key])}, not {to_json(value)}."
        if self.exact and (extra := [key for key in given if key not in wanted]):
            return f"'{extra[0]}' is not expected."
        return misfit(given, self.json_schema)


def _made_call(call: Call) -> _Call:
    name, arguments = name_and_arguments(call)
    return _Call(name, parsed(arguments) if isinstance(arguments, str) else arguments)


class _Cell(str):
    """A value that came from the case. Cells are text, so "42" stands for the number as well."""


def _filled(value: Any, case: Case) -> Any:
    return _Cell(render(value, case, "arguments")) if isinstance(value, str) and "{{" in value else value


def _tool_name(template: str, case: Case) -> str:
    name = render(template, case, "name").strip()
    if not name:
        raise EvalkitError(f"{case.place}: the tool's name is empty. Leave such cases out with `when`.")
    return name


def _listed(setting: Sequence[Any] | str, case: Case, key: str) -> list[Any]:
    """The items that a setting lists. Each template in it may give one item or several."""
    items: list[Any] = []
    for part in [setting] if isinstance(setting, str) else setting:
        items += _items_in(render(part, case, key), case, key) if isinstance(part, str) else [_Written(part)]
    return items


def _items_in(text: str, case: Case, key: str) -> list[Any]:
    """The items of a JSON list, or names between commas, semicolons or line breaks."""
    text = text.strip()
    if isinstance(items := structured(text), list):
        return items
    if text.startswith(("[", "{")):
        raise EvalkitError(f"{case.place}: {key} must be a JSON list, not {shorten(text, 60)}.")
    return [name.strip() for name in re.split(r"[,;\n]", text) if name.strip()]


class _Written(Call):
    """A call that the suite spells out, whose values are templates. One that a case holds is plain data."""


def _wanted_call(call: Any, case: Case) -> _Call:
    """A tool's name, or an object with its `name` and `arguments`, bare or under `function`."""
    if isinstance(call, str):
        return _Call(call, {})
    keys = call.get("function", call) if isinstance(call, dict) else {}
    given = [keys[key] for key in _ARGUMENTS if key in keys]
    arguments = structured(given[0] or {}) if given else {}
    unknown = set(keys) - {"name", "id", "type", "description", "reasoning", "output", *_ARGUMENTS}
    if not isinstance(keys.get("name"), str) or not isinstance(arguments, dict) or (unknown and not given):
        raise EvalkitError(
            f"{case.place}: an expected call is a tool's name, or has a name and arguments, "
            f"not {shorten(to_text(call), 60)}."
        )
    if isinstance(call, _Written):
        return _Call(_tool_name(keys["name"], case), {key: _filled(value, case) for key, value in arguments.items()})
    return _Call(keys["name"], arguments)


def _out_of_order(names: list[str], fits: list[list[int]]) -> str | None:
    """Other calls may come between. A wanted call that comes too early has done its harm, even if it is made again."""
    done = 0
    for position in sorted({position for positions in fits for position in positions}):
        if done < len(fits) and position in fits[done]:
            done += 1
        elif not any(position in positions for positions in fits[:done]):
            early = next(name for name, positions in zip(names, fits, strict=True) if position in positions)
            return f"Called {early} before {names[done]}."
    return None if done == len(fits) else f"Did not call {names[done]} after {names[done - 1]}."
