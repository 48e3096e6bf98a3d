"""The lists and objects inside cells: paths into them, and the forms that tools give to passages."""

import re
from collections.abc import Iterator
from typing import Any

from evalkit.core.errors import EvalkitError
from evalkit.core.literals import parse_collection
from evalkit.core.opened import Opened
from evalkit.core.text import to_text
from evalkit.data.files.cells import cell as as_cell
from evalkit.data.files.cells import plain
from evalkit.data.headers import case_spellings, spelling

_TABLE_BAR = re.compile(r"(?m)^\s*\||\s\|\s|\|\||\|\s*$")
_OPENS_WITH_A_QUOTE = re.compile(r"""\s*(?:[\[{]\s*){1,3}["'\u2018\u2019\u201c\u201d\u201e]""")


def structured(cell: Any) -> Any:
    """The list or object that a text cell spells, as JSON or as pandas writes it to CSV; else the cell."""
    if isinstance(cell, Opened):
        return cell.whole
    items = parse_collection(cell) if isinstance(cell, str) else None
    try:
        return cell if items is None else plain(items)
    except EvalkitError:  # It is nested too deep to be data.
        return cell


def is_broken_collection(cell: Any) -> bool:
    """Whether the text begins like a list of texts or an object, and is none."""
    return isinstance(cell, str) and bool(_OPENS_WITH_A_QUOTE.match(cell)) and parse_collection(cell) is None


def has_content(cell: Any) -> bool:
    return cell.strip() not in ("", "[]", "{}") if isinstance(cell, str) else bool(cell)


def follow(cell: Any, steps: list[str]) -> Any:
    """The cell that these keys and list positions lead to, or None."""
    for step in steps:
        cell = structured(cell)
        if isinstance(cell, dict) and step not in cell:
            cell = next((value for key, value in cell.items() if spelling(key) == spelling(step)), None)
        elif isinstance(cell, dict):
            cell = cell[step]
        elif isinstance(cell, list) and re.fullmatch(r"-?[0-9]{1,9}", step) and -len(cell) <= int(step) < len(cell):
            cell = cell[int(step)]
        else:
            return None
    return as_cell(cell)


def key_paths(value: Any) -> Iterator[tuple[str, ...]]:
    """The path to each member that has content, through objects within objects."""
    for key, member in value.items() if isinstance(value, dict) else ():
        if has_content(as_cell(member)):
            yield (key,)
            yield from ((key, *path) for path in key_paths(member))


def call_arguments(cell: Any) -> Any:
    """What a function was given, where Langfuse saved its call as {"args": [...], "kwargs": {...}}; else the cell."""
    call = structured(cell)
    if not isinstance(call, dict) or call.keys() != {"args", "kwargs"}:
        return cell
    positional, named = call["args"], call["kwargs"]
    if not isinstance(positional, list) or not isinstance(named, dict) or len(positional) > 1:
        return cell
    if not positional:
        return named
    return {"input": positional[0]} | named if named else as_cell(positional[0])


def texts_in(cell: Any) -> Any:
    """The list that a text cell holds, if it is a list of passages or answers; else the cell."""
    items = structured(cell) if isinstance(cell, str) and cell.lstrip().startswith("[") else None
    return items if isinstance(items, list) and items and all(isinstance(item, str) for item in items) else cell


def passages_in(cell: Any) -> Any:
    """The text of each passage, where they are objects that also hold an address or a rank; else the cell."""
    items = structured(cell)
    if not isinstance(items, list):
        return cell
    passages = [follow(item, [name]) for item in items for name in case_spellings("passage_members")]
    texts = [passage for passage in passages if isinstance(passage, str)]
    return texts if items and len(texts) == len(items) else cell


def split_at_bars(cell: Any) -> Any:
    """Passages that were joined by bare bars. Text with the bars of a Markdown table stays whole."""
    is_joined = isinstance(cell, str) and "|" in cell and not _TABLE_BAR.search(cell)
    return cell.split("|") if is_joined else cell


def joined_facts(cell: Any) -> Any:
    facts = structured(cell)
    return "\n".join(map(to_text, facts)) if isinstance(facts, list) else cell
