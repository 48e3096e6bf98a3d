"""An edit of a prompt's tools, in parts that can be reverted one by one."""

import copy
from collections.abc import Mapping
from typing import Any

from evalkit.core.spec import import_name
from evalkit.variants.tools import Tool, tool_schema


class ToolEdit:
    """`parts` has the old and the new value of each part that changed.

    A description is a text, named `tools.refund.description`, or for a parameter `tools.refund.order.description`.
    All else about a tool is one setting, `tools.refund`. There are no parts where the tools were put in another order
    or cannot be told apart by name; the whole list is then one setting.
    """

    def __init__(self, before: list[Tool], after: list[Tool]) -> None:
        self._before, self._after = _by_key(before), _by_key(after)
        self.parts: dict[str, tuple[Any, Any]] = {}
        in_both = [key for key in self._before if key in self._after]
        has_distinct_names = (len(self._before), len(self._after)) == (len(before), len(after))
        if not has_distinct_names or in_both != [key for key in self._after if key in self._before]:
            return
        for key in self._before | self._after:
            if key in in_both:
                (old, old_texts), (new, new_texts) = _split(key, self._before[key]), _split(key, self._after[key])
                for name in old_texts.keys() & new_texts.keys():
                    self.parts[name] = old_texts[name], new_texts[name]
            else:
                old, new = (_as_in_diff(tools[key]) if key in tools else {} for tools in (self._before, self._after))
            self.parts[key] = old, new
        self.parts = {key: (old, new) for key, (old, new) in sorted(self.parts.items()) if old != new}

    def with_parts(self, changes: Mapping[str, Any]) -> list[Tool]:
        """The new tools, with the given texts as descriptions, and the given settings reverted."""
        keys = list(self._after)
        for position, key in enumerate(self._before):
            if key not in keys:
                keys.insert(position, key)
        tools = []
        for key in keys:
            source = (self._before if key in changes else self._after).get(key)
            if source is None:
                continue
            tool = _copy(source)
            for name, owner in _described(key, tool).items():
                if name in self.parts:
                    owner["description"] = changes.get(name, self.parts[name][1])
                    if not owner["description"]:
                        del owner["description"]
            tools.append(tool)
        return tools


def _by_key(tools: list[Tool]) -> dict[str, Tool]:
    return {f"tools.{tool_schema(tool).get('name')}": tool for tool in tools}


def _copy(tool: Tool) -> Tool:
    return {key: value if key == "run" else copy.deepcopy(value) for key, value in tool.items()}


def _as_in_diff(tool: Tool) -> Tool:
    """A copy in which a function is its name."""
    return _copy(tool) | ({"run": import_name(tool["run"])} if "run" in tool else {})


def _described(key: str, tool: Tool) -> dict[str, dict[str, Any]]:
    """By the name of each description that a tool can have, the object that holds it."""
    schema = tool_schema(tool)
    properties = (schema.get("parameters") or {}).get("properties") or {}
    owners = {f"{key}.{name}.description": owner for name, owner in properties.items() if isinstance(owner, dict)}
    return {f"{key}.description": schema} | owners


def _split(key: str, tool: Tool) -> tuple[Tool, dict[str, str]]:
    """The tool without its descriptions, and those by name."""
    bare = _as_in_diff(tool)
    return bare, {name: str(owner.pop("description", "")) for name, owner in _described(key, bare).items()}
