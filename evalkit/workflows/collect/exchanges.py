"""What a log's record says was asked and answered, whichever tool wrote it."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic_core import from_json

from evalkit.core.text import to_text
from evalkit.data.headers import LOGS, names_in, ranked_headers
from evalkit.data.nested import follow, is_broken_collection, structured
from evalkit.workflows.collect.conversation import Turn, role_named, turns_in

Request = str | list[Any]

# Where a record keeps the request, and where the reply. The first of these that holds one is used.
_REQUEST_KEYS = tuple(names_in(LOGS, "request"))
_REPLY_KEYS = tuple(names_in(LOGS, "reply"))
KNOWN_COLUMNS = frozenset([*_REQUEST_KEYS, *_REPLY_KEYS])
# Where a provider's response, or a chain's result, keeps the assistant's message.
_PATHS_TO_A_MESSAGE = (
    ["choices", "0", "message"],
    ["0", "message"],
    ["candidates", "0", "content"],
    ["generations", "0", "0", "message"],
    ["generations", "0", "message"],
    ["messages"],
)
_INSIDE_A_REPLY = ("body", *_REPLY_KEYS, "message", "content", "text")
# An object with any other member may be the model's own JSON, so it is kept whole.
_BESIDE_A_REPLY = (*_INSIDE_A_REPLY, *_REQUEST_KEYS, "chat_history", "context", "sources", "source_documents")
_MARKS_A_RESPONSE = ("usage", "model", "object", "status_code", "finish_reason")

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


def is_other_call(record: Mapping[str, Any]) -> bool:
    """Whether LiteLLM logged it as a call for an embedding, an image or the like."""
    return str(record["call_type"]).endswith(_OTHER_CALL_TYPES)


def request_in(value: Any, depth: int = 0) -> Request | None:
    """The text or the messages that were sent. This runs on every line of a log, so it copies little."""
    if isinstance(value, str):
        if value.lstrip()[:1] not in ("[", "{"):
            return None if value.isspace() or value == _REDACTED else value
        try:
            parsed = from_json(value)
        except (ValueError, TypeError):
            parsed = structured(value)
        if isinstance(parsed, str):  # A conversation that was cut short or garbled is not what a user typed.
            return None if is_broken_collection(value) and "role" in value[:100] else value
        return request_in(parsed, depth + 1) or (value if _is_users_own_json(parsed) else None)
    if isinstance(value, list):
        return _conversation_with_a_request(value)
    if isinstance(value, dict) and depth < _DEEPEST:
        if "role" in value and role_named(value["role"]) in ("assistant", "system", "tool") and _is_a_message(value):
            return None  # A log with a row for each message.
        for key in request_keys(tuple(value)):
            if request := request_in(value[key], depth + 1):
                if "chat_history" in value and isinstance(earlier := value["chat_history"], list) and turns_in(earlier):
                    return [*earlier, {"role": "user", "content": request}] if isinstance(request, str) else request
                return request
    return None


def _is_a_message(row: dict[str, Any]) -> bool:
    return not row.keys().isdisjoint(("content", "text", "message")) and not _present(tuple(row), _REPLY_KEYS)


def _conversation_with_a_request(items: list[Any]) -> list[Any] | None:
    for item in reversed(items):  # Converting is slow, and most logs are in Chat Completions form.
        if isinstance(item, dict) and item.get("role") == "user":
            return None if item.get("content", item.get("parts", item)) in (None, "", [], _REDACTED) else items
    from_user = [turn for turn in turns_in(items) if turn.role == "user"]
    return items if from_user and from_user[-1].content != _REDACTED else None


def _is_users_own_json(parsed: Any) -> bool:
    """JSON with no request inside is itself what the user sent, unless it is a conversation that lacks one."""
    items = parsed.get("messages") if isinstance(parsed, dict) else parsed
    is_conversation = isinstance(items, list) and any(turn.role != "unknown" for turn in turns_in(items))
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


def reply_in(record: Any) -> Turn | None:
    """The assistant's message, from a record that keeps it apart from the request."""
    keys = _present(tuple(record), _REPLY_KEYS) if isinstance(record, dict) else []
    reply = next(filter(None, (_reply(record[key], 0) for key in keys)), None)
    return None if reply is None or reply.content == _REDACTED else reply


def _reply(logged: Any, depth: int) -> Turn | None:
    value = structured(logged)
    if value in (None, "", [], {}) or depth > _DEEPEST:
        return None
    if isinstance(value, dict | list):
        if spoken := _assistants_turns(value):
            return spoken[-1]
        choice = follow(value, ["generations", "0", "0"]) or follow(value, ["0"])
        if isinstance(choice, dict) and "text" in choice and not choice.keys().isdisjoint(("index", "generation_info")):
            return Turn("assistant", to_text(choice["text"]))  # The older Completions API.
    if isinstance(value, dict):
        if value.get("error") or value.get("choices") == []:
            return None
        if _is_wrapper(tuple(value)):
            replies = (_reply(value[key], depth + 1) for key in _present(tuple(value), _INSIDE_A_REPLY))
            return next(filter(None, replies), None)
    return Turn("assistant", to_text(logged))


def _assistants_turns(value: dict[str, Any] | list[Any]) -> list[Turn]:
    inner = next(filter(None, (follow(value, path) for path in _PATHS_TO_A_MESSAGE)), value)
    if isinstance(inner, list) and follow(inner, ["-1", "type"]) == "text":
        inner = {"content": inner}
    if isinstance(inner, dict) and "lc" not in inner and (inner is not value or inner.get("tool_calls")):
        inner = {"role": "assistant"} | inner
    return [turn for turn in turns_in(inner if isinstance(inner, list) else [inner]) if turn.role == "assistant"]


def _is_wrapper(keys: tuple[Any, ...]) -> bool:
    """Whether an object with these keys is wrapped around the reply, and is not itself what the model wrote."""
    if not _present(keys, _INSIDE_A_REPLY):
        return False
    return bool(_present(keys, _MARKS_A_RESPONSE)) or len(_present(keys, _BESIDE_A_REPLY)) == len(keys)


def conversation_of(request: Request, reply: Turn | None) -> list[Turn]:
    """The turns, with the reply at their end."""
    turns = [Turn("user", to_text(request))] if isinstance(request, str) else turns_in(request)
    if reply is None or not turns:
        return turns
    if turns[-1].role == "assistant":  # The log has it in both places.
        turns.pop()
    return [*turns, reply]
