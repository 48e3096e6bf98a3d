"""A bare table of scores, from any tool, as a run."""

import math

import pandas as pd

from evalkit import store
from evalkit.errors import EvalkitError
from evalkit.files import Source, read_rows
from evalkit.store import RunData, Scale
from evalkit.text import fold


def read_scores(source: Source, scale: tuple[float, float] | None = None) -> RunData:
    """Needs case_id, variant and score; may have scorer. An empty score is a missing one."""
    records = []
    for place, cells in read_rows(source):
        row = {fold(name): cell for name, cell in cells.items()}
        for column in ("case_id", "variant", "score"):
            if column not in row or (column != "score" and not row[column]):
                raise EvalkitError(f"{place}: '{column}' is missing. Found: {', '.join(cells)}.")
        try:
            score = float({"true": "1", "false": "0"}.get(row["score"], row["score"]) or math.nan)
        except ValueError:
            raise EvalkitError(f"{place}: the score '{row['score']}' is not a number.") from None
        records.append((row["case_id"], row["variant"], row.get("scorer") or "score", score))
    return as_run(pd.DataFrame(records, columns=["case_id", "variant", "scorer", "score"]), scale)


def as_run(scores: pd.DataFrame, scale: tuple[float, float] | None) -> RunData:
    scales = {}
    for name, values in scores.groupby("scorer", sort=False)["score"]:
        low, high = scale or store.infer_bounds(values)
        if not (low < high and values.dropna().between(low, high).all()):
            raise EvalkitError(f"the scores run from {values.min():g} to {values.max():g}, not {low:g} to {high:g}.")
        scales[name] = Scale(low, high, store.default_pass_mark(low, high), str(name))._asdict()
    missing = scores["score"].isna()
    scores = scores.assign(
        repeat=scores.groupby(["case_id", "variant", "scorer"], sort=False).cumcount(),
        reason=None,
        status=missing.map({True: "error", False: "ok"}),
        error=missing.map({True: "missing: the table has no score here"}).astype("str"),
        detail=None,
    )
    cases = pd.DataFrame({"case_id": scores["case_id"].unique(), "input": None, "context": None, "expected": None})
    variants = {name: {"kind": "table"} for name in scores["variant"].unique()}
    suite = {
        "name": "scores",
        "task": None,
        "variants": variants,
        "scorers": {name: {"type": "table"} for name in scales},
    }
    meta = {
        "format": store.FORMAT,
        "status": store.FINISHED,
        "message": None,
        "suite": suite,
        "scales": scales,
    }
    return RunData(meta, {"scores": scores, "cases": cases})
