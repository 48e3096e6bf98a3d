"""The facts of the sources that bear most on one claim."""

import itertools
import math
import re
from collections import Counter, defaultdict

from evalkit.core.text import nfc
from evalkit.core.words import split, stem, terms
from evalkit.scorers.grounded.facts import Passage, facts
from evalkit.scorers.grounded.values import days, spelled

_MOST_SENTENCES = 4
_MOST_NAMED = 12
# In bytes, which follow a model's tokens better than characters do.
_ENOUGH = 250  # Under this, a premise takes further sentences even if they add no word.
_ROOM = 750
_SOURCE = r"(?:passages?|context|documents?|articles?|sources?|texts?|information|evidence|policy)"
_NUMBERS = r"(?: \d{1,2}(?:(?:,| and| &|, and) (?:passage )?\d{1,2})*\b)?"
_NAMED = rf"(?:the |our )?(?:(?:given|provided|above|retrieved) )?{_SOURCE}{_NUMBERS}(?: (?:provided|given|above))?"
_ATTRIBUTION = re.compile(
    rf"(?i),? ?\b(?:based on|according to|as (?:per|(?:stated|mentioned|described|noted) in)) {_NAMED}"
    rf"(?: in {_NAMED})?(?:,|(?=[.:)]|$))"
    rf"|^{_NAMED} (?:also )?(?:states?|says?|mentions?|notes?|explains?|suggests?|indicates?) that\b"
    rf"| ?[(\[](?:see |from )?{_SOURCE}{_NUMBERS}[)\]]| ?\[\d{{1,3}}\]|^step \d+[:.]|\*\*|`"
)
_LABEL = re.compile(rf"(?i)^{_SOURCE} ?\d+ ?:\s*")


def bare(claim: str) -> str:
    """The claim without "according to the context", citation marks and emphasis, which no source states."""
    return " ".join(_ATTRIBUTION.sub("", nfc(claim)).replace("()", "").split())


def search_terms(text: str) -> set[str]:
    """The terms, and each two neighbouring words as one, so that "take-out" finds `takeOut`."""
    return {
        *terms(text),
        *(stem(first + second) for first, second in itertools.pairwise(split(text)) if first.isalpha()),
    }


class Sources:
    """Every fact of some passages, indexed by its terms. Nothing is cut off, however long they are."""

    def __init__(self, passages: list[Passage]) -> None:
        self.facts = [fact for passage in passages for fact in facts(passage, len(passages) > 1)]
        self.has_fields = any(fact.name for fact in self.facts)
        self.terms = [terms(f"{fact.heading} {fact.text}") for fact in self.facts]
        self._keys = [search_terms(fact.name).union(self.terms[index]) for index, fact in enumerate(self.facts)]
        self.facts_with: dict[str, list[int]] = defaultdict(list)
        for index, keys in enumerate(self._keys):
            for term in keys:
                self.facts_with[term].append(index)

    def _matches(self, wanted: set[str]) -> Counter[int]:
        """Each fact's share in these terms, a rare term counting for more."""
        weights: dict[int, float] = defaultdict(float)
        for term in sorted(wanted & self.facts_with.keys()):
            for index in self.facts_with[term]:
                weights[index] += math.log(1 + len(self.facts) / len(self.facts_with[term]))
        return Counter(dict(sorted(weights.items())))

    def _size(self, index: int) -> int:
        return len(self.facts[index].text.encode())

    def nearest(self, claim: str) -> list[int]:
        """The fields that the claim names, and the few sentences that cover most of its other words. Best first."""
        wanted = set(terms(claim))
        if self.has_fields:
            wanted |= search_terms(spelled(claim)) | set(map(stem, days(claim)))
        matches = self._matches(wanted)
        ranked = [index for index, _ in matches.most_common(_MOST_SENTENCES)]
        chosen: list[int] = []
        size = 0
        while sum(not self.facts[index].name for index in chosen) < _MOST_SENTENCES:
            options = [index for index, _ in self._matches(wanted).most_common(3)]
            if size < _ENOUGH:
                options += [*ranked, *range(min(len(self.facts), _MOST_SENTENCES))]
            fitting = (i for i in options if i not in chosen and (not chosen or size + self._size(i) <= _ROOM))
            if (best := next(fitting, None)) is None:
                break
            chosen.append(best)
            size += self._size(best)
            wanted -= self._keys[best]
        return chosen + self._named_fields(claim, matches, chosen)

    def _named_fields(self, claim: str, matches: Counter[int], chosen: list[int]) -> list[int]:
        """A sentence that shares a word with the claim must not hide the field of that name. Of rows, the nearest."""
        said = search_terms(claim)
        by_name = {self.facts[index].name: index for index in chosen}
        for index, _ in matches.most_common():
            if self.facts[index].name and said & last_words(self.facts[index].name):
                by_name.setdefault(self.facts[index].name, index)
        return [index for index in by_name.values() if index not in chosen][:_MOST_NAMED]

    def premise(self, chosen: list[int]) -> str:
        parts = []
        for heading, group in itertools.groupby((self.facts[index] for index in sorted(chosen)), lambda f: f.heading):
            parts += [f"{heading.capitalize()}:" if heading else "", *(_LABEL.sub("", fact.text) for fact in group)]
        return " ".join(nfc(" ".join(parts)).split())


def last_words(name: str) -> set[str]:
    """The terms by which a claim names a field: its last word, alone or joined to the one before."""
    return search_terms(" ".join(split(name)[-2:])) - set(terms(" ".join(split(name)[-2:-1])))
