"""Finds the table in a sheet or a delimited file: below titles, beside empty columns and above totals."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from evalkit.core.errors import EvalkitError
from evalkit.core.text import fold, notify, plural, shorten
from evalkit.data.headers import spelling

MAX_COLUMNS = 2_000
MAX_CELLS = 50_000_000
TOP = 30  # The header is among this many rows.
_TOTAL = re.compile(r"(?i)((grand |sub)?totals?|sum|summe|gesamt|average|avg|mean):?")
_RULE = re.compile(r" *(:?-{3,}:? *)?")
_UNIT = re.compile(
    r"(?i)[-–%$€£]?|[(\[][\w%$€£°/ –-]{1,15}[)\]]|m?s|secs?|min|h|k?g|[kcm]?m|usd|eur|pts|points|tokens|[01][-–]\d+"
    r"|text|string|number"
)
_FIGURE = re.compile(r"[-+$€£%.,\d\s]*")

Cells = dict[str, Any]  # By column: text, None where there is no value, or the lists and objects that JSON gave.
Line = tuple[int, list[str]]  # The number of a line or row, and its fields.


class Row(NamedTuple):
    place: str
    cells: Cells


def filled(lines: Iterable[Line]) -> Iterator[Line]:
    return (line for line in lines if any(map(str.strip, line[1])))


def known_in(fields: Sequence[str], known: Collection[str]) -> set[str]:
    return {spelling(field) for field in fields if len(field) < 100}.intersection(map(spelling, known))


def find_header(top: Sequence[Line], known: Collection[str]) -> int:
    """Which of a table's first filled rows names the columns. A title has fewer cells, or no known name."""
    sizes = [sum(1 for field in fields if field.strip()) for _, fields in top]
    if sizes[0] == len(top[0][1]) - 1 > 1 and not top[0][1][0]:  # pandas gives its index no name.
        sizes[0] += 1
    # A header is a row that is wider than all the rows above it.
    candidates = [index for index, size in enumerate(sizes) if size > max(sizes[:index], default=0)]
    if not any(known_in(top[index][1], known) for index in candidates):
        candidates += [index for index in range(min(len(top), 4)) if len(known_in(top[index][1], known)) > 1][:1]
    if max(sizes) == 1:
        # A title and a single column are told apart by the empty row or the comment sign between them.
        candidates += [
            index for index in range(1, min(len(top), 3)) if _is_title(top[index - 1], top[index], strictly=True)
        ]
    names = {index: known_in(top[index][1], known) for index in sorted(candidates)}
    if best := max(names.values(), key=len):
        return max(index for index in names if names[index] == best)  # If the header spans two rows, take the lower.
    index = 0
    while index < len(top) - 2 and (top[index][1][0].startswith("# ") or sizes[index] == 1 < max(sizes[index:])):
        if not _is_title(top[index], top[index + 1]):
            break
        index += 1
    return index


def _is_title(line: Line, following: Line, strictly: bool = False) -> bool:
    number, fields = line
    if following[0] > number + 1 or fields[0].startswith("#"):
        return True
    return not strictly and (len(fields) > 1 or " " in fields[0].strip())


def check_names(names: Sequence[str], place: str) -> None:
    if len(names) > MAX_COLUMNS:
        raise EvalkitError(f"{place}: {len(names):,} columns, and the limit is {MAX_COLUMNS:,}.")
    seen = set()
    for name in names:
        if "\x00" in name:
            raise EvalkitError(f"{place}: the header is not text. Save the file as UTF-8, or give it its right ending.")
        if fold(name) in seen:
            raise EvalkitError(f"{place}: two columns are named '{shorten(name, 60)}'. Rename or remove one.")
        seen.add(fold(name))


def is_units(fields: Sequence[str]) -> bool:
    return len(fields) > 1 and all(_UNIT.fullmatch(field.strip()) for field in fields)


def is_total(fields: Sequence[str]) -> bool:
    """Whether the row is a word such as Total and then figures. A word and one figure alone may be a case."""
    label, *rest = [field.strip() for field in fields if field.strip()]
    gaps = len(fields) - len(rest) - 1
    return bool(_TOTAL.fullmatch(label) and all(map(_FIGURE.fullmatch, rest)) and rest and len(rest) + gaps > 1)


def grid_rows(lines: Iterable[Line], name: str, unit: str, known: Collection[str]) -> list[Row]:
    """`unit` is "line" where a stray separator can shift the cells, and "row" in a workbook, where it cannot."""
    rest = filled(lines)
    top = list(islice(rest, TOP))
    if not top:
        return []
    header_index = find_header(top, known)
    number, header = top[header_index][0], [field.strip() for field in top[header_index][1]]
    check_names([field for field in header if field], f"{name}, {unit} {number}")
    if header_index and not known_in(header, known):
        notify(f"Note: {name}: {unit} {number} is read as the header, and what is above it as a title.")
    body = list(chain(top[header_index + 1 :], rest))
    if body and all(map(_RULE.fullmatch, body[0][1])):
        raise EvalkitError(f"{name}, {unit} {body[0][0]} is the rule of a Markdown table. Save the table as CSV.")
    _check_widths(body, header, name)
    columns = {}
    for column, title in enumerate(header):
        if not title and (used := _first_filled_line(body, column)):
            if unit == "line" and column:  # The first is the index that pandas writes.
                raise EvalkitError(f"{name}, line {used}: column {column + 1} has a value but no name in the header.")
            title = f"column_{column + 1}"
        if title:
            columns[column] = title
    check_names(list(columns.values()), f"{name}, {unit} {number}")
    rows = [
        Row(f"{name}, {unit} {line}", {title: row[column] for column, title in columns.items()}) for line, row in body
    ]
    if len(columns) > 1:
        for row in rows:
            if all(title == cell.strip() for title, cell in row.cells.items()):
                raise EvalkitError(f"{row.place} repeats the header. Remove it.")
    if len(rows) > 1 and is_units(list(rows[0].cells.values())):
        notify(f"Warning: {rows[0].place} looks like a row of units, and is read as data. If it is one, remove it.")
    if len(rows) > 1 and is_total(list(rows[-1].cells.values())):
        notify(f"Note: {rows.pop().place} is a row of totals, and is left out.")
    return rows


def _first_filled_line(body: Sequence[Line], column: int) -> int | None:
    return next((line for line, fields in body if column < len(fields) and fields[column].strip()), None)


def _check_widths(body: Sequence[Line], header: list[str], name: str) -> None:
    """Separators at the end of a line are harmless only if the header alone has them, or every row."""
    named = max(position for position, title in enumerate(header, 1) if title)
    same_width = len({len(fields) for _, fields in body}) == 1
    for line, fields in body:
        size = len(fields)
        if not (named <= size <= len(header) or (same_width and size > named and not "".join(fields[named:]).strip())):
            cure = "Put quotes around a cell that holds the separator." if size > named else "Add the empty cells."
            raise EvalkitError(f"{name}, line {line}: {plural(size, 'field')}, header has {named}. {cure}")
