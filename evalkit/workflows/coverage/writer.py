"""Asks a model for cases that test one line of a prompt."""

from typing import Any, NamedTuple

from evalkit.core.errors import Unreadable
from evalkit.models import Asker, Model
from evalkit.models.json_reply import object_schema
from evalkit.workflows.asking import TEXT, ListForm

_CASES = ListForm("cases", '[{"input": "...", "rubric": "..."}]', object_schema(input=TEXT, rubric=TEXT))
_INSTRUCTIONS = """\
You write test cases for one line of an assistant's prompt. Write {count} of them.

Each case has:
- input: a message that a user could really send, to which the assistant replies differently if that line is deleted. \
It must not quote the line, or ask for what the line demands.
- rubric: one sentence that tells a judge what the reply must do to obey the line. The judge does not see the prompt.

Vary the wording, tone and length. Make at least one a borderline request, to which the line only just applies.
The example input shows only how users write. Do not copy it."""


class Draft(NamedTuple):
    input: str
    rubric: str


async def write_drafts(model: Model, count: int, material: dict[str, Any], llm: Asker) -> list[Draft]:
    """`material` is what the model is shown, by name. A small model copies its `example-input`, so that may go."""
    example = material["example-input"].strip().casefold()
    for shown in (material, material | {"example-input": ""}):
        question = _CASES.question(model, _INSTRUCTIONS.format(count=count), shown, _complete_drafts, "draft")
        if drafts := [draft for draft in await question.work(llm) if draft.input.casefold() != example]:
            return drafts[:count]
    raise Unreadable("judge_invalid", "the only input is a copy of the example, and new ones are needed")


def _complete_drafts(written: Any) -> list[Draft]:
    listed = written if isinstance(written, list) else []
    drafts = [
        Draft(draft["input"].strip(), draft["rubric"].strip())
        for draft in listed
        if isinstance(draft, dict) and all(isinstance(draft.get(key), str) for key in Draft._fields)
    ]
    drafts = list({draft.input.casefold(): draft for draft in drafts if all(draft)}.values())
    if not drafts:
        raise Unreadable("judge_invalid", "'cases' must be a list of objects, each with an input and a rubric")
    return drafts
