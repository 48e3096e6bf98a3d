"""The table that every screen shows: each variant's advice, cost and scores."""

import math
from collections import Counter
from typing import NamedTuple

from evalkit.analysis.compare import Paired, missing, once
from evalkit.analysis.decision.decide import decision_of
from evalkit.analysis.decision.standing import Change, Standing
from evalkit.analysis.stats.intervals import Interval
from evalkit.analysis.tables import level
from evalkit.core.frames import tuples
from evalkit.core.numbers import decimals, number
from evalkit.core.scale import Scale
from evalkit.core.text import dollars
from evalkit.report.sections.agents import variant_facts


class Row(NamedTuple):
    """One score of one variant. Where it is compared, its figures are of the cases that the baseline has too."""

    scorer: str
    variant: str
    scale: Scale
    n: int
    mean: float
    low: float  # With `high`, the interval of the change where there is one, else of the mean.
    high: float
    passed: int | None  # None where no single case passes or fails: for a metric, or a pairwise score.
    scored: str  # Where scores are missing, such as "7 of 10 scored, 3 timeout".
    moves: Change | None = None  # None for the baseline, and where no case is paired.

    @property
    def test(self) -> Interval | None:
        return self.moves.test if self.moves else None

    @property
    def baseline_mean(self) -> float:
        """On the same cases."""
        return self.moves.before if self.moves else math.nan

    @property
    def is_labelled(self) -> bool:
        return bool(self.moves and self.moves.is_labelled)

    def shown(self, value: float, signed: bool = False) -> str:
        return number(value, decimals((self.scale.high - self.scale.low) / 20), signed)

    @property
    def level(self) -> str:
        return self.shown(self.mean)

    @property
    def change(self) -> str:
        return self.shown(self.test.mean, signed=True) if self.test else ""

    @property
    def interval(self) -> str:
        return " to ".join(self.shown(end, signed=bool(self.test)) for end in (self.low, self.high)) if self.n else ""

    @property
    def acceptable(self) -> str:
        return "" if self.passed is None else f"{self.passed:,} of {self.n:,}"


class Entry(NamedTuple):
    variant: str
    advice: str  # In words, such as "no harm found" or "baseline".
    cost_usd: float  # Of serving one answer; NaN if unknown.
    facts: dict[str, str]  # By heading, such as "p95 latency".
    rows: list[Row]


@once
def scoreboard(paired: Paired) -> list[Entry]:
    errors = Counter(tuples(missing(paired.data["scores"]), "scorer", "variant", "kind"))
    entries = []
    for standing in sorted(decision_of(paired).standings, key=lambda standing: not standing.is_baseline):
        facts = {"1,000 answers": dollars(1000 * standing.cost_usd)}
        if not math.isnan(standing.latency_p95_s):
            facts["p95 latency"] = f"{standing.latency_p95_s:.2f} s"
        facts |= variant_facts(paired, standing.variant)
        rows = [_row(paired, name, standing, errors) for name in paired.compared]
        entries.append(Entry(standing.variant, standing.label.replace("_", " "), standing.cost_usd, facts, rows))
    return entries


def _row(paired: Paired, name: str, standing: Standing, errors: Counter[tuple[str, ...]]) -> Row:
    variant, scale = standing.variant, paired.compared[name]
    kinds = {key[2]: count for key, count in errors.items() if key[:2] == (name, variant)}
    scored = ""
    if failed := sum(kinds.values()):
        ok = int((paired.score_rows(name, variant)["status"] == "ok").sum())
        scored = ", ".join([f"{ok:,} of {ok + failed:,} scored", *(f"{n:,} {kind}" for kind, n in kinds.items())])
    has_passes = name not in paired.metrics and not scale.against_baseline
    if change := next((change for change in standing.changes if change.scorer == name), None):
        test, passed = change.test, change.acceptable_after if has_passes else None
        return Row(name, variant, change.scale, test.n, change.after, test.low, test.high, passed, scored, change)
    own = level(paired, name, variant)
    passed = int(own.passed) if has_passes else None
    return Row(name, variant, scale, own.n, own.mean, own.ci_low, own.ci_high, passed, scored)


def as_cells(entries: list[Entry]) -> list[list[str]]:
    """The table as plain text, the headings first. A column with nothing in it is left out."""
    lines = []
    for entry in entries:
        for row, baseline in zip(entry.rows, entries[0].rows, strict=True):
            first = row is entry.rows[0]
            not_paired = "" if entry is entries[0] else "not paired"
            has_own_baseline = row.test and (row.n != baseline.n or row.is_labelled)
            line = {
                "variant": entry.variant,
                "advice": entry.advice if first else "",
                "scorer": f"{row.scorer}, as labelled" if row.is_labelled else row.scorer,
                "mean": row.level,
                "acceptable": row.acceptable,
                "baseline on these": row.shown(row.baseline_mean) if has_own_baseline else "",
                "change": row.change,
                "95% interval": row.interval if row.test or len(entries) == 1 else "",
                "verdict": row.test.verdict if row.test else not_paired,
                "scores": row.scored,
            }
            lines.append(line | (entry.facts if first else {}))
    headings = dict.fromkeys(heading for line in lines for heading in line)
    kept = [heading for heading in headings if any(line.get(heading) for line in lines)]
    return [kept, *([line.get(heading, "") for heading in kept] for line in lines)]
