"""CSV and its relatives, with whichever separator the header uses."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from evalkit.core.errors import EvalkitError
from evalkit.data.files.documents import MAX_BYTES
from evalkit.data.files.grid import MAX_CELLS, TOP, Line, Row, filled, find_header, grid_rows, known_in

_SAMPLE = 1_000_000
_SEPARATOR_LINE = re.compile(r'(?i)"?sep=([^"\r\n])"?[,;\t]*(?=[\r\n])')


class Layout(NamedTuple):
    separator: str
    spaced: bool  # A space follows each separator.
    header: Line


class _Rank(NamedTuple):
    """How well a separator fits. Earlier fields count first."""

    known_names: int
    splits_header: bool
    even_share: float  # Of the rows that have as many fields as the header.
    columns: int


def split_lines(text: str | Iterable[str], name: str, separator: str, spaced: bool = False) -> Iterator[Line]:
    """Each row of a text, or of a stream's lines, with the number of the line on which it starts."""
    csv.field_size_limit(MAX_BYTES)
    # Not StringIO, which holds four bytes for each character.
    stream = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="") if isinstance(text, str) else text
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=spaced, strict=True)
    line = 1
    try:
        for fields in reader:
            yield line, fields
            line = reader.line_num + 1
    except csv.Error as error:
        cause = "is never closed" if "end of data" in str(error) else "closes in the middle of a cell"
        raise EvalkitError(
            f'{name}, line {line}: a quote {cause}. Put quotes around the whole cell, and write each one inside as "".'
        ) from None


def find_layout(text: str, name: str, known: Collection[str]) -> Layout | None:
    """The separator that shows the most known names, else that which gives the most even table. None if empty."""
    usual = "\t" if name.lower().endswith((".tsv", ".tab", ".txt")) else ","
    declared = _SEPARATOR_LINE.match(text)
    sample = text[declared.end() if declared else 0 :][:_SAMPLE]
    ranked = []
    separators = [declared[1]] if declared else list(dict.fromkeys(usual + ",;\t|"))
    for separator in separators:
        top: list[Line] = []
        with suppress(EvalkitError):
            top.extend(islice(filled(split_lines(sample, name, separator, True)), TOP))
        if top:
            header_index = find_header(top, known)
            header = top[header_index][1]
            even = sum(len(fields) == len(header) for _, fields in top[header_index:]) / len(top[header_index:])
            splits_header = len(header) > 1 and (header_index == 0 or even == 1)
            rank = _Rank(len(known_in(header, known)), splits_header, even, len(header))
            ranked.append((rank, separator, top[header_index][0]))
    if not ranked:
        list(split_lines(text, name, usual))  # This raises an error that says what is wrong with the first line.
        return None
    rank, separator, number = max(ranked, key=lambda candidate: candidate[0])
    rivals = [other for other_rank, other, _ in ranked if other_rank == rank]
    if rank.splits_header and len(rivals) > 1:
        raise EvalkitError(
            f"{name}, line {number}: the separator could be {' or '.join(map(repr, rivals))}. "
            f"Add a first line that says which, such as sep={separator}"
        )
    with_spaces, without_spaces = (
        next((line for line in split_lines(sample, name, separator, spaced) if line[0] >= number), (number, []))
        for spaced in (False, True)
    )
    spaced = (
        with_spaces != without_spaces
        and all(field[:1] in ("", " ") for field in with_spaces[1][1:])
        and len(with_spaces[1]) > 1
    )
    return Layout(separator, spaced or len(with_spaces[1]) != len(without_spaces[1]), without_spaces)


def delimited_rows(text: str, name: str, known: Collection[str]) -> list[Row]:
    layout = find_layout(text, name, known)
    if layout is None:
        return []
    if text.count(layout.separator) + text.count("\n") > MAX_CELLS:
        raise EvalkitError(f"{name} is over the limit of {MAX_CELLS:,} cells. Split it.")
    if declared := _SEPARATOR_LINE.match(text):
        text = text[declared.end() :]
    return grid_rows(split_lines(text, name, layout.separator, layout.spaced), name, "line", known)
