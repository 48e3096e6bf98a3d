"""The facts of the sources that bear most on one claim."""

import functools
import itertools
import math
import re
from collections import Counter, defaultdict

from evalkit.core.text import nfc
from evalkit.core.words import split, stem, terms
from evalkit.scorers.grounded.facts import Fact, Passage, facts
from evalkit.scorers.grounded.values import days, numbers, spelled

_MOST_SENTENCES = 4
_MOST_NAMED = 12
# In bytes, which follow a model's tokens better than characters do.
_ENOUGH = 250  # Under this, a premise takes further sentences even if they add no word.
_ROOM, _WIDE_ROOM = 750, 1300
_SOURCE = r"(?:passages?|context|documents?|articles?|sources?|texts?|information|evidence|policy)"
_NUMBERS = r"(?: \d{1,2}(?:(?:,| and| &|, and) (?:passage )?\d{1,2})*\b)?"
_NAMED = rf"(?:the |our )?(?:(?:given|provided|above|retrieved) )?{_SOURCE}{_NUMBERS}(?: (?:provided|given|above))?"
_ATTRIBUTION = re.compile(
    rf"(?i),? ?\b(?:based on|according to|as (?:per|(?:stated|mentioned|described|noted) in)) {_NAMED}"
    rf"(?: in {_NAMED})?(?:,|(?=[.:)]|$))"
    rf"|^{_NAMED} (?:also )?(?:states?|says?|mentions?|notes?|explains?|suggests?|indicates?) that\b"
    rf"| ?[(\[](?:see |from )?{_SOURCE}{_NUMBERS}[)\]]| ?\[\d{{1,3}}\]|^step \d+[:.]|\*\*|`"
)
_VAGUE_ENDING = re.compile(r" (?:number|date|time|id|code|name|at|on|available|enabled|allowed|included|required)$")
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
        self._rows: dict[str, set[str]] = defaultdict(set)  # The headings that have a field, by its name.
        for fact in self.facts:
            if fact.name:
                self._rows[fact.name].add(fact.heading)

    def rows_named(self, text: str) -> dict[str, set[str]]:
        """For each field that several rows have, the headings of the rows that the text names, such as by their id."""
        said = {term for term in terms(text) if len(term) > 1}
        shared = functools.cache(lambda heading: said.intersection(_heading_terms(heading)))
        named = {}
        for name, headings in self._rows.items():
            if len(headings) > 1:
                # "The red pan" names that row, and not also the blue pan's.
                ways = {frozenset(shared(heading)) for heading in headings}
                fullest = {way for way in ways if len(ways) > 1 and not any(way < other for other in ways)}
                named[name] = {heading for heading in headings if frozenset(shared(heading)) in fullest}
        return named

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
        return self._whole_rows(claim, chosen + self._named_fields(claim, matches, chosen))

    def _whole_rows(self, claim: str, chosen: list[int]) -> list[int]:
        """Adds the rest of a small record or a named row, as "costs" does not find `price`. Other rows only mislead."""
        if not self.has_fields:
            return chosen
        named = self.rows_named(claim)
        is_small = sum(map(self._size, range(len(self.facts)))) <= _ROOM
        rest = [at for at, fact in enumerate(self.facts) if is_small or fact.heading in named.get(fact.name, ())]
        kept: list[int] = []
        for index in dict.fromkeys([*chosen, *rest]):
            fact = self.facts[index]
            is_of_another_row = named.get(fact.name) and fact.heading not in named[fact.name]
            if not is_of_another_row and (index in chosen or sum(map(self._size, [*kept, index])) <= _ROOM):
                kept.append(index)
        return kept or chosen

    def _named_fields(self, claim: str, matches: Counter[int], chosen: list[int]) -> list[int]:
        """A sentence that shares a word with the claim must not hide the field of that name. Of rows, the nearest."""
        said = search_terms(claim)
        by_name = {self.facts[index].name: index for index in chosen}
        for index, _ in matches.most_common():
            if self.facts[index].name and said & naming_terms(self.facts[index]):
                by_name.setdefault(self.facts[index].name, index)
        return [index for index in by_name.values() if index not in chosen][:_MOST_NAMED]

    def wider(self, claim: str, chosen: list[int]) -> list[int]:
        """Adds the sentence before each, which says who "he" or "it" is, and then those that match next best."""
        ranked = [index for index, _ in self._matches(set(terms(claim))).most_common(2 * _MOST_SENTENCES)]
        before = [index - 1 for index in chosen[:2] if index]
        after = [index + 1 for index in chosen[:1] if index + 1 < len(self.facts)]
        wider = list(chosen)
        for index in (*before, *ranked[:_MOST_SENTENCES], *after, *ranked, 0):
            if index not in wider and sum(map(self._size, [*wider, index])) <= _WIDE_ROOM:
                wider.append(index)
        return wider

    def premise(self, chosen: list[int]) -> str:
        parts = []
        for heading, group in itertools.groupby((self.facts[index] for index in sorted(chosen)), lambda f: f.heading):
            parts += [f"{heading.capitalize()}:" if heading else "", *(_LABEL.sub("", fact.text) for fact in group)]
        return " ".join(nfc(" ".join(parts)).split())


def cited_facts(claim: str, evidence: list[Fact]) -> list[Fact]:
    """What a person is shown: the best sentence, or each field that accounts for more of the claim."""
    if not evidence[0].key:
        return evidence[:1]
    unexplained, cited = search_terms(spelled(claim)), []
    for fact in evidence:
        if fact.key and unexplained & search_terms(fact.text):
            cited.append(fact)
            unexplained -= search_terms(fact.text)
    if numbers(claim) & unexplained:  # The number is in none of them, so show those that the row does have.
        row = [fact for fact in evidence if fact.key and fact.heading == evidence[0].heading]
        cited += [fact for fact in row if numbers(fact.text) and fact not in cited]
    return cited or evidence[:1]


@functools.lru_cache(maxsize=2**14)
def _heading_terms(heading: str) -> list[str]:
    return terms(heading)


def naming_terms(field: Fact) -> set[str]:
    """The terms by which a claim names a field: its last word, alone or joined to the one before."""
    words = split(_VAGUE_ENDING.sub("", field.name) if field.state else field.name)
    return search_terms(" ".join(words[-2:])) - set(terms(" ".join(words[-2:-1])))
