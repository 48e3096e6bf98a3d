"""Is every claim in the answer backed by the sources?"""

import asyncio
import os
from dataclasses import replace
from itertools import dropwhile
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, PrivateAttr, StrictBool, StrictStr

from evalkit.core.answer import Answer
from evalkit.core.case import Case, conversation, texts
from evalkit.core.errors import EvalkitError, Failure
from evalkit.core.loop import block_on, in_thread, submit
from evalkit.core.spec import Description, OptionalPath, Spec, default, takes_keys_of
from evalkit.core.text import clean
from evalkit.core.transcript import Message, as_transcript, steps_of
from evalkit.models import BoundClient, Model, ModelRef, OptionalModelRef, Scope, Usage, prices
from evalkit.models.ask import Ask, outside_a_run
from evalkit.models.forecast import UNWRITTEN, Unwritten
from evalkit.scorers.grounded import embedded
from evalkit.scorers.grounded.check_answer import Checked, checked
from evalkit.scorers.grounded.checker import Checker
from evalkit.scorers.grounded.claims import RISKY, declines, without_caveat
from evalkit.scorers.grounded.correction import MOST_ROUNDS, ROUNDS, correct
from evalkit.scorers.grounded.facts import Passage
from evalkit.scorers.grounded.knowledge import Library, open_library
from evalkit.scorers.scorer import Item, Outcome, Score, Scorer, ScorerAsk, asks_models

Record = dict[str, Any]


class _Arguments(Spec):
    """The arguments of `Grounded.check`."""

    answer: Any = Field(kw_only=False)
    context: StrictStr | Record | list[StrictStr | Record] | None = None
    question: str = ""
    corrector: OptionalModelRef = default(None)
    rounds: int = Field(default=ROUNDS, ge=1, le=MOST_ROUNDS)
    caveat: bool = True
    cache: StrictBool | StrictStr | os.PathLike[str] = True


class Grounded(Scorer):
    """Splits an answer into claims and verifies each against the context, tool results and `knowledge` folder.

    `model` is the verifier; `local` is the embedded one. Claims are found by rule unless there is a `detector`.
    `only_risky` verifies only claims whose risk is above 0.75, or above the number given.
    The baseline's prompt is a source too, unless `sees_prompt` is false.
    """

    kind: ClassVar[str] = "grounded"
    model: ModelRef = default(Model("local"))
    detector: OptionalModelRef = default(None)
    knowledge: OptionalPath = default(None)
    only_risky: StrictBool | Annotated[float, Field(ge=0, lt=1)] = False
    sees_prompt: bool = True
    _library: Library | None = PrivateAttr(default=None)

    def bind(self, scope: Scope) -> Self:
        verifier = embedded.MODEL if self.model.model == "local" else scope.model(self.model)
        detector = None if self.detector is None or self.detector.model == "local" else scope.model(self.detector)
        bound = self.model_copy(update={"model": verifier, "detector": detector})
        if self.knowledge is not None:
            bound._library = open_library(scope.root / self.knowledge)
        return bound

    def describe(self) -> Description:
        return super().describe() | (premium(self) if self.detector else {})

    def _checker(self, question: str, context: Any, ask: Ask) -> Checker:
        above: float | None = self.only_risky
        if isinstance(self.only_risky, bool):
            above = RISKY if self.only_risky else None
        is_embedded = self.model == embedded.MODEL
        return Checker(self.model, is_embedded, self.detector, above, self._library, question, texts(context), ask)

    def checker_for(self, item: Item, ask: Ask) -> Checker:
        turns = conversation(item.case)
        questions = [turn.get("content") for turn in turns if turn["role"] == "user"] if turns else item.case["input"]
        steps = steps_of(item.answer.transcript or turns or [])
        asked = [step.text for step in steps if step.kind == "user"]
        later = [step.text for step in steps_of(_after_the_input(item)) if step.kind == "user"]
        questions = [*texts(questions), *later] if questions else asked
        results = [step for step in steps if step.kind in ("result", "error")]
        tool_results = tuple(Passage(f"{step.tool}: {step.text}", step.tool or "tool") for step in results)
        checker = self._checker("\n".join(questions), item.context, ask)
        checker = replace(checker, tool_results=tool_results)
        if not self.sees_prompt:
            return checker
        prompt = "\n".join(item.edit.background(item.case)).strip()
        return replace(checker, prompt=prompt, new_sentences=item.edit.new_text(item.case))

    @asks_models
    async def score(self, case: Case, answer: Answer, ask: ScorerAsk) -> Outcome:
        replies = _replies(ask.item)
        text = "\n\n".join(map(without_caveat, replies)) if len(replies) != 1 else replies[0]
        if not text.strip():  # Only tool calls.
            return None
        checker = self.checker_for(ask.item, ask)
        draft = await checker.check(text, unwritten=answer.finish_reason == UNWRITTEN)
        if ask.guessed:
            raise Unwritten
        if len(replies) > 1:
            draft = replace(draft, declines=declines(replies, checker.question))
        detail = draft.detail | ({} if text == answer.output else {"text": text})
        return Score(draft.score, draft.reason, detail, {"claims": [claim.row(0) for claim in draft.claims]})

    @takes_keys_of(_Arguments)
    def check(self, answer: str, **keys: Any) -> Checked:
        """Check one answer to a `question` against its `context`. An answer that cannot be checked is an error.

        A `corrector` model rewrites it, at most `rounds` times. With `caveat`, the text then ends with the claims that
        could still not be verified. `cache` is another file than .evalkit/cache.db, or False to reuse nothing.
        """
        return block_on(self.acheck(answer, **keys))

    @takes_keys_of(_Arguments)
    async def acheck(self, answer: str, **keys: Any) -> Checked:
        """`check`, for async code on any event loop."""
        given = _Arguments(answer=answer, **keys)
        if not isinstance(answer, str) or not answer.strip():
            raise EvalkitError(f"check needs the answer's text, not {answer!r:.40}.")

        async def job(llm: BoundClient, scope: Scope) -> Checked:
            checker = (await in_thread(self.bind, scope))._checker(clean(given.question), given.context, Ask(llm))
            model = given.corrector and scope.model(given.corrector)
            if model and model.model == "local":
                raise EvalkitError("name a chat model as the corrector: the local verifier cannot write.")
            try:
                correction = await correct(checker, model or None, clean(answer), rounds=given.rounds)
            except Failure as failure:
                raise EvalkitError(f"the answer could not be checked. {failure}") from None
            return checked(correction, llm.client, given.caveat and bool(model))

        return await asyncio.wrap_future(submit(outside_a_run(job, given.cache)))


def _after_the_input(item: Item) -> list[Message]:
    """The answer's part of the conversation, from the assistant's first message. A log may repeat the case's turns."""
    history = conversation(item.case) or []
    own = item.answer.transcript[len(item.answer.messages or ()) :]
    if own != history:
        own = list(dropwhile(history.__contains__, own))
    return list(dropwhile(lambda message: message["role"] != "assistant", own))


def _replies(item: Item) -> list[str]:
    """All that the assistant told the user, so that a closing "You're welcome" hides nothing."""
    messages = _after_the_input(item)
    is_logged = as_transcript(item.answer.output) is not None
    if not is_logged:  # The output stands for the last turn, which may have been corrected since.
        turns = [index for index, message in enumerate(messages) if message["role"] == "user"]
        messages = messages[: max(turns, default=0)]
    # Words beside a call to a tool, such as "Let me look", are no reply.
    steps = steps_of([message for message in messages if not message.get("tool_calls")])
    replies = [step.text for step in steps if step.kind == "assistant"]
    return replies if is_logged else [*replies, item.answer.output]


def premium(spec: Spec) -> Description:
    """For run.json: the most expensive model in `spec`, and its dollars a token, so that a report can reprice calls."""
    rates = [
        (sent / 1000, received / 1000, model.model)
        for model in spec.walk()
        if isinstance(model, Model)
        and (sent := prices.cost(model, Usage(1000, 0), False))
        and (received := prices.cost(model, Usage(0, 1000), False)) is not None
    ]
    highest = max(rates, key=lambda rate: rate[0] + rate[1], default=None)
    return {"premium": dict(zip(("input", "output", "model"), highest, strict=True))} if highest else {}
