"""The columns of a run's tables."""

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

_KEYS = "case_id variant repeat:int64"
_SCORE = "scorer score:float64 reason status error detail"
# Columns are text unless they name a type. The cases table has the dataset's own columns, all text.
CORE_SCHEMAS = {
    "outputs": f"{_KEYS} messages output tool_calls context finish_reason error latency_s:float64 failure transcript "
    "context_by_turn",
    "scores": f"{_KEYS} {_SCORE}",
    "calls": f"{_KEYS} stage scorer round:int64 attempt:int64 model input_tokens:int64 cached_tokens:int64 "
    "output_tokens:int64 latency_s:float64 from_cache:bool error cost_usd:float64 billed_usd:float64 purpose "
    "reply_model",
    "rechecks": f"{_KEYS} {_SCORE} output",
    "files": "case_id name media_type sha256",
}
EXTRA_SCHEMAS = {
    "claims": f"{_KEYS} scorer round:int64 claim start:int64 end:int64 verdict confidence:float64 evidence source "
    "risk:float64 turn:int64",
    "rounds": f"{_KEYS} round:int64 output score:float64 kept:bool error detail turn:int64",
    "blame": "variant scorer hunk:int64 added removed recovery:float64 ci_low:float64 ci_high:float64 blamed:bool "
    "detail",
    "coverage": "field line:int64 text status cases evidence tokens:int64 usd_per_1000_calls:float64",
}
SCHEMAS = CORE_SCHEMAS | EXTRA_SCHEMAS
ALWAYS_WRITTEN = ["cases", "outputs", "scores", "calls", "claims"]


def arrow_schema(name: str, columns: Iterable[str]) -> Any:
    import pyarrow as pa

    if name == "cases":
        return pa.schema([(column, "string") for column in columns])
    parts = (column.partition(":") for column in SCHEMAS[name].split())
    return pa.schema([(column, kind or "string") for column, _, kind in parts])


def table(name: str, rows: list[dict[str, Any]]) -> "pd.DataFrame":
    """Rows as a DataFrame with that table's columns and types. A cell left out is null."""
    import pyarrow as pa

    frame: pd.DataFrame = pa.Table.from_pylist(rows, arrow_schema(name, rows[0] if rows else ())).to_pandas()
    return frame


@functools.cache
def empty_table(name: str) -> "pd.DataFrame":
    return table(name, [])


def error_kinds(errors: "pd.Series[Any]") -> "pd.Series[str]":
    """The kind of each error in a table's `error` column, which stores a Failure as `kind: message`."""
    import pandas as pd

    kinds = [error.partition(":")[0] if isinstance(error, str) else None for error in errors.tolist()]
    return pd.Series(kinds, index=errors.index, dtype=object)
