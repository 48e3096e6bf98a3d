"""Texts as vectors, from their words and spelling alone. It needs no model, key or download."""

import functools
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import qr, svd
from scipy.sparse import csr_array, diags_array, hstack

_MOST_CHARACTERS = 2000  # Of a longer text, the start and the end are used.
_MOST_FEATURES, _DIMENSIONS = 30_000, 100
_WORD = re.compile(r"\w+|[^\w\s]")
_NGRAM_SIZES = (3, 4, 5)
_SPARE_DIMENSIONS, _ROUNDS = 10, 4  # Of the randomised SVD. More of either makes it slower and more exact.


def text_vectors(texts: Sequence[str]) -> NDArray[np.float32]:
    """One row for each text, of length 1, so that the dot product of two rows is their cosine similarity.

    The rows are the TF-IDF of words and of character n-grams, reduced by SVD to at most 100 columns.
    N-grams see through typing errors and word endings, and work in scripts without spaces. An empty text gives zeros.
    """
    half = _MOST_CHARACTERS // 2
    texts = [text if len(text) <= _MOST_CHARACTERS else f"{text[:half]} {text[-half:]}" for text in texts]
    if not any(text.strip() for text in texts):
        return np.zeros((len(texts), 1), dtype=np.float32)
    texts = [text.lower() for text in texts]
    ngrams_of = functools.cache(_ngrams)
    words = _tf_idf([Counter(_WORD.findall(text)) for text in texts])
    ngrams = _tf_idf([Counter(ngram for word in text.split() for ngram in ngrams_of(word)) for text in texts])
    vectors = _reduced(csr_array(hstack([words, ngrams])))
    is_filled = np.array([[bool(text.strip())] for text in texts])
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(np.divide(vectors, lengths, out=np.zeros_like(vectors), where=is_filled & (lengths > 0)))


def _ngrams(word: str) -> list[str]:
    padded = f" {word} "
    return [padded[start : start + size] for size in _NGRAM_SIZES for start in range(len(padded) - size + 1)]


def _tf_idf(counts: list[Counter[str]]) -> csr_array:
    """Text by term, with rows of length 1. A term weighs more the more often a text has it, and the fewer others do."""
    texts_with = Counter(term for terms in counts for term in terms)
    column_of = {term: column for column, term in enumerate(texts_with)}
    columns = np.array([column_of[term] for terms in counts for term in terms])
    frequencies = np.array([count for terms in counts for count in terms.values()])
    row_starts = np.cumsum([0, *map(len, counts)])
    spread = np.array(list(texts_with.values()))
    rarity = 1 + np.log((1 + len(counts)) / (1 + spread))
    weights = csr_array(((1 + np.log(frequencies)) * rarity[columns], columns, row_starts))
    weights = weights[:, np.argsort(-spread, kind="stable")[:_MOST_FEATURES]]
    lengths = np.sqrt(weights.power(2).sum(axis=1))
    return csr_array(diags_array(1 / np.maximum(lengths, 1)) @ weights, dtype=np.float32)


def _reduced(weights: csr_array) -> NDArray[np.float32]:
    """The rows along their strongest directions, by randomised SVD (Halko, Martinsson and Tropp, 2011)."""
    shape = (weights.shape[0], min(_DIMENSIONS + _SPARE_DIMENSIONS, *weights.shape))
    basis = np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
    for _ in range(_ROUNDS):
        basis, _ = qr(weights @ (weights.T @ basis), mode="economic")
    projected = weights.T @ basis
    directions, squares, _ = svd(projected.T @ projected)
    return np.asarray((basis @ directions * np.sqrt(squares))[:, :_DIMENSIONS], dtype=np.float32)
