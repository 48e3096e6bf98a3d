"""The lines of a prompt that can be removed, and the prompt without them. Each sentence counts as a line."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from evalkit.core.prompt_text import LINE, sentences
from evalkit.variants.prompt import Prompt

# These tags stay where they are, so that the template still works whatever is removed between them.
_FIXED_TAG = re.compile(r"(?s)\{%.*?%\}|\{#.*?#\}|\{\{[^{}\n]*\n.*?\}\}")
_LABEL = re.compile(r"\S+( \S+){0,2}:")  # Such as "Policy:" above a template's variable.


class Line(NamedTuple):
    field: str  # "system" or "user".
    number: int  # The line of that text on which it starts.
    text: str
    start: int
    end: int  # With the space that follows it.

    @property
    def is_heading(self) -> bool:
        return bool(re.fullmatch(r"#+ .*|</?\w+>|\*\*[^*.]+\*\*:?", self.text) or _LABEL.fullmatch(self.text))


def prompt_lines(prompt: Prompt) -> list[Line]:
    """All of `system`, and the instructions in `user`: not its lines that place the case's cells, or their labels."""
    in_user = [line for line in _lines("user", prompt.user or "") if "{{" not in line.text and not line.is_heading]
    return [*_lines("system", prompt.system or ""), *in_user]


def _lines(field: str, text: str) -> Iterator[Line]:
    tags = [position for tag in _FIXED_TAG.finditer(text) for position in tag.span()]
    edges = [0, *tags, len(text)]
    for offset, stop in zip(edges[::2], edges[1::2], strict=True):
        for line in LINE.finditer(text[offset:stop]):
            start = offset + line.start()
            for sentence in sentences(line[0]):
                if any(map(str.isalnum, sentence)):
                    yield Line(field, text.count("\n", 0, start) + 1, sentence.strip(), start, start + len(sentence))
                start += len(sentence)


def without(prompt: Prompt, removed: Collection[Line]) -> Prompt:
    texts = {line.field: getattr(prompt, line.field) for line in removed}
    for line in sorted(removed, key=lambda line: -line.start):
        before, after = texts[line.field][: line.start], texts[line.field][line.end :]
        if before[-1:] in ("", "\n") and after[:1] in ("", "\n"):  # Nothing else is on the line, so it goes whole.
            before, after = (before, after[1:]) if after else (before[:-1], after)
        texts[line.field] = before + after
    return prompt.model_copy(update=texts)
