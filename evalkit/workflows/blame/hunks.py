"""An edit of a prompt as hunks, each a line, a sentence or a setting, any of which can be reverted."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

from evalkit.analysis.merge import differing
from evalkit.core.diff import align
from evalkit.core.prompt_text import LINE, sentences
from evalkit.core.spec import Description
from evalkit.core.text import to_json
from evalkit.variants.prompt import Prompt
from evalkit.workflows.blame.tool_edit import tool_parts, tools_from

_ALIKE = 0.5
_MOST_PAIRS = 2500  # Past this many, the lines of a rewritten block are paired in order.
_Pair = tuple[str | None, str | None]


class Piece(NamedTuple):
    field: str
    line: int  # In the edited text; 0 for a setting.
    removed: str
    added: str


@dataclass
class _Line:
    old: str | None
    new: str | None
    parts: list[tuple[str, str, int | None]]  # The old text, the new, and the piece that the change belongs to.

    def text(self, reverted: Collection[int]) -> str | None:
        """The line with these pieces reverted. None if the line is then not there at all."""
        pieces = [piece for _, _, piece in self.parts if piece is not None]
        if not any(piece in reverted for piece in pieces):
            return self.new
        if all(piece in reverted for piece in pieces):
            return self.old
        whole = self.new or self.old or ""
        kept = [(old if piece in reverted else new).lstrip() for old, new, piece in self.parts]
        spaced = (part if part[-1].isspace() or part[-1] in "。！？" else f"{part} " for part in kept if part)
        return whole[: len(whole) - len(whole.lstrip())] + "".join(spaced).rstrip()


def _single_spaced(text: str) -> str:
    return " ".join(text.split())


def _pair(old: Sequence[str], new: Sequence[str]) -> list[_Pair]:
    """Pair the items of a rewritten block: the most alike first, the rest in order."""
    if not 1 < len(old) * len(new) <= _MOST_PAIRS:
        return list(zip_longest(old, new))
    word_sets = [[set(re.findall(r"\w+", text.casefold())) for text in side] for side in (old, new)]
    # The positions are negated so that the earliest pair wins a tie.
    likeness, i, j = max(
        (2 * len(a & b) / (len(a) + len(b) or 1), -i, -j)
        for i, a in enumerate(word_sets[0])
        for j, b in enumerate(word_sets[1])
    )
    if likeness < _ALIKE:
        return list(zip_longest(old, new))
    i, j = -i, -j
    return [*_pair(old[:i], new[:j]), (old[i], new[j]), *_pair(old[i + 1 :], new[j + 1 :])]


def _paired_items(old: list[str], new: list[str], key: Callable[[str], str] = str) -> Iterator[_Pair]:
    for block in align(old, new, key, exact=True):
        yield from zip(block.old, block.new, strict=True) if block.equal else _pair(block.old, block.new)


class Edit:
    """From `before` to `after`. `renders` says whether a prompt is a working template."""

    def __init__(self, before: Prompt, after: Prompt, renders: Callable[[Prompt], bool]) -> None:
        self._before = before
        self._after = after
        self._pieces: list[Piece] = []
        self._texts: dict[str, list[_Line]] = {}
        self._settings: dict[str, int] = {}
        self._values = _parts(dict(before), dict(after))
        shown = _parts(before.describe(), after.describe())  # Here a function is its name, and a secret is masked.
        for key, (old, new) in self._values.items():
            was, now = shown.get(key, (None, None))
            if old != new and (key == "system" or (isinstance(old, str) and isinstance(new, str))):
                self._split(key, old or "", new or "")
            elif was != now:
                self._settings[key] = self._add(_setting(key, was, now))
        self._groups = self._group(renders)
        self.hunks = [self._merged(group) for group in self._groups]

    def _add(self, piece: Piece) -> int:
        self._pieces.append(piece)
        return len(self._pieces) - 1

    def _split(self, key: str, before: str, after: str) -> None:
        lines = self._texts[key] = []
        number = 1
        olds, news = (LINE.findall(text.removesuffix("\n")) if text else [] for text in (before, after))
        for old, new in _paired_items(olds, news):
            parts: list[tuple[str, str, int | None]] = []
            pairs = _paired_items(sentences(old or ""), sentences(new or ""), _single_spaced)
            for was, now in pairs if old != new else ():
                piece = Piece(key, number, (was or "").strip(), (now or "").strip())
                same = _single_spaced(piece.removed) == _single_spaced(piece.added)
                parts.append((was or "", now or "", None if same else self._add(piece)))
            number += 0 if new is None else 1 + new.count("\n")
            lines.append(_Line(old, new, parts))
        # A change of white space alone is one hunk for the whole text.
        if spacing := [line for line in lines if line.old != line.new and all(p[2] is None for p in line.parts)]:
            shared = self._add(Piece(key, 0, "", ""))
            for line in spacing:
                line.parts = [("", "", shared)]

    def _moves(self) -> list[list[int]]:
        """The pieces, with a removal and an addition of the same words together: that is one move."""
        groups: list[list[int]] = []
        unmatched: dict[tuple[str, str], list[int]] = {}
        for index, piece in enumerate(self._pieces):
            removed, added = _single_spaced(piece.removed), _single_spaced(piece.added)
            if (other := unmatched.pop((added, removed), None)) is not None:
                other.append(index)
            else:
                groups.append([index])
                if removed != added:
                    unmatched[removed, added] = groups[-1]
        return groups

    def _group(self, renders: Callable[[Prompt], bool]) -> list[list[int]]:
        """Pieces that cannot be reverted alone, such as an `if` and its `endif`, are one hunk."""
        groups: list[list[int]] = []
        waiting: list[int] = []
        for pieces in self._moves():
            if renders(self._prompt(pieces)):
                groups.append(pieces)
                continue
            waiting += pieces
            for start in reversed(range(len(waiting) - 1)):
                if renders(self._prompt(waiting[start:])):
                    groups.append(waiting[start:])
                    del waiting[start:]
                    break
        return sorted([*groups, waiting] if waiting else groups)

    def _merged(self, group: list[int]) -> Piece:
        pieces = [self._pieces[piece] for piece in group]
        removed = "\n".join(piece.removed for piece in pieces if piece.removed)
        return pieces[0]._replace(removed=removed, added="\n".join(piece.added for piece in pieces if piece.added))

    def without(self, hunks: Collection[int]) -> Prompt:
        """The edited prompt with these hunks reverted."""
        if len(hunks) == len(self.hunks):
            return self._before
        return self._prompt({piece for hunk in hunks for piece in self._groups[hunk]})

    def _prompt(self, reverted: Collection[int]) -> Prompt:
        changes = {key: self._values[key][0] for key, piece in self._settings.items() if piece in reverted}
        for key, lines in self._texts.items():
            if any(self._pieces[piece].field == key for piece in reverted):
                text = "\n".join(text for line in lines if (text := line.text(reverted)) is not None)
                ends_in_newline = (self._values[key][1] or "").endswith("\n")
                changes[key] = text + "\n" if ends_in_newline else text
        tools = {key: changes.get(key, new) for key, (_, new) in self._values.items() if key.startswith("tools.")}
        if tools.keys() & changes.keys():
            changes = {key: value for key, value in changes.items() if key not in tools} | {"tools": tools_from(tools)}
        return self._after.model_copy(update=changes)


def _parts(before: Description, after: Description) -> dict[str, tuple[Any, Any]]:
    """The old and the new value of each key of a prompt, with the tools taken apart."""
    parts = {key: (before.get(key), after.get(key)) for key in before | after if not key.endswith("_file")}
    if tools := tool_parts(before.get("tools", []), after.get("tools", [])):
        del parts["tools"]
    return tools | parts


def _setting(name: str, old: Any, new: Any) -> Piece:
    """The change of a setting. Of a model, it shows only the keys that differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        keys = differing(old, new)
        old, new = ({key: side[key] for key in keys if key in side} for side in (old, new))
    removed, added = (f"{name}: {to_json(side)}" if side else "" for side in (old, new))
    return Piece(name, 0, removed, added)
