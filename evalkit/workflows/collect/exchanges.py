"""What a log's record says was asked and answered, whichever tool wrote it."""

import contextlib
import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any

from evalkit.core.text import to_text
from evalkit.core.transcript import Message
from evalkit.data.headers import LOGS, names_in, ranked_headers
from evalkit.data.nested import call_arguments, follow, structured
from evalkit.workflows.collect.chat_form import chat_messages

Request = str | list[Any]

# Where a record keeps the request, and where the reply. The first of these that holds one is used.
_REQUEST_KEYS = tuple(names_in(LOGS, "request"))
_REPLY_KEYS = tuple(names_in(LOGS, "reply"))
KNOWN_COLUMNS = frozenset([*_REQUEST_KEYS, *_REPLY_KEYS])
# Where a provider's response, or a chain's result, keeps the assistant's message.
_PATHS_TO_A_MESSAGE = (["choices", "0", "message"], ["0", "message"], ["candidates", "0", "content"], ["messages"])
_INSIDE_A_REPLY = ("body", *_REPLY_KEYS, "message", "content", "text")
# An object with any other member may be the model's own JSON, so it is kept whole.
_BESIDE_A_REPLY = (*_INSIDE_A_REPLY, *_REQUEST_KEYS, "chat_history", "context", "sources", "source_documents")
_MARKS_A_RESPONSE = ("usage", "model", "object", "status_code", "finish_reason")

LANGFUSE_KEYS = frozenset(["traceId", "trace_id", "projectId", "project_id", "bookmarked"])
_OTHER_OBSERVATIONS = frozenset(  # Langfuse's kinds of step, apart from a model's GENERATION.
    ["SPAN", "EVENT", "EMBEDDING", "AGENT", "TOOL", "CHAIN", "RETRIEVER", "EVALUATOR", "GUARDRAIL"]
)
_OTHER_CALL_TYPES = ("embedding", "moderation", "rerank", "image_generation", "image_edit", "speech", "transcription")
_REDACTED = "redacted-by-litellm"
CUT_SHORT = "litellm_truncated"
_DEEPEST = 6


@functools.lru_cache(maxsize=1024)
def _present(keys: tuple[Any, ...], wanted: tuple[str, ...]) -> list[Any]:
    """Those of a record's keys that are wanted, in any spelling. Most records of a log have the same keys."""
    return ranked_headers(wanted, [key for key in keys if isinstance(key, str)])


@functools.lru_cache(maxsize=1024)
def request_keys(keys: tuple[Any, ...]) -> list[Any]:
    return _present(keys, _REQUEST_KEYS)


def is_other_step(record: Mapping[str, Any]) -> bool:
    """Whether it is a step of a Langfuse trace that is not a call to a chat model."""
    return ("traceId" in record or "trace_id" in record) and str(record.get("type")).upper() in _OTHER_OBSERVATIONS


def is_other_call(record: Mapping[str, Any]) -> bool:
    """Whether LiteLLM logged it as a call for an embedding, an image or the like."""
    return str(record["call_type"]).endswith(_OTHER_CALL_TYPES)


def from_langfuse(record: Mapping[str, Any]) -> dict[str, Any]:
    """The record with its input and output as the application gave them."""
    cells = dict(record)
    for key in ("type", "input", "output"):
        # Some exports write each value as JSON, so a text is in quotes.
        if isinstance(cell := cells.get(key), str) and (cell.startswith('"') or cell == "null"):
            with contextlib.suppress(ValueError):
                cells[key] = json.loads(cell)
    if cells.get("input") is not None:
        given = call_arguments(structured(cells["input"]))
        # An object with none of the usual names is the request as a whole.
        cells["input"] = given if request_in(given) else to_text(given)
    return cells


def request_in(value: Any, depth: int = 0) -> Request | None:
    """The text or the messages that were sent. This runs on every line of a log, so it copies little."""
    if isinstance(value, str):
        if value[:1] not in "[{":
            return None if value.isspace() or value == _REDACTED else value
        parsed = structured(value)
        if isinstance(parsed, str):
            return value
        return request_in(parsed, depth + 1) or (value if _is_users_own_json(parsed) else None)
    if isinstance(value, list):
        return _conversation_with_a_request(value)
    if isinstance(value, dict) and depth < _DEEPEST:
        if value.get("role") in ("assistant", "system", "tool") and "content" in value:
            return None  # A log with a row for each message.
        for key in request_keys(tuple(value)):
            if request := request_in(value[key], depth + 1):
                return request
    return None


def _has_request(message: Message) -> bool:
    return message["content"] not in (None, "", [], _REDACTED)


def _conversation_with_a_request(items: list[Any]) -> list[Any] | None:
    for item in reversed(items):  # Converting is slow, and most logs are in Chat Completions form.
        if isinstance(item, dict) and item.get("role") == "user" and "content" in item:
            return items if _has_request(item) else None
    from_user = [message for message in chat_messages(items) if message["role"] == "user"]
    return items if from_user and _has_request(from_user[-1]) else None


def _is_users_own_json(parsed: Any) -> bool:
    """JSON with no request inside is itself what the user sent, unless it is a conversation that lacks one."""
    items = parsed.get("messages") if isinstance(parsed, dict) else parsed
    is_conversation = isinstance(items, list) and any(message["content"] for message in chat_messages(items))
    return bool(parsed) and not is_conversation


def column_named(record: Mapping[str, Any], name: str) -> Any:
    if name in record:
        return record[name]
    return next((record[key] for key in _present(tuple(record), (name,))), None)


def text_column(records: Sequence[Mapping[str, Any]]) -> str | None:
    """For a table with no usual header: the first column that reads like sentences, and is not the reply."""
    for name in dict.fromkeys(name for record in records for name in record):
        cells = [cell for record in records if isinstance(cell := record.get(name), str) and cell.strip()]
        wordy = list(filter(_reads_like_a_sentence, cells))
        if not _present((name,), _REPLY_KEYS) and len(wordy) > len(cells) / 2:
            return name
    return None


def _reads_like_a_sentence(cell: str) -> bool:
    is_mostly_letters = sum(map(str.isalpha, cell)) > len(cell) / 2
    is_script_without_spaces = min(cell[:3]) > "\u0e00"  # Thai, Chinese and Japanese all come after this.
    return is_mostly_letters and (len(cell.split()) > 2 or (is_script_without_spaces and len(cell) > 5))


def reply_in(record: Any) -> Message | None:
    """The assistant's message, from a record that keeps it apart from the request."""
    keys = _present(tuple(record), _REPLY_KEYS) if isinstance(record, dict) else []
    reply = next(filter(None, (_reply(record[key], 0) for key in keys)), None)
    return None if reply is None or reply["content"] == _REDACTED else reply


def _reply(logged: Any, depth: int) -> Message | None:
    value = structured(logged)
    if value in (None, "", [], {}) or depth > _DEEPEST:
        return None
    if isinstance(value, dict | list):
        if spoken := _assistants_messages(value):
            return spoken[-1]
        choice = follow(value, ["0"])
        if isinstance(choice, dict) and choice.keys() >= {"text", "index"}:  # The older Completions API.
            return {"role": "assistant", "content": choice["text"]}
    if isinstance(value, dict):
        if value.get("error") or value.get("choices") == []:
            return None
        if _is_wrapper(tuple(value)):
            replies = (_reply(value[key], depth + 1) for key in _present(tuple(value), _INSIDE_A_REPLY))
            return next(filter(None, replies), None)
    return {"role": "assistant", "content": to_text(logged)}


def _assistants_messages(value: dict[str, Any] | list[Any]) -> list[Message]:
    inner = next(filter(None, (follow(value, path) for path in _PATHS_TO_A_MESSAGE)), value)
    if isinstance(inner, list) and follow(inner, ["-1", "type"]) == "text":
        inner = {"content": inner}
    if isinstance(inner, dict) and (inner is not value or inner.get("tool_calls")):
        inner = {"role": "assistant"} | inner
    messages = chat_messages(inner if isinstance(inner, list) else [inner])
    return [message for message in messages if message["role"] == "assistant"]


def _is_wrapper(keys: tuple[Any, ...]) -> bool:
    """Whether an object with these keys is wrapped around the reply, and is not itself what the model wrote."""
    if not _present(keys, _INSIDE_A_REPLY):
        return False
    return bool(_present(keys, _MARKS_A_RESPONSE)) or len(_present(keys, _BESIDE_A_REPLY)) == len(keys)


def conversation_of(request: Request, reply: Message | None) -> list[Message]:
    """The messages with only the fields that can be sent again, and the reply at their end."""
    messages = [{"role": "user", "content": request}] if isinstance(request, str) else chat_messages(request)
    if reply is None or not messages:
        return messages
    if messages[-1]["role"] == "assistant":  # The log has it in both places.
        messages.pop()
    return [*messages, reply]
