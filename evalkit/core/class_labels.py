"""When two class labels are the same."""

import re
import unicodedata

USUAL_NAMES = ("label", "intent", "category", "class", "classification", "route", "sentiment", "topic", "answer")
_REASONS = r"(?s:.*)(?:[.!?] |\n)[ *\"#]{,8}"  # A model may give them first, and then its label with a caption.
_CAPTION = re.compile(rf"\A(?:{_REASONS})?(?:final |predicted )?(?:{'|'.join(USUAL_NAMES)}|output)[*\"]*: *")
_MARKDOWN = re.compile(r"\A(?:[-•>]|#{1,6}) +(?=[^\W\d])")  # A bullet, a quote or a heading.
_INVISIBLE = re.compile("[\u200b\u2060\ufeff]")
# A sign that can tell labels apart, as in C++, C#, A- and -1, is in neither of these.
_OPENING = " \t\r\n\"'`*_“”«»„「[("
_CLOSING = " \t\r\n\"'`*_“”«»」]).,;!?。"
_SPELLINGS = {"\\_": "_", "‘": "'", "’": "'", " / ": "/", "\N{HYPHEN}": "-"}
_WHOLE_NUMBER = re.compile(r"\A(-?\d+)\.0\Z")  # pandas writes 1 as 1.0 in a column that has gaps.
_BETWEEN_WORDS = re.compile(r"(?<=[^\s_-])[\s_-]++(?=.)")


def label_key(label: str) -> str:
    """The form in which labels are matched. `Card arrival.` and `"card_arrival"` have the same."""
    text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", label).casefold())
    for written, plain in _SPELLINGS.items():
        text = text.replace(written, plain)
    bare = _MARKDOWN.sub("", text).lstrip(_OPENING)
    bare = _CAPTION.sub("", bare).lstrip(_OPENING).rstrip(_CLOSING)
    bare = _WHOLE_NUMBER.sub(r"\1", bare)
    return _BETWEEN_WORDS.sub(" ", bare) or text.strip()
