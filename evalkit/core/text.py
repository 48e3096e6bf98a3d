"""Small text helpers that every layer shares."""

import functools
import hashlib
import json
import math
import re
import sys
import unicodedata
from collections.abc import Sequence
from typing import Any, TextIO

from evalkit.core.numbers import decimals

_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_RUNNER_COMMAND = re.compile(r"(?m)^(\s*:)(?=:)|(##)(?=\[)")


def clean(text: str) -> str:
    """Replace lone surrogates, which JSON can carry and UTF-8 cannot, with U+FFFD."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)


@functools.lru_cache(maxsize=1024)
def fold(name: str) -> str:
    """The form in which column names are matched: letter case, spaces and hyphens do not count."""
    return re.sub(r"[\s-]+", "_", nfc(name).strip().casefold())


def _plain(value: Any) -> Any:
    """The JSON form of numpy values and pydantic models; anything else is its text."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return value.model_dump() if hasattr(value, "model_dump") else str(value)


_READABLE = json.JSONEncoder(ensure_ascii=False, default=_plain)
_STABLE = json.JSONEncoder(sort_keys=True, default=_plain)


def to_json(value: Any, indent: int | None = None) -> str:
    encoder = _READABLE if indent is None else json.JSONEncoder(ensure_ascii=False, default=_plain, indent=indent)
    return clean(encoder.encode(value))


def to_text(value: Any) -> str:
    """Text as it is; anything else as JSON."""
    return clean(value) if isinstance(value, str) else to_json(value)


def digest(value: Any) -> str:
    """A stable hash of anything that JSON can hold. Stored ids and cache keys depend on it."""
    return hashlib.sha256(_STABLE.encode(value).encode()).hexdigest()


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def some(names: Sequence[str], most: int = 5) -> str:
    """The first few names, and a count of the rest."""
    listed = ", ".join(shorten(name, 120) for name in names[:most])
    return listed + (f" and {len(names) - most:,} more" if len(names) > most else "")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    whole = max(math.ceil(seconds), 0)
    return f"{whole} s" if whole < 120 else f"{round(whole / 60)} min"


def dollars(amount: float | None) -> str:
    if amount is None or math.isnan(amount):
        return "unknown"
    if abs(amount) >= 0.0995:
        return f"${amount:,.2f}"
    # Smaller amounts get two significant figures, such as $0.0031, and no needless zero: $0.05.
    return f"${amount:.{decimals(abs(amount))}f}".rstrip("0").removesuffix(".")


def printable(text: str) -> str:
    """Text that neither a terminal nor a CI runner can take for a command."""
    escaped = _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", clean(text))
    return _RUNNER_COMMAND.sub(lambda match: match[0] + " ", escaped)


def in_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel")


def notice_stream() -> TextIO:
    """Standard error, so that results can be piped. A notebook would show that in red, as if something had failed."""
    return sys.stdout if in_notebook() else sys.stderr


def notify(message: str) -> None:
    """Tell the user something that is not a result."""
    print(printable(message), file=notice_stream(), flush=True)
