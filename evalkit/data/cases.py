"""Rows become cases: usual headers are understood, and every case gets a stable id."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError
from evalkit.core.opened import opened
from evalkit.core.text import digest, fold, nfc, notify, to_text
from evalkit.data.attachments import names_media
from evalkit.data.exports import Export, broken_collections, without_archived, without_json_quotes
from evalkit.data.files import Row, Source, read_rows
from evalkit.data.files.cells import cell as as_cell
from evalkit.data.headers import CASES, USUAL_HEADERS, names_in
from evalkit.data.messages import messages_in, odd_conversations
from evalkit.data.nested import structured, texts_in
from evalkit.data.roles import Column, Roles

KNOWN_HEADERS = {*names_in(CASES, "input", "context", "expected"), "case_id", "id"}


class Dataset(NamedTuple):
    """The cases, and how they were read."""

    cases: list[Case]
    parts: dict[str, str]  # The column or path that plays each part.
    others: dict[str, set[str]]  # Each further column that has content, with the folded names that would use it.
    notes: list[str]
    guessed: dict[str, set[str]]  # The folded names of each part that was found under another tool's header.

    def describe_parts(self) -> str:
        return ", ".join(
            role if fold(label) == role else f"{role} from '{label}'" for role, label in self.parts.items()
        )


def read_cases(source: Source, columns: Mapping[str, str | None] | None = None) -> list[Case]:
    """Every case has case_id, input, context, expected (None where absent) and all the user's columns."""
    return read_dataset(source, columns).cases


def read_dataset(source: Source, columns: Mapping[str, str | None] | None = None) -> Dataset:
    """`columns` gives the header or path of a part, or None for a part that no column plays."""
    columns = columns or {}
    chosen_headers = {name for path in columns.values() if path for name in (path, path.split(".")[0])}
    rows = without_json_quotes(read_rows(source, KNOWN_HEADERS | chosen_headers))
    if "case_id" not in columns:  # A stored run names it, and keeps all its cases.
        rows = without_archived(rows)
    roles = Roles(rows, columns)
    export = Export(roles, columns)
    if "case_id" not in columns:
        roles.find_id(export.candidates)
    cases = _cases(rows, roles)
    if "case_id" in roles.parts:
        _check_ids(cases)
    else:
        _hash_ids(cases)
    others = export.add_members(cases)
    export.remember_objects(cases)
    for warning in odd_conversations(cases):
        notify(warning)
    parts = {role: roles.parts[role].label for role in (*USUAL_HEADERS, "rubric") if role in roles.parts}
    return Dataset(cases, parts, others, [*roles.notes, *broken_collections(rows, roles)], export.guessed)


def read_stored_cases(table: Source) -> list[Case]:
    """The cases of a stored run, whose parts were settled when it was made."""
    cases = read_cases(table, {role: role for role in USUAL_HEADERS})
    for case in cases:  # An object that was opened is stored too, under its own header.
        for whole in [cell for cell in map(structured, case.values()) if isinstance(cell, dict)]:
            for role in ("input", "expected"):
                if case[role] in map(as_cell, whole.values()):
                    case[role] = opened(case[role], whole)
    return cases


def _cases(rows: list[Row], roles: Roles) -> list[Case]:
    table: dict[str, Column | None] = dict.fromkeys(USUAL_HEADERS) | roles.parts
    for column in roles.columns:
        name = fold(column.name)
        part = roles.parts.get(name)
        if part is None and name not in USUAL_HEADERS:
            table[column.name] = column
        elif part is None and not column.is_filled:
            table[name] = column
        elif column.is_filled and (part is None or part.label != column.label):
            table[f"{column.name}_"] = column  # It has a standard name, but was passed over for another.
    cases = []
    for index, row in enumerate(rows):
        case = Case({name: None if column is None else column.cells[index] for name, column in table.items()})
        case["context"] = [] if case["context"] == "[]" else texts_in(case["context"])
        case["expected"] = texts_in(case["expected"])
        case["input"] = messages_in(case["input"]) or case["input"]
        case.place = row.place
        cases.append(case)
    return cases


def _check_ids(cases: list[Case]) -> None:
    first: dict[str, Case] = {}
    for case in cases:
        case["case_id"] = name = nfc(to_text(case["case_id"] or "")).strip()
        if not name:
            raise EvalkitError(f"{case.place}: the id is empty. Fill it in, or remove the id column.")
        if first.setdefault(name, case) is not case:
            raise EvalkitError(f"{case.place}: the id '{name}' is already used at {first[name].place}.")


def _hash_ids(cases: list[Case]) -> None:
    seen: Counter[str] = Counter()
    for case in cases:
        if case["input"]:
            files = [_portable(case["files"])] if names_media(case.get("files")) else []
            name = digest([_portable(case["input"]), _portable(case["context"]) or None, *files])[:10]
        else:
            name = digest({fold(name): _portable(value) for name, value in case.items() if value})[:10]
        seen[name] += 1
        case["case_id"] = name if seen[name] == 1 else f"{name}-{seen[name]}"


def _portable(cell: Any) -> Any:
    """The cell without the differences in line ends, spaces and Unicode form that another system may bring."""
    if isinstance(cell, list):
        return [_portable(item) for item in cell]
    return nfc(cell).replace("\r\n", "\n").replace("\r", "\n").strip() if isinstance(cell, str) else cell


def as_record(case: Case) -> dict[str, str | None]:
    """The case as a row of cases.parquet: text, with lists and objects as JSON."""
    return {name: None if value is None else str(to_text(value)) for name, value in case.items()}


def from_record(cell: Any) -> str | list[str] | None:
    """A stored context or `expected`: text, or the list that was stored as JSON."""
    if not isinstance(cell, str):
        return None
    value: str | list[str] = [] if cell == "[]" else texts_in(cell)
    return value
