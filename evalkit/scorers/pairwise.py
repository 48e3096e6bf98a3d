"""The judge picks between the baseline's answer and a variant's, in both orders."""

import re
from typing import Any, ClassVar, NamedTuple

from evalkit.core.answer import Answer
from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError, Failure, NotRun, Unreadable
from evalkit.core.rubrics import PAIRWISE_RUBRIC
from evalkit.core.scale import Scale
from evalkit.core.text import shorten, to_json, to_text
from evalkit.models import Reply, Request
from evalkit.models.json_reply import object_schema, read_object
from evalkit.scorers.judge import RubricJudge, case_blocks, judged_text
from evalkit.scorers.scorer import Item, Outcome, Score, ScorerAsk, asks_models
from evalkit.scorers.scoring import all_of

_TIE = 0.5
_FORM = '{"reason": "<one or two sentences>", "winner": "<A, B or tie>"}'
_SCHEMA = object_schema(reason={"type": "string"}, winner={"type": "string", "enum": ["A", "B", "tie"]})
_CHOICE = re.compile(r"(?i)(?:answer|output|response)?[\s_(-]{0,3}(a|b|tie)\)?\.?")
_ORDERS = ("shown first", "shown second")


class _Pick(NamedTuple):
    first: float  # What the answer shown first earns: 1, a half or 0.
    reason: str | None = None


class Pairwise(RubricJudge):
    """A win over the baseline's answer scores 1, a tie 0.5 and a loss 0, averaged over both orders.

    The baseline always scores 0.5. An empty or blocked answer loses without a call, or ties with another such.
    The rubric is a template, and a case's own `rubric` cell is added to it.
    """

    kind: ClassVar[str] = "pairwise"

    def general_rubric(self) -> str:
        return PAIRWISE_RUBRIC if self.rubric is None else self.rubric

    def scale_for(self, name: str, observed: tuple[float, float] = (0.0, 1.0)) -> Scale:
        return super().scale_for(name)._replace(against_baseline=True)

    def score_failure(self, item: Item) -> Score | None:
        baseline = item.baseline
        if self.failed_answers == "score" or baseline is None or baseline.error is not None:
            return None
        failure = item.answer.failure
        if failure is not None and baseline.failure is not None:
            return Score(_TIE, f"Failed answer, like the baseline's: {failure.message}.")
        if failure is not None:
            return Score(0.0, f"Failed answer: {failure.message}.")
        if baseline.failure is not None:
            return Score(1.0, f"The baseline's answer failed: {baseline.failure.message}.")
        return None

    @asks_models
    async def score(self, case: Case, answer: Answer, ask: ScorerAsk) -> Outcome:
        item, baseline = ask.item, ask.baseline
        if baseline is None:
            raise EvalkitError("a pairwise scorer compares two answers: call score(case, answer, baseline=...).")
        if baseline is answer:
            return Score(_TIE, "The baseline ties with itself.")
        if isinstance(baseline.error, NotRun):
            raise baseline.error
        if baseline.error is not None:
            raise Failure("baseline_failed", f"the baseline has no answer to compare with ({baseline.error})")
        if answer.for_judge() == baseline.for_judge():
            return Score(_TIE, "The same answer as the baseline's.")

        async def pick(request: Request, order: str) -> _Pick:
            try:
                return await ask.send(request, lambda reply: _parse(reply, judged_text(request)))
            except NotRun:
                raise
            except Failure as failure:
                raise Failure(failure.kind, f"with this answer {order}, {failure.message}", failure.raw) from None

        # One order alone would carry the judge's liking for a position, so it gives no score.
        requests = [self._request(item, answer, baseline), self._request(item, baseline, answer)]
        first, second = await all_of(map(pick, requests, _ORDERS), ask.llm)
        earned = {"shown_first": first.first, "shown_second": 1 - second.first}
        reasons = (f"As answer {slot}: {pick.reason}" for slot, pick in (("A", first), ("B", second)) if pick.reason)
        return Score(sum(earned.values()) / 2, "\n".join(reasons) or None, earned)

    def _request(self, item: Item, first: Answer, second: Answer) -> Request:
        job = "You compare two answers, A and B, to one input, and pick the better one."
        rules = (
            "Neither length nor the order of the answers earns anything. Call a tie only if neither is better.",
            f"Reply with one JSON object and nothing else, the reason before the winner: {_FORM}",
        )
        blocks: dict[str, Any] = case_blocks(item)
        if first.context != second.context:  # Each answer is held to what its own variant retrieved.
            blocks |= {"context": item.case["context"], "context-a": first.context, "context-b": second.context}
        messages = self.messages(item, job, rules, blocks, {"answer-a": first, "answer-b": second})
        return Request(self.model, messages, schema=_SCHEMA)


def _parse(reply: Reply, judged: str) -> _Pick:
    """A reply that is nothing but the choice leaves no doubt, unless it is also a line of the judged text."""
    reply.check(whole=True)
    bare = reply.text.strip().casefold()
    if _CHOICE.fullmatch(bare) and bare not in map(str.strip, judged.casefold().splitlines()):
        return _pick({"winner": bare})
    return read_object(reply, "winner", _pick, lambda pick: pick.first, judged)


def _pick(verdict: dict[str, Any]) -> _Pick:
    choice = _CHOICE.fullmatch(to_text(verdict["winner"]).strip())
    if choice is None:
        raise Unreadable(
            "judge_invalid", f"'winner' must be A, B or tie, not {shorten(to_json(verdict['winner']), 40)}"
        )
    reason = verdict.get("reason")
    return _Pick({"a": 1.0, "b": 0.0, "tie": _TIE}[choice[1].lower()], to_text(reason) if reason else None)
