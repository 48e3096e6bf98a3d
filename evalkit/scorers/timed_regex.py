"""Users' regular expressions, under a time limit: some backtrack for years on an ordinary sentence."""

from collections import Counter

import regex

from evalkit.core.errors import Failure
from evalkit.core.text import shorten

_LIMIT_S = 1.0
_SHORT_LIMIT_S = 0.02  # For a pattern that has timed out before, so that it does not cost a second on every case.
_PATIENCE = 2
_timeouts: Counter[str] = Counter()


def search(pattern: str, text: str) -> str | None:
    """The first match."""
    limit = _LIMIT_S if _timeouts[pattern] < _PATIENCE else _SHORT_LIMIT_S
    try:
        match = regex.search(pattern, text, timeout=limit)
    except TimeoutError:
        _timeouts[pattern] += 1
        cure = "Avoid a repeat inside a repeat, as in (a+)+"
        raise Failure("pattern_timeout", f"the pattern {shorten(pattern, 100)} takes too long here. {cure}") from None
    return None if match is None else match[0]
