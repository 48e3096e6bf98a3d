"""Groups of like texts, without being told how many there are.

Similarity here is relative: two groups are one if their members are about as like each other as they are like their
own group. So the same rule finds tight groups of stock phrases and loose groups of free text.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from evalkit.analysis.stats.intervals import Floats

Groups = NDArray[np.intp]  # For each text, the number of its group.
NO_GROUP = -1
# These were chosen on other draws than those that benchmarks/patterns.py reports.
_SAME_GROUP = 0.35  # The relative similarity at which two large groups merge.
_SELF_WEIGHT = 0.3  # How much a text's likeness to itself counts in its group's cohesion. It steadies small groups.
_SMALL_FIRST = 0.3  # Small groups merge first, so that no large one swallows texts before they find their own.
_LEAST_FIT = 0.12  # A text that fits no group this well stays out of all.
_CLOSE_PAIR = 0.45  # Two texts share a word by chance, so a group of two must be this alike.
_ROUNDS = 3


def cluster(vectors: csr_array, sample: list[int]) -> Groups:
    """The group of each row of `vectors`, which are no longer than 1.

    The groups are found among the rows in `sample`. The other rows are then sorted into them, in linear time.
    """
    sampled = vectors[sample]
    similarity = (sampled @ sampled.T).toarray()
    np.fill_diagonal(similarity, 0)
    groups = np.arange(len(sample))
    for _ in range(_ROUNDS):
        groups = _reassigned(similarity, _merged(similarity, groups))

    members = _membership(groups)
    sizes, inner_totals = members.sum(axis=0), (members * (similarity @ members)).sum(axis=0)
    is_kept = (sizes > 2) | (inner_totals / 2 >= _CLOSE_PAIR)
    if not is_kept.any():
        return np.full(vectors.shape[0], NO_GROUP)
    members, sizes, inner_totals = members[:, is_kept], sizes[is_kept], inner_totals[is_kept]
    fit = _fit(vectors @ (sampled.T @ members) / sizes, inner_totals, sizes)
    result = np.where(fit.max(axis=1) >= _LEAST_FIT, fit.argmax(axis=1), NO_GROUP)
    result[sample] = np.where(members.any(axis=1), members.argmax(axis=1), NO_GROUP)
    return result


def _membership(groups: Groups) -> Floats:
    """Text by group: 1 where the text is in the group."""
    return np.asarray(groups[:, None] == np.unique(groups), dtype=float)


def _cohesion(inner_totals: Floats, sizes: Floats) -> Floats:
    """The mean similarity of two members of each group."""
    return (inner_totals + sizes * _SELF_WEIGHT) / (sizes * (sizes - 1 + _SELF_WEIGHT))


def _fit(mean_similarity: Floats, inner_totals: Floats, sizes: Floats) -> Floats:
    """Text by group: how well the text fits. A small group's likeness is partly chance, and counts less."""
    return np.asarray(mean_similarity / np.sqrt(_cohesion(inner_totals, sizes)) * sizes / (sizes + 2) * (sizes > 1))


def _merged(similarity: Floats, groups: Groups) -> Groups:
    """Join the two most alike groups, again and again, until no two are alike enough."""
    members = _membership(groups)
    groups, sizes, totals = members.argmax(axis=1), members.sum(axis=0), members.T @ similarity @ members
    is_left = np.ones(len(sizes), dtype=bool)

    def priorities(group: int) -> Floats:
        """For merging this group with each other one. It is 0 where they must stay apart."""
        scale = sizes * np.sqrt(_cohesion(totals.diagonal(), sizes))
        relative = totals[group] / (scale[group] * scale)
        smaller = np.minimum(sizes[group], sizes)
        may_merge = is_left & (relative >= _SAME_GROUP * smaller / (smaller + 1))
        may_merge[group] = False
        return np.asarray(may_merge * relative * (1 / sizes[group] + 1 / sizes) ** _SMALL_FIRST)

    priority = np.array([priorities(group) for group in range(len(sizes))])
    while True:
        kept, absorbed = divmod(int(priority.argmax()), len(sizes))
        if not priority[kept, absorbed]:
            return np.asarray(groups)
        totals[kept] += totals[absorbed]
        totals[:, kept] += totals[:, absorbed]
        sizes[kept] += sizes[absorbed]
        groups[groups == absorbed] = kept
        is_left[absorbed] = False
        priority[absorbed] = priority[:, absorbed] = 0
        priority[kept] = priority[:, kept] = priorities(kept)


def _reassigned(similarity: Floats, groups: Groups) -> Groups:
    """Move each text to the group that it fits best. One that fits none becomes a group by itself."""
    members = _membership(groups)
    sizes, totals = members.sum(axis=0), similarity @ members
    fit = _fit(totals / np.maximum(sizes - members, 1), (members * totals).sum(axis=0), sizes)
    return np.where(fit.max(axis=1) >= _LEAST_FIT, fit.argmax(axis=1), len(sizes) + np.arange(len(groups)))
