"""Earlier runs, read only as far as they are needed, and which of them belong to one suite."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple, TypeVar

import pandas as pd
import pyarrow.parquet as pq

from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.decide import decision_of
from evalkit.analysis.decision.decision import Decision
from evalkit.analysis.merge import settings
from evalkit.core.errors import EvalkitError
from evalkit.core.spec import Description
from evalkit.core.text import digest, notify
from evalkit.data import storage
from evalkit.data.cases import as_record
from evalkit.data.storage.label_file import LABELS_FILE
from evalkit.data.storage.records import TryRecord
from evalkit.runner.plan import Plan

UNNAMED = "suite"


def content_of(description: Description) -> str:
    """What a version is known by: a hash of its prompt, model and parameters, whatever its name or file."""
    return digest(settings(description))


def setting_hashes(description: Description) -> dict[str, str]:
    return {key: digest(value)[:12] for key, value in settings(description).items()}


class Dataset:
    """A run's cases."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table
        inputs = table["input"].dropna()
        # What was asked, whatever the ids are. With no input, the question is in the user's own columns.
        asked = inputs.tolist() or map(str, table.drop(columns="case_id").to_numpy().tolist())
        self.questions = frozenset(asked)


@lru_cache(maxsize=4)
def _dataset(parquet: bytes) -> Dataset:
    """Runs whose cases are the same share one, so a long history reads them once."""
    return Dataset(pq.ParquetFile(io.BytesIO(parquet)).read().to_pandas())


class Traits(NamedTuple):
    """What tells one unnamed suite from another."""

    questions: frozenset[str]
    prompt: str | None  # The content of its baseline, if that has a system prompt.

    @classmethod
    def of(cls, dataset: Dataset, baseline: Description) -> "Traits":
        return cls(dataset.questions, content_of(baseline) if baseline.get("system") else None)

    def resembles(self, other: "Traits") -> bool:
        shares_cases = 2 * len(self.questions & other.questions) >= min(len(self.questions), len(other.questions))
        return shares_cases or (self.prompt is not None and self.prompt == other.prompt)


class PastRun:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.info = storage.read_info(folder)
        self.record = self.info.tried
        self.tried_cases: set[str] = set()  # Those on which the tried version got a score.
        try:
            self.dataset = _dataset((folder / "cases.parquet").read_bytes())
            if self.record:
                scores = pq.ParquetFile(folder / "scores.parquet").read(["case_id", "variant", "score"]).to_pandas()
                is_scored = (scores["variant"] == self.record.version) & scores["score"].notna()
                self.tried_cases.update(scores["case_id"][is_scored].tolist())
        except (OSError, ValueError) as error:
            raise EvalkitError(f"a table of {folder} is missing or damaged ({error}).") from None
        # By variant, the baseline first.
        self.contents = {name: content_of(description) for name, description in self.info.suite.variants.items()}
        self.baseline = next(iter(self.info.suite.variants.values()))
        self.baseline_content = next(iter(self.contents.values()))
        self.traits = Traits.of(self.dataset, self.baseline)
        # A try in which nothing was scored takes no number, and is no try.
        self.is_counted = self.record is None or bool(self.tried_cases)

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

    @property
    def held_out(self) -> list[str]:
        """The ids that its suite held out. Those that a proposal only set aside for itself are not among them."""
        if self.record is None:
            return self.info.held_out
        return [] if self.record.held_out is None else self.record.kept_off or self.info.held_out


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
    runs, faults = [], []
    for folder in folders:
        try:
            runs.append(PastRun(folder))
        except EvalkitError as error:
            faults.append(f"A run is left out: {error}")

    def time_order(run: PastRun) -> tuple[str, str]:
        first_run = run.info.rescored_from.created if run.info.rescored_from else None
        return first_run or run.info.created, run.info.created

    return sorted(runs, key=time_order), faults


def same_suite(runs: Sequence[PastRun], traits: Traits) -> list[PastRun]:
    """Unnamed suites share a folder. Runs belong together if they share a baseline prompt or half of their cases."""
    related, others = [traits], {run.traits for run in runs}
    for known in related:  # The list grows as it is read.
        near = set(filter(known.resembles, others))
        related += near
        others -= near
    return [run for run in runs if run.traits not in others]


class EarlierRuns:
    """The earlier runs of a plan's suite, oldest first."""

    def __init__(self, plan: Plan) -> None:
        self.folders = plan.stored_runs()
        runs, faults = read_runs(self.folders)
        for fault in faults:
            notify(f"Warning: {fault}")
        baseline = next(iter(plan.variants.values())).describe()
        if plan.name == UNNAMED:
            dataset = Dataset(storage.table("cases", [as_record(case) for case in plan.cases]))
            runs = same_suite(runs, Traits.of(dataset, baseline))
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
