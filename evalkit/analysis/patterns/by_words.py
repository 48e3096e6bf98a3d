"""Groups reasons by their words alone."""

import functools
import math
import random
import re
from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from evalkit.analysis.patterns.clusters import NO_GROUP, cluster
from evalkit.core.text import shorten
from evalkit.core.words import STOP_WORDS, split, stem

MOST_PATTERNS = 20  # For one score. Smaller groups go to "other".
LONGEST_NAME = 120
_LONGEST_REASON = 600
_MOST_SAMPLED = 600
_MOST_COPIES = 5  # Of one reason in the sample, so that rarer ones get in.
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"|“[^”]*”')
# How any judge speaks of any answer. These words say nothing of what went wrong.
_JUDGES_WORDS = frozenset(["answer", "response", "reply", "output", "assistant", "because", "very", "just", "please"])
_FILLER = STOP_WORDS | _JUDGES_WORDS
# Judges word one problem with any of these. They do little to tell problems apart.
_STOCK_STEMS = frozenset(
    map(stem, "fails mention omits provide give lacks leaves never not doesn state say user customer though".split())  # noqa: SIM905
)
_FILLER_WEIGHT = 0.3
_PAIR_WEIGHT = 0.5
_RARITY_POWER = 0.75  # At 1, the words of the commonest problem would count too little to hold it together.
_TOPIC_WEIGHT = 0.5  # A word that the case's input has too is more likely its topic than its problem.
_LONE_WEIGHT = 0.5  # A term of one reason only matches nothing, and should not drown those that do.


class Group(NamedTuple):
    name: str
    reasons: list[str]  # The most typical first.


def group_by_words(rows: pd.DataFrame) -> list[Group]:
    """The groups among one score's `problems`, the largest first, each named by its most typical reason."""
    rows = rows[rows["reason"].str.strip() != ""].drop_duplicates(["case_id", "reason"])
    if rows["case_id"].nunique() < 2:
        return []
    return _group(tuple(zip(*(rows[name].tolist() for name in ("reason", "case_id", "input")), strict=True)))


@functools.lru_cache(maxsize=8)  # A run's report and its comment ask for the same groups.
def _group(rows: tuple[tuple[str, str, str], ...]) -> list[Group]:
    cases: dict[str, set[str]] = defaultdict(set)
    inputs: dict[str, str] = {}
    for reason, case_id, case_input in rows:
        cases[reason].add(case_id)
        inputs[reason] = "" if reason in inputs else case_input  # A reason that several cases have has no topic.
    reasons = sorted(cases)
    copies = [min(len(cases[reason]), _MOST_COPIES) for reason in reasons]
    texts = _without_lone_quotes(reasons, cases)
    vectors = _vectors([_terms(text, inputs[reason]) for text, reason in zip(texts, reasons, strict=True)], copies)
    sample = [index for index, count in enumerate(copies) for _ in range(count)]
    numbers = cluster(vectors, sorted(random.Random(0).sample(sample, min(len(sample), _MOST_SAMPLED))))

    def case_count(members: list[int]) -> int:
        return len(set().union(*(cases[reasons[index]] for index in members)))

    groups = [np.flatnonzero(numbers == number).tolist() for number in np.unique(numbers[numbers != NO_GROUP])]
    groups += [[index] for index in np.flatnonzero(numbers == NO_GROUP).tolist()]  # It may be many cases' reason.
    groups = sorted((members for members in groups if case_count(members) > 1), key=case_count, reverse=True)
    del groups[MOST_PATTERNS:]
    typical_first = ([reasons[index] for index in _typical_first(members, vectors, copies)] for members in groups)
    return [Group(shorten(" ".join(each[0].split()).removesuffix("."), LONGEST_NAME), each) for each in typical_first]


def _without_lone_quotes(reasons: list[str], cases: dict[str, set[str]]) -> list[str]:
    """A quotation that only one case has, such as its expected answer, is that case's data and no part of a pattern."""
    quoted_in: dict[str, set[str]] = defaultdict(set)
    for reason in reasons:
        for quotation in _QUOTED.findall(reason[:_LONGEST_REASON]):
            quoted_in[quotation] |= cases[reason]
    return [
        _QUOTED.sub(lambda match: match[0] if len(quoted_in[match[0]]) > 1 else "…", reason[:_LONGEST_REASON])
        for reason in reasons
    ]


def _words(text: str) -> list[str]:
    return [word for word in split(text.casefold()) if not word[0].isdigit()]


def _terms(reason: str, case_input: str) -> dict[str, float]:
    """The stems of a reason's words and of its pairs of words, with their weights."""
    words, topic = _words(reason), set(_words(case_input[:_LONGEST_REASON]))
    weights = {word: _TOPIC_WEIGHT if word in topic else 1.0 for word in words}
    telling = [word for word in words if word not in _FILLER and stem(word) not in _STOCK_STEMS]
    terms = {stem(word): _FILLER_WEIGHT * weights[word] for word in words}
    terms |= {stem(word): weights[word] for word in telling}
    for first, second in pairwise(telling):
        terms[f"{stem(first)} {stem(second)}"] = _PAIR_WEIGHT * min(weights[first], weights[second])
    return terms


def _vectors(reasons: list[dict[str, float]], copies: list[int]) -> csr_array:
    """A row of length 1 for each reason, in which rarer terms weigh more (TF-IDF)."""
    uses: Counter[str] = Counter()
    for terms, count in zip(reasons, copies, strict=True):
        uses.update(dict.fromkeys(terms, count))
    total = sum(copies)
    rarity = {
        term: (math.log((1 + total) / count) + 0.5) ** _RARITY_POWER * (_LONE_WEIGHT if count == 1 else 1)
        for term, count in uses.items()
    }
    column_of = {term: column for column, term in enumerate(uses)}
    values, columns, starts = [], [], [0]
    for terms in reasons:
        row = [weight * rarity[term] for term, weight in terms.items()]
        length = math.hypot(*row)
        values += [value / length for value in row]
        columns += [column_of[term] for term in terms]
        starts.append(len(values))
    return csr_array((np.array(values), np.array(columns, dtype=int), starts), shape=(len(reasons), len(uses) or 1))


def _typical_first(members: list[int], vectors: csr_array, copies: list[int]) -> list[int]:
    rows = vectors[members]
    likeness = rows @ (rows.T @ np.array([copies[index] for index in members], dtype=float))
    return [members[place] for place in np.argsort(-likeness.round(9), kind="stable")]
