"""Text that spells a value: a number, a truth value, a list or an object."""

import ast
import json
import re
import warnings
from typing import Any

_LONGEST_LITERAL = 1_000_000
_QUOTED = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
_BETWEEN_ITEMS = re.compile(rf"({_QUOTED})|[\xa0\u202f]|,(?=\s*+(?:[\]}}]|\Z))")
_NUMPY_ARRAY = re.compile(rf"\[(?:{_QUOTED})(?:\s++(?:{_QUOTED}))++\]")


class Spelt(str):
    """A number or a truth value as its file spells it, such as `1.50`. It is text to all but templates."""

    def value(self) -> Any:
        if self.lower() in ("true", "false"):
            return self.lower() == "true"
        return int(self) if self.lstrip("-").isdigit() else float(self)


def parse_collection(text: str) -> Any:
    """The list or object that `text` spells, as JSON or as pandas writes it into a CSV cell. Else None."""
    if not text.lstrip().startswith(("[", "{")):
        return None
    try:
        try:
            return json.loads(text, strict=False)
        except ValueError:
            return _typed_literal(text.strip()) if len(text) <= _LONGEST_LITERAL else None
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def _typed_literal(text: str) -> Any:
    """Between its items, a pasted list may have no-break spaces, and a comma after the last."""
    text = _BETWEEN_ITEMS.sub(lambda match: match[1] or " ", text)
    try:
        return json.loads(text, strict=False)
    except ValueError:
        return _python_literal(text)


def _python_literal(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):
        if _NUMPY_ARRAY.fullmatch(text):  # numpy prints ['a' 'b'], whose items Python would join into one.
            return [ast.literal_eval(item) for item in re.findall(_QUOTED, text)]
        value = ast.literal_eval(text)
    # Python reads ['a' 'b', 'c'] as two items, where the writer has more likely left out a comma.
    joins_texts = re.search(r"'\s*'", re.sub(_QUOTED, "'", text)) is not None
    return value if isinstance(value, list | dict) and not joins_texts else None
