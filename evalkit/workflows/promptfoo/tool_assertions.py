"""promptfoo's assertions on tool calls as `tool_call` checks."""

import re
from typing import Any

from evalkit.core.errors import EvalkitError
from evalkit.core.text import to_text
from evalkit.workflows.promptfoo.source import listed

_VALID_CALL = ("is-valid-openai-tools-call", "is-valid-openai-function-call", "is-valid-function-call")
# The transforms that only pick a call's name, or one of its arguments.
_CALL = r"output(?:\[0\])?(?:\.function)?"
_PICK = re.compile(rf"\s*(?:{_CALL}\.name|JSON\.parse\({_CALL}\.arguments\)\.(\w+));?\s*")


def picks_from_call(transform: Any, schemas: dict[str, Any]) -> bool:
    return bool(schemas) and isinstance(transform, str) and _PICK.fullmatch(transform) is not None


def argument_schemas(tools: list[dict[str, Any]]) -> dict[str, Any]:
    """The JSON Schema of each tool's arguments, by name. Where providers differ, any of theirs will do."""
    options: dict[str, list[Any]] = {}
    for tool in tools:
        function = tool["function"] if isinstance(tool.get("function"), dict) else tool
        schemas = options.setdefault(str(function.get("name")), [])
        if (schema := function.get("parameters") or {}) not in schemas:
            schemas.append(schema)
    return {name: schemas[0] if len(schemas) == 1 else {"anyOf": schemas} for name, schemas in options.items()}


def tool_checks(assertion: dict[str, Any], transform: Any, schemas: dict[str, Any]) -> list[dict[str, Any]]:
    """The checks that together say the same, or none if the assertion is not about tool calls."""
    full_kind, value = str(assertion.get("type")), assertion.get("value")
    kind = full_kind.removeprefix("not-")
    settings: list[dict[str, Any]] = []
    if transform:
        if kind == "equals" and value is not None and schemas and (pick := _PICK.fullmatch(to_text(transform))):
            settings = [{"arguments": {pick[1]: value}} if pick[1] else {"name": to_text(value)}]
    elif kind in _VALID_CALL:
        if not schemas:
            raise EvalkitError(f"the assertion '{full_kind}', as no tool definition was carried over")
        settings = [{"tools": schemas}]
    elif kind == "finish-reason" and value in ("tool_calls", "function_call"):
        settings = [{}]
    elif kind == "tool-call-f1":
        if assertion.get("threshold") not in (None, 1, "1", "1.0") or kind != full_kind:
            raise EvalkitError(f"the assertion '{full_kind}', as only an exact match of the tools carries over")
        names = _names(value, full_kind)
        settings = [{"name": name, "tools": {other: {} for other in names}} for name in names]
    elif kind == "trajectory:tool-used" and not isinstance(value, dict):
        settings = [{"name": name} for name in _names(value, full_kind)]
    negate = {"negate": True} if kind != full_kind else {}
    return [{"type": "tool_call"} | keys | negate for keys in settings]


def _names(value: Any, kind: str) -> list[str]:
    items = value.split(",") if isinstance(value, str) else listed(value)
    names = [to_text(item).strip() for item in items if to_text(item).strip()]
    if not names or any("{{" in name for name in names):
        raise EvalkitError(f"the assertion '{kind}', as its value does not name the tools plainly")
    return names
