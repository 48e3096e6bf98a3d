"""Sentences and list items, as spans of the text exactly as it was given."""
# ruff: noqa: SIM905

import re
from collections.abc import Iterator

from evalkit.core.text import nfc

Span = tuple[int, int]
LONGEST = 600  # Characters. A longer sentence is cut at a pause, so that every piece fits a small model.

_BLOCK = re.compile(r"(?m)^[ \t]*```.*(?:\n(?![ \t]*```).*)*(?:\n[ \t]*```)?|[^\r\n\u2028\u2029]+")
_MARKER = re.compile(
    r"[\s\ufeff]*+(?:(?:[-*+–—>]|#{1,6}|\(?(?:\d{1,3}(?:\.\d{1,2})*|[a-z]|[ivx]{2,4})[.)]|\[[ x]\])(?:\s+|$)"
    r"|(?:[•◦▪‣·]|[\d一二三四五六七八九十]{1,3}[、）]|（\d{1,3}）|\d{1,3}[.．](?=[\u3040-\u9fff]))\s*)*+"
)
_CLOSERS = r"""(?:["'”’»」』）)\]*_]|\s?\[\d{1,3}\](?!\())*+"""
_END = re.compile(rf"(?<![.!?…])(?P<soft>[.!?…]++){_CLOSERS}|[。！？｡।॥؟۔።။។։]++[”’」』）)\"]*+")
_NEXT = re.compile(r"\s*+[\"'“‘(\[*_¿¡]*+(\w*+)")
_LAST_WORD = re.compile(r"[\w.°\u0300-\u036f]*$")
_INITIALS = re.compile(r"(?:[^\W\d]\.)*[^\W\d]|(?:[^\W\d]{1,3}\.)+[^\W\d]{1,2}")
_PAUSE = re.compile(r".*[;；,，、:]|.*\s", re.DOTALL)
# These never end a sentence; the second set does only before a word that usually opens one.
_TITLES = frozenset(
    "Mr Mrs Ms Dr Prof Sen Rep Gov Gen Lt Col Sgt Capt Rev Hon Mt Ft Messrs Mme Mlle Sr Sra Srta Dra Hr Fr "
    "vs v cf e.g i.e E.g I.e viz approx Approx ca incl excl z.B bzw vgl ggf TP Tp TS ThS GS PGS BS KS PGS.TS "
    "GS.TS Ths".split()
)
_SHORT_FORMS = frozenset(
    "etc inc ltd co corp jr st ave blvd rd dept univ est no nos nr vol fig figs eq sec ch art pp al ed tel ext "
    "jan feb mar apr jun jul aug sep sept oct nov dec mon tue tues wed thu thur thurs fri sat sun "
    "oz lb lbs ft sq min max hr hrs tsp tbsp usw".split()
)
_OPENERS = frozenset(
    "The A An It Its This That These Those There He She They We You I His Her Their Our Your In On At If For But "
    "And However Then When After All No Please Some Each".split()
)


def sentences(text: str) -> list[Span]:
    """List markers and surrounding space are left out. A fenced block of code is one span."""
    spans: list[Span] = []
    for start, end in _blocks(text):
        if not text.startswith("```", start):
            for stop in _END.finditer(text, start, end):
                if not stop["soft"] or _ends_here(text, start, end, stop):
                    spans += _pieces(text, start, stop.end())
                    start = _skip_marker(text, stop.end(), end)
        spans += _pieces(text, start, end)
    return spans


def _skip_marker(text: str, start: int, end: int) -> int:
    """Past a list marker, unless it is all there is: "42." is an answer."""
    after = _MARKER.match(text, start, end)
    return after.end() if after and after.end() < end else start


def _blocks(text: str) -> list[Span]:
    """Lines, with those that were wrapped in mid-sentence joined again."""
    blocks: list[Span] = []
    for line in _BLOCK.finditer(text):
        start = _skip_marker(text, *line.span())
        if blocks and _continues(text, blocks[-1], start):
            start, _ = blocks.pop()
        blocks.append((start, line.end()))
    return blocks


def _continues(text: str, previous: Span, start: int) -> bool:
    """Whether the line at `start` goes on with a sentence that the previous block began."""
    previous_start, previous_end = previous
    if text[previous_end:start].strip(" \t") not in ("\n", "\r\n") or text[previous_end - 1] in ":`":
        return False
    if text[start].islower() and previous_end - previous_start > 20:
        return True
    return (text[start].islower() or text[start].isalnum()) and _stops_mid_sentence(text, *previous)


def _stops_mid_sentence(text: str, start: int, end: int) -> bool:
    """Whether a line stops where no sentence can."""
    return bool(re.search(r"(?:,|\b(?:the|a|an|of|to|and|or|for|within|is|are))\s*$", text[max(start, end - 12) : end]))


def _ends_here(text: str, start: int, end: int, stop: re.Match[str]) -> bool:
    following = _NEXT.match(text, stop.end(), end)
    after = following[1] if following else ""
    before = nfc(_LAST_WORD.findall(text[max(start, stop.start() - 20) : stop.start()])[0])
    if stop.end() < end and not text[stop.end()].isspace():  # 3.5, shop.com; but also "done.The next".
        return after[:1] >= "\u3040" or (after in _OPENERS and len(after) > 1 and before[-2:].islower())
    if stop["soft"] != ".":
        return not after[:1].islower()
    if before in _TITLES:
        return False
    if len(before) == 1 and before.islower() and after[:1].isupper():  # A unit, or a one-letter word.
        return True
    if before.lower() in _SHORT_FORMS or _INITIALS.fullmatch(before):
        plain_word = before in ("no", "No", "art", "sun", "sat")
        return after in _OPENERS or (plain_word and not after[:1].isdigit())
    return not (after[:1].islower() and stop.end() > stop.end("soft"))


def _pieces(text: str, start: int, end: int) -> Iterator[Span]:
    while start < end:
        stop = end
        if end - start > LONGEST:
            pause = _PAUSE.match(text, start + LONGEST // 2, start + LONGEST)
            stop = pause.end() if pause else start + LONGEST
        piece = text[start:stop]
        if any(character.isalnum() for character in piece):
            yield stop - len(piece.lstrip()), start + len(piece.rstrip())
        start = stop
