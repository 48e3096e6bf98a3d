"""The two tables that every screen shows: the variants ranked, and each scorer's changes."""

import math
from collections import defaultdict
from typing import NamedTuple

from evalkit.analysis.compare import Paired, missing
from evalkit.analysis.decision.decide import decision_of
from evalkit.analysis.decision.decision import Decision
from evalkit.analysis.decision.standing import Change
from evalkit.analysis.stats import Interval
from evalkit.core.numbers import decimals, number
from evalkit.core.scale import Scale, is_part
from evalkit.core.text import dollars, plural
from evalkit.report.sections.agents import variant_columns

_MOST_RANKED_SCORES = 6  # With more, the ranking shows a whole without its parts.


def _places(scale: Scale) -> int:
    return decimals((scale.high - scale.low) / 20)


class Row(NamedTuple):
    scorer: str
    variant: str
    n: int
    mean: float
    low: float
    high: float
    passed: int | None  # None for a metric of the whole variant, which no single case passes or fails.
    scored: str  # Such as "7 of 10 scored, 3 timeout".
    failed: int
    places: int
    test: Interval | None  # None for the baseline, and where no case is paired.
    moves: Change | None  # How many cases fell, rose, broke and were fixed.

    @property
    def level(self) -> str:
        return number(self.mean, self.places)

    @property
    def change(self) -> str:
        return number(self.test.mean, self.places, True) if self.test else ""

    @property
    def interval(self) -> str:
        """Of the change where there is one, else of the mean."""
        low, high = (self.test.low, self.test.high) if self.test else (self.low, self.high)
        return " to ".join(number(end, self.places, bool(self.test)) for end in (low, high)) if self.n else ""


def scoreboard(paired: Paired) -> list[Row]:
    errors: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    counts = missing(paired.data).value_counts(["scorer", "variant", "kind"]).reset_index()
    for scorer, variant, kind, count in counts.itertuples(index=False):
        errors[scorer, variant][kind] = count
    changes = {
        (change.scorer, standing.variant): change
        for standing in decision_of(paired).standings
        for change in standing.changes
    }
    rows = []
    for level in paired.levels.to_dict("records"):
        scorer, variant, ok = level["scorer"], level["variant"], level["ok"]
        is_metric = scorer in paired.metrics
        scale, kinds = paired.compared[scorer], errors[scorer, variant]
        failed = sum(kinds.values())
        scored = ", ".join([f"{ok:,} of {ok + failed:,} scored", *(f"{n:,} {kind}" for kind, n in kinds.items())])
        moves = changes.get((scorer, variant))
        rows.append(
            Row(
                scorer=scorer,
                variant=variant,
                n=level["n"],
                mean=level["mean"],
                low=level["ci_low"],
                high=level["ci_high"],
                passed=None if is_metric else int(level["passed"]),
                scored="" if is_metric else scored,
                failed=failed,
                places=_places(scale),
                test=moves.test if moves else None,
                moves=moves,
            )
        )
    return rows


def score_cells(paired: Paired, rows: list[Row]) -> list[list[str]]:
    """The scoreboard as plain text, the headings first."""
    # A confirmation's means are of the held-out cases, but a score that is missing on any case counts.
    counts = "scores, all cases" if paired.data.info.decided_on_held_out else "scores"
    table = [["scorer", "variant", "mean", "acceptable", "change", "95% interval", "verdict", counts]]
    for row in rows:
        untested = "baseline" if row.variant == paired.baseline else "not paired"
        verdict = row.test.verdict if row.test else untested
        interval = row.interval if row.test or not paired.variants else ""
        has_passes = row.passed is not None and paired.scales[row.scorer].unit == "answer"
        passed = f"{row.passed:,} of {row.n:,}" if has_passes else ""
        table.append([row.scorer, row.variant, row.level, passed, row.change, interval, verdict, row.scored])
    if paired.variants:
        return table
    kept = [index for index, heading in enumerate(table[0]) if heading not in ("change", "verdict")]
    return [[row[index] for index in kept] for row in table]


def ranking_cells(paired: Paired, decision: Decision) -> list[list[str]]:
    """Every variant's advice, scores, cost and latency as plain text, the headings first."""
    scales = decision.scales
    if len(scales) > _MOST_RANKED_SCORES:
        scales = {name: scale for name, scale in scales.items() if not is_part(name, decision.scales)}
    added_columns = dict(variant_columns(paired))
    table = [["variant", "advice", *scales, *added_columns, "1,000 answers", "p95 latency"]]
    for standing in decision.standings:
        means = [number(standing.means[name], _places(scale)) for name, scale in scales.items()]
        latency = "unknown" if math.isnan(standing.latency_p95_s) else f"{standing.latency_p95_s:.2f} s"
        advice = standing.label.replace("_", " ")
        added_cells = [cells.get(standing.variant, "") for cells in added_columns.values()]
        table.append([standing.variant, advice, *means, *added_cells, dollars(1000 * standing.cost_usd), latency])
    return table


def ranking_caption(paired: Paired, decision: Decision) -> str:
    """Empty where every variant has every case."""
    means = paired.deciding_rows(paired.means[paired.headline])
    most_cases = max(means[variant].count() for variant in (paired.baseline, *paired.variants))
    if decision.common_cases == most_cases:
        return ""
    return f"These means are on the {plural(decision.common_cases, 'case')} that all the variants have a score for."
