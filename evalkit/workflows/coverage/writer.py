"""Asks a model for cases that test one line of a prompt."""

from functools import partial
from typing import Any, NamedTuple

from evalkit.core.errors import Unreadable
from evalkit.core.spec import Spec
from evalkit.core.templates import FENCE_RULE, fence
from evalkit.models import Asker, ModelRef, Reply, Request
from evalkit.models.json_reply import object_schema, read_object

_DRAFT = object_schema(input={"type": "string"}, rubric={"type": "string"})
_SCHEMA = object_schema(cases={"type": "array", "items": _DRAFT})
_INSTRUCTIONS = """\
You write test cases for one line of an assistant's prompt. Write {count} of them.

Each case has:
- input: a message that a user could really send, to which the assistant replies differently if that line is deleted. \
It must not quote the line, or ask for what the line demands.
- rubric: one sentence that tells a judge what the reply must do to obey the line. The judge does not see the prompt.

Vary the wording, tone and length. Make at least one a borderline request, to which the line only just applies.
The example input shows only how users write. Do not copy it."""
_FORM = 'Reply with one JSON object and nothing else: {"cases": [{"input": "...", "rubric": "..."}]}'


class Brief(NamedTuple):
    line: str  # The line to test.
    context: dict[str, Any]  # What the assistant is sent beside each request.
    example: str


class Draft(NamedTuple):
    input: str
    rubric: str


class Writer(Spec):
    model: ModelRef
    prompt: str
    count: int

    def _request(self, brief: Brief) -> Request:
        material = {
            "prompt": self.prompt,
            "sent-with-each-input": brief.context,
            "example-input": brief.example,
            "line-to-test": brief.line,
        }
        messages = [
            {"role": "system", "content": "\n\n".join([_INSTRUCTIONS.format(count=self.count), FENCE_RULE, _FORM])},
            {"role": "user", "content": fence(material)},
        ]
        return Request(self.model, messages, schema=_SCHEMA)

    async def write(self, brief: Brief, llm: Asker) -> list[Draft]:
        llm = llm.booked_to(stage="draft")
        parse = partial(self._parse, example=brief.example)
        drafts = await llm.ask(self._request(brief), parse=parse)
        if not drafts:  # A small model copies whatever example it sees.
            drafts = await llm.ask(self._request(brief._replace(example="")), parse=parse)
        if not drafts:
            raise Unreadable("judge_invalid", "the only input is a copy of the example, and new ones are needed")
        return drafts

    def _parse(self, reply: Reply, example: str) -> list[Draft]:
        drafts = read_object(reply, "cases", _complete_drafts)
        return [draft for draft in drafts if draft.input.casefold() != example.strip().casefold()][: self.count]


def _complete_drafts(fields: dict[str, Any]) -> list[Draft]:
    listed = fields["cases"] if isinstance(fields["cases"], list) else []
    drafts = [
        Draft(draft["input"].strip(), draft["rubric"].strip())
        for draft in listed
        if isinstance(draft, dict) and all(isinstance(draft.get(key), str) for key in Draft._fields)
    ]
    drafts = list({draft.input.casefold(): draft for draft in drafts if all(draft)}.values())
    if not drafts:
        raise Unreadable("judge_invalid", "'cases' must be a list of objects, each with an input and a rubric")
    return drafts
