"""Other tools' exports, which keep a case's parts inside objects. A plain column passes through as it is."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from evalkit.core.case import Case
from evalkit.core.opened import opened
from evalkit.core.text import fold, notify, plural, some
from evalkit.data.files import Row
from evalkit.data.files.cells import cell as as_cell
from evalkit.data.headers import OWN_COLUMNS, USUAL_HEADERS, is_named, ranked_headers, spelling
from evalkit.data.messages import lone_reply_in, messages_in, reply_in
from evalkit.data.nested import (
    call_arguments,
    has_content,
    is_broken_collection,
    passages_in,
    split_at_bars,
    structured,
    texts_in,
)
from evalkit.data.roles import Column, Roles, is_usual, members_of, named

_PREFIXED = re.compile(r"(?i)(inputs?|outputs?|reference|expected|expectations)[._ ]\s*(.+)")


def without_json_quotes(rows: list[Row]) -> list[Row]:
    """Some of Langfuse's CSV exports write every cell as JSON, which puts quotes around each text and each id."""
    if not all(str(row.cells.get("id")).startswith('"') for row in rows):
        return rows
    try:
        return [Row(row.place, {name: as_cell(json.loads(text)) for name, text in row.cells.items()}) for row in rows]
    except (ValueError, TypeError, RecursionError):
        return rows


def without_archived(rows: list[Row]) -> list[Row]:
    """Langfuse exports the items that their owner has retired too."""
    if not ranked_headers(["dataset_name", "source_trace_id"], rows[0].cells):
        return rows
    active = [row for row in rows if row.cells.get("status") != "ARCHIVED"] or rows
    if len(active) < len(rows):
        notify(f"Note: left out for being archived: {plural(len(rows) - len(active), 'case')}.")
    return active


def broken_collections(rows: list[Row], roles: Roles) -> Iterator[str]:
    """A warning for each column that has a list or an object that cannot be read."""
    for column in roles.columns:
        if broken := [row for row, cell in zip(rows, column.cells, strict=True) if is_broken_collection(cell)]:
            yield (
                f"Warning: {broken[0].place}: '{column.label}' begins like a list or an object, but is not read as one "
                f"({plural(len(broken), 'such case')}). Look for curly quotes, a missing comma or a missing end."
            )


class Question(NamedTuple):
    """The members of an input that stays an object."""

    text: Column
    context: Column | None
    others: list[str]


class Export:
    """Gives `roles` the parts that `columns:` has not `chosen`, and opens the objects that hold them."""

    def __init__(self, roles: Roles, chosen: Collection[str]) -> None:
        self.guessed: dict[str, set[str]] = {}  # The folded names of each part that has no usual header.
        self._roles = roles
        self._columns = roles.columns
        self._opened: list[Column] = []  # Columns whose members are columns too.
        self._objects: dict[str, list[Any]] = {}  # For a part that was taken out of objects, each row's object.
        self._question: Question | None = None
        self._input_members: list[Column] = []
        # The input may hold another part, as with `columns: {expected: input.label}`, and still be the input.
        spent = [column for column in roles.on_paths if "input" in chosen or not named([column], "input")]
        self.candidates = [column for column in (*roles.columns, *self._wrapped_columns()) if column not in spent]
        finders = {"input": self._find_input, "context": self._find_context, "expected": self._find_expected}
        for role, find in finders.items():
            if role not in chosen:
                find()
        self._opened = list(dict.fromkeys(self._opened + roles.on_paths))

    def _wrapped_columns(self) -> list[Column]:
        """The members of an object that holds the whole row."""
        wrappers = [] if named(self._columns, "input") else named(self._columns, "rows")
        if not wrappers or not named(members_of(wrappers[0]), "input", "input_members", "expected"):
            return []
        self._opened.append(wrappers[0])
        return wrappers[0].members

    def _gathered(self, *fields: str) -> Column | None:
        """The object that an export spread over columns such as `input_question` and `input_plan`."""
        groups: dict[str, dict[str, Column]] = {}
        for column in self._columns:
            match = _PREFIXED.fullmatch(column.name)
            if match and is_named(match[1], *fields) and not named([column], "bookkeeping", "context"):
                groups.setdefault(match[1], {})[match[2]] = column
        if not groups:
            return None
        prefix, members = next(iter(groups.items()))
        rows = zip(*(column.cells for column in members.values()), strict=True)
        group = Column(prefix, f"{prefix}_*", [dict(zip(members, row, strict=True)) for row in rows])
        group.members = [replace(column, name=name, parent=group) for name, column in members.items()]
        return group

    def _take_member(self, role: str, container: Column, member: Column) -> None:
        """A row that lacks the member keeps what it has."""
        self._opened.append(container)
        cells = list(member.cells)
        for index, whole in enumerate(container.cells):
            row = structured(whole)
            lacks_member = not isinstance(row, dict) or member.name not in row
            if cells[index] is None and lacks_member and has_content(whole):
                cells[index] = whole
        self._roles.assign(role, replace(member, cells=cells))

    def _find_input(self) -> None:
        column = self._roles.choose("input", self.candidates)
        if column is None and self._opened:
            column = self._roles.choose("input", self._opened[0].members, "input_members")
        has_usual_header = column is not None and is_usual(column, "input")
        column = column or self._gathered("input")
        if column is None:
            return
        if has_usual_header:
            self._objects["input"] = column.cells
        arguments = column.converted(call_arguments)
        column = arguments if arguments.cells != column.cells else column
        members = members_of(column)
        question = self._roles.choose("input", members, "input_members")
        if not has_usual_header:
            if column.members and not members:  # Objects with nothing in them.
                return
            question = question or (members[0] if len(members) == 1 else None)
        elif question and self._stays_whole(column, members, question):
            question = None
        if question is not None:
            self._take_member("input", column, question)
            self._input_members = members
            return
        self._roles.assign("input", column)
        if members:
            self._opened.append(column)

    def _stays_whole(self, column: Column, members: list[Column], question: Column) -> bool:
        """Whether an object under a usual header is meant as it is, because opening it would lose something."""
        has_reference = any(other.is_filled for other in named(self.candidates, "expected"))
        would_leak = named(members, "expected") and not has_reference
        if would_leak or any(map(messages_in, question.cells)):
            return False
        contexts = named(members, "context")
        others = [member for member in members if member not in (question, *contexts)]
        unplaced = [member.name for member in others if self._roles.is_free(member)]
        if unplaced:
            self._question = Question(question, next(iter(contexts), None), unplaced)
            self._roles.notes.append(
                f"Note: '{column.label}' stays a JSON object, because it also holds {some(unplaced)}. "
                f"To use only its text, write cases: {{path: ..., columns: {{input: {question.label}}}}}."
            )
        return bool(unplaced)

    def _find_context(self) -> None:
        column = self._roles.choose("context", self.candidates) or self._roles.choose("context", self._input_members)
        if column is None:
            return
        if not is_usual(column, "context"):
            if column.parent is None:
                self.guessed["context"] = {fold(column.name)}
            column = column.converted(passages_in)
        headers = {spelling(other.name) for other in self._columns}
        if headers >= {spelling("actual_output"), spelling("expected_output")}:  # DeepEval joins passages with bars.
            column = column.converted(texts_in).converted(split_at_bars)
        self._roles.assign("context", column)

    def _find_expected(self) -> None:
        column, outputs = self._roles.choose("expected", self.candidates, "facts"), None
        if column is not None:
            if column.label == "answer" and any(fold(other.name) == "contexts" for other in self._columns):
                self._roles.notes.append(
                    "Note: 'answer' is used as the expected answer. If it is a model's reply, as in Ragas's files, "
                    "rename it."
                )
            if is_usual(column, "expected") and not self._input_members:
                self._roles.assign("expected", column.converted(lone_reply_in))
            else:
                self._take_answer(column, is_wrapper=False)
        elif expectations := next(iter(named(self._columns, "expectations")), self._gathered("expectations")):
            self._roles.assign("expected", self._roles.choose("expected", members_of(expectations), "facts"))
            self._opened += [expectations] if "expected" in self._roles.parts else []
        elif outputs := self._outputs():
            self._take_answer(outputs, is_wrapper=True)
        else:
            self._roles.assign("expected", self._roles.choose("expected", self._input_members))
        found = self._roles.parts.get("expected")
        if found is not None and not (column and is_usual(column, "expected")):
            names = [outputs.name, *(member.label for member in outputs.members)] if outputs else [found.name]
            self.guessed["expected"] = set(map(fold, [*names, found.label])) - {"expected"}

    def _outputs(self) -> Column | None:
        """Beside an input that is an object, an object of outputs is the reference. Plain text may be a model's."""
        holds_results = bool(named(self._columns, "marks_results"))
        if any(members_of(column) for column in named(self._columns, "input")):
            free = filter(self._roles.is_free, named(self._columns, "outputs"))
            objects = [column for column in free if members_of(column)]
            return None if holds_results or not objects or self._is_mlflows_answer(objects[0]) else objects[0]
        group = self._gathered("expected") or (None if holds_results else self._gathered("outputs"))
        is_export = group and self._gathered("input") and not named(self._columns, "input")
        return group if group and is_export and all(map(self._roles.is_free, group.members)) else None

    def _is_mlflows_answer(self, outputs: Column) -> bool:
        """MLflow's `outputs` hold the app's `response`. LangSmith's are the reference, and come with `metadata`."""
        if fold(outputs.name) != "outputs" or named(self._columns, "marks_examples"):
            return False
        is_response = any(fold(member.name) == "response" for member in outputs.members)
        self._roles.notes.append(
            "Note: 'outputs' is taken for a model's answers, as in MLflow. If it is the reference, "
            "write cases: {path: ..., columns: {expected: outputs.response}}."
            if is_response
            else "Note: 'outputs' is used as the expected answer, as in LangSmith. If it is a model's, "
            "write cases: {path: ..., columns: {expected: null}}."
        )
        return is_response

    def _take_answer(self, column: Column, is_wrapper: bool) -> None:
        """A wrapper is an object only because its tool requires one. Any other may be the answer as a whole."""
        members = members_of(column.converted(reply_in))
        answer = next(iter(named(members, "expected", "expected_members")), None)
        if len(members) == 1 and is_wrapper:
            answer = members[0]
        if answer is None or (len(members) > 1 and not is_wrapper):
            self._roles.assign("expected", column.converted(reply_in))
            self._roles.taken |= {member.label for member in column.members}
        else:
            self._objects["expected"] = list(map(reply_in, column.cells))
            self._take_member("expected", replace(column, members=members), answer.converted(reply_in))

    def add_members(self, cases: list[Case]) -> dict[str, set[str]]:
        """Let templates use the members of opened objects by name. Returns all that has content and plays no part."""
        accounted_for = self._roles.taken | {column.label for column in self._opened}
        others = {}
        for column in self._columns:
            if column.is_filled and column.label not in accounted_for:
                name = fold(column.name)
                others[column.label] = {f"{name}_" if name in USUAL_HEADERS else name}
        names = set(map(fold, cases[0]))
        for container in self._opened:
            is_sent_whole = container.label in self._roles.taken
            for member in container.members:
                name = fold(member.name)
                is_only_data = is_sent_whole and name in (*OWN_COLUMNS, "rubric", "goal")
                if is_sent_whole:
                    others.pop(member.label, None)
                elif member.is_filled and member.label not in self._roles.taken:
                    others[member.label] = {fold(container.name), fold(member.label)} | ({name} - names)
                if name not in names and not is_only_data:
                    names.add(name)
                    for case, cell in zip(cases, member.cells, strict=True):
                        case[member.name] = cell
        return others

    def remember_objects(self, cases: list[Case]) -> None:
        """Keep both readings of an object: as a whole, and as the question or answer in it."""
        for role, cells in self._objects.items():
            for case, whole in zip(cases, map(structured, cells), strict=True):
                if structured(case[role]) != whole:
                    case[role] = opened(case[role], whole)
        if question := self._question:
            others = frozenset(map(fold, question.others))
            for index, case in enumerate(cases):
                parts = {"input": opened(question.text.cells[index], structured(case["input"])) or case["input"]}
                if question.context and "context" not in self._roles.parts:
                    parts["context"] = texts_in(passages_in(question.context.cells[index]))
                case.other_members, case.question_alone = others, parts
