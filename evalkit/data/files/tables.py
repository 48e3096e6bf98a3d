"""A table from a file, a DataFrame or a list of dicts, as rows that know where they came from."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from evalkit.core.errors import EvalkitError
from evalkit.core.text import fold, notify, shorten, to_text
from evalkit.data.files.cells import cell, cell_text
from evalkit.data.files.delimited import delimited_rows
from evalkit.data.files.documents import MAX_BYTES, check_file, json_values, parse_yaml, read_text
from evalkit.data.files.grid import MAX_CELLS, MAX_COLUMNS, Row, check_names
from evalkit.data.files.workbook import workbook_rows

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | Sequence[Mapping[str, Any]]"

DELIMITED = (".csv", ".tsv", ".tab", ".txt")
_JSON_LINES = (".jsonl", ".ndjson")
_DOCUMENTS = (".json", ".yaml", ".yml")
_SHEET = re.compile(r"(?is)(.*\.xls[xm])(?:#(.+))?")
_FENCED = re.compile(r"(?s)\s*```\w*(?=[\r\n])(.*[\r\n])```\s*")
# In a document with several lists, the cases are under one of these keys, and never under a key for their graders.
_CASE_LISTS = ("cases", "testdata", "test_data", "tests", "test_cases", "testcases", "examples", "goldens", "samples")
_GRADER_LISTS = ("evaluators", "report_evaluators", "scorers", "metrics", "graders", "testing_criteria")
_MAX_UNPACKED = 4 * MAX_BYTES


def read_rows(source: Source, known: Collection[str]) -> list[Row]:
    """`known` are names that the header may have. They tell it from a title, and its sheet from others."""
    rows: list[Row]
    if isinstance(source, str | os.PathLike):
        name, rows = str(source), _file_rows(Path(source), known)
    elif hasattr(source, "iloc") and hasattr(source, "columns"):
        name, rows = "the table", _frame_rows(named_frame(source, "the table"))
    elif isinstance(source, Iterable) and not isinstance(source, Mapping | bytes):
        name, rows = "the table", _record_rows((f"row {number}", record) for number, record in enumerate(source, 1))
    else:
        raise EvalkitError(f"a table is a path, a DataFrame or a list of dicts, not {type(source).__name__}.")
    if not rows:
        raise EvalkitError(f"{name} has no rows.")
    return rows


def _file_rows(path: Path, known: Collection[str]) -> list[Row]:
    suffix, name = path.suffix.lower(), str(path)
    if sheet := _SHEET.fullmatch(path.name):
        return workbook_rows(path.with_name(sheet[1]), sheet[2], known)
    if suffix == ".parquet":
        return _frame_rows(read_parquet(path), f"{path}, ")
    if suffix not in DELIMITED + _JSON_LINES + _DOCUMENTS:
        check_file(path)
        raise EvalkitError(f"{path}: cannot read this kind of file. Save it as csv, tsv, xlsx, json, jsonl or yaml.")
    text = table_text(path)
    if suffix in DELIMITED:
        return delimited_rows(text, name, known)
    is_yaml = suffix in (".yaml", ".yml")
    values = [(1, parse_yaml(text, name, spelt=True))] if is_yaml else list(json_values(text, name))
    if len(values) == 1 and (suffix in _DOCUMENTS or isinstance(values[0][1], list)):
        return _record_rows(
            (f"{name}, item {number}", item) for number, item in enumerate(_items(values[0][1], name), 1)
        )
    return _record_rows((f"{name}, line {line}", value) for line, value in values)


def table_text(path: Path) -> str:
    """The file's text, without the code fence that a table copied from a chat often has."""
    text = read_text(path)
    fenced = _FENCED.fullmatch(text) if "```" in text[:100] else None
    return fenced[1] if fenced else text


def _items(document: Any, name: str) -> list[Any]:
    """The rows of a JSON or YAML document: a list, or an object that holds one, as in {"cases": [...]}."""
    if document is None:
        return []
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    lists = [
        key
        for key, value in document.items()
        if isinstance(value, list) and all(isinstance(item, dict) and "role" not in item for item in value)
    ]
    is_row = any(fold(str(key)) in ("input", "question", "score") for key in document)
    lists = [key for key in lists if fold(str(key)) not in _GRADER_LISTS]
    filled = [key for key in lists if document[key]]
    lists = [key for key in lists if fold(str(key)) in _CASE_LISTS] or filled or lists
    others = [str(key) for key in document if key not in lists and (key in filled or fold(str(key)) in _GRADER_LISTS)]
    if not lists and others and not is_row:
        raise EvalkitError(f"{name} has {others[0]} but no cases. Add a list of them under the key `cases`.")
    if len(lists) == 1 and not is_row:
        if unread := [key for key in others if document.get(key)]:
            notify(f"Note: {name}: '{lists[0]}' holds the cases. Not used: {', '.join(unread)}.")
        return list(document[lists[0]])
    value_types = set(map(type, document.values()))
    holds_columns = value_types <= {list} or value_types <= {dict}
    if (lists and not is_row) or holds_columns:
        raise EvalkitError(
            f"{name} holds one object, with the keys {shorten(', '.join(map(str, document)), 100) or '(none)'}. "
            "Write it as a list with an object for each row (in pandas, orient='records')."
        )
    return [document]


def _record_rows(records: Iterable[tuple[str, Any]]) -> list[Row]:
    rows: list[Row] = []
    spellings: dict[str, str] = {}  # By folded name: the first row to use a column says how it is spelt.
    columns: dict[Any, str] = {}
    for place, record in records:
        if record is None:
            continue
        if not isinstance(record, Mapping):
            raise EvalkitError(f"{place}: expected an object with named fields, found {shorten(to_text(record), 40)}.")
        for key in record:
            if key not in columns:
                name = (cell_text(key) or "").strip()
                columns[key] = spellings.setdefault(fold(name), name)
        if len(spellings) > MAX_COLUMNS or len(spellings) * len(rows) > MAX_CELLS:
            raise EvalkitError(f"{place}: over the limit of {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells.")
        try:
            cells = {columns[key]: cell(value) for key, value in record.items()}
        except EvalkitError as error:
            raise EvalkitError(f"{place}: {error}") from None
        if len(cells) < len(record):
            check_names([columns[key] for key in record], place)
        if any(value.strip() if isinstance(value, str) else value for value in cells.values()):
            rows.append(Row(place, cells))
    return rows


def named_frame(frame: Any, name: str) -> "pd.DataFrame":
    """The DataFrame with text for column names, and a named index, such as case_id, among its columns."""
    levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    frame = (frame.reset_index(levels) if levels else frame).reset_index(drop=True)
    names = [(cell_text(column) or "").strip() for column in frame.columns]
    check_names(names, name)
    named: pd.DataFrame = frame.set_axis(names, axis=1)
    return named


def _frame_rows(frame: "pd.DataFrame", prefix: str = "") -> list[Row]:
    columns = [
        column.to_numpy() if str(column.dtype).lower() in ("float16", "float32") else column.tolist()
        for _, column in frame.items()
    ]
    names = list(frame.columns)
    records = (dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True))
    return _record_rows((f"{prefix}row {number}", record) for number, record in enumerate(records, 1))


def read_parquet(path: Path) -> "pd.DataFrame":
    import pyarrow as pa
    import pyarrow.parquet as pq

    check_file(path)
    try:
        meta = pq.read_metadata(path)
        size = sum(meta.row_group(index).total_byte_size for index in range(meta.num_row_groups))
        if size > _MAX_UNPACKED or meta.num_rows * meta.num_columns > MAX_CELLS or _is_too_repetitive(path, meta):
            raise EvalkitError(f"{path} is over the limit of {MAX_CELLS:,} cells or {_MAX_UNPACKED / 1e9:.0f} GB.")
        table = pq.ParquetFile(path).read()
        check_names(table.column_names, str(path))
        frame = table.to_pandas(integer_object_nulls=True)
        for field in table.schema:
            if pa.types.is_nested(field.type) and field.name in frame:  # pandas would turn its 1s into 1.0s.
                frame[field.name] = [_nested_cell(value, field.type) for value in table[field.name].to_pylist()]
    except (OSError, ValueError, KeyError, pa.ArrowException) as error:
        raise EvalkitError(f"cannot read {path} as parquet: {error}") from None
    return named_frame(frame, str(path))


def _is_too_repetitive(path: Path, meta: Any) -> bool:
    """Parquet stores a repeated text once, so a small file can stand for gigabytes."""
    import pyarrow.parquet as pq

    texts = [column.path for column in meta.schema if column.physical_type == "BYTE_ARRAY"]
    stored = pq.ParquetFile(path, read_dictionary=texts)
    groups = (stored.read_row_group(index) for index in range(meta.num_row_groups))
    return sum(_text_bytes(chunk) for group in groups for column in group for chunk in column.chunks) > _MAX_UNPACKED


def _text_bytes(array: Any) -> int:
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_struct(array.type):
        return sum(map(_text_bytes, array.flatten()))
    if pa.types.is_nested(array.type):
        return _text_bytes(array.values)
    if pa.types.is_dictionary(array.type) and not pa.types.is_primitive(array.type.value_type):
        return int(pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    return 0


def _nested_cell(value: Any, arrow_type: Any) -> Any:
    """A nested value as lists and dicts. Parquet gives each object the keys of all the others as nulls, which go."""
    import pyarrow as pa

    if value is None or not pa.types.is_nested(arrow_type):
        return value
    if pa.types.is_struct(arrow_type):
        return {key: _nested_cell(item, arrow_type.field(key).type) for key, item in value.items() if item is not None}
    if pa.types.is_map(arrow_type):  # A map comes as a list of pairs.
        if len(dict(value)) < len(value):
            raise ValueError("a map holds the same key twice")
        return {key: _nested_cell(item, arrow_type.item_type) for key, item in value if item is not None}
    return [_nested_cell(item, arrow_type.value_type) for item in value]
