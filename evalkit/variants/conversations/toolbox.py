"""The tools of one conversation. Whatever goes wrong with a call goes back to the model as its result."""

import copy
import functools
import inspect
import os
import re
import uuid
from collections import Counter
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError, Failure
from evalkit.core.secrets import protect_environment, scrub
from evalkit.core.text import digest, shorten, to_text
from evalkit.core.transcript import ERROR_PREFIX, Call, name_and_arguments
from evalkit.data.messages import Arguments
from evalkit.models import Asker, Forecast, Reply
from evalkit.models.forecast import Unwritten
from evalkit.models.user_code import UserCode
from evalkit.scorers.json_schema import misfit
from evalkit.scorers.rules import parsed, same
from evalkit.variants.at_ref import ToolAtRef
from evalkit.variants.conversations.columns import scripted_results
from evalkit.variants.tools import Tool, arguments_model, takes_case, tool_schema

TIMEOUT_S = 120
LONGEST_RESULT = 1_000_000  # Characters.
_ENCODED_FILE = re.compile(r"(?:iVBORw0KGgo|/9j/|R0lGOD|UklGR|JVBERi0)[\w+/-]{200}")  # An image or a PDF, in base64.


class _ToolError(Exception):
    """The message is for the model."""


class Toolbox:
    """Each conversation has its own, with its own copies of the case and of any object whose method is a tool."""

    def __init__(self, tools: list[Tool], case: Case) -> None:
        self._tools = {tool_schema(tool).get("name"): tool for tool in tools}
        self._case = case
        self._id = uuid.uuid4().hex
        self._scripted = scripted_results(case)
        self._times_answered: Counter[tuple[str, tuple[int, ...]]] = Counter()
        self._python_calls = ""  # A hash of those made so far, on which the next result may depend.
        functions = {name: tool["run"] for name, tool in self._tools.items() if "run" in tool}
        try:
            self._functions, self._own_case = copy.deepcopy((functions, case)) if functions else ({}, case)
        except Exception as error:  # Copying runs the user's code.
            raise EvalkitError(
                f"tools: each conversation gets its own copy of a tool's object, and one cannot be copied ({error}). "
                "Give its class a __deepcopy__ method, or to share it, call it from a plain function."
            ) from None

    async def run(self, call: Call, llm: Asker) -> str:
        result = await self._result(call, llm)
        if _ENCODED_FILE.search(result):  # No fault of the model's, so it is not told, and the case has no score.
            name, _ = name_and_arguments(call)
            raise Failure("tool_result", f"{name} gave an image or a PDF, and a tool's result must be text")
        return result

    async def _result(self, call: Call, llm: Asker) -> str:
        """A rehearsal runs no Python: a function is taken to give what it gave last time, if it has run."""
        try:
            name, arguments = self._checked(call)
            if name not in self._functions:
                return self._scripted_result(name, arguments)
        except _ToolError as error:
            return f"{ERROR_PREFIX}: {error}"
        key = self._note_key(name, arguments, llm.variant, llm.sample)
        if isinstance(llm, Forecast):
            if (cached := llm.recall(key)) is None:
                raise Unwritten
            return cached.text
        result = await self.run_function(name, arguments, llm.client.user_code)
        protect_environment(os.environ)  # The tool may have loaded further keys.
        result = scrub(result)
        llm.remember(key, Reply(result))
        return result

    def _note_key(self, name: str, arguments: Arguments, variant: str, sample: str) -> str:
        self._python_calls = digest([self._python_calls, name, arguments])
        return digest(["tool", self._case["case_id"], variant, sample, self._python_calls])

    def _checked(self, call: Call) -> tuple[str, Arguments]:
        name, arguments = name_and_arguments(call)
        if name not in self._tools:
            known = ", ".join(map(str, self._tools)) or "none"
            raise _ToolError(f"there is no tool named '{shorten(name, 80)}'. The tools are: {known}.")
        arguments = parsed(arguments.strip() or "{}") if isinstance(arguments, str) else arguments
        if not isinstance(arguments, dict):
            raise _ToolError("the arguments must be one JSON object.")
        if name not in self._functions:  # A function's arguments are checked, and converted, by its signature.
            problem = misfit(arguments, tool_schema(self._tools[name]).get("parameters"))
            if problem is not None:
                raise _ToolError(f"bad arguments. {problem}")
        return name, arguments

    def _scripted_result(self, name: str, arguments: Arguments) -> str:
        """The entries that name the most arguments win. Several such are given in turn, and the last one repeats."""
        entries = self._scripted.get(name)
        if entries is None:
            raise _ToolError(f"{name} has no result in this case.")
        fitting = [index for index, entry in enumerate(entries) if _has_all(arguments, entry.arguments)]
        if not fitting:
            raise _ToolError(f"{name} has no result for these arguments.")
        most_named = max(len(entries[index].arguments) for index in fitting)
        best = tuple(index for index in fitting if len(entries[index].arguments) == most_named)
        position = min(self._times_answered[name, best], len(best) - 1)
        self._times_answered[name, best] += 1
        return entries[best[position]].result

    async def run_function(self, name: str, arguments: Arguments, user_code: UserCode) -> str:
        if isinstance(at_ref := self._functions[name], ToolAtRef):
            return await at_ref.run(self._id, self._case, name, arguments)
        try:
            model, wants_case = _signature(self._tools[name]["run"])
        except TypeError:  # An object that has no hash cannot be cached.
            model, wants_case = _signature.__wrapped__(self._tools[name]["run"])
        try:
            checked = model.model_validate(arguments)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}." for problem in error.errors())
            return f"{ERROR_PREFIX}: bad arguments. {shorten(' '.join(problems), 500)}"
        keys = _as_keywords(checked, self._functions[name])
        if wants_case:
            keys["case"] = self._own_case
        try:
            value, _ = await user_code.call(self._functions[name], keys=keys, timeout=TIMEOUT_S, here=True)
            result = to_text(to_jsonable_python(value, fallback=_as_plain_value))
        except Failure as failure:
            cause = f"{name} took over {TIMEOUT_S} s." if failure.kind == "timeout" else failure.message
            return f"{ERROR_PREFIX}: {cause}"
        except Exception as error:  # Reading a generator or a property runs the user's code.
            return f"{ERROR_PREFIX}: the result of {name} cannot be written as JSON: {error}"
        if len(result) > LONGEST_RESULT:
            return f"{ERROR_PREFIX}: the result has {len(result):,} characters, and the limit is {LONGEST_RESULT:,}."
        return result


def _as_keywords(checked: BaseModel, function: Callable[..., Any]) -> Arguments:
    """The model's arguments, converted. A default is left to the function, unless it stands inside a `Field`."""
    parameters = inspect.signature(function).parameters
    keywords = {name: value for name, value in (checked.model_extra or {}).items() if name not in parameters}
    for key, field in type(checked).model_fields.items():
        name = str(field.alias)
        if key in checked.model_fields_set or isinstance(parameters[name].default, FieldInfo):
            keywords[name] = getattr(checked, key)
    return keywords


def _as_plain_value(value: Any) -> Any:
    """Python's default text for an object holds its address, so no rerun would find the next step in the cache."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if str(value) == object.__repr__(value):
        raise TypeError(f"it holds an instance of {type(value).__name__}")
    return str(value)


def _has_all(given: Arguments, wanted: Arguments) -> bool:
    """Order 7 is order "7": whoever writes a case rarely knows which of the two the model will send."""
    return all(
        key in given and (same(given[key], value) or to_text(given[key]) == to_text(value))
        for key, value in wanted.items()
    )


@functools.lru_cache(maxsize=256)
def _signature(function: Callable[..., Any]) -> tuple[type[BaseModel], bool]:
    """Building the model takes longer than a whole step, so it is done once for each function."""
    return arguments_model(function), takes_case(function)
