"""A point in a logged conversation: the case that it makes, and the words that tell what kind of request it is."""

from collections import defaultdict
from itertools import takewhile
from typing import Any

from evalkit.core.text import to_text
from evalkit.core.transcript import Message
from evalkit.data.nested import structured

_LONGEST_GIST = 2000
_EARLIER_WORDS = 30


def reply_points(messages: list[Message], each_turn: bool) -> list[int]:
    """Where the assistant replies: after all that was sent, or at each of its turns that follows a user's."""
    first_user = next((index for index, message in enumerate(messages) if message["role"] == "user"), None)
    if first_user is None:
        return []
    spoke = [index for index in range(first_user, len(messages)) if messages[index]["role"] == "assistant"]
    spoke = [index for index in spoke if messages[index - 1]["role"] != "assistant"]
    if each_turn and spoke:
        return spoke
    return spoke[-1:] if messages[-1]["role"] == "assistant" else [len(messages)]


def gist(messages: list[Message], point: int) -> str:
    """The user's last words, the assistant's before them, and the tools that have answered since."""
    last_user = next((index for index in reversed(range(point)) if messages[index]["role"] == "user"), 0)
    words = _words(messages[last_user])
    if len(words) > _LONGEST_GIST:
        words = f"{words[: _LONGEST_GIST // 2]}\n{words[-_LONGEST_GIST // 2 :]}"
    earlier = [" ".join(_words(message).split()[-_EARLIER_WORDS:]) for message in messages[:last_user][-1:]]
    tools = [str(call.get("name")) for message in messages[last_user:point] for call in _calls(message).values()]
    return "\n".join([*earlier, words, *tools])


def _words(message: Message) -> str:
    content = message.get("content") or ""
    if isinstance(content, list):
        return " ".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
    return to_text(content)


def _calls(message: Message) -> dict[str, dict[str, Any]]:
    """The name and arguments of each call that the message makes, by its id."""
    calls = message.get("tool_calls")
    return {
        str(call.get("id")): call["function"]
        for call in (calls if isinstance(calls, list) else [])
        if isinstance(call, dict) and isinstance(call.get("function"), dict)
    }


def case_at(messages: list[Message], point: int) -> dict[str, Any]:
    """The logged reply is what the system said, right or wrong, so it is never put in `expected`."""
    sent = messages[:point]
    rest_of_turn = list(takewhile(lambda message: message["role"] != "user", messages[point:]))
    reply = rest_of_turn[0] if rest_of_turn else {}
    is_plain = len(sent) == 1 and isinstance(sent[0]["content"], str)
    return {
        "input": sent[0]["content"] if is_plain else sent,
        "logged_output": to_text(reply["content"]) if reply.get("content") else None,
        "logged_tool_calls": reply.get("tool_calls"),
        "tool_results": _tool_results(rest_of_turn) or None,
    }


def _tool_results(turn: list[Message]) -> dict[str, Any]:
    """By tool, its result. A tool that was called several times gets a list, with the arguments of each call."""
    results: dict[str, list[dict[str, Any]]] = defaultdict(list)
    calls: dict[str, dict[str, Any]] = {}
    for message in turn:
        calls |= _calls(message)
        function = calls.get(str(message.get("tool_call_id")), message)
        if message["role"] == "tool" and function.get("name"):
            arguments = structured(function.get("arguments"))
            entry = {"arguments": arguments if isinstance(arguments, dict) else {}, "result": message["content"] or ""}
            results[str(function["name"])].append(entry)
    return {name: entries if len(entries) > 1 else entries[0]["result"] for name, entries in results.items()}
