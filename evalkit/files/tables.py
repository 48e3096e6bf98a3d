"""A table from a file, a DataFrame or a list of dicts, as rows that know where they came from."""

import csv
import io
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from evalkit.errors import EvalkitError
from evalkit.files.documents import read_text
from evalkit.text import clean, to_json

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | Sequence[Mapping[str, Any]]"


class Row(NamedTuple):
    """`cells` hold text, None where there is no value, or the lists and objects that JSON gave."""

    place: str
    cells: dict[str, Any]


def read_rows(source: Source) -> list[Row]:
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        reader = _READERS.get(path.suffix.lower())
        if reader is None:
            raise EvalkitError(f"{path}: cannot read this kind of file. Use one of {', '.join(_READERS)}.")
        name, rows = str(path), list(reader(path))
    else:
        records = source if isinstance(source, Sequence) else _records(source)
        name, rows = "the table", [_row(f"row {at}", record) for at, record in enumerate(records, 1)]
    if not rows:
        raise EvalkitError(f"{name} has no rows.")
    return rows


def _records(frame: "pd.DataFrame") -> list[Any]:
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def _row(place: str, record: Any) -> Row:
    if not isinstance(record, Mapping):
        raise EvalkitError(f"{place}: expected an object with named fields, found {type(record).__name__}.")
    return Row(place, {clean(str(name)): _cell(value) for name, value in record.items()})


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return clean(value)
    if value is None or (isinstance(value, float) and value != value):
        return None
    plain = json.loads(to_json(value))
    return plain if isinstance(plain, str | list | dict) else to_json(plain)


def _csv(path: Path) -> Iterator[Row]:
    csv.field_size_limit(2**30)
    reader = csv.reader(io.StringIO(read_text(path), newline=""))
    header = next(reader, [])
    line = reader.line_num + 1
    for fields in reader:
        place, line = f"{path}, line {line}", reader.line_num + 1
        if not any(fields):
            continue
        if len(fields) != len(header):
            raise EvalkitError(f"{place}: {len(fields)} fields, header has {len(header)}.")
        yield Row(place, dict(zip(header, fields, strict=True)))


def _json_lines(path: Path) -> Iterator[Row]:
    # Not splitlines(), which also cuts at U+2028 inside a string.
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            try:
                yield _row(f"{path}, line {number}", json.loads(line))
            except json.JSONDecodeError as error:
                raise EvalkitError(f"{path}, line {number}: not valid JSON ({error.msg}).") from None


def _parquet(path: Path) -> Iterator[Row]:
    import pyarrow.parquet as pq

    try:
        records = pq.read_table(path).to_pylist()
    except (OSError, ValueError) as error:
        raise EvalkitError(f"cannot read {path}: {error}") from None
    return (_row(f"{path}, row {at}", record) for at, record in enumerate(records, 1))


_READERS = {".csv": _csv, ".jsonl": _json_lines, ".parquet": _parquet}
