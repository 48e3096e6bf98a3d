"""The sentences of the sources that bear most on one claim."""

import math
import re
from collections import Counter, defaultdict
from typing import NamedTuple

from evalkit.core.text import nfc
from evalkit.core.words import terms
from evalkit.scorers.grounded.sentences import sentences

_MOST_SENTENCES = 4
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


class Passage(NamedTuple):
    text: str
    source: str  # Where a reader finds it: "context", or a file and place.


def bare(claim: str) -> str:
    """The claim without "according to the context", citation marks and emphasis, which no source states."""
    return " ".join(_ATTRIBUTION.sub("", nfc(claim)).replace("()", "").split())


class Sources:
    """Every sentence of some passages, indexed by its terms. Nothing is cut off, however long they are."""

    def __init__(self, passages: list[Passage]) -> None:
        self.sentences = [
            Passage(passage.text[start:end], passage.source)
            for passage in passages
            for start, end in sentences(passage.text)
        ]
        self.terms = [terms(sentence.text) for sentence in self.sentences]
        self.sentences_with: dict[str, list[int]] = defaultdict(list)
        for index, sentence_terms in enumerate(self.terms):
            for term in set(sentence_terms):
                self.sentences_with[term].append(index)

    def _matches(self, wanted: set[str]) -> Counter[int]:
        """Each sentence's share in these terms, a rare term counting for more."""
        weights: dict[int, float] = defaultdict(float)
        for term in sorted(wanted & self.sentences_with.keys()):
            for index in self.sentences_with[term]:
                weights[index] += math.log(1 + len(self.sentences) / len(self.sentences_with[term]))
        return Counter(dict(sorted(weights.items())))

    def _size(self, index: int) -> int:
        return len(self.sentences[index].text.encode())

    def nearest(self, claim: str) -> list[int]:
        """The few sentences that together cover most of the claim's words, the best first."""
        wanted = set(terms(claim))
        ranked = [index for index, _ in self._matches(wanted).most_common(_MOST_SENTENCES)]
        chosen: list[int] = []
        size = 0
        while len(chosen) < _MOST_SENTENCES:
            options = [index for index, _ in self._matches(wanted).most_common(3)]
            if size < _ENOUGH:
                options += [*ranked, *range(min(len(self.sentences), _MOST_SENTENCES))]
            fitting = (i for i in options if i not in chosen and (not chosen or size + self._size(i) <= _ROOM))
            if (best := next(fitting, None)) is None:
                break
            chosen.append(best)
            size += self._size(best)
            wanted -= set(self.terms[best])
        return chosen

    def premise(self, chosen: list[int]) -> str:
        texts = (_LABEL.sub("", self.sentences[index].text) for index in sorted(chosen))
        return " ".join(nfc(" ".join(texts)).split())
