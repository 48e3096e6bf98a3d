"""Whole columns of typed-in values as names and numbers."""

import unicodedata
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from evalkit.core.errors import EvalkitError
from evalkit.core.frames import text_dtype
from evalkit.core.text import shorten
from evalkit.data.files.cells import cell_text

_PASSED = ["true", "yes", "y", "pass", "passed", "ok", "correct", "good", "success", "✓", "✔", "✅", "👍"]
_FAILED = ["false", "no", "n", "fail", "failed", "incorrect", "wrong", "bad", "✗", "✘", "❌", "👎"]
_EMOJI_MODIFIERS = "\ufe0f\U0001f3fb\U0001f3fc\U0001f3fd\U0001f3fe\U0001f3ff"  # Keyboards add colour and skin tone.
_MISSING = r"|-|–|—|n/?a|nan|<na>|null|none|error|#n/a|#[a-z/0]+[!?]"
_NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?"
_GROUPED = r"[-+]?[1-9][0-9]{0,2},[0-9]{3}"
_LARGEST = 1e15


def first_true(rows: "pd.Series[bool]") -> int:
    """The index label of the first true value."""
    return int(rows.index[int(rows.argmax())])


def as_text(column: pd.Series) -> "pd.Series[str]":
    """Each value as the text that a dataset would give. Missing ones stay missing."""
    if isinstance(column.dtype, pd.StringDtype):
        return column.astype(text_dtype())
    with suppress(pa.ArrowException, UnicodeError, OverflowError):
        values = pa.array(column, from_pandas=True)
        if pa.types.is_string(values.type) or pa.types.is_integer(values.type) or pa.types.is_boolean(values.type):
            return pd.Series(values.cast(pa.large_string()), index=column.index, dtype=text_dtype())
    if column.dtype == object:
        return pd.Series([cell_text(value) for value in column], index=column.index, dtype=text_dtype())
    codes, distinct = pd.factorize(column)
    texts = pd.array([cell_text(value) for value in distinct.array], dtype=text_dtype())
    return pd.Series(texts.take(codes, allow_fill=True), index=column.index)


def _normalized(text: "pd.Series[str]", form: Literal["NFC", "NFKC"]) -> "pd.Series[str]":
    if pc.all(pc.string_is_ascii(pa.array(text)), min_count=0).as_py():
        return text.str.strip()
    codes, distinct = pd.factorize(text)
    forms = pd.array([unicodedata.normalize(form, value).strip() for value in distinct], dtype=text_dtype())
    return pd.Series(forms.take(codes, allow_fill=True), index=text.index)


def _lower_case(text: "pd.Series[str]") -> "pd.Series[str]":
    """The form in which a typed score is read. A missing one is empty."""
    return _normalized(text, "NFKC").fillna("").str.lower().str.rstrip(_EMOJI_MODIFIERS)


def as_names(column: pd.Series) -> "pd.Series[str]":
    """Text in one spelling, so that equal names are equal. Empty ones are missing."""
    text = _normalized(as_text(column), "NFC")
    empty = text == ""
    return text.mask(empty) if empty.any() else text


def is_scores(column: pd.Series) -> bool:
    """Whether most of the first values look like scores. The rest are then typing mistakes, to be reported."""
    text = _lower_case(as_text(column.dropna()[:1000]))
    text = text[~text.str.fullmatch(f"(?:{_MISSING})")]
    fits = text.str.fullmatch(r"[-+−]?[0-9.,]+(e[-+]?[0-9]+)? ?%?") | text.isin(_PASSED + _FAILED)
    return bool(2 * fits.sum() >= len(fits))


def as_scores(column: pd.Series, place: Callable[[int], str]) -> "pd.Series[float]":
    """Numbers with either decimal mark, percentages, or words for pass and fail. Empty cells and N/A are missing."""

    def refuse(rows: "pd.Series[bool]", problem: str) -> None:
        if rows.any():
            row = first_true(rows)
            raise EvalkitError(f"{place(row)}: the score '{shorten(str(column[row]), 40)}' {problem}")

    if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_complex_dtype(column):
        is_float32 = str(column.dtype).lower() == "float32"
        scores = _cast(pc.cast(pa.array(column), pa.string()), column) if is_float32 else column.astype("float64")
    else:
        text = as_text(column)
        try:
            cells = pa.array(text)
            scores = _cast(pc.if_else(pc.equal(cells, ""), None, cells), column)
        except pa.ArrowInvalid:
            scores = _parse_scores(_lower_case(text), refuse)
    refuse(scores.abs() > _LARGEST, "is infinite or far too large. Leave the cell empty if there is no score.")
    return scores


def as_labels(column: pd.Series, place: Callable[[int], str]) -> list[float | bool | None]:
    """People's labels: True and False for words that mean pass and fail, else as `as_scores` reads them."""
    words = _lower_case(as_text(column)).str.removesuffix(".")
    is_word = words.isin(_PASSED + _FAILED)
    numbers = as_scores(as_text(column).mask(is_word) if is_word.any() else column, place)
    return [
        word in _PASSED if is_verdict else None if np.isnan(number) else float(number)
        for word, is_verdict, number in zip(words, is_word, numbers, strict=True)
    ]


def _cast(text: pa.Array, like: pd.Series) -> "pd.Series[float]":
    return pd.Series(np.asarray(text.cast(pa.float64()), dtype="float64"), index=like.index)


def _parse_scores(text: "pd.Series[str]", refuse: Callable[["pd.Series[bool]", str], None]) -> "pd.Series[float]":
    percent = text.str.endswith("%")
    if percent.any():
        text = text.str.removesuffix("%").str.rstrip()
    commas = text.str.contains(",", regex=False)
    grouped = text[commas].str.fullmatch(_GROUPED)
    if grouped.all() or text.str.contains(".", regex=False).any():
        refuse(grouped, "could have a decimal comma or a thousands comma. Write it with a decimal point, or neither.")
    text = text.str.replace(",", ".", regex=False).str.replace("−", "-", regex=False)
    numeric = text.str.fullmatch(_NUMBER + "|[-+]?inf(inity)?")
    non_numeric = text[~numeric].str.removesuffix(".")
    refuse(
        ~(non_numeric.isin(_PASSED + _FAILED) | non_numeric.str.fullmatch(f"(?:{_MISSING})")),
        "is not a number, or a word such as pass or fail. Leave the cell empty if there is no score.",
    )
    if percent.any():
        refuse(numeric & ~percent, "has no % sign, though others have. Write them all one way.")
    scores = _cast(pa.array(text.where(numeric)), text) / (100 if percent.any() else 1)
    is_verdict = non_numeric.isin(_PASSED + _FAILED)
    if is_verdict.any() and not scores.dropna().between(0, 1).all():
        refuse(is_verdict, "is a word among numbers that do not run from 0 to 1. Write it as a number.")
    scores.loc[non_numeric.index[is_verdict]] = non_numeric[is_verdict].isin(_PASSED).astype("float64")
    return scores
