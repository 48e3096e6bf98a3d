"""Typed values, from JSON, YAML, workbooks, parquet or Python, as the text that their owner sees."""

import datetime
import math
import sys
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from evalkit.core.errors import EvalkitError
from evalkit.core.literals import Spelt
from evalkit.core.text import clean, to_text
from evalkit.data.files.documents import MAX_DEPTH, TOO_DEEP


def cell(value: Any) -> Any:
    """Text, None, or a list or dict of plain JSON values. A number or a truth value becomes `Spelt` text."""
    if isinstance(value, Spelt):
        return str(value) if isinstance(plain(value), str) else value
    if isinstance(value, str):
        return clean(str.__str__(value))
    value = plain(value)
    if isinstance(value, float):
        is_ordinary = 1e-9 < abs(value) < 1e21
        return Spelt(format(Decimal(repr(value)), "f").removesuffix(".0") if is_ordinary else f"{value:g}")
    return Spelt(to_text(value)) if isinstance(value, int) else value


def cell_text(value: Any) -> str | None:
    value = cell(value)
    return None if value is None else str(to_text(value))


def plain(value: Any, depth: int = 0) -> Any:
    """The value as JSON would hold it."""
    if depth > MAX_DEPTH:
        raise EvalkitError(f"a value is {TOO_DEEP}")
    if isinstance(value, Spelt):
        try:
            return value.value()
        except ValueError:  # An explicit YAML tag on something else.
            return str(value)
    if isinstance(value, str):
        return clean(str.__str__(value))
    if value is None or type(value) in (bool, int):
        return value
    if isinstance(value, float):
        return None if math.isnan(value) else float(value)
    if isinstance(value, Mapping):
        return {cell_text(key) or "": plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    return _unusual(value, depth + 1)


def _unusual(value: Any, depth: int) -> Any:
    pandas, numpy = sys.modules.get("pandas"), sys.modules.get("numpy")
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return None
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise EvalkitError("a cell holds bytes that are not text. Drop that column.") from None
    if numpy and isinstance(value, numpy.floating):
        return plain(float(str(value)))  # The 32-bit 0.1 is 0.1, not 0.10000000149.
    for method in ("tolist", "model_dump"):
        if hasattr(value, method):
            return plain(getattr(value, method)(), depth)
    return plain(sorted(value, key=str), depth) if isinstance(value, set | frozenset) else clean(str(value))
