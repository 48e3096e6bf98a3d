"""A bare table of scores, from any tool, as a run."""

import unicodedata
from collections.abc import Callable

import numpy as np
import pandas as pd

from evalkit.core.errors import EvalkitError, located
from evalkit.core.frames import text_dtype
from evalkit.core.scale import Scale, default_pass_mark, infer_bounds
from evalkit.core.text import fold, notify, plural, shorten
from evalkit.data.files import Source
from evalkit.data.files.columns import Table, read_table
from evalkit.data.headers import SCORES, find_columns, names_in
from evalkit.data.score_values import as_names, as_scores, as_text, first_true, is_scores
from evalkit.data.storage.run_info import RunData, RunInfo, SuiteInfo

_KEYS = ["case_id", "variant", "scorer"]
_ABOUT_ANSWERS = {"output", "response", "output_chars", "status", "error", "reason", "detail", "column_1"}


def read_scores(source: Source, scale: tuple[float, float] | None = None) -> RunData:
    """Needs case_id, variant and score, or case_id and a column for each variant. An empty score is a missing one."""
    frame, place = _read(source)
    if "scorer" not in frame:
        frame["scorer"] = _text_column(["score"], np.zeros(len(frame), int), frame)
    case_codes, ids = pd.factorize(frame["case_id"])
    scores = frame[[*_KEYS, "score"]].assign(repeat=_repeats(frame, case_codes, place))
    if "output_chars" in frame:
        digits = as_text(frame["output_chars"]).str.replace(r"[,.\s\xa0]([0-9]{3})\b", r"\1", regex=True)
        scores["output_chars"] = digits.where(digits.str.fullmatch(r"[0-9]+(\.[0-9]*)?")).astype("float64")
    elif name := next((name for name in ("output", "response") if name in frame), None):
        scores["output_chars"] = as_text(frame[name]).str.len().astype("float64")
    missing = scores["score"].isna().to_numpy().astype(int)
    scores = scores.assign(
        reason=None,
        status=_text_column(["ok", "error"], missing, scores),
        error=_text_column([None, "missing: the table has no score here"], missing, scores),
        detail=None,
    )
    if "status" in frame:  # A run's own scores.parquet.
        exempt = as_text(frame["status"]).eq("not_applicable") & frame["score"].isna()
        scores.loc[exempt, ["status", "error"]] = ["not_applicable", None]
    by_scorer = scores.groupby("scorer", sort=False)["score"]
    scales = {str(name): _scale(str(name), values, scale) for name, values in by_scorer}
    suite = SuiteInfo(
        name="scores",
        variants={name: {"kind": "table"} for name in scores["variant"].unique()},
        scorers={name: {"type": "table"} for name in scales},
    )
    tables = {"scores": scores.reset_index(drop=True), "cases": _cases(frame, case_codes, ids)}
    return RunData(RunInfo(suite=suite, scales=scales), tables)


def _read(source: Source) -> Table:
    frame, place = read_table(source, names_in(SCORES))
    where = place(frame.index[0]).rpartition(", ")[0] or "the table"
    with located(where):
        roles = {header: role for role, header in find_columns(SCORES, frame.columns).items()}
    passed_over = {name: f"{name}_" for name in roles.values()}
    names = [roles.get(header) or passed_over.get(fold(header), fold(header)) for header in frame.columns]
    table = frame.set_axis(names, axis=1)
    if "case_id" in names and not {"variant", "score"} & set(names) and (wide := _stacked(frame, names, place)):
        table, place = wide
    for role in ("case_id", "variant", "score"):
        if role not in table:
            raise EvalkitError(
                f"{where}: the column '{role}' is missing. A table of scores has case_id, variant and score. "
                f"Found: {shorten(', '.join(frame.columns), 300)}."
            )
    for role in _KEYS:
        if role not in table:
            continue
        table[role] = as_names(table[role])
        empty = table[role].isna()
        if empty.any():
            if role != "scorer" or not empty.all():
                raise EvalkitError(f"{place(first_true(empty))}: '{role}' is empty. Fill it in.")
            del table[role]
        elif role != "case_id":
            _check_spellings(table[role], place)
    table["score"] = as_scores(table["score"], place)
    return Table(table, place)


def _stacked(frame: pd.DataFrame, names: list[str], place: Callable[[int], str]) -> Table | None:
    """Turn a wide table, with a column of scores for each variant, into a long one. None if it is not wide."""
    columns = dict(zip(frame.columns, names, strict=True))
    keys = [header for header, name in columns.items() if name in SCORES]
    variants = [
        header for header, name in columns.items() if name not in (*SCORES, "column_1") and is_scores(frame[header])
    ]
    if len(variants) < 2 or frame[keys].astype(text_dtype()).duplicated().any():
        return None
    shared = frame.drop(columns=variants).rename(columns=columns)
    parts = [shared.assign(variant=header, score=as_scores(frame[header], place)) for header in variants]
    return Table(pd.concat(parts, ignore_index=True), lambda row: place(frame.index[row % len(frame)]))


def _check_spellings(names: "pd.Series[str]", place: Callable[[int], str]) -> None:
    """Refuse names such as `new`, `New` and `new.`, which would be compared as three variants."""
    seen: dict[str, str] = {}
    for name in names.dropna().unique():
        key = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        first = seen.setdefault(key, name)
        if first != name:
            where = place(first_true(names.eq(name)))
            raise EvalkitError(f"{where}: the {names.name} '{name}' is also spelt '{first}'. Use one spelling.")


def _repeats(frame: pd.DataFrame, case_codes: np.ndarray, place: Callable[[int], str]) -> np.ndarray:
    """Each row's repeat number. Keys are combined as integers, which is quick on a large table."""
    group = case_codes
    for role in ("variant", "scorer"):
        codes, names = pd.factorize(frame[role])
        group = group * len(names) + codes
    if "repeat" in frame:
        repeat, labels = pd.factorize(as_names(frame["repeat"]), sort=True, use_na_sentinel=False)
        group = group * len(labels) + repeat
    else:
        repeat = np.zeros(len(frame), "int64")
    if not (np.diff(np.sort(group)) == 0).any():
        return repeat
    occurrence = pd.Series(group, frame.index).groupby(group, sort=False).cumcount()
    first_duplicate = first_true(occurrence > 0)
    row = frame.loc[first_duplicate]
    problem = f"{place(first_duplicate)}: the case '{row['case_id']}' has a second score for '{row['variant']}'"
    if "repeat" in frame:
        raise EvalkitError(f"{problem} in repeat {row['repeat']}. Remove one.")
    notify(
        f"Warning: {problem}. {plural(int((occurrence > 0).sum()), 'such row')} will count as repeats, and be averaged."
    )
    return occurrence.to_numpy()


def _cases(frame: pd.DataFrame, case_codes: np.ndarray, ids: pd.Index) -> pd.DataFrame:
    """The cases, with every further column that has one value for each case. Reports slice by those."""
    cases = pd.DataFrame({"case_id": ids, "input": None, "context": None, "expected": None})
    for name in frame.columns:
        if name in SCORES or name in _ABOUT_ANSWERS:
            continue
        column = frame[name] if pd.api.types.is_numeric_dtype(frame[name]) else as_names(frame[name])
        codes, values = pd.factorize(column)
        filled = codes >= 0
        value_of_case = np.full(len(ids), -1)
        value_of_case[case_codes[filled]] = codes[filled]
        if filled.any() and (value_of_case[case_codes[filled]] == codes[filled]).all():
            role = "input" if name == "question" and "input" not in frame else name
            cases[role] = as_text(pd.Series(values)).array.take(value_of_case, allow_fill=True)
    return cases


def _text_column(texts: list[str | None], codes: np.ndarray, like: pd.DataFrame) -> "pd.Series[str]":
    """A column that holds `texts[code]` for each code, built without a Python string for every row."""
    return pd.Series(pd.array(texts, dtype=text_dtype()).take(codes), index=like.index)


def _scale(scorer: str, scores: "pd.Series[float]", bounds: tuple[float, float] | None) -> Scale:
    low, high = bounds or infer_bounds(scores)
    if not (low < high and scores.dropna().between(low, high).all()):
        raise EvalkitError(f"the scores run from {scores.min():g} to {scores.max():g}, not {low:g} to {high:g}.")
    return Scale(low, high, default_pass_mark(low, high), scorer)
