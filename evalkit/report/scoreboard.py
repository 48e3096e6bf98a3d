"""The table that every screen shows: each variant's advice, cost and scores."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from evalkit.analysis.compare import Paired, missing
from evalkit.analysis.decision.decide import decision_of
from evalkit.analysis.decision.standing import Change
from evalkit.analysis.stats import Interval
from evalkit.core.frames import records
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
    failed: int  # Scores that are missing.
    scored: str  # Such as "7 of 10 scored, 3 timeout".
    baseline_mean: float = math.nan  # On the same cases.
    moves: Change | None = None  # None for the baseline, and where no case is paired.

    @property
    def test(self) -> Interval | None:
        return self.moves.test if self.moves else None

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


def scoreboard(paired: Paired) -> list[Entry]:
    decision, rows = decision_of(paired), _own_rows(paired)
    entries = []
    for standing in sorted(decision.standings, key=lambda standing: not standing.is_baseline):
        variant, own = standing.variant, rows[standing.variant]
        for change in standing.changes:
            row, test = own[change.scorer], change.test
            own[change.scorer] = row._replace(
                n=test.n,
                scale=change.scale,
                mean=change.after,
                baseline_mean=change.before,
                low=test.low,
                high=test.high,
                passed=None if row.passed is None else change.acceptable_after,
                moves=change,
            )
        facts = {"1,000 answers": dollars(1000 * standing.cost_usd)}
        if not math.isnan(standing.latency_p95_s):
            facts["p95 latency"] = f"{standing.latency_p95_s:.2f} s"
        facts |= variant_facts(paired, variant)
        entries.append(Entry(variant, standing.label.replace("_", " "), standing.cost_usd, facts, list(own.values())))
    return entries


def _own_rows(paired: Paired) -> dict[str, dict[str, Row]]:
    """By variant and score, each one on all the cases that it has."""
    errors: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for score in records(missing(paired.data)):
        errors[score["scorer"], score["variant"]][score["kind"]] += 1
    rows: dict[str, dict[str, Row]] = defaultdict(dict)
    for level in paired.levels.to_dict("records"):
        scorer, variant, ok = level["scorer"], level["variant"], level["ok"]
        scale, kinds = paired.compared[scorer], errors[scorer, variant]
        failed = kinds.total()
        rows[variant][scorer] = Row(
            scorer=scorer,
            variant=variant,
            scale=scale,
            n=level["n"],
            mean=level["mean"],
            low=level["ci_low"],
            high=level["ci_high"],
            passed=None if scorer in paired.metrics or scale.against_baseline else int(level["passed"]),
            failed=failed,
            scored=", ".join([f"{ok:,} of {ok + failed:,} scored", *(f"{n:,} {kind}" for kind, n in kinds.items())]),
        )
    return rows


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
                "scores": row.scored if row.failed else "",
            }
            lines.append(line | (entry.facts if first else {}))
    headings = dict.fromkeys(heading for line in lines for heading in line)
    kept = [heading for heading in headings if any(line.get(heading) for line in lines)]
    return [kept, *([line.get(heading, "") for heading in kept] for line in lines)]
