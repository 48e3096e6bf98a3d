"""The tables of a history, what changed along the way, and the best version so far."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import pandas as pd

from evalkit.analysis.merge import differing
from evalkit.analysis.stats.intervals import Interval
from evalkit.core.numbers import decimals
from evalkit.core.text import plural, some
from evalkit.data import storage
from evalkit.data.files import Cells
from evalkit.workflows.editing.past import standing_hold
from evalkit.workflows.editing.timeline import Point, Timeline, Version, by_case, change_interval, mean_interval

_MEASURES = ["judge", "n", "mean", "ci_low", "ci_high", "baseline", "diff", "verdict"]
_MONEY = ["serving_usd", "billed_usd"]


class Contender(NamedTuple):
    version: str
    mean: float
    cases: int  # How many cases the contenders share.
    point: Point  # The Hold that stands against it, else its most telling comparison, else its latest run.


def _measures(judge: int, mean: Interval, baseline: str | None, difference: Interval | None) -> Cells:
    row: Cells = {"n": mean.n}
    if mean.n:
        row |= {"judge": judge, "mean": mean.mean, "ci_low": mean.low, "ci_high": mean.high}
    if difference and difference.n:
        row |= {"baseline": baseline, "diff": difference.mean, "verdict": difference.verdict}
    return row


class Versions:
    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.scorer, self.scales = timeline.scorer, timeline.scales
        self.places = decimals(max(scale.high - scale.low for scale in self.scales.values()) / 20)
        self.names = list(timeline.versions)
        # No table or figure names these cases, as the history is read while a prompt is edited.
        self.held_out = {case_id for point in timeline.points for case_id in point.run.held_out}

    @cached_property
    def points(self) -> list[Point]:
        """Those that a reader needs: the baseline of a try only repeats an earlier point, unless it is the first."""
        versions = self.timeline.versions
        return [
            point
            for point in self.timeline.points
            if not (point.is_baseline and point.kind == "try") or point is versions[point.version].points[0]
        ]

    @cached_property
    def runs(self) -> pd.DataFrame:
        rows = []
        for point in self.points:
            run = point.run
            rows.append(
                {"created": run.info.created, "version": point.version, "kind": point.kind, "note": point.record.note}
                | _measures(point.judge, point.mean, point.compared_with, point.change)
                | {"broke": len(point.breaks), "serving_usd": point.serving_usd, "billed_usd": point.billed_usd}
                | {"advice": point.advice, "status": run.info.status, "run": str(run.folder)}
            )
        columns = ["created", "version", "kind", "note", *_MEASURES, "advice", "broke", *_MONEY, "status", "run"]
        return pd.DataFrame(rows, columns=columns)

    @cached_property
    def table(self) -> pd.DataFrame:
        timeline, rows = self.timeline, []
        first_by_judge: dict[int, Version] = {}
        for version in timeline.versions.values():
            points, scale = version.points, self.scales[version.judge]
            mean = mean_interval(by_case(version.scores), timeline.independence, scale)
            first = first_by_judge.setdefault(version.judge, version) if mean.n else version
            baseline, difference = first.name, None
            if compared := _last_comparison(version):
                baseline, difference = str(compared.compared_with), compared.change
            elif first is not version:
                difference = change_interval(version.scores, first.scores, timeline.independence, scale)
            last = next((point for point in reversed(points) if point.scores), points[-1])
            notes = dict.fromkeys(point.record.note for point in points if point.record.note)
            rows.append(
                {"version": version.name, "created": points[0].run.info.created, "note": "; ".join(notes) or None}
                | _measures(version.judge, mean, baseline, difference)
                | {"serving_usd": last.serving_usd, "billed_usd": sum(point.billed_usd for point in points)}
                | {"run": str(last.run.folder)}
            )
        return pd.DataFrame(rows, columns=["version", "created", "note", *_MEASURES, *_MONEY, "run"])

    @cached_property
    def breaks(self) -> pd.DataFrame:
        """A break between two versions stands once, however often they were compared. Drift stands each time."""
        rows, listed = [], set()
        for point in self.timeline.points:
            if point.judge != self.timeline.versions[point.version].judge:
                continue
            run_cells = (point.run.info.created, str(point.run.folder))
            for case_id, score, previous, previous_score in point.breaks:
                if case_id in self.held_out:
                    continue
                if previous == point.version or (case_id, point.version, previous) not in listed:
                    listed.add((case_id, point.version, previous))
                    rows.append((case_id, point.version, score, previous, previous_score, *run_cells))
        columns = ["case_id", "version", "score", "previous", "previous_score", "created", "run"]
        return pd.DataFrame(rows, columns=columns)

    @cached_property
    def grid(self) -> pd.DataFrame:
        """Case by version, the cases that broke first at the top."""
        scores = {name: by_case(version.scores) for name, version in self.timeline.versions.items()}
        visible = pd.Index(self.timeline.cases["case_id"]).drop(list(self.held_out), errors="ignore")
        grid = pd.DataFrame(scores, index=visible).rename_axis(columns="version").dropna(how="all")
        broken = list(self.breaks["case_id"].unique())
        return grid.loc[[*broken, *grid.drop(broken).mean(axis=1).sort_values(kind="stable").index]]

    @cached_property
    def flags(self) -> list[str]:
        return [*self._judge_flags(), *self._case_flags(), *self.timeline.notices]

    def _judge_flags(self) -> Iterator[str]:
        judges, judges_used = self.timeline.judges, [int(judge) for judge in self.table["judge"].dropna().unique()]
        for judge in judges_used[1:]:
            changed = differing(judges[judges_used[0] - 1], judges[judge - 1])
            names = list(self.table["version"][self.table["judge"] == judge])
            yield (
                f"The judge changed: '{self.scorer}' has another {some(changed)} for {some(names)}. "
                "Their scores are not paired with the others'. Rescore the older runs to join them up."
            )

    def _case_flags(self) -> Iterator[str]:
        forms = {form for of_run in self.timeline.forms.values() for form in of_run.values()}
        counts = Counter(form.case_id for form in forms)
        if changed := sorted(case_id for case_id in counts if counts[case_id] > 1):
            yield (
                f"{plural(len(changed), 'case')} changed between runs, in what the models or scorers are given, "
                f"so the old and the new are not paired: {some(changed)}."
            )
        scored = self.grid.count()
        if on_fewer_cases := list(scored.index[scored < scored.max()]):
            yield f"Scored on fewer cases, so read the change and not the mean: {some(on_fewer_cases)}."

    @cached_property
    def best(self) -> Contender:
        """The highest mean, of the versions that no Decision held and no holdout refuted.

        With no gate, noise alone can make the advice unsure. So that counts only under a gate, or against a Ship.
        """
        has_shipped = any(each.point.advice == "ship" for each in self.ranking)
        for each in self.ranking:
            point = each.point
            if point.advice == "unsure" and not point.is_baseline and (has_shipped or point.run.info.suite.gate):
                continue
            if each.version not in self.holds and not (point.is_confirmation and point.refutes_its_try()):
                return each
        return self.ranking[0]

    @cached_property
    def ranking(self) -> list[Contender]:
        """By the mean on the cases that they share, the highest first."""
        contenders = self._contenders()
        shared = [form for form in contenders[-1].scores if all(form in version.scores for version in contenders)]
        if not shared:
            contenders, shared = contenders[-1:], list(contenders[-1].scores)
        ranking = []
        for version in contenders:
            point = self.holds.get(version.name) or _last_comparison(version) or version.points[-1]
            mean = fmean(version.scores[form] for form in shared)
            ranking.append(Contender(version.name, mean, len(shared), point))
        return sorted(ranking, key=lambda each: -round(each.mean, 9))

    @cached_property
    def holds(self) -> dict[str, Point]:
        """By version, the Hold that still stands against it."""
        holds = {
            name: standing_hold(point for point in version.points if not point.is_baseline)
            for name, version in self.timeline.versions.items()
        }
        return {name: point for name, point in holds.items() if point}

    def _contenders(self) -> list[Version]:
        """The versions that today's judge has scored, but for those that were tried on a few cases only."""
        judge = next(point.judge for point in reversed(self.timeline.points) if point.scores)
        counts = {
            version: sum(form.case_id not in self.held_out for form in version.scores)
            for version in self.timeline.versions.values()
            if version.judge == judge and version.scores
        }
        most = max(counts.values())
        return [version for version, count in counts.items() if 2 * count > most or not most]


def _last_comparison(version: Version) -> Point | None:
    """The version's most telling comparison with a baseline. Of equally telling ones, it takes the latest."""
    points = [
        point for point in version.points if not point.is_baseline and point.change and point.judge == version.judge
    ]
    most_cases = max((len(point.run.dataset.table) for point in points), default=0)

    def weight(point: Point) -> tuple[bool, ...]:
        finished = point.run.info.status in storage.ALL_TRIED
        return finished, point.run.info.decided_on_held_out, 2 * len(point.run.dataset.table) > most_cases

    return max(reversed(points), key=weight, default=None)
