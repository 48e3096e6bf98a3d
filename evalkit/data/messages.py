"""Conversations as other tools save them, put into Chat Completions form."""

from collections.abc import Iterator
from typing import Any

from evalkit.core.case import Case, conversation
from evalkit.core.errors import suggest
from evalkit.core.text import plural, shorten, to_text
from evalkit.core.transcript import Call, Message
from evalkit.data.nested import follow, structured

Arguments = dict[str, Any]  # Of a call to a tool, by parameter.
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")  # Those of Chat Completions.
# A LangChain message names its speaker in `type`, or is a pair of the speaker and the text.
_SPEAKERS = {
    "human": "user",
    "user": "user",
    "ai": "assistant",
    "assistant": "assistant",
    "system": "system",
    "tool": "tool",
}
_INSPECT_KEYS = {"id", "source", "role", "content"}
# In a completion, in its bare list of choices, and in a LangChain model's result.
_PATHS_TO_A_REPLY = (["choices", "0", "message"], ["0", "message"], ["generations", "0", "0", "message"])


def messages_in(cell: Any) -> list[Message] | None:
    """The conversation, if the cell is a list of nothing but messages."""
    items = structured(cell)
    if not isinstance(items, list):
        return None
    if len(items) == 1 and isinstance(items[0], list) and not _message(items[0]):
        items = items[0]  # LangChain logs a call as a batch of one conversation.
    messages = [message for item in items if (message := _message(item))]
    if not messages or len(messages) < len(items):
        return None
    converted = [message for message, item in zip(messages, items, strict=True) if not _is_chat_completions(item)]
    _link_results_to_calls(converted)
    return messages


def reply_in(cell: Any) -> Any:
    """The text of the assistant's last message, where the cell is a message, conversation or completion."""
    value = structured(cell)
    if not isinstance(value, dict | list):
        return cell
    value = next(filter(None, (follow(value, path) for path in _PATHS_TO_A_REPLY)), value)
    messages = messages_in([value] if isinstance(value, dict) else value)
    if not messages or messages[-1]["role"] != "assistant" or messages[-1].get("tool_calls"):
        return cell
    content = messages[-1].get("content")
    if isinstance(content, list):
        content = "\n".join(str(part["text"]) for part in content if isinstance(part, dict) and "text" in part)
    return content if content and isinstance(content, str) else cell


def lone_reply_in(cell: Any) -> Any:
    """As `reply_in`, but a conversation stays one."""
    return cell if len(messages_in(cell) or []) > 1 else reply_in(cell)


def odd_conversations(cases: list[Case]) -> Iterator[str]:
    conversations = [(case, turns) for case in cases if (turns := conversation(case))]
    if answered := [case for case, turns in conversations if turns[-1]["role"] == "assistant"]:
        yield (
            f"Warning: {answered[0].place}: the conversation ends with the assistant's turn, which the model will see "
            f"({plural(len(answered), 'such case')}). If that turn is the answer, move it to 'expected'."
        )
    unknown = [(case, turn["role"]) for case, turns in conversations for turn in turns if turn["role"] not in _ROLES]
    if unknown:
        case, role = unknown[0]
        yield (
            f"Warning: {case.place}: a message has the role '{shorten(str(role), 40)}', which a model's server may "
            f"refuse or ignore ({plural(len(unknown), 'such message')}). {suggest(str(role), _ROLES)}"
        )


def standard_role(role: Any) -> str:
    """A role such as `SYSTEM`, `human` or Gemini's `model`, as Chat Completions spells it."""
    name = str(role).strip().lower()
    return "assistant" if name == "model" else _SPEAKERS.get(name, name)


def _message(item: Any) -> Message | None:
    """The item as a Chat Completions message, if it is one of those, or one of Inspect's, LangChain's or Ragas's."""
    if isinstance(item, list) and len(item) == 2 and all(isinstance(part, str) for part in item):
        item = {"type": item[0], "content": item[1]}
    if not isinstance(item, dict):
        return None
    if _is_chat_completions(item):
        return item | {"role": standard_role(item["role"])} if "content" in item or "tool_calls" in item else item
    if "role" in item:
        return _converted(item["role"], item | {"content": _bare_text_parts(item["content"])})
    fields = item.get("data") or item.get("kwargs") or item
    if not isinstance(fields, dict) or "content" not in fields:
        return None
    speaker = str(fields.get("type") or item.get("type"))
    if "lc" in item:  # A serialised message's id ends in its class, such as AIMessageChunk.
        speaker = str(follow(item, ["id", "-1"]) or speaker).partition("Message")[0].lower()
    return _converted(_SPEAKERS[speaker], fields) if speaker in _SPEAKERS else None


def _is_chat_completions(item: Any) -> bool:
    return isinstance(item, dict) and "role" in item and not item.keys() >= _INSPECT_KEYS


def _converted(role: str, fields: Message) -> Message:
    """The message without its tool's bookkeeping, which a provider may refuse."""
    message = {"role": role, "content": fields["content"]}
    if role == "tool":
        message["tool_call_id"] = fields.get("tool_call_id")
    if isinstance(calls := fields.get("tool_calls"), list) and calls:
        message["tool_calls"] = [_as_tool_call(call) for call in calls if isinstance(call, dict)]
    return message


def _bare_text_parts(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    return [
        {"type": "text", "text": part["text"]} if isinstance(part, dict) and "text" in part else part
        for part in content
    ]


def _as_tool_call(call: Call) -> Call:
    """Inspect has the tool's name under `function`. LangChain and Ragas have `name` and `args`."""
    function = call.get("function")
    if not isinstance(function, dict):
        arguments = call.get("args") or call.get("arguments") or {}
        function = {"name": call.get("name") or function, "arguments": to_text(arguments)}
    return {"id": call.get("id"), "type": "function", "function": function}


def _link_results_to_calls(messages: list[Message]) -> None:
    """A result must name its call. Ragas saves no ids, and gives the results in the order of the calls."""
    waiting: list[str] = []
    for step, message in enumerate(messages):
        if calls := message.get("tool_calls"):
            for index, call in enumerate(calls):
                call["id"] = call["id"] or f"call_{step}_{index}"
            waiting = [call["id"] for call in calls]
        if message["role"] == "tool" and not message["tool_call_id"] and waiting:
            message["tool_call_id"] = waiting.pop(0)
