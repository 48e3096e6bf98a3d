"""Markdown: making text inert in it, and the run's summary.md."""

import re

from evalkit.text import printable

_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$!]|^[-+=#]|(?<=^\d)[.)]")
# What GitHub turns into a mention, a reference, an emoji or a link even where it is escaped.
_LINKING = re.compile(r"[@#](?=\w)|:(?=//|\w+:)|(?<=www)(?=\.)|(?<=\bGH)(?=-\d)", re.IGNORECASE)


def inert(text: object) -> str:
    """One line that shows as it is written, in a sentence or a table cell: no markup, link or mention."""
    line = " ".join(printable(str(text)).split())
    return _SPECIAL.sub(r"\\\g<0>", _LINKING.sub("\\g<0>\u200b", line))
