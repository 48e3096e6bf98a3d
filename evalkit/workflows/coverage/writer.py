"""Asks a model for cases that test one line of a prompt."""

from functools import partial
from typing import Any, ClassVar

from evalkit.core.answer import Answer
from evalkit.core.case import Case
from evalkit.core.errors import Unreadable
from evalkit.core.templates import FENCE_RULE, fence
from evalkit.core.text import to_json
from evalkit.models import BoundClient, Forecast, ModelRef, Reply, Request
from evalkit.models.json_reply import object_schema, read_object
from evalkit.variants import BuiltInVariant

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


class Writer(BuiltInVariant):
    """It runs as a variant, so that the engine gives it the cache, the estimate and the budget.

    Its case has the line to test as `input`, and what the assistant is sent beside each request as `context`.
    Its answer is a JSON list of objects with `input` and `rubric`.
    """

    kind: ClassVar[str] = "writer"
    model: ModelRef
    prompt: str
    count: int

    def _request(self, case: Case) -> Request:
        material = {
            "prompt": self.prompt,
            "sent-with-each-input": case["context"],
            "example-input": case["example"],
            "line-to-test": case["input"],
        }
        messages = [
            {"role": "system", "content": "\n\n".join([_INSTRUCTIONS.format(count=self.count), FENCE_RULE, _FORM])},
            {"role": "user", "content": fence(material)},
        ]
        return Request(self.model, messages, schema=_SCHEMA)

    def forecast(self, case: Case, dry_run: Forecast) -> Answer:
        return Answer(dry_run.booked_to(stage="draft").call(self._request(case)).text)

    async def generate_answer(self, case: Case, llm: BoundClient) -> Answer:
        llm = llm.booked_to(stage="draft")
        parse = partial(self._parse, example=case["example"])
        drafts = await llm.ask(self._request(case), parse=parse)
        if not drafts:  # A small model copies whatever example it sees.
            drafts = await llm.ask(self._request(Case(case | {"example": None})), parse=parse)
        if not drafts:
            raise Unreadable("judge_invalid", "the only input is a copy of the example, and new ones are needed")
        return Answer(to_json(drafts))

    def _parse(self, reply: Reply, example: str) -> list[dict[str, str]]:
        drafts = read_object(reply, "cases", _complete_drafts)
        drafts = [draft for draft in drafts if draft["input"].casefold() != example.strip().casefold()]
        return drafts[: self.count]


def _complete_drafts(fields: dict[str, Any]) -> list[dict[str, str]]:
    listed = fields["cases"] if isinstance(fields["cases"], list) else []
    drafts = [
        {key: draft[key].strip() for key in ("input", "rubric")}
        for draft in listed
        if isinstance(draft, dict) and all(isinstance(draft.get(key), str) for key in ("input", "rubric"))
    ]
    drafts = list({draft["input"].casefold(): draft for draft in drafts if all(draft.values())}.values())
    if not drafts:
        raise Unreadable("judge_invalid", "'cases' must be a list of objects, each with an input and a rubric")
    return drafts
