"""The two columns of a case that script a conversation: `turns` and `tool_results`."""

from typing import Any, NamedTuple

from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError
from evalkit.core.text import shorten, to_text
from evalkit.data.messages import Arguments
from evalkit.data.nested import structured

MOST_TURNS = 200
_ENTRY_FORM = '{"arguments": {...}, "result": ...}'


def fixed_turns(case: Case) -> list[str] | None:
    """The case's further user messages. None if its `turns` cell holds something else, such as a count."""
    cell = structured(case.get("turns"))
    if cell is None or (isinstance(cell, str) and not cell.strip()):
        return []
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        raise EvalkitError(
            f"{case.place}: turns is not a valid JSON list: {shorten(cell, 60)}. "
            'Write it as ["First message", "Second message"].'
        )
    if not isinstance(cell, list):
        return None
    turns = [turn.get("content") if isinstance(turn, dict) and turn.get("role") == "user" else turn for turn in cell]
    if not all(isinstance(turn, str | int | float) for turn in turns):
        return None
    if len(turns) > MOST_TURNS:
        raise EvalkitError(f"{case.place}: turns has {len(turns):,} messages, and the limit is {MOST_TURNS}.")
    if not all(to_text(turn).strip() for turn in turns):
        raise EvalkitError(f"{case.place}: turns has an empty message. Fill it in, or remove it.")
    return [to_text(turn) for turn in turns]


class Scripted(NamedTuple):
    """The result of any call that has these arguments."""

    arguments: Arguments
    result: str


def scripted_results(case: Case) -> dict[str, list[Scripted]]:
    """By tool, what the case's `tool_results` cell answers."""
    cell = structured(case.get("tool_results"))
    if not cell or (isinstance(cell, str) and not cell.strip()):
        return {}
    if not isinstance(cell, dict):
        raise EvalkitError(
            f"{case.place}: tool_results must be a JSON object with a result for each tool, such as "
            f'{{"find_order": {{"status": "delivered"}}}}, not {shorten(to_text(cell), 60)}.'
        )
    return {tool: _entries(value, f"{case.place}: tool_results.{tool}") for tool, value in cell.items()}


def _are_entries(items: list[Any]) -> bool:
    """One item that names arguments is enough, so that a mistake in the others is reported."""
    keys = [set(item) if isinstance(item, dict) else set() for item in items]
    names_arguments = any(item_keys & {"arguments", "args", "kwargs"} for item_keys in keys)
    return names_arguments or (bool(items) and all(item_keys == {"result"} for item_keys in keys))


def _entries(value: Any, place: str) -> list[Scripted]:
    """A list of entries is matched on their `arguments`. Any other value is the result itself."""
    is_one_entry = isinstance(value, dict) and value.keys() == {"arguments", "result"}
    items = [value] if is_one_entry else value
    if not (isinstance(items, list) and _are_entries(items)):
        return [Scripted({}, to_text(value))]
    entries = []
    for number, item in enumerate(items, 1):
        is_entry = isinstance(item, dict) and item.keys() - {"arguments"} == {"result"}
        arguments = structured(item.get("arguments") or {}) if is_entry else None
        if not isinstance(arguments, dict):
            raise EvalkitError(
                f"{place}: item {number} must look like {_ENTRY_FORM}, not {shorten(to_text(item), 60)}."
            )
        entries.append(Scripted(arguments, to_text(item["result"])))
    return entries
