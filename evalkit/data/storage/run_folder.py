"""The run folder: reading and writing it whole."""

import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from evalkit.core.errors import EvalkitError
from evalkit.core.text import shorten, to_json
from evalkit.data.run_tables import ALWAYS_WRITTEN, SCHEMAS, arrow_schema
from evalkit.data.storage import case_files
from evalkit.data.storage.label_file import LABELS_FILE, labels_text, read_labels
from evalkit.data.storage.replacing import folder_locked, swap_folder
from evalkit.data.storage.run_info import FINISHED, FORMAT, RunData, RunInfo

_PAGES = {"report.html", "report-redacted.html", "brief.html", "brief-redacted.html", "summary.md"}
_RUN_FILES = {"run.json", "cases.parquet", case_files.FOLDER, *_PAGES, *(f"{name}.parquet" for name in SCHEMAS)}


def read_info(folder: Path) -> RunInfo:
    path = folder / "run.json"
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] > FORMAT:
            raise EvalkitError(f"{folder} has format {stored['format']}, newer than this evalkit reads. Upgrade it.")
        return RunInfo.model_validate(stored)
    except (FileNotFoundError, NotADirectoryError):
        cure = f" Give one of the runs in it, such as {runs[-1]}." if (runs := runs_in(folder)) else ""
        raise EvalkitError(f"{folder} is not a run folder: it has no run.json.{cure}") from None
    except (OSError, ValueError, KeyError, TypeError) as error:
        cause = shorten(" ".join(str(error).split()), 200)
        raise EvalkitError(f"{path} is damaged ({cause}). Run the suite again.") from None


def read(folder: Path) -> RunData:
    import pyarrow.parquet as pq

    data = RunData(read_info(folder), folder=folder)
    for name in ("cases", *SCHEMAS):
        path = folder / f"{name}.parquet"
        if name in ALWAYS_WRITTEN or path.exists():
            try:
                data.tables[name] = _with_every_column(name, pq.ParquetFile(path).read()).to_pandas()
            except (OSError, ValueError) as error:
                raise EvalkitError(f"{path} is missing or damaged ({error}). Run the suite again.") from None
    try:
        data.labels = read_labels(folder)
    except EvalkitError as error:  # The run still opens, and its decision tells of this.
        data.labels_fault = str(error)
    return data


def _with_every_column(name: str, stored: Any) -> Any:
    """A stored Arrow table, with nulls in the columns that were added after it was written."""
    import pyarrow as pa

    for column in arrow_schema(name, stored.column_names):
        if column.name not in stored.column_names:
            stored = stored.append_column(column, pa.nulls(len(stored), column.type))
    return stored


def runs_in(folder: Path) -> list[Path]:
    """The run folders directly inside `folder`, by name, which for default names is oldest first."""
    return sorted(path.parent for path in folder.glob("[!.]*/run.json"))


@contextmanager
def claim(folder: Path, overwrite: bool) -> Iterator[None]:
    """Keep other runs out of `folder`. One that cannot or must not be written to is refused, before any call."""
    with folder_locked(folder) as is_empty:
        if not is_empty and not (folder / "run.json").exists():
            raise EvalkitError(f"{folder} holds other files and is not a run folder. Choose another --out.")
        if not is_empty and not overwrite and read_info(folder).status == FINISHED:
            raise EvalkitError(f"{folder} holds a finished run. Choose another --out, or pass --overwrite.")
        yield


def write(data: RunData, folder: Path, pages: Mapping[str, str]) -> None:
    """Write beside `folder`, then swap it in, so that no reader ever sees half a run."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    target = folder.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=f".{target.name}-") as scratch:
            new = Path(scratch, "new")
            if target.exists():  # Keep the user's other files in the folder.
                shutil.copytree(target, new, ignore=lambda parent, _: _RUN_FILES if Path(parent) == target else ())
            new.mkdir(exist_ok=True)
            case_files.copy_files(data, new)
            for name in {*ALWAYS_WRITTEN, *data.tables}:
                frame = data[name]
                columns = pa.Table.from_pandas(frame, arrow_schema(name, frame.columns), preserve_index=False)
                pq.write_table(columns.replace_schema_metadata(), new / f"{name}.parquet")
            for name, text in {**pages, "run.json": to_json(data.info.to_dict(), indent=2) + "\n"}.items():
                (new / name).write_text(text, encoding="utf-8")
            if data.labels:
                (new / LABELS_FILE).write_text(labels_text(data.labels), encoding="utf-8")
            swap_folder(new, target)
    except OSError as error:
        raise EvalkitError(
            f"cannot write the run to {folder}: {error.strerror or error}. "
            "Cached replies are kept, so mend that and run again."
        ) from None
    data.folder, data.file_sources = folder, {}


def write_file(path: Path, text: str) -> Path:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise EvalkitError(f"cannot write {path}: {error.strerror}.") from None
    return path
