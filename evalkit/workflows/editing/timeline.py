"""A suite's runs as points in time, and the versions that they hold. Scores are paired only where they can be."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from evalkit.analysis.compare import ROUNDING
from evalkit.analysis.decision.rechecks import fell_far
from evalkit.analysis.independence import Independence, templated_columns
from evalkit.analysis.merge import case_hashes, input_columns, judge_of
from evalkit.analysis.stats import Interval, padded_t, paired_test
from evalkit.core.scale import Scale
from evalkit.data.storage import RunData
from evalkit.workflows.editing.past import Dataset, PastRun
from evalkit.workflows.editing.points import Break, Floats, Point, compare_within_run, read_points


class CaseLayout(NamedTuple):
    """Where a run's cases lie among all the cases of the history."""

    positions: NDArray[np.intp]
    forms: NDArray[np.uint64]  # A hash of what the models and scorers were given. Only equal forms are paired.


class LatestScores:
    """For every case of the history: the latest score by one judge, the case's form then, and whose score it was."""

    def __init__(self, size: int) -> None:
        self.scores = np.full(size, np.nan)
        self.forms = np.zeros(size, np.uint64)
        self.versions = np.empty(size, object)

    def add(self, point: Point, layout: CaseLayout) -> None:
        scored = ~np.isnan(point.scores)
        positions = layout.positions[scored]
        self.scores[positions] = point.scores[scored]
        self.forms[positions] = layout.forms[scored]
        self.versions[positions] = point.version

    def comparable_scores(self, layout: CaseLayout) -> Floats:
        """NaN where the case has changed since."""
        return np.where(self.forms[layout.positions] == layout.forms, self.scores[layout.positions], np.nan)


@dataclass(eq=False)
class Version:
    """One prompt, model and set of parameters, however many runs hold it."""

    name: str
    judge: int  # The one that scored it last.
    points: list[Point] = field(default_factory=list)
    by_judge: dict[int, LatestScores] = field(default_factory=dict)  # A suite may return to an earlier judge.

    @property
    def latest(self) -> LatestScores:
        return self.by_judge[self.judge]


class Timeline:
    """`runs` come oldest first, and all have `scorer`. A `judge` is a number for each definition of that scorer."""

    def __init__(self, runs: Sequence[PastRun], scorer: str) -> None:
        self.scorer = scorer
        self.points: list[Point] = []
        self.versions: dict[str, Version] = {}
        self.judges: list[dict[str, Any]] = []
        self.scales: dict[int, Scale] = {}
        self._names: dict[tuple[str, str], str] = {}  # By identity and the name in a run.
        self._baselines: dict[tuple[str | None, int], LatestScores] = {}  # By version (None for any) and judge.
        self._independences: dict[tuple[Any, ...], Independence] = {}

        datasets = {run.dataset: RunData(run.info, run.dataset.tables) for run in runs}
        cases = pd.concat([dataset.table for dataset in datasets]).drop_duplicates("case_id", keep="last")
        self.ids = pd.Index(cases["case_id"], name="case_id")
        self.independence = Independence(cases, runs[-1].info.suite)
        columns = input_columns(datasets.values())
        self.layouts: dict[Dataset, CaseLayout] = {
            dataset: CaseLayout(self.ids.get_indexer(dataset.ids), case_hashes(data, columns).to_numpy(np.uint64))
            for dataset, data in datasets.items()
        }
        for run in runs:
            self._add(run)

    def _add(self, run: PastRun) -> None:
        points, layout = read_points(run, self.scorer), self.layouts[run.dataset]
        judge = self._judge_number(run, points[0])
        for point in points:
            point.judge = judge
            point.version = self._version_name(point, names_in_use=[other.version for other in points])
        compare_within_run(points, self.scorer, self.independence_of(run))
        if run.record is None:  # The baseline of a try comes from the cache, and says nothing about that day.
            self._compare_over_time(points[0], layout)
        for point in points:
            version = self.versions.setdefault(point.version, Version(point.version, judge))
            if point.has_scores:
                version.judge = judge
            version.by_judge.setdefault(judge, LatestScores(len(self.ids))).add(point, layout)
            version.points.append(point)
        self.points += points

    def _judge_number(self, run: PastRun, baseline: Point) -> int:
        judge, scale = judge_of(RunData(run.info), self.scorer) or {}, run.info.scales[self.scorer]
        if scale.unit == "pair":
            judge["baseline"] = baseline.identity
        if judge not in self.judges:
            self.judges.append(judge)
        number = self.judges.index(judge) + 1
        existing = self.scales.get(number, scale)
        self.scales[number] = scale._replace(low=min(scale.low, existing.low), high=max(scale.high, existing.high))
        return number

    def _version_name(self, point: Point, names_in_use: list[str]) -> str:
        """A try keeps its own name. A variant that was renamed or promoted goes on under the name that it had."""
        key = (point.identity, point.variant)
        is_tried = point.run.record is not None and not point.is_baseline
        earlier = [self._names[key]] if key in self._names else []
        if not is_tried:
            earlier += [name for (identity, _), name in reversed(self._names.items()) if identity == point.identity]
        numbered = (f"{point.variant} ({number})" for number in itertools.count(2))
        unused = (name for name in itertools.chain([point.variant], numbered) if name not in self.versions)
        self._names[key] = next(name for name in itertools.chain(earlier, unused) if name not in names_in_use)
        return self._names[key]

    def independence_of(self, run: PastRun) -> Independence:
        suite, cases = run.info.suite, run.dataset.table
        key = (run.dataset, suite.cluster, *sorted(templated_columns(suite, cases.columns)))
        if key not in self._independences:
            self._independences[key] = Independence(cases, suite)
        return self._independences[key]

    def _compare_over_time(self, point: Point, layout: CaseLayout) -> None:
        """Compare a run's baseline with its own last run or, if it is new, with the previous baseline."""
        scale, keys = point.run.info.scales[self.scorer], [(point.version, point.judge), (None, point.judge)]
        # Answers from the cache say nothing about how the model behaves today.
        if point.from_cache and keys[0] in self._baselines:
            return
        existing = self.versions.get(point.version)
        earlier = self._baselines.get(keys[0] if existing and existing.judge == point.judge else keys[1])
        if earlier is not None and scale.unit == "answer":
            before, versions = earlier.comparable_scores(layout), earlier.versions[layout.positions]
            paired = ~np.isnan(point.scores - before)
            if paired.any():
                ids, independence = point.run.dataset.ids, self.independence_of(point.run)
                point.compared_with = versions[paired][0]
                point.change = change_interval(point.scores - before, ids, independence, scale)
                point.breaks = [
                    Break(ids[index], float(point.scores[index]), versions[index], float(before[index]))
                    for index in np.flatnonzero(fell_far(point.scores - before, scale))
                ]
        for key in keys:
            self._baselines.setdefault(key, LatestScores(len(self.ids))).add(point, layout)


def _independent_values(values: Floats, ids: "pd.Index[str]", independence: Independence) -> tuple[Any, Any]:
    """The values with copies of a case counted once, and their clusters, as a comparison takes them."""
    if independence.originals.empty:
        return values, independence.clusters(ids)
    distinct = independence.count_once(pd.DataFrame({"value": values}, index=ids).dropna())["value"]
    return distinct, independence.clusters(distinct.index)


def mean_interval(scores: Floats, ids: "pd.Index[str]", independence: Independence, scale: Scale) -> Interval:
    values, clusters = _independent_values(scores, ids, independence)
    return padded_t(values, scale.low, scale.high, clusters=clusters)


def change_interval(differences: Floats, ids: "pd.Index[str]", independence: Independence, scale: Scale) -> Interval:
    differences = np.where(np.abs(differences) < ROUNDING, 0.0, differences)
    values, clusters = _independent_values(differences, ids, independence)
    return paired_test(values, scale.span, 1, clusters)
