"""What changed between each variant and the baseline, ready to be shown."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from evalkit.analysis.compare import Paired
from evalkit.analysis.merge import settings
from evalkit.core.diff import word_diff
from evalkit.core.text import plural, shorten, to_json

_KEPT_LINES = 3
_CONTEXT = 300
_MOST_CHARACTERS = 20_000
_LONGEST_PIECE = _MOST_CHARACTERS // 4


class Piece(NamedTuple):
    kind: str  # "same", "del", "ins", or "gap" for text that is not shown.
    text: str
    blamed: bool = False


class Edit(NamedTuple):
    variant: str
    fields: dict[str, list[Piece]]
    blamed: bool


def _blame(pieces: list[Piece], kind: str, hunks: Sequence[str]) -> list[Piece]:
    """Cut the pieces of one kind at the edges of the hunks, and mark the parts that lie inside a hunk."""
    text = "".join(piece.text for piece in pieces if piece.kind in ("same", kind))
    patterns = [re.escape(hunk.strip()) for hunk in hunks if hunk.strip()]
    spans = [match.span() for pattern in patterns for match in re.finditer(pattern, text)]
    marked, position = [], 0
    for piece in pieces:
        if piece.kind != kind:
            marked.append(piece)
            position += len(piece.text) if piece.kind == "same" else 0
            continue
        end = position + len(piece.text)
        cuts = sorted({position, end, *(edge for span in spans for edge in span if position < edge < end)})
        for start, stop in pairwise(cuts):
            marked.append(Piece(kind, text[start:stop], any(low <= start < high for low, high in spans)))
        position = end
    return marked


def _folded(pieces: list[Piece]) -> Iterator[Piece]:
    """Long unchanged stretches become gaps, and so does all that is past the limit."""
    room = _MOST_CHARACTERS
    for piece in pieces:
        if room <= 0:
            yield Piece("gap", "the rest is in run.json")
            return
        lines = piece.text.splitlines(keepends=True)
        hidden = len(lines) - 2 * _KEPT_LINES
        parts = [piece]
        if piece.kind == "same" and hidden > 2 and len(pieces) > 1:
            head, tail = ("".join(part) for part in (lines[:_KEPT_LINES], lines[-_KEPT_LINES:]))
            parts = [Piece("same", head), Piece("gap", plural(hidden, "unchanged line")), Piece("same", tail)]
        for part in parts:
            yield part._replace(text=shorten(part.text, _LONGEST_PIECE))
            room -= min(len(part.text), _LONGEST_PIECE)


def text_diff(before: str, after: str, context: int = _CONTEXT) -> list[Piece]:
    """Every change in full. Of the unchanged text, `context` characters stay on each side of a change."""
    changes = word_diff(before, after)
    shared = sum(2 * len(text) for kind, text in changes if kind == "same")
    if shared < 0.4 * (len(before) + len(after)):  # A few words in common only make two texts harder to read.
        return [Piece("del", before), Piece("ins", after)]
    pieces = []
    for index, (kind, text) in enumerate(changes):
        head = text[:context] if index > 0 else ""
        tail = text[-context:] if index < len(changes) - 1 else ""
        hidden = len(text) - len(head) - len(tail)
        if kind == "same" and hidden > context:
            pieces += [Piece("same", head), Piece("gap", plural(hidden, "unchanged character")), Piece("same", tail)]
        else:
            pieces.append(Piece(kind, text))
    return [piece for piece in pieces if piece.text]


def _text(value: Any) -> str:
    if value is None:
        return ""
    return value.rstrip("\n") if isinstance(value, str) else to_json(value, indent=1)


def _field_diff(before: str, after: str, blamed: Sequence[tuple[str, str]]) -> list[Piece]:
    """`blamed` has the added and the removed text of each hunk to mark."""
    if " " in before + after:
        pieces = [Piece(kind, text) for kind, text in word_diff(before, after)]
    else:  # A model's name or a number reads better replaced whole.
        pieces = [Piece("del", before), Piece("ins", after)]
    if blamed:
        pieces = _blame(pieces, "ins", [added for added, _ in blamed])
        pieces = _blame(pieces, "del", [removed for _, removed in blamed])
    return [piece for piece in _folded(pieces) if piece.text]


def edits(paired: Paired) -> list[Edit]:
    """Each variant's settings where they differ from the baseline's. A lone variant's prompts are shown whole."""
    variants = paired.data.info.suite.variants
    old = settings(variants[paired.baseline])
    if not paired.variants:
        keys = [key for key in old if key in ("system", "user", "model")]
        fields = {key: list(_folded([Piece("same", _text(old[key]))])) for key in keys}
        return [Edit(paired.baseline, fields, blamed=False)] if fields else []
    variant_edits = []
    for variant in paired.variants:
        new = settings(variants[variant])
        if not old and not new:
            continue
        hunks = paired.data["blame"]
        hunks = hunks[(hunks["variant"] == variant) & hunks["blamed"].eq(True)]
        blamed_hunks = list(zip(hunks["added"].fillna(""), hunks["removed"].fillna(""), strict=True))
        prompts_first = sorted(old | new, key=lambda key: key.rpartition(".")[2] not in ("system", "user"))
        fields = {}
        for key in prompts_first:
            before, after = _text(old.get(key)), _text(new.get(key))
            if before != after:
                fields[key] = _field_diff(before, after, blamed_hunks)
        if code := paired.data.info.suite.code.get(variant) if paired.baseline == paired.data.variants[0] else None:
            fields = {key: pieces for key, pieces in fields.items() if key.rpartition(".")[2] != "code"}
            fields |= {file: _field_diff(before, after, []) for file, (before, after) in code.items()}
        blamed = any(piece.blamed for pieces in fields.values() for piece in pieces)
        variant_edits.append(Edit(variant, fields, blamed))
    return variant_edits
