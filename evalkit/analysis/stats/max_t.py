"""Many sign-flip tests that share one error rate, by comparing each with the most extreme of them all (max-T)."""

import math

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtr, ndtri

from evalkit.analysis.stats.intervals import Floats

_DRAWS = 10_000
_DRAWS_FOR_MANY = 2000  # Where there are thousands of tests.
_BLOCKS = 40  # Those draws are made in parts, as all at once would take hundreds of megabytes.
_FEWEST_IN_TAIL = 10  # With fewer draws beyond the limit, chance would decide where it lies.
_MOST_FLIPPED = 500  # With more cases that moved, the sums are close to normal and no signs are drawn.
_TIE = 1e-9


def standardised(differences: csr_array) -> Floats:
    """For each row, its sum in units of the spread that random signs would give it. A row of zeros gives 0."""
    spread = np.sqrt(differences.multiply(differences).sum(axis=1))
    return np.asarray(differences.sum(axis=1) / np.where(spread > 0, spread, 1), dtype=float)


def either_way(differences: csr_array) -> tuple[Floats, Floats]:
    """Each row's `standardised` sum, and the chance that any row's would lie as far from 0 if nothing had changed."""
    scores = standardised(differences)
    tests, cases = differences.shape
    spread = np.sqrt(differences.multiply(differences).sum(axis=1))
    if cases > _MOST_FLIPPED:
        return scores, np.minimum(2 * tests * ndtr(-np.abs(scores)), 1)
    signs = np.random.default_rng(0).integers(0, 2, (cases, _DRAWS_FOR_MANY), dtype=np.int8) * 2 - 1
    scaled = csr_array(differences.multiply(1 / np.where(spread > 0, spread, 1)[:, None]))
    blocks = np.array_split(signs, _BLOCKS, axis=1)
    largest = np.sort(np.concatenate([np.abs(scaled @ block).max(axis=0) for block in blocks]))
    as_far = _DRAWS_FOR_MANY - np.searchsorted(largest, np.abs(scores) - _TIE)
    return scores, (as_far + 1) / (_DRAWS_FOR_MANY + 1)


def loss_limit(differences: csr_array, alpha: float) -> float:
    """If nothing changed, the chance that any row's `standardised` sum lies below this limit is at most `alpha`.

    Each row is one test and each column one independent case, whose sign flips in all the rows together.
    """
    moved = differences[:, np.unique(differences.nonzero()[1])]
    tests, cases = moved.shape
    if not cases:
        return -math.inf
    if cases > _MOST_FLIPPED or alpha * _DRAWS < _FEWEST_IN_TAIL:
        return float(ndtri(alpha / tests))
    table = moved.toarray()
    table = table[:, np.lexsort(table)]  # The order of the cases must not change the result.
    spread = np.linalg.norm(table, axis=1)
    table = table[spread > 0] / spread[spread > 0, None]
    signs = np.random.default_rng(0).integers(0, 2, (cases, _DRAWS), dtype=np.int8) * 2 - 1
    lowest = np.sort((table @ signs).min(axis=0))
    return float(lowest[int(alpha * _DRAWS)]) - _TIE
