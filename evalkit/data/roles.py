"""Which column plays which part: the id, input, context or expected answer. Only the file and `columns:` count."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from evalkit.core.case import texts
from evalkit.core.errors import EvalkitError, suggest
from evalkit.core.text import fold, some
from evalkit.data import nested
from evalkit.data.files import Row
from evalkit.data.files.cells import cell as as_cell
from evalkit.data.files.grid import MAX_COLUMNS
from evalkit.data.headers import USUAL_HEADERS, case_spellings, is_named, spelling
from evalkit.data.messages import lone_reply_in, messages_in, reply_in

_PREFIXED = re.compile(r"(?i)(inputs?|outputs?|reference|expected|expectations)[._ ]\s*(.+)")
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


class Question(NamedTuple):
    """The members of an input that stays an object."""

    text: Column
    context: Column | None
    others: list[str]


def _named(columns: Iterable[Column], *fields: str) -> list[Column]:
    """The columns that have one of the names in those rows of `CASES`, likeliest first."""
    names = case_spellings(*fields)
    matches = [column for column in columns if spelling(column.name) in names]
    return sorted(matches, key=lambda column: names.index(spelling(column.name)))


def _is_usual(column: Column, role: str) -> bool:
    return column.parent is None and fold(column.name) in (role, *USUAL_HEADERS[role])


def _open(column: Column) -> list[Column]:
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
    """Finds each part. `parts` has the result, and `notes` the choices that the user should check."""

    def __init__(self, rows: list[Row], chosen: Mapping[str, str | None]) -> None:
        headers = dict.fromkeys(name for row in rows for name in row.cells)
        self.columns = [Column(name, name, [row.cells.get(name) for row in rows]) for name in headers]
        self.parts: dict[str, Column] = {}
        self.opened: list[Column] = []  # Columns whose members are columns too.
        self.taken: set[str] = set()  # The labels of all that plays a part.
        self.notes: list[str] = []
        self.guessed: dict[str, set[str]] = {}  # The folded names of each part that has no usual header.
        self.objects: dict[str, list[Any]] = {}  # For a part that was taken out of objects, each row's object.
        self.question: Question | None = None
        self._place = rows[0].place
        self._on_paths: list[Column] = []  # The columns that a path in `columns:` leads into.
        for role, path in chosen.items():
            if role not in (*USUAL_HEADERS, "rubric"):
                raise EvalkitError(f"columns: unknown key '{role}'. {suggest(role, [*USUAL_HEADERS, 'rubric'])}")
            if path is not None:
                self._assign(role, self._at_path(path))
        # The input may hold another part, as with `columns: {expected: input.label}`, and still be the input.
        spent = [column for column in self._on_paths if "input" in chosen or not _named([column], "input")]
        self._candidates = [column for column in (*self.columns, *self._wrapped_columns()) if column not in spent]
        self._input_members: list[Column] = []
        self._is_input_opened = False
        finders = {
            "input": self._find_input,
            "context": self._find_context,
            "expected": self._find_expected,
            "case_id": self._find_id,
        }
        for role, find in finders.items():
            if role not in chosen:
                find()
        self.opened = list(dict.fromkeys(self.opened + self._on_paths))

    def _assign(self, role: str, column: Column | None) -> None:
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
                    hint = suggest(path, [member.label for member in _open(parent)] or [parent.label])
                    raise EvalkitError(f"{self._place}: no case has anything at '{path}'. {hint}")
                self._on_paths.append(parent)
                self.taken |= {member.label for member in _open(parent) if fold(member.name) == fold(steps[size])}
                return Column(path, path, cells, parent)
        raise EvalkitError(f"{self._place}: no column '{path}'. {suggest(path, [c.name for c in self.columns])}")

    def _wrapped_columns(self) -> list[Column]:
        """The members of an object that holds the whole row."""
        wrappers = [] if _named(self.columns, "input") else _named(self.columns, "rows")
        if not wrappers or not _named(_open(wrappers[0]), "input", "input_members", "expected"):
            return []
        self.opened.append(wrappers[0])
        return wrappers[0].members

    def _gathered(self, *fields: str) -> Column | None:
        """The object that an export spread over columns such as `input_question` and `input_plan`."""
        groups: dict[str, dict[str, Column]] = {}
        for column in self.columns:
            match = _PREFIXED.fullmatch(column.name)
            if match and is_named(match[1], *fields) and not _named([column], "bookkeeping", "context"):
                groups.setdefault(match[1], {})[match[2]] = column
        if not groups:
            return None
        prefix, members = next(iter(groups.items()))
        rows = zip(*(column.cells for column in members.values()), strict=True)
        group = Column(prefix, f"{prefix}_*", [dict(zip(members, row, strict=True)) for row in rows])
        group.members = [replace(column, name=name, parent=group) for name, column in members.items()]
        return group

    def _is_free(self, column: Column) -> bool:
        return column.label not in self.taken

    def _choose(self, role: str, columns: list[Column], *fields: str) -> Column | None:
        """The column that plays the part: its own name first, then a usual header, then another tool's."""
        candidates = list(filter(self._is_free, _named(columns, role, *fields)))
        has_own_name = any(fold(column.name) == role for column in candidates)
        if role == "expected" and any(spelling(column.name) not in _VAGUE_EXPECTED for column in candidates):
            candidates = [column for column in candidates if spelling(column.name) != "answer"]
        candidates.sort(key=lambda column: not _is_usual(column, role))
        filled = [column for column in candidates if column.is_filled]
        if not filled:
            return None
        first, *rivals = filled
        if not has_own_name and rivals and _is_usual(rivals[0], role):
            raise EvalkitError(
                f"{self._place}: both '{first.label}' and '{rivals[0].label}' could be the {role}. "
                f"Choose with cases: {{path: ..., columns: {{{role}: {first.label}}}}}."
            )
        return self._settle(role, first, rivals)

    def _settle(self, role: str, first: Column, rivals: list[Column]) -> Column:
        """Merge two columns if each is empty wherever the other is filled. Two that differ get a note."""
        first = first.converted(nested.joined_facts) if _named([first], "facts") else first
        for rival in rivals:
            cells = map(nested.joined_facts, rival.cells) if _named([rival], "facts") else rival.cells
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

    def _take_member(self, role: str, container: Column, member: Column) -> None:
        """A row that lacks the member keeps what it has."""
        self.opened.append(container)
        cells = list(member.cells)
        for index, whole in enumerate(container.cells):
            row = nested.structured(whole)
            lacks_member = not isinstance(row, dict) or member.name not in row
            if cells[index] is None and lacks_member and nested.has_content(whole):
                cells[index] = whole
        self._assign(role, replace(member, cells=cells))

    def _find_input(self) -> None:
        column = self._choose("input", self._candidates)
        if column is None and self.opened:
            column = self._choose("input", self.opened[0].members, "input_members")
        has_usual_header = column is not None and _is_usual(column, "input")
        column = column or self._gathered("input")
        if column is None:
            return
        if has_usual_header:
            self.objects["input"] = column.cells
        arguments = column.converted(nested.call_arguments)
        column = arguments if arguments.cells != column.cells else column
        members = _open(column)
        question = self._choose("input", members, "input_members")
        if not has_usual_header:
            if column.members and not members:  # Objects with nothing in them.
                return
            question = question or (members[0] if len(members) == 1 else None)
        elif question and self._stays_whole(column, members, question):
            question = None
        if question is not None:
            self._take_member("input", column, question)
            self._input_members, self._is_input_opened = members, True
            return
        self._assign("input", column)
        if members:
            self.opened.append(column)

    def _stays_whole(self, column: Column, members: list[Column], question: Column) -> bool:
        """Whether an object under a usual header is meant as it is, because opening it would lose something."""
        has_reference = any(other.is_filled for other in _named(self._candidates, "expected"))
        would_leak = _named(members, "expected") and not has_reference
        if would_leak or any(map(messages_in, question.cells)):
            return False
        contexts = _named(members, "context")
        unplaced = [member.name for member in members if member not in (question, *contexts) and self._is_free(member)]
        if unplaced:
            self.question = Question(question, next(iter(contexts), None), unplaced)
            self.notes.append(
                f"Note: '{column.label}' stays a JSON object, because it also holds {some(unplaced)}. "
                f"To use only its text, write cases: {{path: ..., columns: {{input: {question.label}}}}}."
            )
        return bool(unplaced)

    def _find_context(self) -> None:
        column = self._choose("context", self._candidates) or self._choose("context", self._input_members)
        if column is None:
            return
        if not _is_usual(column, "context"):
            if column.parent is None:
                self.guessed["context"] = {fold(column.name)}
            column = column.converted(nested.passages_in)
        headers = {spelling(other.name) for other in self.columns}
        if headers >= {spelling("actual_output"), spelling("expected_output")}:  # DeepEval joins passages with bars.
            column = column.converted(nested.texts_in).converted(nested.split_at_bars)
        self._assign("context", column)

    def _find_expected(self) -> None:
        column, outputs = self._choose("expected", self._candidates, "facts"), None
        if column is not None:
            if column.label == "answer" and any(fold(other.name) == "contexts" for other in self.columns):
                self.notes.append(
                    "Note: 'answer' is used as the expected answer. If it is a model's reply, as in Ragas's files, "
                    "rename it."
                )
            if _is_usual(column, "expected") and not self._is_input_opened:
                self._assign("expected", column.converted(lone_reply_in))
            else:
                self._take_answer(column, is_wrapper=False)
        elif expectations := next(iter(_named(self.columns, "expectations")), self._gathered("expectations")):
            self._assign("expected", self._choose("expected", _open(expectations), "facts"))
            self.opened += [expectations] if "expected" in self.parts else []
        elif outputs := self._outputs():
            self._take_answer(outputs, is_wrapper=True)
        else:
            self._assign("expected", self._choose("expected", self._input_members))
        found = self.parts.get("expected")
        if found is not None and not (column and _is_usual(column, "expected")):
            names = [outputs.name, *(member.label for member in outputs.members)] if outputs else [found.name]
            self.guessed["expected"] = set(map(fold, [*names, found.label])) - {"expected"}

    def _outputs(self) -> Column | None:
        """Beside an input that is an object, an object of outputs is the reference. Plain text may be a model's."""
        holds_results = bool(_named(self.columns, "marks_results"))
        if any(_open(column) for column in _named(self.columns, "input")):
            objects = [column for column in _named(self.columns, "outputs") if _open(column) and self._is_free(column)]
            return None if holds_results or not objects or self._is_mlflows_answer(objects[0]) else objects[0]
        group = self._gathered("expected") or (None if holds_results else self._gathered("outputs"))
        is_export = group and self._gathered("input") and not _named(self.columns, "input")
        return group if group and is_export and all(map(self._is_free, group.members)) else None

    def _is_mlflows_answer(self, outputs: Column) -> bool:
        """MLflow's `outputs` hold the app's `response`. LangSmith's are the reference, and come with `metadata`."""
        if fold(outputs.name) != "outputs" or _named(self.columns, "marks_examples"):
            return False
        is_response = any(fold(member.name) == "response" for member in outputs.members)
        self.notes.append(
            "Note: 'outputs' is taken for a model's answers, as in MLflow. If it is the reference, "
            "write cases: {path: ..., columns: {expected: outputs.response}}."
            if is_response
            else "Note: 'outputs' is used as the expected answer, as in LangSmith. If it is a model's, "
            "write cases: {path: ..., columns: {expected: null}}."
        )
        return is_response

    def _take_answer(self, column: Column, is_wrapper: bool) -> None:
        """A wrapper is an object only because its tool requires one. Any other may be the answer as a whole."""
        members = _open(column.converted(reply_in))
        answer = next(iter(_named(members, "expected", "expected_members")), None)
        if len(members) == 1 and is_wrapper:
            answer = members[0]
        if answer is None or (len(members) > 1 and not is_wrapper):
            self._assign("expected", column.converted(reply_in))
            self.taken |= {member.label for member in column.members}
        else:
            self.objects["expected"] = list(map(reply_in, column.cells))
            self._take_member("expected", replace(column, members=members), answer.converted(reply_in))

    def _find_id(self) -> None:
        usual = [column for column in self.columns if _is_usual(column, "case_id")]
        # Ids that were left blank are refused later. Null ones are what a tool writes where there is no id.
        blank = next((column for column in usual if any(cell is not None for cell in column.cells)), None)
        self._assign("case_id", self._choose("case_id", usual) or blank)
        # A dataset with the usual headers keeps its hashed ids, which stored labels and runs refer to.
        if "case_id" not in self.parts and "input" in self.parts and not _is_usual(self.parts["input"], "input"):
            for column in _named(self._candidates, "case_id"):
                distinct = {cell.strip() for cell in column.cells if isinstance(cell, str) and cell.strip()}
                if len(distinct) == len(column.cells):
                    self._assign("case_id", column)
                    break
