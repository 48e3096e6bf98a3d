"""A folder of documents, cut into chunks that cite their file and line, and searched with BM25."""

import functools
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalkit.core.errors import EvalkitError
from evalkit.core.text import notify, plural, to_text
from evalkit.core.words import terms
from evalkit.data.files import read_text
from evalkit.scorers.grounded.facts import PIPE_TABLE, Passage, fields_or_none
from evalkit.scorers.grounded.sentences import sentences

_RECORDS = (".json", ".csv", ".tsv")
_SUFFIXES = (".md", ".markdown", ".txt", *_RECORDS, ".jsonl")
_TEXT_KEYS = ("text", "content", "page_content", "body")
_CHUNK = 700  # Characters. A chunk is a paragraph, or as many of its sentences as fit.
_MOST_FIELDS = 30  # In one chunk of a record.
_TOPIC = 200  # Characters of a heading, which each of its chunks repeats.
_BLANK_LINE = re.compile(r"\n[ \t\r]*\n")
_LINE = re.compile(r".+")
_HEADING = re.compile(r"(?m)^#{1,6} [^\n]*\Z")


class Library:
    def __init__(self, folder: Path, files: list[Path]) -> None:
        import bm25s

        self.chunks: list[Passage] = []
        for file in files:
            name = file.relative_to(folder).as_posix() if file != folder else file.name
            self.chunks += [
                chunk if chunk.text.startswith(topic) else chunk._replace(text=f"{topic[:_TOPIC]}\n{chunk.text}")
                for chunk, topic in _read(file, name)
            ]
        indexed = [terms(chunk.text) for chunk in self.chunks]
        if not any(indexed):
            raise EvalkitError(f"knowledge: {folder} holds no text. Put {', '.join(_SUFFIXES)} files in it.")
        self._index = bm25s.BM25()
        self._index.index(indexed, show_progress=False)

    def search(self, query: str, count: int) -> list[Passage]:
        """The best chunks among those that share a word with the query."""
        wanted = list(dict.fromkeys(terms(query)))
        if not wanted:
            return []
        scores = self._index.get_scores(wanted)
        return [self.chunks[index] for index in (-scores).argsort(kind="stable")[:count] if scores[index] > 0]


def open_library(folder: Path) -> Library:
    """Index a folder or one file. The index is built again only when a file has changed."""
    if not folder.exists():
        raise EvalkitError(f"knowledge: there is no folder {folder}.")
    inside = [path for path in folder.rglob("*") if not any(p[0] == "." for p in path.relative_to(folder).parts)]
    if linked := next((path for path in inside if path.is_symlink() and path.is_dir()), None):
        raise EvalkitError(f"knowledge: {linked} is a link to a folder. Copy that folder in, or link to its files.")
    files = [path for path in (sorted(inside) if folder.is_dir() else [folder]) if path.is_file()]
    stats = {path: path.stat() for path in files}
    stamps = tuple((path, stat.st_ino, stat.st_mtime_ns, stat.st_size) for path, stat in stats.items())
    return _library(folder, stamps)


@functools.lru_cache(maxsize=4)
def _library(folder: Path, stamps: tuple[tuple[Path, int, int, int], ...]) -> Library:
    files = [stamp[0] for stamp in stamps]
    if others := [file for file in files if file.suffix.lower() not in _SUFFIXES]:
        notify(
            f"Warning: knowledge reads {', '.join(_SUFFIXES)} files, "
            f"and left out {plural(len(others), 'other')}, such as {others[0]}."
        )
    return Library(folder, [file for file in files if file.suffix.lower() in _SUFFIXES])


def _read(file: Path, name: str) -> Iterator[tuple[Passage, str]]:
    """Each chunk, with the heading or title that it stands under."""
    text = read_text(file)
    if file.suffix.lower() == ".csv":  # Elsewhere, a space after each comma marks a line as prose.
        header, *rows = text.splitlines() or [""]
        text = "\n".join([header.replace(", ", ","), *rows])
    if file.suffix.lower() in _RECORDS:
        yield from ((piece, "") for piece in pieces(Passage(text, name)))
        return
    if file.suffix.lower() != ".jsonl":
        yield from ((Passage(chunk, f"{name}:{line}"), topic) for chunk, line, topic in chunks(text))
        return
    for line, written in enumerate(text.split("\n"), 1):
        try:
            record = json.loads(written) if written.strip() else ""
        except (ValueError, RecursionError):
            raise EvalkitError(f"{file}, line {line}: this is not JSON. Put one object on each line.") from None
        title, parts = _title_and_parts(record) if isinstance(record, dict) else ("", [record])
        yield from ((piece, title) for part in parts for piece in pieces(Passage(to_text(part), f"{name}:{line}")))


def _title_and_parts(record: dict[str, Any]) -> tuple[str, list[Any]]:
    """A document's text and its other fields. A record with no text is one part."""
    body = next((key for key in _TEXT_KEYS if record.get(key)), None)
    if body is None:
        return to_text(record.get("title") or ""), [record]
    fields = {key: value for key, value in record.items() if key != body}
    title = to_text(record.get("title") or record.get("name") or "")
    return title, [record[body], fields] if fields.keys() - {"id", "title"} else [record[body]]


def pieces(passage: Passage) -> Iterator[Passage]:
    """A passage in chunks. A record is cut between its fields, into small records that keep their paths."""
    facts = fields_or_none(passage)
    if facts is None or len(passage.text) <= _CHUNK:
        texts = [passage.text] if facts else [text for text, _, _ in chunks(passage.text)]
        yield from (Passage(text, passage.source) for text in texts)
        return
    for (path, heading, are_fields), group in itertools.groupby(
        facts, lambda fact: (fact.source.removesuffix(f".{fact.key}"), fact.heading, bool(fact.key))
    ):
        siblings, lead = list(group), f"{heading[:_TOPIC]}: " if heading else ""
        if not are_fields:
            prose = chunks(" ".join(fact.value for fact in siblings))
            yield from (Passage(lead + text, path) for text, _, _ in prose)
            continue
        for start in range(0, len(siblings), _MOST_FIELDS):
            record = {fact.key: fact.value for fact in siblings[start : start + _MOST_FIELDS]}
            yield Passage(lead + json.dumps(record, ensure_ascii=False), path)


def chunks(text: str) -> Iterator[tuple[str, int, str]]:
    """Each chunk with its first line's number and its heading. A heading stays with what follows it."""
    groups: list[list[int]] = []
    headers: dict[int, str] = {}
    for start, end, header in _sentences_and_rows(text):
        headers[start] = header
        if groups and end - groups[-1][0] <= _CHUNK:
            first, last = groups[-1]
            leads_in = text[last - 1] == ":" or _HEADING.search(text, max(first - 7, 0), last)
            if leads_in or not _BLANK_LINE.search(text, last, start):
                groups[-1][1] = end
                continue
        groups.append([start, end])
    line, counted, topic = 1, 0, ""
    for start, end in groups:
        line += text.count("\n", counted, start)
        counted = start
        if text[max(start - 2, 0) : start] == "# ":
            topic = text[start:end].partition("\n")[0]
        yield headers[start] + text[start:end], line, topic


def _sentences_and_rows(text: str) -> Iterator[tuple[int, int, str]]:
    """The spans that are not cut. A table's later rows come with its header, for a chunk that starts with them."""
    position = 0
    for table in PIPE_TABLE.finditer(text):
        yield from ((position + start, position + end, "") for start, end in sentences(text[position : table.start()]))
        _, _, first, *rows = _LINE.finditer(text, *table.span())
        header = text[table.start() : first.start()]
        yield table.start(), first.end(), ""
        yield from ((*row.span(), header) for row in rows)
        position = table.end()
    yield from ((position + start, position + end, "") for start, end in sentences(text[position:]))
