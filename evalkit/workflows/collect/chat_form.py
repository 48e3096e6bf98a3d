"""Logged messages in Chat Completions form. A gateway or a tracer logs each call in the protocol that it came in."""

from collections.abc import Iterator
from typing import Any

from evalkit.core.text import to_text
from evalkit.core.transcript import Message
from evalkit.data.messages import as_tool_call, messages_in, standard_role

# The types of a message's parts: Anthropic's name first, then that of OpenAI's Responses, then OpenTelemetry's.
_CALLS = ("tool_use", "function_call", "tool_call")
_RESULTS = ("tool_result", "function_call_output", "tool_call_response")
_THOUGHTS = ("thinking", "reasoning", "redacted_thinking")
_ITEMS = (*_CALLS, *_RESULTS, *_THOUGHTS)  # Responses has these between its messages, not inside them.


def chat_messages(items: list[Any]) -> list[Message]:
    """The messages, with only the fields that can be sent again. Empty if the list is not a conversation."""
    wrapped = [{"role": "assistant", "content": [item]} if _type(item) in _ITEMS else item for item in items]
    with_roles = [item for item in wrapped if isinstance(item, dict) and "role" in item]
    messages: list[Message] = []
    for logged in messages_in(wrapped) or with_roles:
        for message in _split(logged):
            is_only_calls = "tool_calls" in message and not message["content"]
            if is_only_calls and messages and messages[-1]["role"] == "assistant":
                # Calls that were made together must be in one message, for their results to follow it.
                messages[-1]["tool_calls"] = messages[-1].get("tool_calls", []) + message["tool_calls"]
            else:
                messages.append(message)
    return messages


def _type(part: Any) -> Any:
    return part.get("type") if isinstance(part, dict) else None


def _split(logged: Message) -> Iterator[Message]:
    """A message for each tool's result among the parts, then one for the rest."""
    role = standard_role(logged["role"])
    content = logged.get("content", logged.get("parts"))
    if role == "tool" and _type(content) == "function":
        return  # Langfuse lists a LangChain model's tools among its messages.
    listed_calls = logged.get("tool_calls")
    calls = [call for call in listed_calls if isinstance(call, dict)] if isinstance(listed_calls, list) else []
    if isinstance(content, list):
        yield from (_result(part) for part in content if _type(part) in _RESULTS)
        calls = calls or [part | {"id": _call_id(part)} for part in content if _type(part) in _CALLS]
        content = _joined([part for part in content if _type(part) not in _ITEMS])
        if not content and not calls:
            return
    message = {"role": role, "content": content}
    if calls:
        message["tool_calls"] = [as_tool_call({"arguments": call.get("input")} | call) for call in calls]
    yield message | {key: logged[key] for key in ("tool_call_id", "name") if logged.get(key)}


def _call_id(part: dict[str, Any]) -> Any:
    return part.get("call_id") or part.get("tool_use_id") or part.get("id")


def _result(part: dict[str, Any]) -> Message:
    value = next((part[key] for key in ("content", "output", "result", "response") if key in part), "")
    text = to_text(_joined(value) or "") if isinstance(value, list) else to_text(value)
    return {"role": "tool", "content": text, "tool_call_id": _call_id(part)}


def _joined(parts: list[Any]) -> Any:
    """The text of the parts. Where one is not text, as an image is not, they stay as they are."""
    texts = [_text(part) for part in parts]
    return parts if None in texts else "\n".join(map(str, texts)) or None


def _text(part: Any) -> Any:
    if not isinstance(part, dict):
        return None
    return part.get("text", part.get("content") if _type(part) == "text" else None)
