"""One row of a dataset, and how its cells are read."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any

from evalkit.core.attachment import Attachment
from evalkit.core.errors import EvalkitError, suggest
from evalkit.core.opened import as_written
from evalkit.core.text import fold, nfc, to_text


def _plain(cell: Any) -> str:
    """Text without what a spreadsheet or an editor changes: spacing, letter case, and a quote before a formula."""
    return " ".join(nfc(to_text(cell or "")).casefold().removeprefix("'").split())


def is_of_case(example: Mapping[str, Any], case_id: str, case_input: Any, context: Any) -> bool:
    """Whether a judge's example answers this case, under its id or as the same question under another."""
    if _plain(example.get("case_id")) in (_plain(case_id), f"{_plain(case_id)}.0"):
        return True
    if "input" not in example or _plain(example["input"]) != _plain(case_input):
        return False
    # One instruction, such as "Summarise this", is a new question with each document.
    return "context" not in example or _plain(example["context"]) == _plain(context)


class Case(dict[str, Any]):
    """One row of a dataset. A cell is `case["name"]` or `case.name`, in any letter case."""

    place: str = "case"
    attached_files: tuple[Attachment, ...] = ()  # The images and PDFs that its `files` cell names.
    # Where the input is an object such as {"question": "...", "plan": "gold"}: the names beside the question, and the
    # cells that the case would have without them.
    other_members: frozenset[str] = frozenset()
    question_alone: Mapping[str, Any] = MappingProxyType({})

    def __init__(self, cells: Any = (), /, **changes: Any) -> None:
        super().__init__(cells, **changes)
        if isinstance(cells, Case):
            self.place, self.attached_files = cells.place, cells.attached_files

    def for_prompt(self, variables: Iterable[str]) -> "Case":
        """A prompt that puts all the input's other members in their own places is sent only the question."""
        if self.other_members and self.other_members <= set(map(fold, variables)):
            return Case(self, **self.question_alone)
        return self

    def as_written(self) -> "Case":
        """For the user's own application, which takes the input as the file has it."""
        return Case(self, input=as_written(self["input"]))

    def __missing__(self, name: str) -> Any:
        wanted = fold(name)
        for column, value in self.items():
            if fold(column) == wanted:
                return value
        raise KeyError(name)

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def get(self, name: str, default: Any = None) -> Any:
        try:
            return self[name]
        except KeyError:
            return default


def column_named(name: str, columns: Iterable[Any]) -> str:
    """The cases' column that a user means, in any letter case."""
    names = list(map(str, columns))
    for column in names:
        if fold(column) == fold(name):
            return column
    raise EvalkitError(f"the cases have no column '{name}'. {suggest(name, names)}")


def texts(cell: Any) -> list[str]:
    """The passages of a context, or the acceptable answers of `expected`."""
    items = cell if isinstance(cell, list) else [cell]
    return [to_text(item) for item in items if item is not None and item != ""]


def conversation(case: Case) -> list[dict[str, Any]] | None:
    """The case's messages, if its input is a conversation."""
    cell = case["input"]
    if not isinstance(cell, list) or not all(isinstance(turn, dict) and "role" in turn for turn in cell):
        return None
    # A list of people, such as [{"name": "Ann", "role": "admin"}], has roles too.
    return cell if any("content" in turn or "tool_calls" in turn for turn in cell) else None


def require(case: Case, column: str) -> Any:
    """A cell that a template or scorer cannot do without."""
    if not any(text.strip() for text in texts(case.get(column))):
        filled = [name for name, value in case.items() if value is not None and name != "case_id"]
        message = f"{case.place}: '{column}' is missing or empty. Found: {', '.join(filled)}."
        if column in ("input", "context", "expected") and case.get(column) is None:
            message += f" If it has another name, give that: cases: {{path: ..., columns: {{{column}: NAME}}}}."
        raise EvalkitError(message)
    return case[column]


def matches(case: Case, condition: Mapping[str, Any]) -> bool:
    """Whether each named cell has one of the wanted values. `*` stands for any cell that is not empty."""
    for column, wanted in condition.items():
        try:
            cell = {nfc(text).strip().casefold() for text in texts(case[column])}
        except KeyError:
            raise EvalkitError(f"no column '{column}'. {suggest(column, case)}") from None
        values = {nfc(text).strip().casefold() for text in texts(wanted)}
        both_empty = not cell and not values
        wildcard_fits = bool(cell) and "*" in values
        if not (cell & values or wildcard_fits or both_empty):
            return False
    return True
