"""The records of a log, one at a time. JSON Lines and CSV are streamed, so they can be of any length."""

import gzip
import io
import json
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from pydantic_core import from_json

from evalkit.core.errors import EvalkitError
from evalkit.core.literals import parse_collection
from evalkit.core.text import clean
from evalkit.data.files import read_rows
from evalkit.data.files.delimited import find_layout, split_lines
from evalkit.data.files.documents import MAX_BYTES, json_values
from evalkit.data.files.grid import is_total, is_units
from evalkit.data.files.tables import table_text
from evalkit.workflows.collect.exchanges import KNOWN_COLUMNS

_READ_WHOLE = (".xlsx", ".xlsm", ".xls", ".parquet", ".yaml", ".yml")
_SMALL_FILE = 20_000_000  # A table up to this size may be in any encoding that a dataset may be in.
_LONGEST_TOTAL = len("grand totals: ")  # Looking closely at every row would be slow.
_TOP = 1_000_000  # Characters that tell a file's form.
_OTLP = ("resourceSpans", "scopeSpans", "resource_spans", "scope_spans")
_ENVELOPES = ("observations", "traces", "data", "logs", "results", "items", "rows", "runs", "spans", *_OTLP)


class Unusable(NamedTuple):
    """Stands for a line that gives no request."""

    cause: str


NumberedRecords = Iterator[tuple[int, Any]]


def sources(logs: Any) -> list[tuple[str, NumberedRecords]]:
    """Each log with the words for a place in it, such as "calls.jsonl, line"."""
    if isinstance(logs, str | os.PathLike):
        logs = [logs]
    if hasattr(logs, "iloc"):
        return [("row", _rows(logs) if hasattr(logs, "columns") else enumerate(logs, 1))]
    if not isinstance(logs, Iterable) or isinstance(logs, Mapping | bytes):
        raise EvalkitError(f"logs are paths, a DataFrame or a list of records, not {type(logs).__name__}.")
    if isinstance(logs, list | tuple) and logs and all(isinstance(log, str | os.PathLike) for log in logs):
        return [(f"{path}, {'row' if _is_read_whole(path) else 'line'}", _file(path)) for path in map(Path, logs)]
    return [("record", enumerate(logs, 1))]


def _is_read_whole(path: Path) -> bool:
    return path.name.lower().partition("#")[0].endswith(_READ_WHOLE)


def _rows(table: Any) -> NumberedRecords:
    return enumerate((row.cells for row in read_rows(table, KNOWN_COLUMNS)), 1)


def _file(path: Path) -> NumberedRecords:
    if _is_read_whole(path):
        yield from _rows(path)
        return
    try:
        with _open(path) as stream:
            top = stream.read(_TOP)
        is_json = top.lstrip()[:1] in ("{", "[") or {".json", ".jsonl", ".ndjson"} & set(map(str.lower, path.suffixes))
        yield from _json_records(path, top) if is_json else _delimited_records(path)
    except (OSError, EOFError, zlib.error) as error:
        raise EvalkitError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def _is_zipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _open(path: Path, newline: str | None = None) -> TextIO:
    """A byte that does not decode spoils only its own line."""
    opener: Any = gzip.open if _is_zipped(path) else open
    with opener(path, "rb") as start:
        encoding = json.detect_encoding(start.read(4))
    stream: TextIO = opener(path, "rt", encoding=encoding, errors="surrogateescape", newline=newline)
    return stream


def _json_records(path: Path, top: str) -> NumberedRecords:
    first_line = top.lstrip().partition("\n")[0].rstrip()
    if first_line.startswith("```") or first_line.endswith(("[", "{", ",")):  # One value takes several lines.
        with _open(path) as stream:
            text = stream.read(MAX_BYTES) if _is_zipped(path) else table_text(path)
        for number, document in json_values(text, str(path)):
            yield from ((number, record) for record in _unwrapped(document))
        return
    with _open(path) as stream:
        for number, line in enumerate(stream, 1):
            try:
                record = from_json(line, cache_strings="keys")  # Twice as quick as json.loads, and stricter.
            except (ValueError, TypeError):
                if line.isspace():
                    continue
                record = _parse_leniently(line)
            if type(record) is dict and record.keys().isdisjoint(_ENVELOPES):
                yield number, record
            else:
                yield from ((number, inner) for inner in _unwrapped(record))


def _parse_leniently(line: str) -> Any:
    if clean(line) != line:
        return Unusable("is not UTF-8")
    record = parse_collection(line.strip("\ufeff\xa0 \t\n").removesuffix(","))
    return Unusable("is not valid JSON") if record is None else record


def _unwrapped(value: Any) -> list[Any]:
    """The records in a list or in an API's page, such as {"data": [...]}. A list of messages is one record."""
    if isinstance(value, dict) and KNOWN_COLUMNS.isdisjoint(value):
        for key in _ENVELOPES:
            if isinstance(value.get(key), list):
                if _is_conversation(value[key]):
                    return [value[key]]
                return [record for inner in value[key] for record in _unwrapped(inner)]
    return value if isinstance(value, list) and not _is_conversation(value) else [value]


def _is_conversation(items: list[Any]) -> bool:
    return bool(items) and isinstance(items[0], dict) and not items[0].keys().isdisjoint(("role", "from"))


def _delimited_records(path: Path) -> NumberedRecords:
    is_small = not _is_zipped(path) and path.stat().st_size <= _SMALL_FILE
    with io.StringIO(table_text(path), newline="") if is_small else _open(path, newline="") as stream:
        top = stream.readlines(_TOP)
        layout = find_layout(clean("".join(top)), str(path).removesuffix(".gz"), KNOWN_COLUMNS)
        if layout is None:
            return
        header_line, header = layout.header
        header = [name.strip() for name in header]
        width = max(position for position, name in enumerate(header, 1) if name)
        for line, fields in split_lines(chain(top, stream), str(path), layout.separator, layout.spaced):
            if line <= header_line or not any(map(str.strip, fields)) or fields == layout.header[1]:
                continue
            if len(fields) < width or any(fields[width:]):
                yield line, Unusable("has more or fewer cells than the header")
            elif clean(text := "".join(fields)) != text:
                yield line, Unusable("is not UTF-8")
            elif line == header_line + 1 and is_units(fields):
                yield line, Unusable("looks like a row of units")
            elif len(fields[0]) < _LONGEST_TOTAL and is_total(fields):
                yield line, Unusable("is a row of totals")
            else:
                yield line, dict(zip(header, fields, strict=False))
