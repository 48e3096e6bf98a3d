"""One typed conversation for the messages of every protocol, and the history that an API accepts for it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import takewhile
from typing import Any, Literal, NamedTuple

from evalkit.core import transcript
from evalkit.core.content import Part
from evalkit.core.text import to_text
from evalkit.core.transcript import Message
from evalkit.data.messages import messages_in, standard_role
from evalkit.data.nested import structured

Role = Literal["system", "user", "assistant", "tool", "unknown"]
_NAMES_OF_ROLES: dict[Role, str] = {
    "system": "system developer",
    "user": "user customer client visitor caller prompter",
    "assistant": "assistant agent bot chatbot gpt llm",
    "tool": "tool function ipython observation",
}
_ROLES = {name: role for role, names in _NAMES_OF_ROLES.items() for name in names.split()}
_ROLE_KEYS = ("role", "message.role", "from", "speaker", "sender", "author")
_CONTENT_KEYS = ("content", "message.content", "parts", "text", "value", "message", "refusal")

# The types of a message's parts. Gemini and Bedrock have no `type`, and put the part under such a name.
_CALLS = ("tool_use", "function_call", "tool_call", "tool-call", "functionCall", "toolUse")
_RESULTS = (
    *("tool_result", "function_call_output", "tool_call_response", "tool-result"),
    *("functionResponse", "function_response", "toolResult"),
)
_THOUGHTS = ("thinking", "reasoning", "redacted_thinking", "reasoningContent", "thought")
_ITEMS = (*_CALLS, *_RESULTS, *_THOUGHTS)  # Responses has these between its messages, not inside them.
_CALL_IDS = ("call_id", "tool_call_id", "tool_use_id", "toolUseId", "toolCallId", "id")
_LONGEST_ID, _LONGEST_NAME = 40, 64  # OpenAI's limits.


class Call(NamedTuple):
    id: str
    name: str
    arguments: str  # As JSON.


class Turn(NamedTuple):
    role: Role
    content: str | list[Part] = ""  # Parts are in Chat Completions form, or have the type "unknown".
    calls: tuple[Call, ...] = ()
    call_id: str = ""  # Of the call that a tool's turn answers.
    name: str = ""  # Of the speaker or tool, or the role as it was logged if that is unknown.

    @property
    def words(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "\n".join(part["text"] for part in self.content if part["type"] == "text")


def first_of(fields: Mapping[str, Any], *keys: str) -> Any:
    return next((fields[key] for key in keys if fields.get(key) not in (None, "")), None)


def role_named(name: Any) -> Role:
    return _ROLES.get(standard_role(name), "unknown")


def turns_in(items: list[Any]) -> list[Turn]:
    """The turns of logged messages. Empty if the list is not a conversation."""
    wrapped = [{"role": "assistant", "content": [item]} if _is_item(item) else item for item in items]
    turns: list[Turn] = []
    for logged in messages_in(wrapped) or wrapped:
        for turn in _split(logged) if isinstance(logged, dict) else ():
            if turn.calls and not turn.content and turns and turns[-1].role == "assistant":
                # Calls that were made together must be in one message, for their results to follow it.
                turns[-1] = turns[-1]._replace(calls=turns[-1].calls + turn.calls)
            else:
                turns.append(turn)
    return turns


def _is_item(item: Any) -> bool:
    return isinstance(item, dict) and item.get("type") in _ITEMS and "role" not in item


def _split(logged: Message) -> Iterator[Turn]:
    """A turn for each tool's result among the message's parts, then one for the rest."""
    speaker, content = first_of(logged, *_ROLE_KEYS), first_of(logged, *_CONTENT_KEYS)
    if speaker is None and "content" in logged and "type" not in logged:
        speaker = ""  # A message that has lost its role.
    if not isinstance(speaker, str):
        return
    role = role_named(speaker)
    if role == "tool" and isinstance(content, dict) and content.get("type") == "function":
        return  # Langfuse lists a LangChain model's tools among its messages.
    listed = structured(logged.get("tool_calls")) or [logged.get("function_call")]
    calls = [_call(call) for call in listed if isinstance(call, dict)] if isinstance(listed, list) else []
    parts = list(map(_opened, content)) if isinstance(content, list) else []
    yield from (_result(part) for part in parts if part["type"] in _RESULTS)
    calls = calls or [_call(part) for part in parts if part["type"] in _CALLS]
    if role == "tool":
        if not any(part["type"] in _RESULTS for part in parts):
            yield _result(logged | {"content": content, "id": None})
        return
    calls = calls if role == "assistant" else []
    said = _content(parts) if isinstance(content, list) else to_text("" if content is None else content)
    if said or calls:
        yield Turn(role, said, tuple(calls), name=speaker if role == "unknown" else to_text(logged.get("name") or ""))


def _opened(part: Any) -> Part:
    """The part with its type and its fields side by side."""
    if not isinstance(part, dict):
        return {"type": "text", "text": to_text(part)}
    kind = part.get("type") or next((key for key in _ITEMS if part.get(key)), "text")
    inner = first_of(part, str(kind), "source", "inlineData", "inline_data", "fileData", "file_data")
    return part | (inner if isinstance(inner, dict) else {}) | {"type": kind}


def _call(call: Part) -> Call:
    function = call["function"] if isinstance(call.get("function"), dict) else call
    name = first_of(function, "name", "toolName", "function") or "tool"
    arguments = first_of(function, "arguments", "args", "input") or {}
    return Call(to_text(first_of(call, *_CALL_IDS) or ""), to_text(name), to_text(arguments))


def _result(part: Part) -> Turn:
    value = first_of(part, "content", "output", "result", "response")
    text = _content(list(map(_opened, value))) if isinstance(value, list) else value
    if not isinstance(text, str):  # A list of records, say, is the result as it stands.
        text = "" if value is None else to_text(value)
    call_id, name = first_of(part, *_CALL_IDS) or "", first_of(part, "name", "toolName") or ""
    return Turn("tool", text, call_id=to_text(call_id), name=to_text(name))


def _content(parts: list[Part]) -> str | list[Part]:
    """One text, unless there is an image or the like among the parts."""
    shown = [_chat_part(part) for part in parts if part["type"] not in _ITEMS]
    is_text = all(part["type"] == "text" for part in shown)
    return "\n".join(part["text"] for part in shown) if is_text else [part for part in shown if part.get("text") != ""]


def _chat_part(part: Part) -> Part:
    kind = str(part["type"])
    if kind.endswith(("text", "refusal")) and (keys := [key for key in ("text", "content", "refusal") if key in part]):
        return {"type": "text", "text": to_text(part[keys[0]] or "")}
    if kind == "input_audio" and part.get(kind):
        return {"type": kind, kind: part[kind]}
    media_type = str(first_of(part, "media_type", "mime_type", "mimeType") or "")
    url = first_of(part, "url", "uri", "fileUri", "file_uri", "image_url", "file_data", "image")
    if media_type and (data := first_of(part, "data", "base64", "content")):
        url = f"data:{media_type};base64,{data}"
    is_image = "image" in f"{kind} {media_type} {part.get('modality')}"
    if is_image and str(url).startswith(("data:image", "http")):
        detail = {"detail": part["detail"]} if part.get("detail") else {}
        return {"type": "image_url", "image_url": {"url": url} | detail}
    if str(url).startswith("data:application/pdf"):
        return {"type": "file", "file": {"filename": part.get("filename") or "document.pdf", "file_data": url}}
    return {"type": "unknown"}


def results_of(turns: list[Turn], index: int) -> dict[int, Turn]:
    """For each call of that turn, by position, its result. One with no id goes by the tool's name, or by order."""
    calls = turns[index].calls
    results: dict[int, Turn] = {}
    for result in takewhile(lambda turn: turn.role == "tool", turns[index + 1 :] if calls else ()):
        for position, call in enumerate(calls):
            fits = call.id == result.call_id if call.id and result.call_id else result.name in ("", call.name)
            if fits and position not in results:
                results[position] = result
                break
    return results


def history(turns: list[Turn]) -> tuple[list[Message], Counter[str]]:
    """Messages that a Chat Completions API accepts and answers, and a count of what had to be left out."""
    messages: list[Message] = []
    left_out: Counter[str] = Counter()
    for index, turn in enumerate(turns):
        if turn.role == "tool":
            continue  # A result is added with its call.
        content = turn.content
        if isinstance(content, list):
            content = [
                part for part in content if part["type"] == "text" or (turn.role == "user" and part["type"] in part)
            ]
            left_out["a part that cannot be sent, such as a video or a stored file"] += len(turn.content) - len(content)
        message: Message = {"role": turn.role, "content": content or None} | _named(turn)
        taken = [message["tool_call_id"] for message in messages if message["role"] == "tool"] if turn.calls else []
        calls, results = chat_calls(turn, index, taken), results_of(turns, index)
        for function in (calls[position]["function"] for position in results):
            if not isinstance(structured(function["arguments"]), dict):
                left_out["a call's arguments that are no JSON object"] += 1
                function["arguments"] = "{}"
        left_out["a call to a tool with no result after it"] += len(calls) - len(results)
        if results:
            message["tool_calls"] = [calls[position] for position in sorted(results)]
        if content or results:
            messages.append(message)
        for position, result in results.items():
            messages.append({"role": "tool", "content": result.content, "tool_call_id": calls[position]["id"]})
            messages[-1] |= _named(result)
    sent_results = sum(message["role"] == "tool" for message in messages)
    left_out["a tool's result with no call before it"] = sum(turn.role == "tool" for turn in turns) - sent_results
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
        left_out["the assistant's own words at the end"] += 1
    return messages, +left_out


def chat_calls(turn: Turn, index: int, taken: Iterable[str] = ()) -> list[transcript.Call]:
    """The calls of the turn at that index. An id that is missing, repeated or too long is replaced."""
    ids = Counter([*taken, *(call.id for call in turn.calls)])
    return [
        {
            "id": call.id if 0 < len(call.id) <= _LONGEST_ID and ids[call.id] == 1 else f"call_{index}_{position}",
            "type": "function",
            "function": {"name": _as_name(call.name), "arguments": call.arguments},
        }
        for position, call in enumerate(turn.calls)
    ]


def _named(turn: Turn) -> dict[str, str]:
    return {"name": _as_name(turn.name)} if turn.name else {}


def _as_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:_LONGEST_NAME]
