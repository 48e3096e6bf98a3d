"""Blocks of Markdown for a pull request comment or a file, each within a size limit and inert."""

import html
import re
from collections.abc import Iterable

from evalkit.core.text import printable, shorten

_PART = 6000  # The most bytes in one list or block of code.
_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$!]|^(?:[-+](?![\d.])|[=#])|(?:(?<=^\d)|(?<=^\d\d))[.)](?= )")
# What GitHub turns into a mention, a reference, an emoji or a link even where it is escaped.
_LINKING = re.compile(r"[@#](?=\w)|:(?=//|\w+:)|(?<=www)(?=\.)|(?<=\bGH)(?=-\d)", re.IGNORECASE)


def inert(text: object) -> str:
    """One line that shows as it is written, in a sentence or a table cell: no markup, link or mention."""
    line = " ".join(printable(str(text)).split())
    return _SPECIAL.sub(r"\\\g<0>", _LINKING.sub("\\g<0>\u200b", line))


def byte_size(text: str) -> int:
    return len(text.encode())


def inline(text: str, limit: int) -> str:
    return inert(shorten(text, limit))


def table(rows: list[list[str]], limit: int = 100) -> str:
    """The first row holds the headings. `limit` is the most characters in a cell."""
    head, *body = (f"| {' | '.join(inline(cell, limit) for cell in row)} |" for row in rows)
    return join_lines([head, "|" + " --- |" * len(rows[0]), *body], 2 * _PART)


def take_fitting(blocks: Iterable[str], room: int) -> list[str]:
    kept = []
    for block in blocks:
        if (room := room - byte_size(block) - 2) < 0:
            break
        kept.append(block)
    return kept


def join_lines(lines: Iterable[str], room: int = _PART) -> str:
    every = list(lines)
    kept = take_fitting(every, room)
    return "\n".join(kept) + (f"\n\n…and {len(every) - len(kept):,} more lines in the report." * (kept != every))


def fold_out(summary: str, body: str) -> str:
    """A summary is HTML, where Markdown's backslashes would show."""
    plain = html.escape(re.sub(r"\\(.)", r"\1", inert(summary)), quote=False)
    return f"<details><summary>{plain}</summary>\n\n{body}\n\n</details>"


def code_block(text: str, language: str) -> str:
    every = [shorten(line, 1000) for line in printable(text).splitlines()]
    kept = take_fitting(every, _PART // 2)
    body = "\n".join(kept + ["(the rest is in the report)"] * (kept != every))
    body = re.sub(r"([`~])(?=\1\1)", "\\1\u200b", body)  # No run of them can then close the fence.
    return f"```{language}\n{body}\n```"
