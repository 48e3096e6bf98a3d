"""A table as whole columns, for tables of scores, which can have millions of rows."""

import functools
import os
from collections import deque
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from evalkit.core.errors import EvalkitError
from evalkit.data.files.delimited import find_layout, split_lines
from evalkit.data.files.grid import MAX_CELLS, check_names, is_total
from evalkit.data.files.tables import DELIMITED, Source, named_frame, read_parquet, read_rows, table_text

_WORTH_ARROW = 200_000  # Bytes.


class Table(NamedTuple):
    """`place(label)` says where the row with that index label came from. Columns keep the types that they had."""

    frame: pd.DataFrame
    place: Callable[[int], str]


def read_table(source: Source, known: Collection[str]) -> Table:
    """The same rows as `read_rows` gives."""
    if isinstance(source, pd.DataFrame):
        return _numbered(named_frame(source, "the table"), "the table", "")
    path = Path(source) if isinstance(source, str | os.PathLike) else Path()
    if path.suffix.lower() == ".parquet":
        return _numbered(read_parquet(path), str(path), f"{path}, ")
    rows = functools.cache(lambda: read_rows(source, known))
    is_large = path.suffix.lower() in DELIMITED and path.is_file() and path.stat().st_size > _WORTH_ARROW
    regular = _read_with_arrow(path, known, lambda index: rows()[index].place) if is_large else None
    return regular or Table(pd.DataFrame([row.cells for row in rows()]), lambda index: rows()[index].place)


def _numbered(frame: pd.DataFrame, name: str, prefix: str) -> Table:
    if len(frame.columns) and frame.iloc[:, 0].isna().any():
        frame = frame.dropna(how="all")
    if frame.empty:
        raise EvalkitError(f"{name} has no rows.")
    return Table(frame, lambda index: f"{prefix}row {index + 1}")


def _read_with_arrow(path: Path, known: Collection[str], slow_place: Callable[[int], str]) -> Table | None:
    """Read the file quickly if it is one plain rectangle. Else None, and `read_rows` reads or refuses it."""
    import pyarrow as pa
    from pyarrow import csv

    text = table_text(path)
    layout = find_layout(text, str(path), known)
    if layout is None or layout.spaced or not layout.separator.isascii():
        return None
    header_line, names = layout.header[0], [name.strip() for name in layout.header[1]]
    names[0] = names[0] or "column_1"
    if not all(names) or len(names) < 2 or len(names) * text.count("\n") > MAX_CELLS:
        return None
    check_names(names, f"{path}, line {header_line}")
    if quoted := '"' in text:  # Arrow accepts a stray quote, so the strict reader checks the text first.
        deque(split_lines(text, str(path), layout.separator), maxlen=0)
    try:
        frame: pd.DataFrame = csv.read_csv(
            pa.py_buffer(text.encode()),
            csv.ReadOptions(column_names=names, skip_rows=header_line - 1, skip_rows_after_names=1),
            csv.ParseOptions(delimiter=layout.separator, newlines_in_values=quoted),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        ).to_pandas()
    except pa.ArrowException:
        return None
    is_one_line_each = header_line + len(frame) == text.rstrip("\r\n").count("\n") + 1
    first = frame[names[0]].str.strip()
    if (unnamed := first == "").any():
        frame = frame.drop(frame[unnamed].loc[lambda rows: rows.sum(axis=1).str.strip() == ""].index)
    if frame.empty or (first == names[0]).any() or is_total(frame.iloc[-1].tolist()):
        return None
    place = (lambda index: f"{path}, line {header_line + 1 + frame.index[index]}") if is_one_line_each else slow_place
    return Table(frame.reset_index(drop=True), place)
