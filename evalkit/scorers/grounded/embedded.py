"""The embedded verifier: an NLI model and a comparison of words and fields, joined by a logistic regression."""

import json
import math
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from evalkit.core.words import split
from evalkit.models import Model, Reply, Request
from evalkit.scorers.grounded.claims import Claim, Verdict
from evalkit.scorers.grounded.evidence import Sources, bare, cited_facts
from evalkit.scorers.grounded.facts import Passage
from evalkit.scorers.grounded.signals import Comparison, Signals

MODEL = Model("MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli", backend="local")
# benchmarks/ragtruth.py fits these. The weights are what each signal adds to the log-odds that a claim fails. The
# probe is the direction in the model's last layer along which the tokens of hallucinated words lie.
FITTED = Path(__file__).with_name("fitted.json")
WEIGHTS, PROBE = (json.loads(FITTED.read_bytes())[name] for name in ("weights", "probe"))
# The next settings are not fitted, because RAGTruth has no short sources and few negations.
_IF_ALL_READ = -0.3  # Entailment counts for more where the model saw the whole source, and so missed nothing.
_FLATLY_DENIED, _MOST_IF_DENIED = 0.99, 0.45  # A denied claim may have no absent word at all.
_IF_COPIED = -7.0
_FLOOR = 1e-4  # Keeps the logarithm of a probability finite.
_LONGEST_QUESTION = 300  # Characters.
_SECOND_LOOKS = 2  # So many of an answer's least entailed claims are read again, with more evidence.
_WORST_TOKENS, _WORST_CLAIMS = 3, 5
_MANY_CLAIMS = 10  # Each claim of a longer answer gets more benefit of the doubt, up to this length.
Pair = tuple[str, str]  # A premise, and a claim.


class Look(NamedTuple):
    """What the model made of one pair."""

    entailment: float
    contradiction: float
    tokens: list[float]  # Where each of the claim's tokens lies along the probe.


def request(pairs: list[Pair]) -> Request:
    messages = [{"premise": premise, "hypothesis": claim} for premise, claim in pairs]
    return Request(MODEL, messages, {"probe": PROBE}, task="nli")


def read_looks(reply: Reply) -> list[Look]:
    return [Look(each["entailment"], each["contradiction"], each["tokens"]) for each in json.loads(reply.text)]


class Reading:
    """Each claim set beside the facts of the sources that bear most on it."""

    def __init__(self, claims: list[Claim], passages: list[Passage], question: str) -> None:
        self.claims = claims
        self.sources = Sources(passages)
        self.statements = [bare(claim.statement) or claim.statement for claim in claims]
        last_line = question.strip().rpartition("\n")[2][-_LONGEST_QUESTION:]
        if len(split(self.statements[0])) == 1 and split(last_line):  # "No." says nothing without its question.
            self.statements[0] = f"{last_line} {self.statements[0]}"
        self.nearest = [self.sources.nearest(statement) for statement in self.statements]
        self._evidence = [[self.sources.facts[index] for index in chosen] for chosen in self.nearest]
        self._comparison = Comparison(self.sources, question)

    async def signals(self, look: Callable[[list[Pair]], Awaitable[list[Look]]]) -> list[Signals]:
        """`look` runs the model. A claim may only seem unsupported because its evidence was cut too short."""
        looks = await look(list(zip(map(self.sources.premise, self.nearest), self.statements, strict=True)))
        doubted = [n for n, first in enumerate(looks) if first.entailment < 0.5 and not self.sources.has_fields]
        again = {}
        for n in sorted(doubted, key=lambda n: looks[n].entailment)[:_SECOND_LOOKS]:
            if (wider := self.sources.wider(self.statements[n], self.nearest[n])) != self.nearest[n]:
                again[n] = (self.sources.premise(wider), self.statements[n])
        second = dict(zip(again, await look(list(again.values())), strict=True)) if again else {}
        return [self._signals(n, first, second.get(n, first)) for n, first in enumerate(looks)]

    def _signals(self, n: int, first: Look, second: Look) -> Signals:
        statement, evidence = self.statements[n], self._evidence[n]
        length = math.log(min(len(self.claims), _MANY_CLAIMS))
        return self._comparison.signals(statement, evidence) | {
            "bias": 1,
            "entailment": fmean(_log(look.entailment) - _log(1 - look.entailment) for look in (first, second)),
            "contradiction": fmean(_log(look.contradiction) for look in (first, second)),
            "probe": fmean(worst_tokens(look.tokens) for look in (first, second)),
            "claims": length,
            "claims_on_record": length * self.sources.has_fields,
            "is_copy": any(split(statement) == split(fact.text) for fact in evidence),
            "share_read": len(evidence) / len(self.sources.facts),
        }

    def judge(self, signals: list[Signals]) -> list[Claim]:
        return [self._judged(n, signals[n], support) for n, support in enumerate(supports(signals, WEIGHTS))]

    def _judged(self, n: int, signals: Signals, claim_support: float) -> Claim:
        is_contradicted = signals["contradiction"] > math.log(0.5) and not signals["unknown_field"]
        if claim_support >= 0.5:
            verdict: Verdict = "supported"
        elif is_contradicted or signals["denied_field"] or signals["wrong_hours"]:
            verdict = "contradicted"
        else:
            verdict = "unverifiable"
        confidence = round(max(claim_support, 1 - claim_support), 4)
        claim = replace(self.claims[n], verdict=verdict, confidence=confidence, support=claim_support)
        if verdict == "unverifiable" and signals["absent_words"] == 1:  # No fact is nearer than any other.
            return claim
        statement, evidence = self.statements[n], self._evidence[n]
        cited = self._comparison.disputed(statement, evidence) or cited_facts(statement, evidence)
        quotes, paths = "; ".join(fact.quote for fact in cited), ", ".join(fact.source for fact in cited)
        return replace(claim, evidence=quotes, source=paths)


def worst_tokens(tokens: list[float]) -> float:
    """A few wrong words make a claim wrong, however long it is."""
    return fmean(sorted(tokens)[-_WORST_TOKENS:] or [0])


def risk(signals: Signals, weights: dict[str, float]) -> float:
    """The log-odds that one claim fails."""
    if signals["is_copy"]:  # In any language.
        return _IF_COPIED
    fitted = sum(weight * signals[name] for name, weight in weights.items())
    return fitted + _IF_ALL_READ * signals["entailment"] * max(2 * signals["share_read"] - 1, 0)


def joint_risk(risks: list[float]) -> float:
    """The log-odds that an answer fails: the odds of its weakest claims, added up."""
    return math.log(sum(map(math.exp, sorted(risks)[-_WORST_CLAIMS:])))


def supports(signals: list[Signals], weights: dict[str, float]) -> list[float]:
    """From 0 to 1, for each claim of one answer. A half or more passes, and the weakest stands for the answer."""
    risks = [risk(of_claim, weights) for of_claim in signals]
    from_the_others = joint_risk(risks) - max(risks)
    return [
        min(1 / (1 + math.exp(own + from_the_others)), _MOST_IF_DENIED if _is_denied(of_claim) else 1)
        for own, of_claim in zip(risks, signals, strict=True)
    ]


def _is_denied(signals: Signals) -> bool:
    by_model = signals["contradiction"] > math.log(_FLATLY_DENIED) and not signals["is_copy"]
    return bool(by_model or signals["denied_field"] or signals["unknown_field"])


def _log(probability: float) -> float:
    return math.log(probability + _FLOOR)
