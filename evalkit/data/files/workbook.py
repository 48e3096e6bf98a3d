"""Excel workbooks: the sheet that holds the table, with each cell as text."""

import re
import zipfile
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import Any

from evalkit.core.errors import EvalkitError, suggest
from evalkit.core.text import notify
from evalkit.data.files.cells import cell as as_cell
from evalkit.data.files.documents import MAX_BYTES, check_file
from evalkit.data.files.grid import TOP, Line, Row, filled, find_header, grid_rows, known_in

MAX_SHEET_CELLS = 20_000_000
MAX_EMPTY_CELLS = 2_000_000  # The reader takes as much memory for an empty cell as for a full one.
_EMPTY_PER_FULL = 20
_ADDRESS = re.compile(rb"""\sr=["']([A-Za-z]*)(\d+)["'](?![^<>]*/>)""")
_SHARED_USE = re.compile(rb"""\st=["']s["'][^<>]*>\s*<[\w:]+>(\d{1,9})<""")


def workbook_rows(path: Path, wanted: str | None, known: Collection[str]) -> list[Row]:
    """`wanted` names the sheet; without it, the one visible sheet that looks like the table is read."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    check_file(path)
    try:
        _check_size(path)
        with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            if wanted is not None and wanted not in book.sheet_names:
                raise EvalkitError(f"{path} has no sheet '{wanted}'. {suggest(wanted, book.sheet_names)}")
            visible = [
                sheet.name
                for sheet in book.sheets_metadata
                if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
            ]
            names = [wanted] if wanted else visible
            sheets = {name: _lines(book.get_sheet_by_name(name, load_merged_cells=True)) for name in names}
    except EvalkitError:
        raise
    except Exception as error:  # Both libraries raise many kinds on a damaged file.
        raise EvalkitError(
            f"cannot read {path} as a workbook ({error}). If it has a password or is damaged, save it again as .xlsx."
        ) from None
    sheets = {name: lines for name, lines in sheets.items() if lines}
    if not sheets:
        return []
    name = _choose(sheets, path, known)
    return grid_rows(sheets[name], f"{path}, sheet '{name}'" if len(visible) > 1 else str(path), "row", known)


def _check_size(path: Path) -> None:
    """A small workbook can unpack to far more, span billions of empty cells, or show one long text in all."""
    with zipfile.ZipFile(path) as archive:
        parts = archive.infolist()
        size, cells = sum(part.file_size for part in parts), 0
        if size <= MAX_BYTES:
            shared = b"".join(archive.read(part) for part in parts if "sharedstrings" in part.filename.lower())
            lengths = [len(item) for item in re.split(rb"<(?:\w+:)?si\b", shared)[1:]]
            for part in parts:
                if b"sheetData" in (xml := archive.read(part)):
                    size += sum(sum(lengths[int(use[1]) : int(use[1]) + 1]) for use in _SHARED_USE.finditer(xml))
                    cells += _span(xml, path)
    if size > MAX_BYTES:
        raise EvalkitError(f"{path} unpacks to more than the limit of {MAX_BYTES / 1e6:.0f} MB. Split it.")
    if cells > MAX_SHEET_CELLS:
        raise EvalkitError(
            f"{path} spans {cells:,} cells, and the limit is {MAX_SHEET_CELLS:,}. "
            "Clear any stray cell far from the table, or save the sheet as CSV."
        )


def _span(xml: bytes, path: Path) -> int:
    """The number of cells from A1 to the last row and column in use. A sheet that is nearly all gaps is refused."""
    rows, in_use, letters = 0, 0, {b"A"}
    for address in _ADDRESS.finditer(xml):
        rows, in_use = max(rows, int(address[2])), in_use + 1
        letters.add(address[1])
    last = max(letters, key=lambda name: (len(name), name.upper())).upper()[:9]
    span = rows * sum((letter - 64) * 26**power for power, letter in enumerate(reversed(last)))
    if span > MAX_EMPTY_CELLS + _EMPTY_PER_FULL * in_use:
        raise EvalkitError(
            f"{path} spans {span:,} cells, out to row {rows:,} and column {last.decode()}, and nearly all are empty. "
            "Clear any stray cell far from the table, or save the sheet as CSV."
        )
    return int(span)


def _text(cell: Any) -> str:
    # Excel keeps fifteen digits, and shows 0.1 + 0.2 as 0.3.
    text: str | None = as_cell(float(f"{cell:.15g}") if isinstance(cell, float) else cell)
    return text or ""


def _lines(sheet: Any) -> list[Line]:
    grid = sheet.to_python(skip_empty_area=False)
    for row in grid:
        row[:] = ["" if cell == "" else _text(cell) for cell in row]
    used = [column for column, cells in enumerate(zip(*grid, strict=True)) if any(cells)]
    for (first, column), (last, right) in sheet.merged_cell_ranges or ():
        if first >= len(grid) or column >= len(grid[first]):
            continue
        if len(used) > 1 and column <= used[0] and right >= used[-1]:  # Across the whole table: a title or a heading.
            grid[first][column] = ""
        for row in grid[first + 1 : last + 1]:  # If a cell is merged across several rows, each row gets its value.
            row[column] = grid[first][column] if any(row) else ""
    return list(filled(enumerate(grid, 1)))


def _choose(sheets: dict[str, list[Line]], path: Path, known: Collection[str]) -> str:
    ranks = {}
    for name, lines in sheets.items():
        header = lines[find_header(list(islice(lines, TOP)), known)][1]
        ranks[name] = (len(lines) > 1, min(len(known_in(header, known)), 2), sum(map(bool, header)) > 1)
    first, *rivals = [name for name in sheets if ranks[name] == max(ranks.values())]
    if rivals:
        raise EvalkitError(f"{path}: the table could be on sheet '{first}' or '{rivals[0]}'. Choose: {path}#{first}")
    if len(sheets) > 1:
        notify(f"Note: {path} has {len(sheets)} sheets, and only '{first}' is read. Name another as {path}#SHEET.")
    return first
