"""The label in what a model wrote."""

import re
import unicodedata
from typing import Any

from evalkit.core.text import to_text
from evalkit.scorers.json_answer import ABSENT, field_at, last_object

_USUAL_NAMES = ("label", "intent", "category", "class", "classification", "route", "sentiment", "topic", "answer")
_FENCE = re.compile(r"\A```(?:\w*\r?\n)?(.*)```\Z", re.DOTALL)
_TAGS = re.compile(r"\A<(\w+)>(.*)</\1>\Z", re.DOTALL)
_CAPTION = re.compile(rf"\A(?:final |predicted )?(?:{'|'.join(_USUAL_NAMES)}|output)[*\"]*: *", re.IGNORECASE)
_BOXED = re.compile(r"\A\$*\\boxed\{(?:\\text\{)?([^{}]*)\}+\$*\Z")
_MARKDOWN = re.compile(r"\A(?:[-•>]|#{1,6}) +(?=[^\W\d])")  # A bullet, a quote or a heading.
_INVISIBLE = re.compile("[\u200b\u2060\ufeff]")
# A sign that can tell labels apart, as in C++, C#, A- and -1, is in neither of these.
_OPENING = " \t\r\n\"'`*_“”«»„「[("
_CLOSING = " \t\r\n\"'`*_“”«»」]).,;!?。"
_SPELLINGS = {"\\_": "_", "‘": "'", "’": "'", " / ": "/", "\N{HYPHEN}": "-"}
_WHOLE_NUMBER = re.compile(r"\A(-?\d+)\.0\Z")  # pandas writes 1 as 1.0 in a column that has gaps.
_BETWEEN_WORDS = re.compile(r"(?<=[^\s_-])[\s_-]++(?=.)")


def read_label(text: str, field: str | None) -> str:
    """The label without what models put around one. Any other text comes back as it is."""
    fields = last_object(text)
    if fields is not None and (value := _label_field(fields, field)) is not ABSENT:
        text = to_text(value)
    text = _FENCE.sub(r"\1", text.strip()).strip()
    text = _TAGS.sub(r"\2", text).strip()
    return _BOXED.sub(r"\1", text)


def _label_field(fields: dict[str, Any], field: str | None) -> Any:
    if field is not None:
        return field_at(fields, tuple(field.split(".")))
    if len(fields) == 1:
        return next(iter(fields.values()))
    values = [value for name in _USUAL_NAMES if (value := field_at(fields, (name,))) is not ABSENT]
    return values[0] if len(values) == 1 else ABSENT


def label_key(label: str) -> str:
    """The form in which labels are matched. `Card arrival.` and `"card_arrival"` have the same."""
    text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", label).casefold())
    for written, plain in _SPELLINGS.items():
        text = text.replace(written, plain)
    bare = _MARKDOWN.sub("", text).lstrip(_OPENING)
    bare = _CAPTION.sub("", bare).lstrip(_OPENING).rstrip(_CLOSING)
    bare = _WHOLE_NUMBER.sub(r"\1", bare)
    return _BETWEEN_WORDS.sub(" ", bare) or text.strip()
