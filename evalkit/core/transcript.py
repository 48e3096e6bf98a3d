"""Conversations in Chat Completions form: recognising one, and reading it step by step."""

import json
from typing import Any, NamedTuple

from evalkit.core.text import to_text

Message = dict[str, Any]  # In Chat Completions form. It stays a dict, as providers and users add keys of their own.
Call = dict[str, Any]  # An item of a message's `tool_calls`.
ERROR_PREFIX = "Error"  # A tool's result that starts with this word counts as a tool error.


class Step(NamedTuple):
    """One thing that happened: a message, a call to a tool, or a tool's result."""

    kind: str  # A message's role, or call, result or error.
    tool: str
    text: str  # For a call, its arguments.

    @property
    def label(self) -> str:
        verbs = {"call": "calls", "result": "result of", "error": "error from"}
        return f"{verbs[self.kind]} {self.tool or 'a tool'}" if self.kind in verbs else self.kind

    @property
    def is_about_a_tool(self) -> bool:
        return self.kind in ("call", "result", "error")

    @property
    def is_instruction(self) -> bool:
        return self.kind in ("system", "developer")


def as_messages(value: Any) -> list[Message] | None:
    """The messages, if `value` is a list of them or the JSON of such a list."""
    if isinstance(value, str) and value.lstrip().startswith("[") and '"role"' in value:
        try:
            value = json.loads(value, strict=False)
        except (ValueError, RecursionError):
            return None
    if isinstance(value, list) and value and all(isinstance(item, dict) and "role" in item for item in value):
        return value
    return None


def as_transcript(value: Any) -> list[Message] | None:
    """The messages, if `value` is a conversation in which the assistant took part."""
    messages = as_messages(value) or []
    return messages if any(message["role"] == "assistant" for message in messages) else None


def tool_calls_in(messages: list[Message]) -> list[Call]:
    lists = (message.get("tool_calls") for message in messages)
    return [call for calls in lists if isinstance(calls, list) for call in calls if isinstance(call, dict)]


def name_and_arguments(call: Call) -> tuple[str, Any]:
    """A call may be whole, or just its function. The arguments are as they came: JSON text, or an object."""
    function = call["function"] if isinstance(call.get("function"), dict) else call
    return to_text(function.get("name") or ""), function.get("arguments") or "{}"


def content_text(content: Any) -> str:
    """A message's content as text. A part that is not text, such as an image, is only named."""
    if isinstance(content, list) and content and all(isinstance(part, dict) and "type" in part for part in content):
        return "\n".join(to_text(part.get("text", f"[{part['type']}]")) for part in content)
    return "" if content is None else to_text(content)


def steps_of(messages: list[Message]) -> list[Step]:
    steps = []
    tool_by_call_id: dict[str, str] = {}
    for message in messages:
        role, text = to_text(message["role"]), content_text(message.get("content"))
        if role == "tool":
            tool = tool_by_call_id.get(to_text(message.get("tool_call_id"))) or to_text(message.get("name") or "")
            steps.append(Step("error" if text.startswith(f"{ERROR_PREFIX}:") else "result", tool, text))
            continue
        calls = tool_calls_in([message])
        if text.strip() or not calls:
            steps.append(Step(role, "", text))
        for call in calls:
            tool, arguments = name_and_arguments(call)
            tool_by_call_id[to_text(call.get("id"))] = tool
            steps.append(Step("call", tool, to_text(arguments)))
    return steps


def as_script(steps: list[Step]) -> str:
    """The steps as plain text. A step's further lines are indented, so that no text can pose as another step."""
    return "\n".join("\n    ".join(f"[{step.label}] {step.text}".splitlines()) for step in steps)
