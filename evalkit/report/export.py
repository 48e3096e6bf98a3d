"""A run as a spreadsheet for colleagues: one wide row for each case."""

import csv
import io
import re
from collections import defaultdict
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from evalkit.analysis.compare import Paired
from evalkit.core.errors import EvalkitError
from evalkit.core.frames import tuples
from evalkit.core.text import fold
from evalkit.core.transcript import as_messages, as_script, steps_of
from evalkit.data.storage import RunData

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_EXCEL_CELL, _EXCEL_ROWS, _EXCEL_COLUMNS = 32_767, 1_048_575, 16_384
_ANSWER_COLUMNS = ("output", "tool_calls", "transcript", "context", "error")
_CUT = " [cut to fit a cell: the run folder has the whole text]"


class _Column(NamedTuple):
    title: str
    cells: list[Any]  # Text, numbers or None.
    is_change: bool = False


def export(data: RunData, path: Path) -> Path:
    """Each case's own columns, then every score with its change from the baseline, then answers and reasons."""
    writers = {".xlsx": _workbook, ".csv": _csv}
    if path.suffix.lower() not in writers:
        raise EvalkitError(f"{path}: an export is a .xlsx or a .csv file.")
    content = writers[path.suffix.lower()](_columns(data))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise EvalkitError(f"cannot write {path}: {error.strerror}. If it is open in Excel, close it.") from None
    return path


def _columns(data: RunData) -> list[_Column]:
    paired, ids = Paired(data), data["cases"]["case_id"].tolist()
    outputs = data["outputs"].assign(transcript=data["outputs"]["transcript"].map(_script).astype(object))

    def numbers(by_case: "pd.Series[float]") -> list[Any]:
        return list(map(by_case.dropna().to_dict().get, ids))

    columns = _case_columns(data["cases"])
    for scorer, variant in product(data.scales, data.variants):
        columns.append(_Column(f"{variant} {scorer}", numbers(paired.means[scorer][variant])))
        if variant != paired.baseline:
            changes = numbers(paired.differences(scorer, variant).round(10))
            columns.append(_Column(f"{variant} {scorer} change", changes, is_change=True))
    for variant in data.variants:
        texts = {key: _texts(outputs[outputs["variant"] == variant], key, ids) for key in _ANSWER_COLUMNS}
        for scorer, key in product(data.scales, ("reason", "error")):
            texts[f"{scorer} {key}"] = _texts(paired.score_rows(scorer, variant), key, ids)
        columns += [_Column(f"{variant} {key}", cells) for key, cells in texts.items() if any(cells) or key == "output"]
    return _with_unique_titles(columns)


def _script(transcript: Any) -> str | None:
    """A conversation as plain lines, without the prompt."""
    steps = [step for step in steps_of(as_messages(transcript) or []) if not step.is_instruction]
    return as_script(steps) or None


def _case_columns(cases: pd.DataFrame) -> list[_Column]:
    """The dataset's columns, without empty ones and without copies, such as a `question` that is also the input."""
    columns = {name: [cell for (cell,) in tuples(cases, name)] for name in cases.columns}
    standard = {name: columns.get(name) for name in ("case_id", "input", "context", "expected")}
    return [
        _Column(name, cells)
        for name, cells in columns.items()
        if any(cells) and (name in standard or cells not in standard.values())
    ]


def _texts(rows: pd.DataFrame, column: str, case_ids: list[str]) -> list[str | None]:
    """A cell for each case, which holds the texts of all its repeats."""
    has_repeats, by_case = rows["repeat"].any(), defaultdict(list)
    for case_id, repeat, text in tuples(rows, "case_id", "repeat", column):
        if text:
            by_case[case_id].append(f"[repeat {repeat + 1}] {text}" if has_repeats else text)
    return ["\n\n".join(by_case[case_id]) or None for case_id in case_ids]


def _with_unique_titles(columns: list[_Column]) -> list[_Column]:
    taken, named = set(), []
    for column in columns:
        title = column.title
        while fold(title) in taken:
            title += "_"
        taken.add(fold(title))
        named.append(column._replace(title=title))
    return named


def _csv(columns: list[_Column]) -> bytes:
    """A leading apostrophe keeps a formula from running.

    All text is quoted, so that an Excel that splits at semicolons cannot find a formula inside a cell.
    """
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        for row in zip(*([column.title, *column.cells] for column in columns), strict=True)
    )
    return text.getvalue().encode("utf-8-sig")  # Without a byte order mark, Excel reads a Windows code page.


def _workbook(columns: list[_Column]) -> bytes:
    import xlsxwriter

    row_count = len(columns[0].cells)
    if row_count > _EXCEL_ROWS or len(columns) > _EXCEL_COLUMNS:
        raise EvalkitError(f"{row_count:,} rows of {len(columns):,} columns do not fit in a sheet. Export to .csv.")
    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream, {"in_memory": True}) as book:
        sheet = book.add_worksheet("Results")
        body = book.add_format({"text_wrap": True, "valign": "top"})
        head = book.add_format({"text_wrap": True, "valign": "top", "bold": True, "bg_color": "#EEEEEE"})
        for index, column in enumerate(columns):
            longest = max((len(cell) for cell in column.cells if isinstance(cell, str)), default=0)
            sheet.set_column(index, index, min(max(longest + 2, 13), 60))
            for row, cell in enumerate([column.title, *column.cells]):
                if isinstance(cell, str):
                    _write_text(sheet, row, index, cell, body if row else head)
                elif cell is not None:
                    sheet.write_number(row, index, cell, body)
            if column.is_change:
                for sign, colour in (("<", "#FFC7CE"), (">", "#C6EFCE")):
                    shade = book.add_format({"bg_color": colour})
                    rule = {"type": "cell", "criteria": sign, "value": 0, "format": shade}
                    sheet.conditional_format(1, index, row_count, index, rule)
        sheet.freeze_panes(1, 1)
        sheet.autofilter(0, 0, row_count, len(columns) - 1)
    return stream.getvalue()


def _write_text(sheet: Any, row: int, column: int, text: str, style: Any) -> None:
    units = text.encode("utf-16-le")  # Excel measures a cell in UTF-16 units.
    if len(units) > 2 * _EXCEL_CELL:
        text = units[: 2 * (_EXCEL_CELL - len(_CUT))].decode("utf-16-le", errors="ignore") + _CUT
    if text.startswith("<r>") and text.endswith("</r>"):  # xlsxwriter would take this for its own markup.
        sheet.write_rich_string(row, column, text[0], text[1], text[2:], style)
    elif text:
        sheet.write_string(row, column, text, style)
