"""Merges near-duplicates, then picks one request of each kind, so that a rare kind counts as much as a common one."""

import re
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from evalkit.analysis.text_vectors import text_vectors

Vectors = NDArray[np.float32]
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\s\u3040-\u30ff\u3400-\u9fff]+")
_POLITE = frozenset(
    ["hi", "hello", "hey", "please", "pls", "thanks", "thank", "thx", "urgent", "asap", "a", "an", "the"]
)
_NEGATIONS = frozenset(["not", "no", "never", "t", "cannot", "without"])
_NEIGHBOURS = 3  # A request is compared word by word with this many of the nearest.
_MOST_ADDED, _MOST_REPLACED = 4, 3  # Words.
_BLOCK = 500
_TRIES, _ROUNDS = 20, 30  # Of k-means: the rows that are tried for each first centre, and the rounds after that.


class Kind(NamedTuple):
    """A group of like requests."""

    pick: int  # The index of the one that stands for them.
    requests: int
    covered: bool  # Whether the existing set already has such a request.


def kinds_of(texts: Sequence[str], counts: Sequence[int], existing: Sequence[str], size: int) -> list[Kind]:
    """At most `size` kinds, the commonest first. All texts are in their plain form."""
    logged = set(texts)
    everything = [*texts, *(text for text in dict.fromkeys(existing) if text not in logged)]
    vectors = text_vectors(_without_template(everything))
    order = sorted(range(len(texts)), key=lambda index: -counts[index])
    leader_of = _leaders([*order, *range(len(texts), len(everything))], everything, vectors)
    totals: Counter[int] = Counter()
    for index in order:
        totals[leader_of[index]] += counts[index]
    known = set(existing)
    covered = {leader_of[index] for index in leader_of if index >= len(texts) or texts[index] in known}
    leaders = np.array(list(totals))
    fair_share = totals.total() / size
    kinds = []
    for members in _clusters(vectors[leaders], size):
        indices = leaders[members]
        commonest = max(indices.tolist(), key=totals.__getitem__)
        if totals[commonest] >= fair_share:  # So common a request must not hide behind a neighbour.
            pick, typical = commonest, [commonest]
        else:
            closeness = vectors[indices] @ vectors[indices].mean(axis=0)
            pick = int(indices[closeness.argmax()])
            # A known request on the fringe of a group does not stand for it.
            typical = indices[closeness >= np.median(closeness)].tolist()
        kinds.append(Kind(pick, sum(totals[index] for index in indices.tolist()), not covered.isdisjoint(typical)))
    return sorted(kinds, key=lambda kind: (-kind.requests, kind.pick))


def _without_template(texts: list[str]) -> list[str]:
    """Lines that most requests share come from the application's template, and would make them all look alike."""
    lines = Counter(line for text in texts for line in set(text.split("\n")))
    shared = {line for line, count in lines.items() if count > max(len(texts) / 2, 2)}
    return ["\n".join(line for line in text.split("\n") if line not in shared).strip() or text for text in texts]


def _leaders(order: list[int], texts: Sequence[str], vectors: Vectors) -> dict[int, int]:
    """For each text, the first in `order` of which it is a near-duplicate. That may be itself."""
    words = [_words_by_line(text) for text in texts]
    ordered = vectors[order]
    leader_of = {order[0]: order[0]}
    for start in range(1, len(order), _BLOCK):
        end = min(start + _BLOCK, len(order))
        similarity = ordered[start:end] @ ordered[:end].T
        for position, row in enumerate(similarity, start):
            index = order[position]
            nearest = np.argpartition(-row[:position], min(_NEIGHBOURS, position) - 1)[:_NEIGHBOURS]
            leaders = dict.fromkeys(leader_of[order[other]] for other in sorted(nearest))
            leader_of[index] = next((other for other in leaders if _same_request(words[index], words[other])), index)
    return leader_of


def _words_by_line(text: str) -> list[set[str]]:
    lines = [set(_WORD.findall(line)) for line in text.split("\n")]
    return [words - _POLITE for words in lines if words - _POLITE] or lines


def _same_request(one: list[set[str]], other: list[set[str]]) -> bool:
    """Line by line, so that a long line that both share cannot outweigh a short one that differs."""
    return len(one) == len(other) and all(map(_same_line, one, other))


def _same_line(one: set[str], other: set[str]) -> bool:
    """Typing errors and a few added words make no new request. Another word in place of one does, in a short text."""
    only_one, only_other = one - other, other - one
    if len(only_one) + len(only_other) > 2 * _MOST_ADDED or not _NEGATIONS.isdisjoint(only_one | only_other):
        return False
    for word in sorted(only_one):
        if (misspelt := next((w for w in sorted(only_other) if _is_misspelling(word, w)), None)) is not None:
            only_one.remove(word)
            only_other.remove(misspelt)
    shared, differing = len(one) - len(only_one), max(len(only_one), len(only_other))
    if only_one and only_other:
        return differing <= min(shared // 10, _MOST_REPLACED)
    return differing <= min(shared // 3, _MOST_ADDED) and (shared > 0 or one == other)


def _is_misspelling(word: str, other: str) -> bool:
    return word[0] == other[0] and len(word) > 2 and SequenceMatcher(None, word, other).ratio() >= 0.8


def _clusters(vectors: Vectors, size: int) -> list[NDArray[np.intp]]:
    if len(vectors) <= size:
        return list(np.arange(len(vectors))[:, None])
    centres, rows = _far_apart(vectors, size), np.arange(len(vectors))
    for _ in range(_ROUNDS):  # This is k-means. Importing scipy's takes longer than all the work on a small log.
        labels = (vectors @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
        members = csr_array((np.ones_like(vectors[:, 0]), (labels, rows)), shape=(size, len(vectors)))
        counts = np.bincount(labels, minlength=size)[:, None]  # An empty group only leaves one case fewer.
        np.divide(members @ vectors, counts, out=centres, where=counts > 0)
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def _far_apart(vectors: Vectors, size: int) -> Vectors:
    """Centres to start from, by greedy k-means++: of a few rows far from those chosen, the one that serves most."""
    rng = np.random.default_rng(0)
    chosen = []
    distances = np.full(len(vectors), 2.0)  # From the nearest centre, as 1 less the cosine.
    for _ in range(size):
        drawn = rng.choice(len(vectors), _TRIES, p=distances / distances.sum())
        with_each = np.clip(1 - vectors[drawn] @ vectors.T, 1e-9, distances)
        best = with_each.sum(axis=1).argmin()
        chosen.append(drawn[best])
        distances = with_each[best]
    return vectors[chosen]
