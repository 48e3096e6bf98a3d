"""A point in a logged conversation: the case that it makes, and the words that tell what kind of request it is."""

from collections import Counter, defaultdict

from evalkit.data.files import Cells
from evalkit.data.nested import structured
from evalkit.variants.conversations.columns import Scripted
from evalkit.workflows.collect.conversation import Turn, chat_calls, history, results_of

_LONGEST_GIST = 2000
_EARLIER_WORDS = 30


def reply_points(turns: list[Turn], each_turn: bool) -> list[int]:
    """Where the assistant replies: after all that was sent, or at each of its turns that follows a user's."""
    first_user = next((index for index, turn in enumerate(turns) if turn.role == "user"), None)
    if first_user is None:
        return []
    spoke = [index for index in range(first_user, len(turns)) if turns[index].role == "assistant"]
    spoke = [index for index in spoke if turns[index - 1].role != "assistant"]
    if each_turn and spoke:
        return spoke
    return spoke[-1:] if turns[-1].role == "assistant" else [len(turns)]


def gist(turns: list[Turn], point: int) -> str:
    """The user's last words, the assistant's before them, and the tools that have answered since."""
    last_user = next((index for index in reversed(range(point)) if turns[index].role == "user"), 0)
    words = turns[last_user].words
    if len(words) > _LONGEST_GIST:
        words = f"{words[: _LONGEST_GIST // 2]}\n{words[-_LONGEST_GIST // 2 :]}"
    earlier = [" ".join(turn.words.split()[-_EARLIER_WORDS:]) for turn in turns[:last_user][-1:]]
    tools = [call.name for turn in turns[last_user:point] for call in turn.calls]
    return "\n".join([*earlier, words, *tools])


def case_at(turns: list[Turn], point: int) -> tuple[Cells, Counter[str]]:
    """The case, and what its input lacks. The logged reply may be wrong, so it is never put in `expected`."""
    sent, left_out = history(turns[:point])
    reply = turns[point] if point < len(turns) else Turn("assistant")
    is_plain = len(sent) == 1 and isinstance(sent[0]["content"], str)
    case = {
        "input": sent[0]["content"] if is_plain else sent,
        "logged_output": reply.words or None,
        "logged_tool_calls": chat_calls(reply, point) or None,
        "tool_results": _tool_results(turns, point) or None,
    }
    return case, left_out


def _tool_results(turns: list[Turn], point: int) -> dict[str, object]:
    """By tool, its result before the user spoke again. One that was called several times gets a list."""
    results: dict[str, list[Scripted]] = defaultdict(list)
    for index, turn in enumerate(turns[point:], point):
        if turn.role == "user":
            break
        for position, result in results_of(turns, index).items():
            call = turn.calls[position]
            arguments = structured(call.arguments)
            results[call.name].append(Scripted(arguments if isinstance(arguments, dict) else {}, result.words))
    return {
        name: [entry._asdict() for entry in entries] if len(entries) > 1 else entries[0].result
        for name, entries in results.items()
    }
