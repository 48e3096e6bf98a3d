"""The run folder: its schemas, and reading and writing it whole."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from evalkit.errors import EvalkitError
from evalkit.text import to_json

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
FINISHED = "complete"

_KEYS = "case_id variant repeat:int64"
_SCORE = "scorer score:float64 reason status error detail"
# Columns are text unless they name a type. The cases table has the dataset's own columns, all text.
SCHEMAS = {
    "outputs": f"{_KEYS} messages output tool_calls context finish_reason error latency_s:float64",
    "scores": f"{_KEYS} {_SCORE}",
    "calls": f"{_KEYS} stage scorer round:int64 attempt:int64 model input_tokens:int64 cached_tokens:int64 "
    "output_tokens:int64 latency_s:float64 from_cache:bool error cost_usd:float64 billed_usd:float64 purpose",
    "claims": f"{_KEYS} scorer round:int64 claim start:int64 end:int64 verdict confidence:float64 evidence "
    "source risk:float64",
    "rounds": f"{_KEYS} round:int64 output score:float64 kept:bool error detail",
    "rechecks": f"{_KEYS} {_SCORE} output",
    "blame": "variant scorer hunk:int64 added removed recovery:float64 ci_low:float64 ci_high:float64 "
    "blamed:bool detail",
}
_ALWAYS = ("cases", "outputs", "scores", "calls", "claims")
_OWN_FILES = {"run.json", "report.html", "summary.md", "cases.parquet"} | {f"{n}.parquet" for n in SCHEMAS}


class Scale(NamedTuple):
    """What the analysis knows of one score: a scorer, or one criterion of a judge."""

    low: float
    high: float
    pass_at: float
    scorer: str  # Its scorer's name in the suite.
    against_baseline: bool = False  # A pairwise score: the baseline always has the middle of the scale.

    @property
    def span(self) -> float:
        """The largest difference from the baseline that one case can have."""
        return (self.high - self.low) / (2 if self.against_baseline else 1)


def default_pass_mark(low: float, high: float) -> float:
    """Seven of ten; on a scale of 0 to 1, whose scores are mostly chances or pass and fail, a half."""
    return 0.5 if (low, high) == (0, 1) else round(low + 0.7 * (high - low), 10)


def infer_bounds(scores: "pd.Series[float]") -> tuple[float, float]:
    """The smallest usual scale that holds the scores, else their range."""
    known = scores.dropna()
    if known.empty:
        return (0.0, 1.0)
    least, most = float(known.min()), float(known.max())
    usual = ((0.0, 1.0), (1.0, 5.0), (0.0, 10.0), (0.0, 100.0))
    fitting = (bounds for bounds in usual if bounds[0] <= least and most <= bounds[1])
    return next(fitting, (least, most if most > least else least + 1))


def _schema(name: str, columns: Iterable[str]) -> Any:
    import pyarrow as pa

    if name == "cases":
        return pa.schema([(column, "string") for column in columns])
    parts = (column.partition(":") for column in SCHEMAS[name].split())
    return pa.schema([(column, kind or "string") for column, _, kind in parts])


def table(name: str, rows: list[dict[str, Any]]) -> "pd.DataFrame":
    """Rows as a DataFrame with that table's columns and types. A cell left out is null."""
    import pyarrow as pa

    frame: pd.DataFrame = pa.Table.from_pylist(rows, _schema(name, rows[0] if rows else ())).to_pandas()
    return frame


def records(frame: "pd.DataFrame") -> list[dict[Any, Any]]:
    """The rows, with None for a null."""
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


@dataclass
class RunData:
    """All that a run folder holds: `meta` is run.json, and `data[name]` a table, empty if there is none."""

    meta: dict[str, Any]
    tables: dict[str, "pd.DataFrame"] = field(default_factory=dict)
    folder: Path | None = None

    def __getitem__(self, name: str) -> "pd.DataFrame":
        return self.tables[name] if name in self.tables else table(name, [])

    @property
    def variants(self) -> list[str]:
        """The baseline first."""
        return list(self.meta["suite"]["variants"])

    @property
    def scales(self) -> dict[str, Scale]:
        """By the names in the scores table, the headline first."""
        return {name: Scale(**scale) for name, scale in self.meta["scales"].items()}


def read_meta(folder: Path) -> dict[str, Any]:
    try:
        meta: dict[str, Any] = json.loads((folder / "run.json").read_bytes())
        newer = meta["format"] > FORMAT
    except (FileNotFoundError, NotADirectoryError):
        raise EvalkitError(f"{folder} is not a run folder: it has no run.json.") from None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise EvalkitError(f"{folder / 'run.json'} is damaged ({error}). Run the suite again.") from None
    if newer:
        raise EvalkitError(f"{folder} has format {meta['format']}, newer than this evalkit reads. Upgrade it.")
    return meta


def read(folder: Path) -> RunData:
    import pyarrow.parquet as pq

    data = RunData(read_meta(folder), folder=folder)
    for name in ("cases", *SCHEMAS):
        path = folder / f"{name}.parquet"
        if name in _ALWAYS or path.exists():
            try:
                data.tables[name] = pq.ParquetFile(path).read().to_pandas()
            except (OSError, ValueError) as error:
                raise EvalkitError(f"{path} is missing or damaged ({error}). Run the suite again.") from None
    return data


def runs_in(folder: Path) -> list[Path]:
    """The run folders directly inside `folder`, by name, which for default names is oldest first."""
    return sorted(path.parent for path in folder.glob("[!.]*/run.json"))


def check_target(folder: Path, overwrite: bool) -> None:
    """Refuse, before anything is paid for, a folder that the run could not or must not be written to."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryDirectory(dir=folder.parent, prefix=".").cleanup()
        if not folder.exists() or not any(folder.iterdir()):
            return
    except OSError as error:
        raise EvalkitError(f"cannot write a run to {folder}: {error.strerror}.") from None
    if not (folder / "run.json").exists():
        raise EvalkitError(f"{folder} holds other files and is not a run folder. Choose another --out.")
    if not overwrite and read_meta(folder)["status"] == FINISHED:
        raise EvalkitError(f"{folder} holds a finished run. Choose another --out, or pass --overwrite.")


def write(data: RunData, folder: Path, pages: Mapping[str, str]) -> None:
    """Write beside `folder`, then swap it in, so that no reader ever sees half a run."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    target = folder.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=f".{target.name}-") as scratch:
            new = Path(scratch, "new")
            if target.exists():  # What the user keeps there, such as labels, stays.
                shutil.copytree(target, new, ignore=lambda at, _: _OWN_FILES if Path(at) == target else ())
            new.mkdir(exist_ok=True)
            for name in {*_ALWAYS, *data.tables}:
                frame = data[name]
                columns = pa.Table.from_pandas(frame, _schema(name, frame.columns), preserve_index=False)
                pq.write_table(columns.replace_schema_metadata(), new / f"{name}.parquet")
            for name, text in {**pages, "run.json": to_json(data.meta, indent=2) + "\n"}.items():
                (new / name).write_text(text, encoding="utf-8")
            if target.exists():
                target.rename(Path(scratch, "old"))
            new.rename(target)
    except OSError as error:
        raise EvalkitError(
            f"cannot write the run to {folder}: {error.strerror or error}. "
            "Cached replies are kept, so mend that and run again."
        ) from None
    data.folder = folder


def write_file(path: Path, text: str) -> Path:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise EvalkitError(f"cannot write {path}: {error.strerror}.") from None
    return path
