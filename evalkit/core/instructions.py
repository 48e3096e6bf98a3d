"""A prompt as a list of instructions: how each reads for one case, and what an edit did to each."""

import functools
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from evalkit.core import words
from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError
from evalkit.core.prompt_text import FIXED_TAG, Line, PromptText
from evalkit.core.templates import case_for, render, variables

Status = Literal["kept", "changed", "added", "removed"]
NEW_SENTENCES = "the edit's new sentences"  # The `source` of a claim that nothing else supports.
_BULLET = re.compile(r"^(?:[-*+•–]|\(?(?:\d+|[A-Za-z])[.)])\s+")
_VARIABLE = re.compile(r"\{\{.*?\}\}")
_ONLY_CELLS = re.compile(r"(?:[^:：]{1,40}[:：])?\W*|<[\w -]+>\s*</[\w -]+>")  # What `Policy: {{ policy }}` leaves.
_BLOCK = re.compile(r"\{%[-+]?\s*(end)?(?:if|for|macro|call|filter|with)\b")
_MARKED = re.compile(r"(?s)\ue000(\d{1,6})\ue001(.*?)\ue002")  # These characters are for private use.
_CASE_CELLS = {"input", "context"}
_SAME_WORDS = 0.5  # A new sentence that shares more than this share of its words with a lost one is its new wording.


class Sentence(NamedTuple):
    text: str  # As the template has it, on one line and without a list's bullet or number.
    heading: str = ""  # The heading above it.
    is_instruction: bool = True  # False for a heading, or a line that only places a case's cells.
    line: Line | None = None  # Where it stands in the template, if it differs between cases.


class Instruction(NamedTuple):
    """What an edit did to one instruction. An added one has no `before`, and a removed one no `after`."""

    before: Sentence | None
    after: Sentence | None

    @property
    def status(self) -> Status:
        if self.before and self.after:
            return "kept" if self.before.text == self.after.text else "changed"
        return "removed" if self.before else "added"

    @property
    def old_text(self) -> str:
        """The wording that the baseline's answers are judged by."""
        return next(sentence.text for sentence in self if sentence)

    @property
    def text(self) -> str:
        """The wording that the variant's answers are judged by."""
        return next(sentence.text for sentence in reversed(self) if sentence)

    @property
    def whole_text(self) -> str:
        """With the start of the sentence that a list's item only completes, as in "You must never: promise a date"."""
        heading = next(sentence.heading for sentence in reversed(self) if sentence)
        return f"{heading} {self.text}" if heading.endswith(":") and self.text[:1].islower() else self.text


class Edit(NamedTuple):
    """The baseline's prompt, and a variant's."""

    before: PromptText
    after: PromptText

    def background(self, case: Case) -> tuple[str, str]:
        """The baseline's prompt in two parts: what all cases share, and the rest as this case fills it in."""
        filled = filled_in(self.before, case)
        # The judge is shown the case's input and context anyway.
        rest = [text for each, text in filled.items() if each.is_instruction or variables(each.text) - _CASE_CELLS]
        return _shared_text(self.before), "\n".join(rest)

    def new_text(self, case: Case) -> str:
        """The sentences that only the variant's prompt has, as this case fills them in."""
        old = {sentence.text for sentence in sentences_of(self.before)}
        new = [sentence for sentence in sentences_of(self.after) if sentence.text not in old]
        return "\n".join(as_read(new, self.after, case).values())


NO_PROMPT = Edit(PromptText(), PromptText())


@functools.lru_cache(maxsize=512)
def sentences_of(prompt: PromptText) -> tuple[Sentence, ...]:
    found, heading = [], ""
    lead_in, last_item = "", 0  # A line that ends in a colon heads the list below it, as far as its last item.
    in_blocks = {field: _in_blocks(template) for field, template in prompt._asdict().items()}
    for line in prompt.lines():
        text = _BULLET.sub("", " ".join(line.text.split()))
        varies = "{{" in text or any(line.start in span for span in in_blocks[line.field])
        places_cells = "{{" in text and bool(_ONLY_CELLS.fullmatch(_VARIABLE.sub("", text)))
        if _BULLET.match(line.text):
            last_item = line.number
        elif line.is_heading or 0 < last_item != line.number:
            lead_in = ""
        is_instruction = not (line.is_heading or places_cells)
        found.append(Sentence(text, lead_in or heading, is_instruction, line if varies else None))
        if text.endswith((":", "：")) and last_item != line.number:
            lead_in, last_item = "" if varies else text, 0
        elif line.is_heading:
            heading = "" if varies or text.startswith("</") else text
    return tuple(found)


def _in_blocks(template: str) -> list[range]:
    """The spans of the template that lie inside an `{% if %}`, a `{% for %}` or the like."""
    spans, starts = [], []
    for tag in _BLOCK.finditer(template):
        if not tag[1]:
            starts.append(tag.start())
        elif starts:
            spans.append(range(starts.pop(), tag.start()))
    return spans


@functools.lru_cache(maxsize=512)
def _shared_text(prompt: PromptText) -> str:
    system = prompt.system
    for sentence in reversed(sentences_of(prompt)):
        if sentence.line and sentence.line.field == "system":
            system = system[: sentence.line.start] + system[sentence.line.end :]
    varying = {sentence.line for sentence in sentences_of(prompt)}
    in_user = [line.text for line in prompt.lines() if line.field == "user" and line not in varying]
    return "\n".join([FIXED_TAG.sub("", system).strip(), *in_user]).strip()


def filled_in(prompt: PromptText, case: Case) -> dict[Sentence, str]:
    """The sentences that differ between cases, as this one has them. One that an `{% if %}` leaves out is absent.

    Each is marked, and the whole template is filled in, as a sentence may depend on the tags around it.
    """
    varying = [sentence for sentence in sentences_of(prompt) if sentence.line]
    marked: dict[str, str] = {}
    for index, sentence in reversed(list(enumerate(varying))):
        assert sentence.line is not None
        field, _, _, start, end = sentence.line
        text = marked.get(field) or getattr(prompt, field)
        marked[field] = f"{text[:start]}\ue000{index}\ue001{text[start:end]}\ue002{text[end:]}"
    filled: dict[int, list[str]] = {}  # A loop repeats its sentences.
    for field, template in marked.items():
        # Only a conversation can fill in some templates. A real fault is reported by the variant that has it.
        with suppress(EvalkitError):
            for index_text, text in _MARKED.findall(render(template, case_for(prompt, case), field)):
                filled.setdefault(int(index_text), []).append(_BULLET.sub("", text.strip()))
    return {sentence: "\n".join(filled[index]) for index, sentence in enumerate(varying) if index in filled}


def as_read(sentences: Sequence[Sentence], prompt: PromptText, case: Case) -> dict[Sentence, str]:
    """Those of the prompt's `sentences` that this case is given, each with its variables filled in."""
    filled = filled_in(prompt, case) if any(sentence.line for sentence in sentences) else {}
    return {each: filled.get(each, each.text) for each in sentences if each in filled or not each.line}


def instructions_in(prompt: PromptText) -> list[Sentence]:
    return [sentence for sentence in sentences_of(prompt) if sentence.is_instruction]


@functools.lru_cache(maxsize=512)
def instructions_of(edit: Edit, given: tuple[str, ...] = ()) -> tuple[Instruction, ...]:
    """Each instruction once, in the variant's order and then the removed ones. `given` ones replace the prompts'."""
    before, after = (_by_text(map(Sentence, given) if given else instructions_in(prompt)) for prompt in edit)
    lost = [text for text in before if text not in after]
    old_wording = _rewordings(lost, [text for text in after if text not in before])
    removed = [Instruction(before[text], None) for text in lost if text not in old_wording.values()]
    return (*(Instruction(before.get(old_wording.get(text, text)), after[text]) for text in after), *removed)


def _by_text(sentences: Iterable[Sentence]) -> dict[str, Sentence]:
    return {sentence.text: sentence for sentence in sentences}


def _rewordings(lost: list[str], new: list[str]) -> dict[str, str]:
    """For each new sentence that rewords a lost one, that one. The most alike are paired first."""
    stems = {text: set(map(words.stem, words.split(text))) for text in (*lost, *new)}

    def likeness(pair: tuple[str, str]) -> float:
        first, second = stems[pair[0]], stems[pair[1]]
        return 2 * len(first & second) / max(len(first) + len(second), 1)

    alike = [(text, old) for text in new for old in lost if likeness((text, old)) > _SAME_WORDS]
    old_wording: dict[str, str] = {}
    for text, old in sorted(alike, key=likeness, reverse=True):
        if text not in old_wording and old not in old_wording.values():
            old_wording[text] = old
    return old_wording
