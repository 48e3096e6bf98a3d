"""Handling DataFrames in ways that work alike in pandas 2 and 3."""

from typing import TYPE_CHECKING, Any, overload

if TYPE_CHECKING:
    import pandas as pd
    from pandas.api.typing import DataFrameGroupBy, SeriesGroupBy


def records(frame: "pd.DataFrame") -> list[dict[Any, Any]]:
    """The rows as plain Python values, with None for a null. pandas' own `to_dict` is several times slower."""
    import numpy as np
    import pandas as pd

    def plain(cell: Any) -> Any:
        return cell.item() if isinstance(cell, np.generic) else cell

    rows = frame.to_numpy(dtype=object, copy=True)
    rows[pd.isna(rows)] = None
    names = frame.columns.tolist()
    return [dict(zip(names, map(plain, row), strict=True)) for row in rows.tolist()]


def tuples(frame: "pd.DataFrame", *columns: str) -> list[tuple[Any, ...]]:
    """Each row's cells in these columns, with None for a null text. Looping over them beats pandas on a small table."""
    return list(zip(*(_cells(frame[name]) for name in columns), strict=True))


def _cells(column: Any) -> list[Any]:
    return list((column.to_numpy(na_value=None) if column.dtype.kind == "O" else column).tolist())


def text_dtype() -> Any:
    """The dtype of text whose nulls stay null. In pandas 2, the dtype `str` turns them into the words None and nan."""
    import pandas as pd

    if pd.__version__.startswith("2.2."):
        return "string[pyarrow_numpy]"
    return pd.StringDtype("pyarrow", na_value=float("nan"))


@overload
def group_totals(groups: "SeriesGroupBy[Any, Any]") -> "pd.Series[float]": ...
@overload
def group_totals(groups: "DataFrameGroupBy[Any, Any]") -> "pd.DataFrame": ...
def group_totals(groups: Any) -> Any:
    """Each group's sum, which is null if any of its values is. In pandas 2, a group's `sum` has no `skipna`."""
    return groups.sum().where(groups.count().eq(groups.size(), axis=0))
