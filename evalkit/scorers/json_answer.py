"""The JSON object in an answer, for scorers that read its fields."""

import json
import re
from itertools import islice
from typing import Any

from evalkit.core.answer import Answer
from evalkit.core.text import fold
from evalkit.core.thinking import without_thinking
from evalkit.core.transcript import name_and_arguments

_OBJECT_START = re.compile(r'\{\s*["}]')
_MOST_STARTS = 1000
_DECODER = json.JSONDecoder(strict=False)
ABSENT: Any = object()  # A field that is not there, as against one that is null.


def answer_text(answer: Answer) -> str:
    """The text of the answer after any thinking or, where it only called a tool, the arguments of that call."""
    text = without_thinking(answer.output)
    if text.strip() or not answer.tool_calls:
        return text
    _, arguments = name_and_arguments(answer.tool_calls[-1])
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def last_object(text: str) -> dict[str, Any] | None:
    """The last outermost JSON object, which may stand in a code fence or among sentences. None is ever mended."""
    last, end = None, 0
    for start in islice(_OBJECT_START.finditer(text), _MOST_STARTS):
        if start.start() >= end:
            try:
                value, end = _DECODER.raw_decode(text, start.start())
                last = value or last or {}  # A remark such as "use {} if there is none" replaces no answer.
            except json.JSONDecodeError as error:
                end = error.pos  # What lies inside a broken object is not the answer.
            except (ValueError, RecursionError):
                return None
    return last


def field_at(value: Any, path: tuple[str, ...]) -> Any:
    """The value under these nested keys, in any letter case, or ABSENT."""
    for key in path:
        if not isinstance(value, dict):
            return ABSENT
        if key in value:
            value = value[key]
        else:
            value = next((item for name, item in value.items() if fold(name) == fold(key)), ABSENT)
    return value
