"""Earlier runs, read only as far as they are needed, and which of them belong to one suite."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.decide import decision_of
from evalkit.analysis.decision.decision import Decision
from evalkit.analysis.merge import settings
from evalkit.core.errors import EvalkitError
from evalkit.core.text import digest, notify
from evalkit.data import storage
from evalkit.data.cases import as_record
from evalkit.data.storage.label_file import LABELS_FILE
from evalkit.data.storage.run_info import TryRecord
from evalkit.runner.plan import Plan

UNNAMED = "suite"


def content_of(description: dict[str, Any]) -> str:
    """What a version is known by: a hash of its prompt, model and parameters, whatever its name or file."""
    return digest(settings(description))


def setting_hashes(settings_by_key: dict[str, Any]) -> dict[str, str]:
    return {key: digest(value)[:12] for key, value in settings_by_key.items()}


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
    def contents(self) -> dict[str, str]:
        """By variant, the baseline first."""
        return {name: content_of(description) for name, description in self.info.suite.variants.items()}

    @property
    def baseline_content(self) -> str:
        return next(iter(self.contents.values()))

    @cached_property
    def decision(self) -> Decision:
        return decision_of(Paired(storage.read(self.folder)))

    @cached_property
    def advice(self) -> dict[str, str]:
        """By variant, what its decision said. Labels that people added later can change that."""
        if self.info.advice and not (self.folder / LABELS_FILE).exists():
            return self.info.advice
        try:
            return {standing.variant: standing.label for standing in self.decision.standings}
        except EvalkitError as error:
            notify(f"Warning: a run's decision cannot be read: {error}")
            return {}

    @cached_property
    def tried_cases(self) -> Any:
        """The ids of the cases on which the tried version got a score, as an Arrow array."""
        if self.record is None:
            return pa.array([], pa.string())
        is_scored = pc.and_(pc.equal(self.scores["variant"], self.record.version), self.scores["score"].is_valid())
        return self.scores["case_id"].filter(is_scored).unique()

    @property
    def held_out(self) -> list[str]:
        """The ids that its suite held out. Those that a proposal only set aside for itself are not among them."""
        if self.record is None:
            return self.info.held_out
        return [] if self.record.held_out is None else self.record.kept_off or self.info.held_out

    @property
    def is_coverage(self) -> bool:
        """Such a run examines one prompt, which need not be the suite's baseline."""
        return self.info.coverage is not None

    @property
    def is_counted(self) -> bool:
        """A try in which nothing was scored takes no number, and is no try."""
        return self.record is None or len(self.tried_cases) > 0


@dataclass(eq=False)
class Result:
    """One variant in one run."""

    run: PastRun
    variant: str  # Its name in that run.

    @property
    def content(self) -> str:
        return self.run.contents[self.variant]

    @property
    def baseline(self) -> str:
        return self.run.baseline_content

    @property
    def advice(self) -> str | None:
        return self.run.advice.get(self.variant)

    @property
    def record(self) -> TryRecord:
        """That of its try or confirmation. Any other result has a blank one."""
        record = self.run.record
        return record if record and record.version == self.variant else TryRecord(version=self.variant, tries=0)

    @property
    def note(self) -> str | None:
        return self.record.note

    @property
    def is_confirmation(self) -> bool:
        return bool(self.record.confirmation) and self.run.info.status in storage.ALL_TRIED

    def sentence(self) -> str:
        """What its run says of this variant."""
        decision = self.run.decision
        own = [standing for standing in decision.standings if standing.variant == self.variant]
        return replace(decision, standings=own).sentence

    def refutes_its_try(self) -> bool:
        """Whether this confirmation failed. One whose held-out cases show most of the gain may only have too few."""
        if self.advice in ("ship", "hold") or not self.run.info.decided_on_held_out:
            return self.advice != "ship"
        data = storage.read(self.run.folder)
        held_out, tuned_on = Paired(data), Paired(data.visible())
        return any(
            tuned.verdict == "better" and not held_out.test(scorer, self.variant).mean > tuned.mean / 2
            for scorer in data.scales
            if (tuned := tuned_on.test(scorer, self.variant)).n
        )


R = TypeVar("R", bound=Result)


def standing_hold(results: Iterable[R]) -> R | None:
    """The last of one version's results that said Hold. Only a later confirmation that passes lifts a Hold."""
    hold = None
    for result in results:
        if result.advice == "hold":
            hold = result
        elif result.is_confirmation and result.advice in ("ship", "no_harm_found"):
            hold = None
    return hold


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
        self.folders = storage.runs_in(plan.runs_folder)
        runs, faults = read_runs(self.folders)
        for fault in faults:
            notify(f"Warning: {fault}")
        baseline = next(iter(plan.variants.values())).describe()
        if plan.name == UNNAMED:
            dataset = Dataset({"cases": storage.table("cases", [as_record(case) for case in plan.cases])})
            runs = same_suite(runs, Traits(dataset.questions, settings(baseline)))
        self.baseline = content_of(baseline)
        self.runs = sorted((run for run in runs if run.is_counted), key=lambda run: run.info.created)
        recorded = [Result(run, run.record.version) for run in self.runs if run.record]
        self.tries = [result for result in recorded if not result.record.confirmation]
        self.confirmations = [result for result in recorded if result.is_confirmation]
        self._edits = [result for result in recorded if result.record.proposed_from or not result.record.confirmation]
        # The latest run of each tried or proposed version, by name and content. A name has several contents only
        # where two folders of runs were put together.
        self.versions: dict[str, dict[str, PastRun]] = {}
        for result in self._edits:
            self.versions.setdefault(result.variant, {})[result.content] = result.run

    def results(self, content: str) -> list[Result]:
        """Every comparison of this content with a baseline, under any name."""
        return [
            Result(run, name) for run in self.runs for name, each in list(run.contents.items())[1:] if each == content
        ]

    def last_try(self) -> Result | None:
        """The latest try or proposal that was against today's baseline, or that led to it."""
        for result in reversed(self._edits):
            if result.baseline == self.baseline or self.promotion_of(result.content):
                return result
        return None

    def promotion_of(self, content: str) -> PastRun | None:
        """If this content, or a fix of it, led to today's baseline: the last run against the prompt it replaced."""
        lineage = [self.baseline]
        while runs := [
            result.run
            for result in self.results(lineage[-1])
            if result.baseline not in lineage and "model" in result.run.baseline
        ]:
            fixed = {run.record.proposed_from for run in runs if run.record} - {runs[-1].baseline_content}
            if content == lineage[-1] or content in fixed:
                return runs[-1]
            lineage.append(runs[-1].baseline_content)
        return None
