"""Which column plays which part: the id, input, context or expected answer. Only the file and `columns:` count."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from evalkit.core.case import texts
from evalkit.core.errors import EvalkitError, suggest
from evalkit.core.text import fold
from evalkit.data import nested
from evalkit.data.files import Row
from evalkit.data.files.cells import cell as as_cell
from evalkit.data.files.grid import MAX_COLUMNS
from evalkit.data.headers import USUAL_HEADERS, case_spellings, spelling

# Beside any other name for the expected answer, `answer` is a model's reply.
_VAGUE_EXPECTED = ("answer", "expected", "ideal", "reference", "target", "targets")


@dataclass(eq=False)
class Column:
    """A column of the file, or one member of the objects in its `parent`."""

    name: str
    label: str  # As `columns:` would name it.
    cells: list[Any]
    parent: "Column | None" = None
    members: list["Column"] = field(default_factory=list)

    @property
    def is_filled(self) -> bool:
        return any(map(nested.has_content, self.cells))

    def converted(self, convert: Callable[[Any], Any]) -> "Column":
        return replace(self, cells=list(map(convert, self.cells)))


def named(columns: Iterable[Column], *fields: str) -> list[Column]:
    """The columns that have one of the names in those rows of `CASES`, likeliest first."""
    names = case_spellings(*fields)
    matches = [column for column in columns if spelling(column.name) in names]
    return sorted(matches, key=lambda column: names.index(spelling(column.name)))


def is_usual(column: Column, role: str) -> bool:
    return column.parent is None and fold(column.name) in (role, *USUAL_HEADERS[role])


def members_of(column: Column) -> list[Column]:
    """The members of the column's objects, each as a column."""
    if not column.members:
        objects = [value if isinstance(value, dict) else {} for value in map(nested.structured, column.cells)]
        names = dict.fromkeys(name for members in objects for name in members)
        if len(names) <= MAX_COLUMNS:  # With more, the keys are data and not the names of fields.
            column.members = [
                Column(name, f"{column.label}.{name}", [as_cell(members.get(name)) for members in objects], column)
                for name in names
            ]
    return [member for member in column.members if member.is_filled]


class Roles:
    """Takes the parts that `columns:` names, and chooses among headers. `parts` has the result."""

    def __init__(self, rows: list[Row], chosen: Mapping[str, str | None]) -> None:
        headers = dict.fromkeys(name for row in rows for name in row.cells)
        self.columns = [Column(name, name, [row.cells.get(name) for row in rows]) for name in headers]
        self.parts: dict[str, Column] = {}
        self.taken: set[str] = set()  # The labels of all that plays a part.
        self.notes: list[str] = []  # The choices that the user should check.
        self._place = rows[0].place
        self.on_paths: list[Column] = []  # The columns that a path in `columns:` leads into.
        for role, path in chosen.items():
            if role not in (*USUAL_HEADERS, "rubric"):
                raise EvalkitError(f"columns: unknown key '{role}'. {suggest(role, [*USUAL_HEADERS, 'rubric'])}")
            if path is not None:
                self.assign(role, self._at_path(path))

    def assign(self, role: str, column: Column | None) -> None:
        if column is not None:
            self.parts[role] = column
            self.taken.add(column.label)

    def _at_path(self, path: str) -> Column:
        """A column, or what a path such as `request.messages[0].content` leads to in each of its cells."""
        by_fold = {fold(column.name): column for column in self.columns}
        if fold(path) in by_fold:
            return by_fold[fold(path)]
        steps = re.sub(r"\[(-?\d+)\]", r".\1", path).split(".")
        for size in range(len(steps) - 1, 0, -1):  # A header may hold dots itself.
            if parent := by_fold.get(fold(".".join(steps[:size]))):
                cells = [nested.follow(cell, steps[size:]) for cell in parent.cells]
                if all(cell is None for cell in cells):
                    hint = suggest(path, [member.label for member in members_of(parent)] or [parent.label])
                    raise EvalkitError(f"{self._place}: no case has anything at '{path}'. {hint}")
                self.on_paths.append(parent)
                self.taken |= {member.label for member in members_of(parent) if fold(member.name) == fold(steps[size])}
                return Column(path, path, cells, parent)
        raise EvalkitError(f"{self._place}: no column '{path}'. {suggest(path, [c.name for c in self.columns])}")

    def is_free(self, column: Column) -> bool:
        return column.label not in self.taken

    def choose(self, role: str, columns: list[Column], *fields: str) -> Column | None:
        """The column that plays the part: its own name first, then a usual header, then another tool's."""
        candidates = list(filter(self.is_free, named(columns, role, *fields)))
        has_own_name = any(fold(column.name) == role for column in candidates)
        if role == "expected" and any(spelling(column.name) not in _VAGUE_EXPECTED for column in candidates):
            candidates = [column for column in candidates if spelling(column.name) != "answer"]
        candidates.sort(key=lambda column: not is_usual(column, role))
        filled = [column for column in candidates if column.is_filled]
        if not filled:
            return None
        first, *rivals = filled
        if not has_own_name and rivals and is_usual(rivals[0], role):
            raise EvalkitError(
                f"{self._place}: both '{first.label}' and '{rivals[0].label}' could be the {role}. "
                f"Choose with cases: {{path: ..., columns: {{{role}: {first.label}}}}}."
            )
        return self._settle(role, first, rivals)

    def _settle(self, role: str, first: Column, rivals: list[Column]) -> Column:
        """Merge two columns if each is empty wherever the other is filled. Two that differ get a note."""
        first = first.converted(nested.joined_facts) if named([first], "facts") else first
        for rival in rivals:
            cells = map(nested.joined_facts, rival.cells) if named([rival], "facts") else rival.cells
            pairs = list(zip(first.cells, cells, strict=True))
            both = [pair for pair in pairs if all(map(nested.has_content, pair))]
            if not both and role != "case_id":
                self.taken |= {first.label, rival.label}
                merged = [ours if nested.has_content(ours) else theirs for ours, theirs in pairs]
                first = replace(first, label=f"{first.label} or {rival.label}", cells=merged)
            elif role != "case_id" and any(texts(ours) != texts(theirs) for ours, theirs in both):
                self.notes.append(
                    f"Note: both '{first.label}' and '{rival.label}' could be the {role}, and '{first.label}' is used. "
                    f"Choose with cases: {{path: ..., columns: {{{role}: ...}}}}."
                )
        return first

    def find_id(self, candidates: list[Column]) -> None:
        usual = [column for column in self.columns if is_usual(column, "case_id")]
        # Ids that were left blank are refused later. Null ones are what a tool writes where there is no id.
        blank = next((column for column in usual if any(cell is not None for cell in column.cells)), None)
        self.assign("case_id", self.choose("case_id", usual) or blank)
        # A dataset with the usual headers keeps its hashed ids, which stored labels and runs refer to.
        if "case_id" not in self.parts and "input" in self.parts and not is_usual(self.parts["input"], "input"):
            for column in named(candidates, "case_id"):
                distinct = {cell.strip() for cell in column.cells if isinstance(cell, str) and cell.strip()}
                if len(distinct) == len(column.cells):
                    self.assign("case_id", column)
                    break
