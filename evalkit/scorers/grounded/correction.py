"""Correct: hand the failed claims and the evidence to a model, verify again, and keep the best draft."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from evalkit.core.errors import Failure, NotRun
from evalkit.core.templates import FENCE_RULE, fence
from evalkit.core.text import shorten, to_json
from evalkit.models import Model, Reply, Request
from evalkit.models.forecast import UNWRITTEN
from evalkit.scorers.grounded.checker import Checker, Draft, windows
from evalkit.scorers.grounded.claims import CAVEAT

ROUNDS = 3
MOST_ROUNDS = 10
_ROLE = f"You correct answers whose claims failed a check. {FENCE_RULE}"
# The evidence and the task come last: a small model otherwise copies the answer as it was.
_TASK = """

Keep the rest of the answer, its language and its format, and add nothing. Remove a failed claim that the sources \
do not settle; if nothing is left, say that you do not have that information. Reply with the new answer only, as \
plain text. The failed claims cannot stand: state what the evidence says in their place."""
_AFRESH = """

Answer the input briefly, in its language and as plain text, with only what the sources say. If they do not answer \
it, say: I do not have that information."""
_OUR_TAG = re.compile(r"</?(?:answer|failed-claims|input|sources|evidence)-[0-9a-f]{8}>")


@dataclass
class Round:
    """Round 0 is the answer as it came. A round with an error has no `draft`."""

    text: str | None
    draft: Draft | None = None
    finish_reason: str | None = None
    error: Failure | None = None


@dataclass
class Correction:
    rounds: list[Round] = field(default_factory=list)

    @property
    def drafts(self) -> dict[int, Draft]:
        return {number: attempt.draft for number, attempt in enumerate(self.rounds) if attempt.draft}

    @property
    def kept(self) -> int:
        """The round with the fewest failed claims, then the most supported ones, then the earliest.

        Deleting is the easy way to pass, so a rewrite is not kept if it lost over half of what was supported,
        or was cut off. Nor is one that fails as many claims as the original.
        """
        drafts = self.drafts
        first = drafts[0]
        better = [
            number
            for number, draft in drafts.items()
            if len(draft.failed) < len(first.failed)
            and 2 * draft.passed >= first.passed
            and (self.rounds[number].finish_reason != "length" or self.rounds[0].finish_reason == "length")
        ]
        return min(better, key=lambda n: (len(drafts[n].failed), -drafts[n].passed), default=0)

    def text(self, caveat: bool) -> str:
        """The kept draft, and after it the claims that still fail."""
        draft = self.drafts[self.kept]
        listed = " ".join(f"“{shorten(' '.join(claim.text.split()), 200)}”" for claim in draft.failed)
        return draft.text + CAVEAT + listed if caveat and listed else draft.text

    def round_rows(self) -> list[dict[str, Any]]:
        kept = self.kept
        return [
            {
                "round": number,
                "output": attempt.text,
                "score": attempt.draft and attempt.draft.score,
                "kept": number == kept,
                "error": attempt.error and str(attempt.error),
                "detail": attempt.draft and to_json(attempt.draft.detail),
            }
            for number, attempt in enumerate(self.rounds)
        ]

    def claim_rows(self) -> list[dict[str, Any]]:
        return [claim.row(number) for number, draft in self.drafts.items() for claim in draft.claims]


async def correct(
    checker: Checker, corrector: Model | None, text: str, finish_reason: str | None = None, rounds: int = ROUNDS
) -> Correction:
    """If the first check fails, so does this. A later failure ends the rounds, and is stored with its round."""
    draft = await checker.check(text, 0, finish_reason == UNWRITTEN)
    correction = Correction([Round(draft.text, draft, finish_reason)])
    afresh = tried_afresh = False
    for number in range(1, rounds + 1):
        if corrector is None or not draft.failed:
            break
        earlier = {earlier_draft.text.strip(): earlier_draft for earlier_draft in correction.drafts.values()}
        latest = Round(None)
        correction.rounds.append(latest)
        try:
            request = _request(corrector, draft, checker.question, afresh)
            reply = await checker.ask.send(request, _read, guess=_read, optional=True, stage="correct", round=number)
            latest.text, latest.finish_reason = reply.text.strip(), reply.finish_reason
            if repeated := earlier.get(latest.text):  # The same request again would only get the same reply.
                latest.text, latest.draft = repeated.text, repeated
                if tried_afresh or not (checker.question and draft.passages):
                    break
                afresh = tried_afresh = True
                continue
            afresh = False
            latest.draft = draft = await checker.check(latest.text, number, reply.finish_reason == UNWRITTEN)
        except NotRun:
            raise
        except Failure as failure:
            latest.error = failure
            break
    return correction


def _read(reply: Reply) -> Reply:
    reply = replace(reply, text=_OUR_TAG.sub("", reply.text))
    reply.check(whole=False)
    return reply


def _request(model: Model, draft: Draft, question: str, afresh: bool) -> Request:
    """`afresh` withholds the draft, from a corrector that would only copy it."""
    nearest = [passage for window in windows(draft.passages or [], draft.failed)[:1] for passage in window]
    sources = "\n\n".join(passage.text for passage in nearest)
    blocks = {
        "answer": draft.text,
        "failed-claims": "\n".join(f"- {claim.verdict}: {claim.text}" for claim in draft.failed),
        "input": question,
        "sources": sources,
        "evidence": "\n".join(dict.fromkeys(claim.evidence for claim in draft.failed if claim.evidence)),
    }
    task = fence({"sources": sources, "input": question}) + _AFRESH if afresh else fence(blocks) + _TASK
    return Request(model, [{"role": "system", "content": _ROLE}, {"role": "user", "content": task}])
