"""Which lines the cases notice: remove them in groups, follow the cases that moved, then recheck on fresh samples."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from evalkit.analysis.decision.rechecks import FIRST_LOOK, VARIED
from evalkit.analysis.stats.intervals import paired_test
from evalkit.analysis.stats.sign_flip import sign_flip_p
from evalkit.workflows.coverage.samples import GAIN, LOSS, PLAIN, WHOLE, Removed, Sample, Samples

_FEW_LINES = 6  # Up to this many are each removed alone.
_FEWEST_GROUPS, _GROUP_SIZE = 4, 8
_PILOTS = 2  # So many of a group's cases are used to find its lines. Its other cases then try just those lines.
_STEADY_REMOVALS = 4  # A case that stayed put through this many other removals is unlikely to be borderline.
_DRIFT_P = 0.1  # Small changes are followed if chance explains them less often than this.


class Group(NamedTuple):
    """Lines that are removed together, and the cases on which to watch that."""

    lines: Removed
    cases: tuple[str, ...]
    drifts: bool = False  # Whether the cases' small or unsteady changes lean one way.


@dataclass
class Finding:
    """What removing one line does."""

    confirmed: dict[int, list[str]] = field(default_factory=lambda: {LOSS: [], GAIN: []})  # Cases that swing.
    proven: dict[int, list[str]] = field(default_factory=dict)  # Cases behind a change that the paired test proves.
    unmeasured: bool = False  # A failed score could hide a break.

    def cases(self, direction: int) -> list[str]:
        return self.confirmed[direction] or self.proven.get(direction, [])

    @property
    def status(self) -> Literal["tested", "harmful", "untested"] | None:
        if self.cases(LOSS):
            return "tested"
        if self.cases(GAIN):
            return "harmful"
        return None if self.unmeasured else "untested"


def first_groups(lines: int) -> list[Removed]:
    count = lines if lines <= _FEW_LINES else max(_FEWEST_GROUPS, math.ceil(lines / _GROUP_SIZE))
    return [tuple(range(lines * index // count, lines * (index + 1) // count)) for index in range(count)]


def most_samples(lines: int) -> int:
    """The most answers that one case can need: the whole prompt and each line rechecked, and every halving."""
    halvings = sum(math.comb(len(group), 2) for group in first_groups(lines))
    return (lines + 1) * (1 + len(VARIED)) + halvings


class Search:
    """Filled in as it goes, so that a search that is cut short still tells what it knew."""

    def __init__(self, samples: Samples, lines: int, cases: Sequence[str], clusters: Mapping[str, str]) -> None:
        self.findings = [Finding() for _ in range(lines)]
        self.unsettled = set(range(lines))
        self._samples = samples
        self._cases = tuple(cases)
        self._clusters = clusters
        self._unlisted: list[tuple[int, str, int]] = []  # Line, case and direction of swings yet to be rechecked.

    def run(self) -> None:
        self._samples.take(Sample(WHOLE, case) for case in self._cases)
        groups = [Group(lines, self._cases) for lines in first_groups(len(self.findings))]
        pilots = _PILOTS
        while groups := self._screen(groups):
            self.unsettled = {line for group in groups for line in group.lines}
            groups = self._examine(groups, pilots)
            pilots += 1
        self.unsettled = set()
        self._list_other_cases()

    def _screen(self, groups: Sequence[Group]) -> list[Group]:
        """Remove each group. Returns those that moved something, each with the cases that are worth following."""
        samples = self._samples
        samples.take(Sample(group.lines, case) for group in groups for case in group.cases)
        swung = [case for group in groups for case in group.cases if samples.swings(group.lines, case)]
        samples.take(Sample(WHOLE, case, repeat) for case in swung for repeat in VARIED[:FIRST_LOOK])
        noticed = []
        for lines, cases, _ in groups:
            if self._drifting_scorers(lines, cases):
                noticed.append(Group(lines, cases, drifts=True))
            elif moved := [case for case in cases if samples.swings(lines, case) or samples.failed(lines, case)]:
                noticed.append(Group(lines, tuple(moved)))
        return noticed

    def _drifting_scorers(self, lines: Removed, cases: Sequence[str]) -> list[str]:
        """The scorers whose changes lean one way, apart from the cases that swing, which are followed one by one."""
        swings = {case: self._samples.swings(lines, case) for case in cases}
        drifting = []
        for scorer in self._samples.scales:
            changes = [self._samples.change(lines, case, scorer) for case in cases if scorer not in swings[case]]
            if sign_flip_p(changes) < _DRIFT_P:
                drifting.append(scorer)
        return drifting

    def _examine(self, groups: list[Group], pilots: int) -> list[Group]:
        """Find and settle some of each group's lines. Returns what is left of the groups."""
        trial_groups = [group if group.drifts else group._replace(cases=group.cases[:pilots]) for group in groups]
        suspects = self._halve(trial_groups)
        alone = [Group((line,), group.cases) for group in groups for line in group.lines if line in suspects]
        self._settle(self._screen(alone))
        left = []
        for group, tried in zip(groups, trial_groups, strict=True):
            others = tuple(line for line in group.lines if line not in suspects)
            if others == group.lines:
                cases = set(group.cases) - set(tried.cases)
            elif any(self.findings[line].status == "tested" for line in group.lines):
                # Without a line that it needs, a failing case cannot show that another line's removal would mend it.
                cases = {*group.cases, *filter(self._could_gain, self._cases)}
            else:
                cases = set(group.cases)
            if others and cases:
                left.append(Group(others, tuple(case for case in self._cases if case in cases)))
        return left

    def _could_gain(self, case: str) -> bool:
        samples = self._samples
        return any(
            samples.is_large(scale.high - score, scorer) and not samples.is_borderline(case, scorer)
            for scorer, scale in samples.scales.items()
            for score in samples.scores(WHOLE, case, scorer)
        )

    def _halve(self, groups: list[Group]) -> set[int]:
        """The single lines that the groups' cases lead to."""
        suspects: set[int] = set()
        while groups:
            suspects.update(group.lines[0] for group in groups if len(group.lines) == 1)
            halves = [
                Group(half, cases)
                for lines, cases, _ in groups
                if len(lines) > 1
                for half in (lines[: len(lines) // 2], lines[len(lines) // 2 :])
            ]
            groups = self._screen(halves)
        return suspects

    def _settle(self, alone: list[Group]) -> None:
        """Give each of these single lines its status."""
        for direction in (LOSS, GAIN):
            waiting = {
                lines[0]: [case for case in cases if direction in self._samples.swings(lines, case).values()]
                for lines, cases, _ in alone
            }
            wave = 1
            while unconfirmed := [line for line in waiting if waiting[line] and not self._confirmed(line, direction)]:
                self._recheck([(line, case) for line in unconfirmed for case in waiting[line][:wave]], direction)
                for line in unconfirmed:
                    del waiting[line][:wave]
                wave *= 2
            self._unlisted += [(line, case, direction) for line, cases in waiting.items() for case in cases]
        self._test_drifts([group for group in alone if group.drifts and not self._confirmed(group.lines[0], LOSS)])
        for lines, cases, _ in alone:
            failed = any(self._samples.failed(lines, case, (PLAIN, *VARIED)) for case in cases)
            failed_whole = any(self._samples.failed(WHOLE, case, VARIED) for case in cases)
            self.findings[lines[0]].unmeasured = failed or failed_whole
            self.unsettled.discard(lines[0])

    def _confirmed(self, line: int, direction: int) -> list[str]:
        return self.findings[line].confirmed[direction]

    def _recheck(self, swings: list[tuple[int, str]], direction: int, count: int = len(VARIED)) -> None:
        held = self._samples.recheck([((line,), case) for line, case in swings], direction, count)
        for (line, case), holds in zip(swings, held, strict=True):
            if holds:
                self._confirmed(line, direction).append(case)

    def _test_drifts(self, alone: list[Group]) -> None:
        """The paired test, on fresh samples: the first ones were picked for leaning, so they would prove too much."""
        samples, repeats = self._samples, VARIED[:FIRST_LOOK]
        tests = [
            (lines, scorer, [case for case in cases if samples.change(lines, case, scorer)])
            for lines, cases, _ in alone
            for scorer in self._drifting_scorers(lines, cases)
        ]
        samples.take(
            Sample(side, case, repeat)
            for lines, _, cases in tests
            for side in (WHOLE, lines)
            for case in cases
            for repeat in repeats
        )
        for lines, scorer, cases in tests:
            changes = {case: samples.change(lines, case, scorer, repeats) for case in cases}
            clusters = [self._clusters.get(case, case) for case in cases]
            test = paired_test(list(changes.values()), samples.scales[scorer].span, clusters=clusters)
            if direction := {"worse": LOSS, "better": GAIN}.get(test.verdict):
                moved = [case for case in cases if changes[case] * direction > 0]
                steady = [case for case in moved if not samples.is_borderline(case, scorer)]
                self.findings[lines[0]].proven.setdefault(direction, steady or moved)

    def _list_other_cases(self) -> None:
        """A line has its status from one case. Its other cases need only the first look, if they are steady."""
        lines_of: dict[str, set[int]] = defaultdict(set)
        for line, case, _ in self._unlisted:
            lines_of[case].add(line)

        def is_steady(case: str) -> bool:
            others = [removed for removed in self._samples.removals[case] if lines_of[case].isdisjoint(removed)]
            return len(others) >= _STEADY_REMOVALS and not any(self._samples.swings(lines, case) for lines in others)

        steady = set(filter(is_steady, lines_of))
        for direction in (LOSS, GAIN):
            swings = [(line, case) for line, case, way in self._unlisted if way == direction]
            self._recheck([swing for swing in swings if swing[1] in steady], direction, FIRST_LOOK)
            self._recheck([swing for swing in swings if swing[1] not in steady], direction)
