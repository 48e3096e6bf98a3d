"""Earlier runs, read only as far as they are needed, and which of them belong to one suite."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from evalkit.analysis.merge import settings
from evalkit.core.errors import EvalkitError
from evalkit.core.text import digest, notify
from evalkit.data import storage
from evalkit.data.cases import as_record
from evalkit.runner.plan import Plan

UNNAMED = "suite"


class Dataset:
    """A run's cases. Runs whose cases are the same share one, so a long history reads them once."""

    def __init__(self, tables: dict[str, pd.DataFrame]) -> None:
        self.tables = tables  # The cases, and the list of their files if they have any.
        self.table = tables["cases"]
        self.ids = pd.Index(self.table["case_id"], name="case_id")

    @cached_property
    def questions(self) -> frozenset[str]:
        """What was asked, whatever the ids are."""
        inputs = self.table["input"].dropna()
        if inputs.empty:  # The question is then in the user's own columns.
            return frozenset(map(str, self.table.drop(columns="case_id").to_numpy().tolist()))
        return frozenset(inputs)


class PastRun:
    def __init__(self, folder: Path, datasets: dict[bytes, Dataset]) -> None:
        self.folder = folder
        self.info = storage.read_info(folder)
        self.record = self.info.tried
        names = ["cases", "files"] if (folder / "files.parquet").exists() else ["cases"]
        try:
            content = b"".join((folder / f"{name}.parquet").read_bytes() for name in names)
        except OSError as error:
            raise EvalkitError(f"{error.filename} cannot be read: {error.strerror}.") from None
        content_hash = hashlib.sha256(content).digest()
        if content_hash not in datasets:
            datasets[content_hash] = Dataset({name: self.table(name).to_pandas() for name in names})
        self.dataset = datasets[content_hash]
        self.scores = self.table("scores", ["case_id", "variant", "scorer", "score"])

    def table(self, name: str, columns: list[str] | None = None) -> Any:
        """Some columns of a stored table, in Arrow form."""
        path = self.folder / f"{name}.parquet"
        try:
            return pq.ParquetFile(path).read(columns, use_threads=False)
        except (OSError, ValueError) as error:
            raise EvalkitError(f"{path} is missing or damaged ({error}).") from None

    @property
    def baseline(self) -> dict[str, Any]:
        """The settings of its baseline."""
        return settings(next(iter(self.info.suite.variants.values())))

    @cached_property
    def tried_cases(self) -> Any:
        """The ids of the cases on which the tried version got a score, as an Arrow array."""
        if self.record is None:
            return pa.array([], pa.string())
        is_scored = pc.and_(pc.equal(self.scores["variant"], self.record.version), self.scores["score"].is_valid())
        return self.scores["case_id"].filter(is_scored).unique()

    @property
    def is_coverage(self) -> bool:
        """Such a run examines one prompt, which need not be the suite's baseline."""
        return self.info.coverage is not None

    @property
    def is_counted(self) -> bool:
        """A try in which nothing was scored takes no number, and is no try."""
        return self.record is None or len(self.tried_cases) > 0


def read_runs(folders: Iterable[Path]) -> tuple[list[PastRun], list[str]]:
    """The runs, oldest first, and a sentence on each that is damaged. A rescored run comes just after its source."""
    datasets: dict[bytes, Dataset] = {}
    runs, faults = [], []
    for folder in folders:
        try:
            runs.append(PastRun(folder, datasets))
        except EvalkitError as error:
            faults.append(f"A run is left out: {error}")

    def time_order(run: PastRun) -> tuple[str, str]:
        first_run = run.info.rescored_from.created if run.info.rescored_from else None
        return first_run or run.info.created, run.info.created

    return sorted(runs, key=time_order), faults


class Traits(NamedTuple):
    """What tells one unnamed suite from another."""

    questions: frozenset[str]
    baseline: dict[str, Any]


def same_suite(runs: Sequence[PastRun], traits: Traits) -> list[PastRun]:
    """Unnamed suites share a folder. Runs belong together if they share a baseline prompt or half of their cases."""
    questions, prompts = set(traits.questions), {_prompt_hash(traits.baseline)}
    matched_datasets: set[Dataset] = set()
    unmatched = list(runs)
    while True:
        for dataset in {run.dataset for run in unmatched} - matched_datasets:
            if 2 * len(dataset.questions & questions) >= min(len(dataset.questions), len(questions)):
                matched_datasets.add(dataset)
        prompts.discard(None)
        newcomers = {
            run for run in unmatched if run.dataset in matched_datasets or _prompt_hash(run.baseline) in prompts
        }
        if not newcomers:
            return [run for run in runs if run not in unmatched]
        questions.update(*(dataset.questions for dataset in {run.dataset for run in newcomers}))
        prompts.update(_prompt_hash(run.baseline) for run in newcomers)
        unmatched = [run for run in unmatched if run not in newcomers]


def _prompt_hash(variant: dict[str, Any]) -> str | None:
    return digest(variant) if variant.get("system") else None


class EarlierRuns:
    """The earlier runs of a plan's suite, oldest first."""

    def __init__(self, plan: Plan) -> None:
        runs, faults = read_runs(storage.runs_in(plan.runs_folder))
        for fault in faults:
            notify(f"Warning: {fault}")
        self.baseline = settings(next(iter(plan.variants.values())).describe())
        if plan.name == UNNAMED:
            dataset = Dataset({"cases": storage.table("cases", [as_record(case) for case in plan.cases])})
            runs = same_suite(runs, Traits(dataset.questions, self.baseline))
        self.runs = sorted((run for run in runs if run.is_counted), key=lambda run: run.info.created)
        self.tries = [(run, run.record) for run in self.runs if run.record and not run.record.confirmation]
        self.confirmations = [
            (run, run.record)
            for run in self.runs
            if run.record and run.record.confirmation and run.info.status in storage.ALL_TRIED
        ]

    @property
    def versions(self) -> dict[str, dict[str, Any]]:
        """The description of each tried version."""
        return {record.version: run.info.suite.variants[record.version] for run, record in self.tries}

    def last_try(self, other_than: str | None = None) -> PastRun | None:
        """The latest try against today's baseline."""
        tries = [run for run, record in self.tries if record.version != other_than and run.baseline == self.baseline]
        return tries[-1] if tries else None
