"""What changed between two texts, or between two lists of lines, sentences or words."""

import re
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher, unified_diff
from typing import NamedTuple

_WORD = re.compile(r"\n|[\u3040-\u30ff\u3400-\u9fff]|\w+[^\S\n]*|[^\S\n]+|.[^\S\n]*", re.DOTALL)
_MOST_PAIRS = 1_000_000  # Matching takes quadratic time. Past this, a block counts as replaced whole.
_SHORT_MATCH = 5  # Characters.


class Block(NamedTuple):
    """A stretch of the old items, and the stretch of new items that takes its place."""

    old: Sequence[str]
    new: Sequence[str]
    equal: bool


def align(
    old: Sequence[str], new: Sequence[str], key: Callable[[str], str] = str, *, exact: bool = False
) -> list[Block]:
    """Cut two lists into blocks that are equal and blocks that changed. Items are compared by `key`.

    In a long list, very common items do not start a match, which is much quicker. `exact` turns that off.
    """
    matcher = SequenceMatcher(None, [*map(key, old)], [*map(key, new)], autojunk=not exact)
    return [
        Block(old[old_start:old_end], new[new_start:new_end], tag == "equal")
        for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes()
    ]


def unified(old: str, new: str, name: str) -> str:
    return "".join(f"{line}\n" for line in unified_diff(old.splitlines(), new.splitlines(), name, name, lineterm=""))


def word_diff(old: str, new: str) -> list[tuple[str, str]]:
    """Both texts as one list of (kind, text), where the kind is "same", "del" or "ins"."""
    pieces: list[tuple[str, str]] = []
    for before, after in _stretches(old, new):
        if before != after:
            pieces += [("del", before), ("ins", after)]
        elif pieces and pieces[-1][0] == "same":
            pieces[-1] = ("same", pieces[-1][1] + before)
        elif before:
            pieces.append(("same", before))
    return [(kind, text) for kind, text in pieces if text]


def _stretches(old: str, new: str) -> Iterator[tuple[str, str]]:
    """Match whole lines first, and then the words within the lines that changed."""
    for old_lines, new_lines in _joined_blocks(old.splitlines(keepends=True), new.splitlines(keepends=True)):
        if old_lines == new_lines:
            yield old_lines, new_lines
        else:
            yield from _word_stretches(old_lines, new_lines)


def _word_stretches(old: str, new: str) -> Iterator[tuple[str, str]]:
    """A short word that happens to match in the middle of a rewrite counts as part of the rewrite."""
    blocks = _joined_blocks(_WORD.findall(old), _WORD.findall(new))
    removed = added = ""
    for index, (before, after) in enumerate(blocks):
        chance_match = 0 < index < len(blocks) - 1 and len(before) <= _SHORT_MATCH and "\n" not in before
        if before != after or chance_match:
            removed += before
            added += after
        else:
            yield removed, added
            yield before, after
            removed = added = ""
    yield removed, added


def _joined_blocks(old: Sequence[str], new: Sequence[str]) -> list[tuple[str, str]]:
    if len(old) * len(new) > _MOST_PAIRS:
        return [("".join(old), "".join(new))]
    return [("".join(block.old), "".join(block.new)) for block in align(old, new)]
