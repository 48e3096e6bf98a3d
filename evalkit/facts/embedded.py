"""The embedded verifier: an NLI model and a comparison of words, joined by a logistic regression."""

import itertools
import json
import math
from dataclasses import replace

from evalkit.facts.claims import Claim
from evalkit.facts.evidence import Passage, Sources, bare
from evalkit.facts.words import names, terms
from evalkit.models import Model, Reply, Request

MODEL = Model("MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli", backend="local")
# Log-odds that a claim fails, as benchmarks/ragtruth.py prints them.
WEIGHTS = {
    "bias": -2.0,
    "entailment": -0.3,
    "contradiction": 0.1,
    "absent_words": 0.4,
    "absent_share": 1.0,
    "absent_pairs": 1.0,
    "absent_number": 0.6,
    "absent_names": 0.5,
    "lead_in": -0.5,
}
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
        self.nearest = [self.sources.nearest(statement) for statement in self.statements]
        known = [*self.sources.terms, terms(question)]
        self._words = {_root(term) for sentence in known for term in sentence}
        self._pairs = {pair for sentence in known for pair in itertools.pairwise(sentence)}

    def request(self) -> Request:
        pairs = zip(map(self.sources.premise, self.nearest), self.statements, strict=True)
        return Request(MODEL, [{"premise": premise, "hypothesis": claim} for premise, claim in pairs], task="nli")

    def signals(self, reply: Reply) -> list[Signals]:
        return list(itertools.starmap(self._signals, zip(self.statements, json.loads(reply.text), strict=True)))

    def _signals(self, statement: str, labels: dict[str, float]) -> Signals:
        words = [term for term in terms(statement) if term not in _ABOUT_SOURCES or _root(term) in self._words]
        absent = {term for term in words if _root(term) not in self._words}
        pairs = list(itertools.pairwise(words))
        return {
            "bias": 1,
            "entailment": math.log(labels["entailment"] + 1e-4),
            "contradiction": math.log(labels["contradiction"] + 1e-4),
            "absent_words": math.log1p(len(absent)),
            "absent_share": len(absent) / max(len(set(words)), 1),
            "absent_pairs": sum(pair not in self._pairs for pair in pairs) / max(len(pairs), 1),
            "absent_number": any(term[0].isdigit() for term in absent),
            "absent_names": math.log1p(len(absent.intersection(names(statement)))),
            "lead_in": statement.endswith(":"),
        }

    def judge(self, reply: Reply) -> list[Claim]:
        judged = []
        for claim, chosen, signals in zip(self.claims, self.nearest, self.signals(reply), strict=True):
            backed = support(signals, WEIGHTS)
            denied = math.exp(signals["contradiction"]) > 0.5
            verdict = "supported" if backed >= 0.5 else "contradicted" if denied else "unverifiable"
            evidence, source = self.sources.sentences[chosen[0]]
            confidence = max(backed, 1 - backed)
            judged.append(
                replace(claim, verdict=verdict, confidence=confidence, evidence=evidence, source=source, support=backed)
            )
        return judged


def support(signals: Signals, weights: dict[str, float]) -> float:
    return 1 / (1 + math.exp(sum(weight * signals[name] for name, weight in weights.items())))


def _root(term: str) -> str:
    return term if term[0].isdigit() else term[:_SAME_WORD]
