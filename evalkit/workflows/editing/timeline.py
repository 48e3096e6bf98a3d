"""A suite's runs as points in time, and the versions that they hold. Scores are paired only where they can be."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import pandas as pd

from evalkit.analysis import spend
from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.decide import decision_of
from evalkit.analysis.decision.gated import GatedRun
from evalkit.analysis.decision.rechecks import RecheckSamples, fell_far
from evalkit.analysis.decision.rules import build_rules
from evalkit.analysis.independence import Independence, templated_columns
from evalkit.analysis.merge import case_hashes, input_columns, judge_of, settings
from evalkit.analysis.stats.intervals import Interval, padded_t, paired_test
from evalkit.core.errors import EvalkitError
from evalkit.core.frames import tuples
from evalkit.core.scale import Scale
from evalkit.core.spec import Description
from evalkit.core.text import digest
from evalkit.data import storage
from evalkit.data.storage import RunData
from evalkit.workflows.editing.past import Dataset, PastRun, Result


class Form(NamedTuple):
    """A case as one run had it. Only scores of the same form are paired."""

    case_id: str
    content: int  # A hash of what the models and scorers were given.


class Break(NamedTuple):
    case_id: str
    score: float
    previous: str  # The version that it is compared with.
    previous_score: float


@dataclass(eq=False)
class Point(Result):
    """One variant in one run, with its scores."""

    version: str  # Its name in the history.
    judge: int
    scores: dict[Form, float]  # Repeats are averaged, and a case with no score is left out.
    mean: Interval
    serving_usd: float
    billed_usd: float
    compared_with: str | None = None  # The version that `change` is measured from.
    change: Interval | None = None
    breaks: list[Break] = field(default_factory=list)

    @property
    def is_baseline(self) -> bool:
        return self.variant == next(iter(self.run.contents))

    @property
    def kind(self) -> Literal["run", "try", "confirmation", "rescoring"]:
        record = self.run.record
        if record is None:
            return "rescoring" if self.run.info.rescored_from else "run"
        return "confirmation" if record.confirmation else "try"


@dataclass(eq=False)
class Version:
    """One prompt, model and set of parameters, however many runs hold it."""

    name: str
    judge: int  # The one that scored it last. A suite may return to an earlier judge.
    points: list[Point] = field(default_factory=list)

    @cached_property
    def scores(self) -> dict[Form, float]:
        """The latest of each case."""
        points = [point for point in self.points if point.judge == self.judge]
        latest = {form.case_id: (form, score) for point in points for form, score in point.scores.items()}
        return dict(latest.values())


class Timeline:
    """`runs` come oldest first. A `judge` is a number for each definition of the scorer."""

    def __init__(self, runs: Sequence[PastRun], scorer: str, notices: list[str]) -> None:
        self.scorer = scorer
        self.notices = notices
        self.points: list[Point] = []
        self.versions: dict[str, Version] = {}
        self.judges: list[Description] = []
        self.scales: dict[int, Scale] = {}
        self.forms: dict[tuple[Dataset, str], dict[str, Form]] = {}  # By the cases and their files, then by id.
        self.bills: list[pd.Series[float]] = []  # What the calls of each run cost, even of one that gives no point.
        self._names: dict[tuple[str, str], str] = {}  # By identity and the name in a run.
        self._independences: dict[tuple[object, ...], Independence] = {}
        # By version (None for any) and judge: the baseline that scored each case last.
        self._baselines: dict[tuple[str | None, int], dict[Form, Point]] = defaultdict(dict)

        scored = [run for run in runs if run.is_counted and scorer in run.info.scales]
        self._columns = input_columns(RunData(run.info, {"cases": run.dataset.table}) for run in scored)
        datasets = dict.fromkeys(run.dataset for run in runs)
        self.cases = pd.concat([dataset.table for dataset in datasets]).drop_duplicates("case_id", keep="last")
        self.independence = Independence(self.cases, (scored or runs)[-1].info.suite)
        for run in runs:
            try:
                data = storage.read(run.folder)
            except EvalkitError as error:
                notices.append(f"A run is left out: {error}")
                continue
            self.bills.append(data["calls"]["billed_usd"])
            if run in scored:
                self._add(run, Paired(data))

    def _add(self, run: PastRun, paired: Paired) -> None:
        data, scorer, scale = paired.data, self.scorer, paired.scales[self.scorer]
        judge, forms = self._judge_number(data), self._forms_of(run, data)
        (serving, cached), billed = _serving(data), _billed(data)
        alike = (run.dataset, data.info.suite.cluster, *templated_columns(data.info.suite, data["cases"].columns))
        paired.independence = self._independences.setdefault(alike, paired.independence)  # Copies are slow to find.
        points: list[Point] = []
        for variant in data.variants:
            version = self._version_name(data, variant, names_in_use=[point.version for point in points])
            means = paired.means[scorer][variant].dropna()
            scores = {forms[case_id]: mean for case_id, mean in zip(means.index.tolist(), means.tolist(), strict=True)}
            mean = mean_interval(paired.deciding_rows(means), paired.independence, scale)
            points.append(Point(run, variant, version, judge, scores, mean, serving[variant], billed[variant]))
        for point in points[1:]:
            _compare_within_run(point, points[0], paired, scorer)
        if run.record is None:  # The baseline of a try comes from the cache, and says nothing about that day.
            self._compare_over_time(points[0], paired, points[0].variant in cached)
        for point in points:
            known = self.versions.setdefault(point.version, Version(point.version, judge))
            if point.scores:
                known.judge = judge
            known.points.append(point)
        self.points += points

    def _forms_of(self, run: PastRun, data: RunData) -> dict[str, Form]:
        key = (run.dataset, str(data["files"].to_numpy().tolist()))
        if key not in self.forms:
            hashes = case_hashes(data, self._columns).to_dict()
            self.forms[key] = {str(case_id): Form(str(case_id), content) for case_id, content in hashes.items()}
        return self.forms[key]

    def _judge_number(self, data: RunData) -> int:
        judge, scale = judge_of(data, self.scorer) or {}, data.scales[self.scorer]
        if scale.unit == "pair":
            judge["baseline"] = _identity(data, data.variants[0])
        if judge not in self.judges:
            self.judges.append(judge)
        number = self.judges.index(judge) + 1
        existing = self.scales.get(number, scale)
        self.scales[number] = scale._replace(low=min(scale.low, existing.low), high=max(scale.high, existing.high))
        return number

    def _version_name(self, data: RunData, variant: str, names_in_use: list[str]) -> str:
        """A try keeps its own name. A variant that was renamed or promoted goes on under the name that it had."""
        key = (_identity(data, variant), variant)
        earlier = [self._names[key]] if key in self._names else []
        if data.info.tried is None or variant == data.variants[0]:
            earlier += [name for (identity, _), name in reversed(self._names.items()) if identity == key[0]]
        numbered = (f"{variant} ({number})" for number in itertools.count(2))
        unused = (name for name in itertools.chain([variant], numbered) if name not in self.versions)
        self._names[key] = next(name for name in itertools.chain(earlier, unused) if name not in names_in_use)
        return self._names[key]

    def _compare_over_time(self, point: Point, paired: Paired, is_from_cache: bool) -> None:
        """Compare a run's baseline with its own last run or, if it is new, with the previous baseline."""
        scale, own, any_baseline = paired.scales[self.scorer], (point.version, point.judge), (None, point.judge)
        if self._baselines[own] and is_from_cache:
            return  # Answers from the cache say nothing about how the model behaves today.
        existing = self.versions.get(point.version)
        earlier = self._baselines[own if existing and existing.judge == point.judge else any_baseline]
        before = {form: earlier[form].scores[form] for form in point.scores if form in earlier}
        if before and scale.unit == "answer":
            point.compared_with = earlier[next(iter(before))].version
            point.change = change_interval(point.scores, before, paired.independence, scale)
            point.breaks = _falls(point, earlier, scale)
        for key in (own, any_baseline):
            self._baselines[key] |= dict.fromkeys(point.scores, point)


def _identity(data: RunData, variant: str) -> str:
    """What identifies a version: its settings, and also its answers where the settings do not decide them."""
    keys = settings(data.info.suite.variants[variant])
    if "version" in keys or not any(key.rpartition(".")[2] in ("function", "column") for key in keys):
        return digest(keys)
    outputs = data["outputs"]
    return digest([keys, sorted(outputs["output"][outputs["variant"] == variant].dropna())])


def _serving(data: RunData) -> tuple[dict[str, float], set[str]]:
    """By variant, what one answer costs to serve. Also the variants whose answers all came from the cache."""
    costs, fresh = defaultdict(list), set()
    for variant, usd, cached, error in tuples(spend.serving_calls(data), "variant", "cost_usd", "from_cache", "error"):
        if error is None:
            costs[variant].append(usd)
            if not cached:
                fresh.add(variant)
    answers = Counter(tuples(data["outputs"], "variant", "error"))
    each = {name: sum(costs.get(name, [math.nan])) / (answers[name, None] or math.nan) for name in data.variants}
    return each, costs.keys() - fresh


def _billed(data: RunData) -> dict[str, float]:
    """By variant, what the run paid. It is NaN if a price is unknown, but a call that was cut off hides no others."""
    # What a search paid for its candidates is booked to the edit that it worked on.
    searched = data.info.proposal or data.info.blame
    edit = searched.variant if searched else data.variants[-1]
    billed = dict.fromkeys(data.variants, 0.0)
    for variant, amount, error in tuples(data["calls"], "variant", "billed_usd", "error"):
        if error is None or not math.isnan(amount):
            billed[variant if variant in billed else edit] += amount
    return billed


def _compare_within_run(point: Point, baseline: Point, paired: Paired, scorer: str) -> None:
    """Give the variant the verdict and the breaks that the run's Decision gave it."""
    data, scale, change = paired.data, paired.scales[scorer], paired.test(scorer, point.variant)
    if data.labels:  # They may have overruled the judge.
        standing = next(each for each in decision_of(paired).candidates if each.variant == point.variant)
        change = next((each.test for each in standing.changes if each.scorer == scorer), change)
    if change.n:
        point.compared_with, point.change = baseline.version, change
    if scale.unit == "answer":
        point.breaks = _falls(point, dict.fromkeys(baseline.scores, baseline), scale)
    if point.breaks and len(data["rechecks"]):
        gated = GatedRun(paired, build_rules(data.info.suite.gate))
        fresh = RecheckSamples(data["rechecks"], paired.baseline)
        suspects = gated.suspects(scorer, point.variant) if scorer in gated.scorers else []
        cleared = {each.case_id for each in suspects if each.rule == "break" and fresh.state(each, scale) == "cleared"}
        point.breaks = [each for each in point.breaks if each.case_id not in cleared]


def _falls(point: Point, earlier: dict[Form, Point], scale: Scale) -> list[Break]:
    return [
        Break(form.case_id, score, earlier[form].version, earlier[form].scores[form])
        for form, score in point.scores.items()
        if form in earlier and fell_far(score - earlier[form].scores[form], scale)
    ]


def by_case(scores: dict[Form, float]) -> "pd.Series[float]":
    return pd.Series(list(scores.values()), [form.case_id for form in scores], float)


def mean_interval(scores: "pd.Series[float]", independence: Independence, scale: Scale) -> Interval:
    distinct = independence.count_once(scores.to_frame())
    return padded_t(distinct.iloc[:, 0], scale.low, scale.high, clusters=independence.clusters(distinct.index))


def change_interval(
    after: dict[Form, float], before: dict[Form, float], independence: Independence, scale: Scale
) -> Interval:
    changes = by_case({form: round(after[form] - before[form], 12) for form in after if form in before})
    distinct = independence.count_once(changes.to_frame())
    return paired_test(distinct.iloc[:, 0], scale.span, 1, independence.clusters(distinct.index))
