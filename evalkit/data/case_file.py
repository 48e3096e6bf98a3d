"""Adds cases to a dataset file. The rows that it has stay as they are, and so do their ids."""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError
from evalkit.core.text import fold, to_json, to_text
from evalkit.data.cases import KNOWN_HEADERS, Dataset, read_cases, read_dataset
from evalkit.data.files import Cells, read_text
from evalkit.data.files.delimited import find_layout, split_lines
from evalkit.data.headers import USUAL_HEADERS
from evalkit.data.storage.replacing import swap

_DELIMITED = (".csv", ".tsv")
_ENDINGS = (*_DELIMITED, ".jsonl", ".ndjson", ".json")
_FORMULA = re.compile(r"[=@]|[+-](?: *[^\W\d]|.*[(|!])", re.DOTALL)


class CaseFile:
    """Made before the work starts, so that a file that cannot be added to is refused before anything is paid."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._ending = path.suffix.lower()
        if self._ending not in _ENDINGS:
            raise EvalkitError(f"{path}: cases are written as csv, tsv, jsonl or json. Give it one of those endings.")
        self._read()

    def _content(self) -> bytes:
        return self.path.read_bytes() if self.path.is_file() else b""

    def _read(self) -> None:
        path = self.path
        self._text = read_text(path) if path.exists() and path.stat().st_size else ""
        self._as_read = self._content()
        self._line_end = "\r\n" if "\r\n" in self._text else "\n"
        dataset = read_dataset(path) if self._has_rows() else Dataset([], {}, {}, [], {})
        self.cases: list[Case] = dataset.cases
        # A part that two columns share, as in "input or question", is written to the first.
        self._parts = {role: label.partition(" or ")[0] for role, label in dataset.parts.items()}
        if self._parts.get("input", "").endswith("*"):
            raise EvalkitError(f"{path} spreads its input over columns, so it cannot be added to. Write to a new file.")
        is_fenced = self._text.lstrip().startswith("```")
        if is_fenced or (self._ending not in _DELIMITED and self.cases and not self._json_records()):
            raise EvalkitError(f"{path} is not a plain list of cases, so it cannot be added to. Write to a new file.")

    def _has_rows(self) -> bool:
        if self._ending in _DELIMITED:
            return "\n" in self._text.strip().replace("\r", "\n")
        return self._text.strip() not in ("", "[]")

    def _json_records(self) -> list[Cells]:
        try:
            if self._ending == ".json":
                records = json.loads(self._text)
            else:
                records = [json.loads(line) for line in self._text.split("\n") if line.strip()]
        except ValueError:
            return []
        return records if isinstance(records, list) and all(isinstance(row, dict) for row in records) else []

    def add(self, records: Sequence[Cells]) -> None:
        """Each record has a `case_id`, which is left out if the file has no ids, as the reader makes the same one."""
        if not records:
            return
        if self._content() != self._as_read:  # Its owner has edited it while the cases were made.
            self._read()
        text = self._with_rows(records) if self._ending in _DELIMITED else self._with_objects(records)
        try:
            self.path.resolve().parent.mkdir(parents=True, exist_ok=True)
            swap(self.path.resolve(), text.encode())  # A crash must not leave half of the golden set.
        except OSError as error:
            raise EvalkitError(f"cannot write {self.path}: {error.strerror}.") from None

    def _renamed(self, records: Sequence[Cells], headers: Sequence[str]) -> list[Cells]:
        """The records under the file's own names for their columns, such as `Question` for `input`."""
        places = self._places(headers)
        keeps_ids = "case_id" in places or not self.cases
        taken = {case["case_id"] for case in self.cases}
        renamed = []
        for record in records:
            while record["case_id"] in taken:
                record = record | {"case_id": f"{record['case_id']}-2"}
            row: Cells = {}
            for name, cell in record.items():
                if name == "case_id" and not keeps_ids:
                    continue
                header, *member = places.get(fold(name), [name])
                row[header] = row.get(header, {}) | {member[0]: cell} if member else cell
            renamed.append(row)
        return renamed

    def _places(self, headers: Sequence[str]) -> dict[str, list[str]]:
        """By folded name, where a record's cell goes: a header, or a header and a member of its objects."""
        places = {fold(header): [header] for header in headers}
        for role, usual in USUAL_HEADERS.items():
            for name in usual:
                if name in places:
                    places.setdefault(role, places[name])
        for role, label in self._parts.items():
            place = places.get(fold(label), label.split(".", 1))
            places[role] = place
            places.setdefault(fold(place[-1]), place)
        return places

    def _with_objects(self, records: Sequence[Cells]) -> str:
        headers = [name for record in self._json_records() for name in record]
        lines = [to_json(record) for record in self._renamed(records, headers)]
        old = self._text.rstrip() if self.cases else ""
        end = self._line_end
        if self._ending != ".json":
            return "".join(line + end for line in [old, *lines] if line)
        opening = f"{old.removesuffix(']').rstrip()}," if old else "["
        return f"{opening}{end}  " + f",{end}  ".join(lines) + f"{end}]{end}"

    def _with_rows(self, records: Sequence[Cells]) -> str:
        layout = find_layout(self._text, str(self.path), KNOWN_HEADERS)
        separator = layout.separator if layout else "\t" if self._ending == ".tsv" else ","
        header_line, header = layout.header if layout else (0, [])
        records = self._renamed(records, header)
        added = list(dict.fromkeys(name for record in records for name in record if name not in header))
        stream = io.StringIO()
        writer = csv.writer(stream, delimiter=separator, lineterminator=self._line_end)
        for line, text, fields in self._old_rows(separator, bool(layout and layout.spaced)):
            if line == header_line:
                text += "".join(separator + _quoted(name) for name in added)
            elif line > header_line and fields:
                text += separator * (len(header) + len(added) - len(fields))
            stream.write(text + self._line_end)
        if layout is None:
            writer.writerow(added)
        writer.writerows([_cell(record.get(name)) for name in header + added] for record in records)
        # The byte order mark tells Excel that the file is UTF-8.
        has_mark = self._as_read.startswith(codecs.BOM_UTF8)
        return ("\ufeff" if has_mark or not stream.getvalue().isascii() else "") + stream.getvalue()

    def _old_rows(self, separator: str, spaced: bool) -> Iterator[tuple[int, str, list[str]]]:
        """Each row's first line, its text as it was typed, and its fields."""
        lines = io.StringIO(self._text, newline="").readlines()
        rows = list(split_lines(self._text, str(self.path), separator, spaced))
        for (line, fields), (next_line, _) in pairwise([*rows, (len(lines) + 1, [])]):
            yield line, "".join(lines[line - 1 : next_line - 1]).rstrip("\r\n"), fields


def _quoted(name: str) -> str:
    return name if name.isidentifier() else '"' + name.replace('"', '""') + '"'


def _cell(value: Any) -> str:
    """A space in front keeps a spreadsheet from running a user's words as a formula."""
    text = "" if value is None else re.sub(r"\r\n?", "\n", to_text(value))
    return f" {text}" if _FORMULA.match(text) else text


def with_ids(records: Sequence[Cells]) -> list[Cells]:
    """The records, each with the id that a file without ids would give it."""
    if not records:
        return []
    cases = read_cases([{name: record.get(name) for name in ("input", "context")} for record in records])
    return [{"case_id": case["case_id"]} | record for case, record in zip(cases, records, strict=True)]
