"""Detect and verify: one answer in, its claims with their verdicts out."""

import itertools
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

from evalkit.core.errors import Failure
from evalkit.core.instructions import NEW_SENTENCES
from evalkit.core.text import plural, shorten
from evalkit.core.words import terms
from evalkit.models import Model
from evalkit.models.ask import Ask
from evalkit.scorers.grounded import embedded, llm_verifier
from evalkit.scorers.grounded.claims import Claim, declines, find_claims, without_caveat
from evalkit.scorers.grounded.facts import Passage
from evalkit.scorers.grounded.knowledge import Library, pieces
from evalkit.scorers.scoring import all_of

LONGEST_ANSWER = 100_000  # Characters.
WINDOW = 24_000  # Characters of sources in one call. Longer ones take further calls, for the claims still open.
_CLAIMS_PER_CALL = 12
_CHUNKS_PER_QUERY = 3


@dataclass(frozen=True)
class Draft:
    """One text and what was found in it. `passages` is None where there was no source to check against."""

    text: str
    claims: list[Claim]
    passages: list[Passage] | None
    embedded: bool = False  # That verifier's weakest claim already stands for the whole answer.
    declines: bool = False

    @property
    def failed(self) -> list[Claim]:
        return [claim for claim in self.claims if claim.failed]

    @property
    def passed(self) -> int:
        return self.counts["supported"] + self.counts["doubtful"]

    @property
    def counts(self) -> dict[str, int]:
        verdicts = Counter[str](claim.verdict for claim in self.claims)
        return {name: verdicts[name] for name in ("supported", "doubtful", "contradicted", "unverifiable", "skipped")}

    @property
    def detail(self) -> dict[str, int]:
        detail = self.counts | {"sourced": self.passages is not None}
        return detail | {"declines": True} if self.claims and self.declines else detail

    @property
    def score(self) -> float:
        supports = [claim.support for claim in self.claims if claim.verdict != "skipped"]
        return min(supports, default=1.0) if self.embedded else pooled(supports)

    @property
    def reason(self) -> str:
        if not self.claims:
            return "The answer asserts nothing."
        counts = ", ".join(f"{count} {name}" for name, count in self.counts.items() if count)
        reason = f"{plural(len(self.claims), 'claim')}: {counts}."
        if self.failed:
            worst = min(self.failed, key=lambda claim: (claim.verdict != "contradicted", claim.support))
            reason += f" {worst.verdict.capitalize()}: “{shorten(worst.text, 200)}”"
        return reason + (" There was no source: this is the verifier's own knowledge." if self.passages is None else "")


@dataclass(frozen=True)
class Checker:
    """A bound `grounded` scorer, set to one question and its context, with its way to the models."""

    verifier: Model
    embedded: bool
    detector: Model | None
    above: float | None  # Only claims with a higher risk are verified.
    knowledge: Library | None
    question: str
    context: list[str]
    ask: Ask
    tool_results: tuple[Passage, ...] = ()  # Each is cited by its tool's name.
    prompt: str = ""  # The baseline's, which counts as a source.
    new_sentences: str = ""  # What an edit adds to that.

    async def check(self, answer: str, round: int = 0, unwritten: bool = False) -> Draft:
        """`unwritten` means that the answer is filler for a cost estimate, so every claim counts as risky."""
        if len(answer) > LONGEST_ANSWER and not unwritten:
            raise Failure("too_long", f"the answer has {len(answer):,} characters; the limit is {LONGEST_ANSWER:,}")
        answer = without_caveat(answer)
        if self.detector is None:
            claims = find_claims(answer)
        else:
            request = llm_verifier.detection(self.detector, answer, self.question)
            read = partial(llm_verifier.read_claims, answer=answer)
            claims = await self.ask.send(request, read, lambda _: find_claims(answer), stage="detect", round=round)
        wanted = [
            index for index, claim in enumerate(claims) if unwritten or self.above is None or claim.risk > self.above
        ]
        passages = self._passages([claims[index] for index in wanted], unwritten)
        if wanted:
            judged = await self._verify([claims[index] for index in wanted], passages, answer, round)
            for index, claim in zip(wanted, judged, strict=True):
                claims[index] = claim
        if passages is None:  # The verifier went by its own knowledge, which the prompt outranks.
            await self._excuse(claims, ("contradicted", "unverifiable"), Passage(self.prompt, "prompt"), answer, round)
        await self._excuse(claims, ("unverifiable",), Passage(self.new_sentences, NEW_SENTENCES), answer, round)
        # A corrector is shown these, and must not copy the prompt into an answer.
        passages = passages and [passage for passage in passages if passage.source != "prompt"]
        asserted = [claim for claim in claims if claim.verdict != llm_verifier.NO_CLAIM]
        return Draft(answer, asserted, passages, self.embedded, declines([answer], self.question))

    async def _excuse(
        self, claims: list[Claim], verdicts: tuple[str, ...], source: Passage, answer: str, round: int
    ) -> None:
        """Try one more source on the claims with these verdicts that share a word with it. It can only support them."""
        words = set() if self.ask.guessed else set(terms(source.text))
        wanted = [
            n for n, claim in enumerate(claims) if claim.verdict in verdicts and words & {*terms(claim.statement)}
        ]
        judged = await self._verify([claims[n] for n in wanted], [source], answer, round) if wanted else []
        for n, claim in zip(wanted, judged, strict=True):
            if claim.verdict == "supported":
                claims[n] = replace(claim, source=source.source)

    async def _verify(
        self, claims: list[Claim], passages: list[Passage] | None, answer: str, round: int
    ) -> list[Claim]:
        verify = self._verify_embedded if self.embedded else self._verify_with_llm
        return await verify(claims, passages, answer, round)

    def _passages(self, claims: list[Claim], unwritten: bool) -> list[Passage] | None:
        from_context = [
            Passage(text, f"context[{n}]" if len(self.context) > 1 else "context")
            for n, text in enumerate(self.context, 1)
            if text.strip()
        ]
        from_context += self.tool_results
        if self.prompt and (from_context or self.knowledge or self.embedded):
            from_context.append(Passage(self.prompt, "prompt"))
        if self.knowledge is None:
            return from_context or None
        if unwritten:
            return from_context + self.knowledge.chunks[: _CHUNKS_PER_QUERY * (len(claims) + 1)]
        queries = [*(claim.statement for claim in claims), self.question]
        retrieved = (chunk for query in queries for chunk in self.knowledge.search(query, _CHUNKS_PER_QUERY))
        return from_context + list(dict.fromkeys(retrieved))

    async def _verify_embedded(
        self, claims: list[Claim], passages: list[Passage] | None, answer: str, round: int
    ) -> list[Claim]:
        if passages is None:
            raise Failure(
                "no_source", "the local verifier needs a context or a knowledge folder; this case has neither"
            )
        reading = embedded.Reading(claims, passages, self.question)
        if not reading.sources.facts:
            return _unverifiable(claims)

        async def look(pairs: list[embedded.Pair]) -> list[embedded.Look]:
            guess = [embedded.Look(0, 0, [1])] * len(pairs)
            request = embedded.request(pairs)
            return await self.ask.send(request, embedded.read_looks, lambda _: guess, stage="verify", round=round)

        signals = await reading.signals(look)
        return _unverifiable(claims) if self.ask.guessed else reading.judge(signals)

    async def _verify_with_llm(
        self, claims: list[Claim], passages: list[Passage] | None, answer: str, round: int
    ) -> list[Claim]:
        groups = [claims[start : start + _CLAIMS_PER_CALL] for start in range(0, len(claims), _CLAIMS_PER_CALL)]
        jobs = (self._verify_group(_unverifiable(group), passages, answer, round) for group in groups)
        return [claim for group in await all_of(jobs, self.ask.llm) for claim in group]

    async def _verify_group(
        self, group: list[Claim], passages: list[Passage] | None, answer: str, round: int
    ) -> list[Claim]:
        for number, window in enumerate([None] if passages is None else windows(passages, group)):
            waiting = [index for index, claim in enumerate(group) if claim.failed]
            unsettled = [group[index] for index in waiting]
            if not unsettled:
                break
            request = llm_verifier.verification(self.verifier, unsettled, window, answer, self.question)
            read = partial(llm_verifier.read_verdicts, claims=unsettled, passages=window, request=request)
            guess = partial(_unchanged, unsettled)
            verdicts = await self.ask.send(request, read, guess, optional=number > 0, stage="verify", round=round)
            for index, claim in zip(waiting, verdicts, strict=True):
                if number == 0 or claim.verdict in ("supported", "contradicted"):
                    group[index] = claim
        return group


def pooled(supports: list[float]) -> float:
    """An answer's score from its claims'. Under a half exactly when one failed; 1 where there is nothing to check."""
    worst = min(supports, default=1.0)
    if worst >= 0.5:
        return worst
    return (worst + 0.5 * sum(support >= 0.5 for support in supports) / len(supports)) / 2


def _unverifiable(claims: list[Claim]) -> list[Claim]:
    """Each claim starts as unverifiable, until evidence for or against it is found."""
    return [replace(claim, verdict="unverifiable", confidence=1.0) for claim in claims]


def _unchanged(claims: list[Claim], _: object) -> list[Claim]:
    return claims


def windows(passages: list[Passage], claims: list[Claim]) -> list[list[Passage]]:
    """All of the sources, in parts that each fit one call. The first holds what is nearest to the claims."""
    if sum(len(passage.text) for passage in passages) <= WINDOW:
        return [passages] if passages else []
    chunks = [chunk for passage in passages for chunk in pieces(passage)]
    wanted = {term for claim in claims for term in terms(claim.statement)}
    shared = [wanted.intersection(terms(chunk.text)) for chunk in chunks]
    spread = Counter(itertools.chain.from_iterable(shared))
    parts: list[list[int]] = []
    room = 0
    for index in sorted(range(len(chunks)), key=lambda index: -sum(1 / spread[term] for term in sorted(shared[index]))):
        if len(chunks[index].text) > room:
            parts.append([])
            room = WINDOW
        parts[-1].append(index)
        room -= len(chunks[index].text)
    return [[chunks[index] for index in sorted(part)] for part in parts]
