"""A prompt's text as lines and sentences."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from evalkit.core.transcript import steps_of

_END = re.compile(r"[.!?।؟][\"'”’)*]*\s+|[。！？]+[」』”]*\s*")
# A template's tag, or an abbreviation that ends no sentence, such as "e.g.", "z. B." or the "U.S." of "U.S. routes".
_UNCUT = re.compile(
    r"\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\}|\b(?:[A-Za-z]\.){2,}(?= [^A-Z])|\b(?:z\. [BT]|d\. h|u\. [aU])\."
    r"|\b(?i:e\.g|i\.e|vs|etc|approx|incl|bzw|ggf)\.|\b(?:Mrs?|Ms|Dr|Nr)\."
)
_NUMBERED = re.compile(r"\s*(?:\d+|[A-Za-z])\.\s+")
# These tags stay where they are, so that the template still works whatever is removed between them.
FIXED_TAG = re.compile(r"(?s)\{%.*?%\}|\{#.*?#\}|\{\{[^{}\n]*\n.*?\}\}")
# Such as "## Tone", "<rules>", "**Tone**", "[Role and Purpose]", "=== Tone ===" or "Policy:".
# Four or more words in bold are a rule, unless a colon follows.
_HEADING = re.compile(
    r"#+ .*|</?[\w -]+>|[\[【][^\].]+[\]】]:?|[=-]{2,}.*[=-]{2,}|\S+( \S+){0,2}[:：]"
    r"|\*\*(?!(?:\S+ ){3}.*[^:]\*\*$)[^*.!。！]+\*\*:?"
)
# One line of a prompt; or several, where a sentence is wrapped over them.
LINE = re.compile(r"(?m)^(?:(?:.{40,}[\w,;]\n(?=[a-z]))+.*[.!?]$|.*)")


def sentences(line: str) -> list[str]:
    """Each with the space that follows it. A template's tag is never cut."""
    masked = _UNCUT.sub(lambda found: "x" * len(found[0]), line)
    start = numbered.end() if (numbered := _NUMBERED.match(line)) else 0
    cuts = [0, *(end.end() for end in _END.finditer(masked, start)), len(line)]
    return [line[a:b] for a, b in pairwise(cuts) if line[a:b].strip()]


class Line(NamedTuple):
    """One sentence of a prompt, or a line that is no sentence."""

    field: str  # "system" or "user".
    number: int  # The line of that text on which it starts.
    text: str
    start: int
    end: int  # With the space that follows it.

    @property
    def is_heading(self) -> bool:
        return bool(_HEADING.fullmatch(self.text))


class PromptText(NamedTuple):
    """The templates of a prompt."""

    system: str = ""
    user: str = ""

    def lines(self) -> list[Line]:
        """All of `system`, and the instructions in `user`: not its lines that place a case's cells, or their labels."""
        in_user = [line for line in _lines("user", self.user) if "{{" not in line.text and not line.is_heading]
        return [*_lines("system", self.system), *in_user]


def prompt_in(variant: Mapping[str, Any]) -> PromptText | None:
    """The prompt in a variant's settings, as run.json has them. None for a variant without one, such as a function."""
    if variant.get("kind") != "prompt":
        wrapped = (prompt_in(setting) for setting in variant.values() if isinstance(setting, Mapping))
        return next(filter(None, wrapped), None)
    in_messages = [step.text for step in steps_of(variant.get("messages", [])) if step.is_instruction]
    return PromptText("\n\n".join(filter(None, [variant.get("system"), *in_messages])), variant.get("user", ""))


def _lines(field: str, text: str) -> Iterator[Line]:
    tags = [position for tag in FIXED_TAG.finditer(text) for position in tag.span()]
    edges = [0, *tags, len(text)]
    line_ends = [end.start() for end in re.finditer("\n", text)]
    for offset, stop in zip(edges[::2], edges[1::2], strict=True):
        for line in LINE.finditer(text[offset:stop]):
            start = offset + line.start()
            for sentence in sentences(line[0]):
                if any(map(str.isalnum, sentence)):
                    yield Line(field, bisect_left(line_ends, start) + 1, sentence.strip(), start, start + len(sentence))
                start += len(sentence)
