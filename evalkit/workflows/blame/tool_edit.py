"""An edit of a prompt's tools, in parts that can be reverted one by one."""

import copy
from collections.abc import Mapping
from typing import Any

from evalkit.core.diff import align
from evalkit.scorers.json_schema import Schema
from evalkit.variants.tools import Tool, tool_schema


def tool_parts(before: list[Tool], after: list[Tool]) -> dict[str, tuple[Any, Any]]:
    """The old and the new value of each part.

    A description is a text, named `tools.refund.description`, or for a parameter `tools.refund.order.description`.
    All else about a tool is one setting, `tools.refund`. There are no parts where the tools were put in another order
    or cannot be told apart by name; the whole list is then one setting.
    """
    old, new = ({f"tools.{tool_schema(tool).get('name')}": _copy(tool) for tool in side} for side in (before, after))
    keys = [key for block in align([*old], [*new]) for key in dict.fromkeys([*block.old, *block.new])]
    if len(keys) > len(old | new) or len(old) < len(before) or len(new) < len(after):
        return {}
    parts: dict[str, tuple[Any, Any]] = {}
    for key in keys:
        parts[key] = old.get(key), new.get(key)
        was, now = _described(key, old.get(key)), _described(key, new.get(key))
        for name in sorted(was.keys() & now.keys()):
            parts[name] = was[name].get("description", ""), now[name].get("description", "")
            was[name]["description"] = now[name]["description"] = ""
    return parts


def tools_from(parts: Mapping[str, Any]) -> list[Tool]:
    """The tools that one value for each part makes."""
    tools = {key: _copy(value) for key, value in parts.items() if isinstance(value, dict)}
    for key, tool in tools.items():
        for name, owner in _described(key, tool).items():
            if parts.get(name):
                owner["description"] = parts[name]
            elif name in parts:
                del owner["description"]
    return list(tools.values())


def _copy(tool: Tool) -> Tool:
    return {key: value if key == "run" else copy.deepcopy(value) for key, value in tool.items()}


def _described(key: str, tool: Tool | None) -> dict[str, Schema]:
    """By the name of each description that a tool can have, the object that holds it."""
    if tool is None:
        return {}
    schema = tool_schema(tool)
    properties = (schema.get("parameters") or {}).get("properties") or {}
    owners = {f"{key}.{name}.description": owner for name, owner in properties.items() if isinstance(owner, dict)}
    return {f"{key}.description": schema} | owners
