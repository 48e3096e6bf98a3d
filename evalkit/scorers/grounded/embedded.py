"""The embedded verifier: an NLI model and a comparison of words, joined by a logistic regression."""

import itertools
import json
import math
from dataclasses import replace

from evalkit.core.words import names, split, terms
from evalkit.models import Model, Reply, Request
from evalkit.scorers.grounded.claims import Claim, Verdict
from evalkit.scorers.grounded.evidence import Sources, bare
from evalkit.scorers.grounded.facts import Passage

MODEL = Model("MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli", backend="local")
# What each signal adds to the log-odds that a claim fails. benchmarks/ragtruth.py fits them.
WEIGHTS = {
    "bias": -1.86,
    "entailment": -0.152,
    "contradiction": 0.041,
    "absent_words": 1.886,
    "absent_pairs": 1.209,
    "absent_number": 1.087,
    "absent_names": 0.945,
}
# The next two settings are not fitted, because RAGTruth has no short sources and few negations.
_IF_ALL_READ = -0.3  # Entailment counts for more where the model saw the whole source, and so missed nothing.
_FLATLY_DENIED, _MOST_IF_DENIED = 0.9, 0.45  # A denied claim may have no absent word at all.
_FLOOR = 1e-4  # Keeps the logarithm of a probability finite.
_LONGEST_QUESTION = 300  # Characters.
_SAME_WORD = 5  # Stems that share this many first letters count as one word.
_ABOUT_SOURCES = frozenset(
    terms("passage context article summary based given provided according mentioned states information answer")
    + terms("question yes step following")
)
Signals = dict[str, float]


class Reading:
    """Each claim set beside the sentences of the sources that bear most on it."""

    def __init__(self, claims: list[Claim], passages: list[Passage], question: str) -> None:
        self.claims = claims
        self.sources = Sources(passages)
        self.statements = [bare(claim.statement) or claim.statement for claim in claims]
        last_line = question.strip().rpartition("\n")[2][-_LONGEST_QUESTION:]
        if len(split(self.statements[0])) == 1 and split(last_line):  # "No." says nothing without its question.
            self.statements[0] = f"{last_line} {self.statements[0]}"
        self.nearest = [self.sources.nearest(statement) for statement in self.statements]
        self._source_roots = set(map(_root, self.sources.facts_with))
        self._question_terms = set(terms(question))
        self._known_pairs = {
            pair for known in (*self.sources.terms, terms(question)) for pair in itertools.pairwise(known)
        }

    def request(self) -> Request:
        pairs = zip(map(self.sources.premise, self.nearest), self.statements, strict=True)
        return Request(MODEL, [{"premise": premise, "hypothesis": claim} for premise, claim in pairs], task="nli")

    def signals(self, reply: Reply) -> list[Signals]:
        return [
            self._signals(*each) for each in zip(self.statements, self.nearest, json.loads(reply.text), strict=True)
        ]

    def _signals(self, statement: str, chosen: list[int], labels: dict[str, float]) -> Signals:
        if any(
            split(statement) == split(self.sources.facts[index].text) for index in chosen
        ):  # A copy, in any language.
            labels = {"entailment": 0.999, "contradiction": 0}
        claim_terms = [
            term for term in terms(statement) if term not in _ABOUT_SOURCES or _root(term) in self._source_roots
        ]
        absent = {term for term in claim_terms if _root(term) not in self._source_roots}
        invented = absent - self._question_terms
        pairs = list(itertools.pairwise(claim_terms))
        return {
            "bias": 1,
            "entailment": math.log((labels["entailment"] + _FLOOR) / (1 - labels["entailment"] + _FLOOR)),
            "contradiction": math.log(labels["contradiction"] + _FLOOR),
            "absent_words": len(absent) / max(len(set(claim_terms)), 1),
            "absent_pairs": sum(pair not in self._known_pairs for pair in pairs) / max(len(pairs), 1),
            "absent_number": any(term[0].isdigit() for term in invented),
            "absent_names": math.log1p(len(invented.intersection(names(statement)))),
            "share_read": len(chosen) / len(self.sources.facts),
        }

    def judge(self, reply: Reply) -> list[Claim]:
        return [self._judged(*each) for each in zip(self.claims, self.nearest, self.signals(reply), strict=True)]

    def _judged(self, claim: Claim, chosen: list[int], signals: Signals) -> Claim:
        claim_support = support(signals, WEIGHTS)
        if claim_support >= 0.5:
            verdict: Verdict = "supported"
        elif signals["contradiction"] > math.log(0.5):
            verdict = "contradicted"
        else:
            verdict = "unverifiable"
        claim = replace(
            claim, verdict=verdict, confidence=round(max(claim_support, 1 - claim_support), 4), support=claim_support
        )
        if verdict == "unverifiable" and signals["absent_words"] == 1:  # No sentence is nearer than any other.
            return claim
        nearest = self.sources.facts[chosen[0]]
        return replace(claim, evidence=nearest.quote, source=nearest.source)


def support(signals: Signals, weights: dict[str, float]) -> float:
    """From 0 to 1. A claim passes with a half or more."""
    risk = sum(weight * signals[name] for name, weight in weights.items())
    risk += _IF_ALL_READ * signals["entailment"] * max(2 * signals["share_read"] - 1, 0)
    most = _MOST_IF_DENIED if signals["contradiction"] > math.log(_FLATLY_DENIED) else 1.0
    return min(1 / (1 + math.exp(risk)), most)


def _root(term: str) -> str:
    return term if term[0].isdigit() else term[:_SAME_WORD]
