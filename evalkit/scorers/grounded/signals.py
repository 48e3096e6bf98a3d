"""What a comparison of words, values and fields says about a claim, with no model."""

import itertools
import math
import re

from evalkit.core.words import names, terms
from evalkit.scorers.grounded.evidence import Sources, naming_terms, search_terms
from evalkit.scorers.grounded.facts import Fact
from evalkit.scorers.grounded.values import DAYS, days, numbers, spelled, times

Signals = dict[str, float]
_SAME_WORD = 5  # Stems that share this many first letters count as one word.
_ABOUT_SOURCES = frozenset(
    terms("passage context article summary based given provided according mentioned states information answer")
    + terms("question yes step following")
)
# A denial reaches over a list, as in "no Wi-Fi, music or parking", but not into the next clause.
_CLAUSE_BREAK = re.compile(
    r"(?i)[;.]\s|\b(?:but|however|while|though|although|because|with(?= no)|which|making|so|except)\b"
    r"|(?:,|\band) (?=(?:it|they|the|there|we|you|your|no|not|offers|provides"
    r"|is|are|was|were|has|have|had|does|do|did|will|(?:\w+ )?can)(?:n['’]t|not)?\b)"
)
_DENIAL = re.compile(
    r"(?i)\b(?:no|non|not(?! only)|none|never|neither|nor|without|lack\w*|cannot|false|out of|closed|unavailable"
    r"|disabled|yet to)\b|n['’]t\b"
)
_UNKNOWN = re.compile(r"(?i)\b(?:unknown|unclear|information|details|null|(?:un|not )(?:specified|known|listed))\b")
_NEVER_OPEN = re.compile(r": (.+)-\1\.")  # Hours that end when they begin.


class Comparison:
    """The words, numbers and fields of the sources and the question, to set claims against."""

    def __init__(self, sources: Sources, question: str) -> None:
        self._sources = sources
        self._roots = set(map(_root, sources.facts_with))
        self._asked = set(terms(question))
        self._pairs = {pair for known in (*sources.terms, terms(question)) for pair in itertools.pairwise(known)}
        everything = " ".join([question, *(f"{fact.heading} {fact.text}" for fact in sources.facts)])
        self._numbers = numbers(everything).union(terms(everything))
        self._timetable = [fact for fact in sources.facts if fact.name in DAYS and times(fact.text)]

    def signals(self, claim: str, evidence: list[Fact]) -> Signals:
        said = [term for term in terms(spelled(claim)) if term not in _ABOUT_SOURCES or _root(term) in self._roots]
        absent = {term for term in said if _root(term) not in self._roots}
        pairs = list(itertools.pairwise(said))
        states = {field.state for field in self.disputed(claim, evidence)}
        return {
            "absent_words": len(absent) / max(len(set(said)), 1),
            "absent_pairs": sum(pair not in self._pairs for pair in pairs) / max(len(pairs), 1),
            "absent_number": bool(numbers(claim) - self._numbers),
            "absent_names": math.log1p(len((absent - self._asked).intersection(names(claim)))),
            "denied_field": bool(states - {"unknown"}),
            "unknown_field": "unknown" in states,
            "wrong_hours": self._has_wrong_hours(claim),
        }

    def disputed(self, claim: str, evidence: list[Fact]) -> list[Fact]:
        """The fields that say no where the claim says yes, or the reverse, or are empty where it says either."""
        clauses = [clause for clause in _CLAUSE_BREAK.split(claim) if not _UNKNOWN.search(clause)]
        disputed = []
        for field in evidence:
            if field.state and not _DENIAL.search(field.name) and not _is_ambiguous(claim, field, evidence):
                about_it = (clause for clause in clauses if self._is_about(clause, field))
                said = {"no" if _DENIAL.search(clause) else "yes" for clause in about_it}
                if said and field.state not in said:
                    disputed.append(field)
        return disputed

    def _is_about(self, clause: str, field: Fact) -> bool:
        """Whether it names the field and, if other rows have that field too, this row."""
        if not search_terms(clause) & naming_terms(field):
            return False
        return field.heading in self._sources.rows_named(clause).get(field.name, [field.heading])

    def _has_wrong_hours(self, claim: str) -> bool:
        """Whether the claim opens on a day that a timetable lacks, or gives a day other hours than it does."""
        said = times(claim)
        if not self._timetable or _DENIAL.search(claim) or not (said or re.search(r"(?i)\bopen|operat|hours", claim)):
            return False
        fitting = [fact for fact in self._timetable if len(said) < 2 or times(fact.text) <= said]
        return not days(claim) <= {fact.name for fact in fitting if not _NEVER_OPEN.search(fact.text)}


def _is_ambiguous(claim: str, field: Fact, evidence: list[Fact]) -> bool:
    """Whether a claim may have the field's name from other evidence, as it has "street" from an address."""
    if len(whole_name := set(terms(field.name))) > 1 and whole_name.issubset(terms(claim)):
        return False
    others = (f"{fact.value} {'' if fact.state else fact.name}" for fact in evidence if fact.name != field.name)
    return bool(naming_terms(field).intersection(terms(" ".join(others))))


def _root(term: str) -> str:
    return term if term[0].isdigit() else term[:_SAME_WORD]
