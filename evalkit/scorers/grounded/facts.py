"""A source as a list of facts: its sentences, and the fields of any JSON or table in it, each cited by its path."""

import ast
import csv
import itertools
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from evalkit.scorers.grounded.sentences import sentences
from evalkit.scorers.grounded.values import spelled

State = Literal["yes", "no", "unknown"]
_STATES: dict[str, State] = {"true": "yes", "yes": "yes", "false": "no", "no": "no", "null": "unknown", "": "unknown"}
_LONGEST_FIELD = 100  # Characters. A longer value is prose, and is split into sentences.
_DEEPEST = 50  # What is nested deeper than this is read as text.
_JSON_START = re.compile(r"""(?m)(?:^[ \t]*|(?<=: ))(?=\{\s*["']|\[\s*[{\["'])|(?<=[ >=(])(?=\[?\{["'])""")
# A column's name is short, and is neither a sentence nor a number, unless that is a year.
_COLUMN = r'"?(?:[^\W\d]|\d{4}\b|[#%$€£])[^\t;,\r\n"!?]{0,40}(?<!\.)"?'
# The column of a data frame's index has no name.
_HEADER = re.compile(rf"(?m)^[\t;,]?{_COLUMN}(?P<delimiter>[\t;,]){_COLUMN}(?:(?P=delimiter){_COLUMN})*[\t;,]?\r?\n")
_LINE = re.compile(r"(?m)^[^\S\n]*+\S.*\n?")  # One that is not blank.
PIPE_TABLE = re.compile(r"(?m)^(?=.*\|).*+\n(?=.*\|)[ \t|:]*-[-| \t:]*\r?(?:\n.*\|.*)+")
_LABEL = re.compile(r"(?m)^(.+): \Z")
_WORD_BREAK = re.compile(r"[_\s]+|(?<=[a-z]{2})(?=[A-Z])")


class Passage(NamedTuple):
    text: str
    source: str  # Where a reader finds it: "context", or a file and place.


class Fact(NamedTuple):
    """A sentence or a field. The fields of `{"parking": {"valetService": false}}` give the examples."""

    text: str  # What a model reads: "valet service: no."
    source: str  # "context.parking.valetService"
    value: str  # As written: "false", or the sentence.
    key: str = ""  # "valetService". A sentence has none.
    heading: str = ""  # What it is said of: "parking"
    name: str = ""  # "valet service"
    state: State | None = None  # Only a field that says yes or no, or is empty, has one.

    @property
    def quote(self) -> str:
        """What a person is shown."""
        return f"{self.key}: {self.value}" if self.key else self.value


def facts(passage: Passage, among_others: bool = False) -> Iterator[Fact]:
    """A record that stands among others is headed by its name or id, so that their fields are not mixed up."""
    structures = list(_structures(passage.text))
    position = 0
    for start, end, value in structures:
        # In `get_order: {...}`, the words before the colon say what the record is.
        label = _LABEL.search(passage.text, max(position, start - _LONGEST_FIELD), start)
        yield from _prose(passage.text[position : label.start() if label else start], passage.source)
        heading = _words(label[1]) if label else ""
        if isinstance(value, dict) and (among_others or len(structures) > 1):
            heading = f"{heading} {_title(value)}".strip()
        yield from _fields(value, passage.source, [heading], "")
        position = end
    yield from _prose(passage.text[position:], passage.source)


def fields_or_none(passage: Passage) -> list[Fact] | None:
    """The passage's facts, unless it is all prose."""
    return list(facts(passage)) if next(_structures(passage.text), None) else None


def _prose(text: str, source: str, heading: str = "") -> Iterator[Fact]:
    return (Fact(text[start:end], source, text[start:end], heading=heading) for start, end in sentences(text))


def _structures(text: str) -> Iterator[tuple[int, int, Any]]:
    """The start, end and value of each piece of JSON and each table, in order."""
    starts = [found for pattern in (_JSON_START, PIPE_TABLE, _HEADER) for found in pattern.finditer(text)]
    position = 0
    for found in sorted(starts, key=lambda found: found.start()):
        if found.start() >= position and (read := _read(found, text)):
            value, position = read
            yield found.start(), position, value


def _read(found: re.Match[str], text: str) -> tuple[Any, int] | None:
    """The value and where it ends, or None for what only looks like JSON or a table."""
    if found.re is _HEADER:
        return _delimited(found, text)
    if found.re is PIPE_TABLE:
        header, _, *rows = (line.strip().strip("|").split("|") for line in found[0].split("\n"))
        return _records(header, rows), found.end()
    with suppress(ValueError, RecursionError):
        return json.JSONDecoder(strict=False, parse_float=str).raw_decode(text, found.end())
    return _python_record(text, found.end())


def _python_record(text: str, start: int) -> tuple[Any, int] | None:
    """A tool often returns `str(record)`. Only a line's first is tried, as each try reads the rest of the line."""
    if text.rfind("{", 0, start) > text.rfind("\n", 0, start):
        return None
    line = text[start:].partition("\n")[0]
    end = max(line.rfind("}"), line.rfind("]")) + 1
    try:
        return ast.literal_eval(line[:end]), start + end
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None


def _delimited(header: re.Match[str], text: str) -> tuple[list[dict[str, str]], int] | None:
    """The rows of CSV or TSV under a header, up to the first line that has another number of cells."""
    lines, same_lines = itertools.tee(_LINE.finditer(text, header.start()))
    reader = csv.reader((line[0] for line in lines), delimiter=header["delimiter"], skipinitialspace=True)
    names, rows, lines_read = next(reader), [], 1
    with suppress(csv.Error):
        for row in itertools.takewhile(lambda row: len(row) == len(names), reader):
            rows.append(row)
            lines_read = reader.line_num
    *_, last_line = itertools.islice(same_lines, lines_read)
    return (_records(names, rows), last_line.end()) if rows else None


def _records(header: list[str], rows: list[list[str]]) -> list[dict[str, str]]:
    names = [header[0].strip() or "row", *map(str.strip, header[1:])]
    filled = (list(map(str.strip, row)) for row in rows if "".join(row).strip())
    return [{name: cell for name, cell in zip(names, row, strict=False) if name or cell} for row in filled]


def _fields(value: Any, path: str, above: list[str], key: str, depth: int = 0) -> Iterator[Fact]:
    """The facts in the `value` of `key`. `above` names what holds it, from the outside in."""
    name = _words(key)
    if isinstance(value, dict) and value and depth < _DEEPEST:
        for inner_key, inner in value.items():
            yield from _fields(inner, f"{path}.{inner_key}", [*above, name], str(inner_key), depth + 1)
    elif isinstance(value, list) and value and depth < _DEEPEST:
        for index, item in enumerate(value):
            if isinstance(item, dict):
                title = f"{name} {_title(item) or index + 1}".strip()
                yield from _fields(item, f"{path}[{index}]", [*above, title], "", depth + 1)
            else:
                yield from _fields(item, f"{path}[{index}]", above, key, depth + 1)
    else:
        heading = ", ".join([part for part in above if part][-2:])
        written = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        if len(written) > _LONGEST_FIELD or not name:
            yield from _prose(written, path, heading or name)
        else:
            state = "no" if value in ([], {}) else _STATES.get(written.strip().lower())
            yield Fact(f"{name}: {state or spelled(written)}.", path, written, key, heading, name, state)


def _words(key: str) -> str:
    return " ".join(_WORD_BREAK.split(key)).strip().lower()


def _title(record: dict[Any, Any]) -> str:
    """What tells a row from the others: its name, or else its id, or else its first few words."""
    short = {
        str(key): str(value) for key, value in record.items() if type(value) in (str, int) and len(str(value)) < 60
    }
    named = [value for key, value in short.items() if key.lower().endswith(("name", "title"))]
    numbered = [value for key, value in short.items() if re.search(r"(?i:(?:\b|_)id)$|Id$", key)]
    worded = [value for value in short.values() if value[:1].isalpha()]
    return " ".join([*numbered[:1], *(named or worded)[:1]])
