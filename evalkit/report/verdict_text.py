"""What every screen opens with: the decision's sentence and reasons, then notes and warnings about the run."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from evalkit.analysis import spend
from evalkit.analysis.compare import Paired
from evalkit.analysis.decision import wording
from evalkit.analysis.decision.decide import decision_of
from evalkit.analysis.decision.decision import Decision
from evalkit.core.numbers import decimals, number
from evalkit.core.text import plural, some
from evalkit.data import storage
from evalkit.data.storage import RunData
from evalkit.report.scoreboard import Row, ranking_caption, ranking_cells, score_cells, scoreboard
from evalkit.report.sections.remarks import further_alerts, further_notes

_MOST_LISTED = 4
_SMALL = 0.01  # A share of the scale. Nobody would collect enough cases to prove a smaller change.


class Opening(NamedTuple):
    decision: Decision
    lead: str  # Such as "Ship v2". With `evidence`, it makes the decision's sentence.
    evidence: str
    reasons: list[str]
    notes: list[str]
    alerts: list[str]
    rows: list[Row]


def opening(paired: Paired) -> Opening:
    decision, info = decision_of(paired), paired.data.info
    rows = scoreboard(paired)
    notes = [
        *_lone_variant(paired, rows),
        *_cases_needed(paired, decision),
        *_early_stop(paired),
        *further_notes(paired),
    ]
    alerts = [
        *_unfinished(paired.data, decision),
        *info.flags,
        *decision.warnings,
        *_gaps(paired, rows),
        *(info.baseline.changes if info.baseline else []),
        *further_alerts(paired),
    ]
    lead, evidence = wording.lead(decision.leader), wording.evidence(decision)
    return Opening(decision, lead, evidence, decision.reasons, notes, alerts, rows)


def _lone_variant(paired: Paired, rows: list[Row]) -> Iterator[str]:
    row, scale = rows[0], paired.scales[paired.headline]
    if not paired.variants and row.n:
        yield (
            f"{row.passed:,} of {plural(row.n, 'case')} {'is' if 1 in (row.passed, row.n) else 'are'} acceptable. "
            f"The mean {row.scorer} is {row.level} on a scale of {scale.low:g} to {scale.high:g}, "
            f"and likely lies from {row.interval}."
        )


def _cases_needed(paired: Paired, decision: Decision) -> Iterator[str]:
    """Where the headline is inconclusive and nothing else decides, how many cases would settle it."""
    leader = decision.leader
    test = next((change.test for change in leader.changes if change.scorer == paired.headline), None)
    if test is None or test.verdict != "inconclusive" or leader.advice in ("ship", "hold"):
        return
    span = paired.scales[paired.headline].span
    if test.detectable < span:
        reach = f"could reliably find only a difference of {number(test.detectable, decimals(test.detectable))} or more"
    else:
        reach = "cannot reliably find any difference"
    is_slight = abs(test.mean) < _SMALL * span
    target = min(5 * _SMALL * span, test.detectable / 2) if is_slight else abs(test.mean)
    needed = max(paired.cases_needed(paired.headline, leader.variant, target), math.ceil(1.2 * test.n))
    cases = f"about {float(f'{needed:.2g}'):,.0f} cases"
    if is_slight:
        cure = f"Finding one of {number(target, decimals(target))} would take {cases}."
    else:
        cure = f"If the {number(target, decimals((test.high - test.low) / 2))} is real, {cases} would show it."
    yield f"{plural(test.n, 'case')} {reach}. {cure}"


def _early_stop(paired: Paired) -> Iterator[str]:
    watched = paired.data.info.early_stop
    if not watched:
        return
    stop = f"The run stopped early, after {watched.n:,} of {watched.of:,} cases."
    if paired.early_stop:
        start = stop if watched.stopped else "The run was allowed to stop early."
        others = " The other scorers' intervals are exploratory." if len(paired.scales) > 1 else ""
        size = ", though the size of the change may be overstated" if watched.stopped else ""
        yield f"{start} The interval for {watched.scorer} allows for that{size}.{others}"
    elif watched.stopped:
        yield f"{stop} It watched another baseline, so these intervals are exploratory."


def _gaps(paired: Paired, rows: list[Row]) -> Iterator[str]:
    """Missing scores, and answers that were cut off."""
    incomplete = [f"{row.variant} on {row.scorer}, {row.scored}" for row in rows if row.failed]
    if incomplete:
        more = f"; and {len(incomplete) - _MOST_LISTED} more" if len(incomplete) > _MOST_LISTED else ""
        listed = "; ".join(incomplete[:_MOST_LISTED])
        yield f"Some scores are missing, and are left out rather than counted as zero: {listed}{more}."
    outputs = paired.data["outputs"]
    is_cut = (outputs["finish_reason"] == "length") & outputs["failure"].isna()
    cut = outputs["variant"][is_cut].value_counts()
    counts = {name: int(cut[name]) for name in (paired.baseline, *paired.variants) if name in cut}
    if counts:
        total = sum(counts.values())
        each = some([f"{count:,} of {name}" for name, count in counts.items()])
        were = "was" if total == 1 else "were"
        yield f"{plural(total, 'answer')} hit the token limit and {were} scored as far as written ({each})."


def _unfinished(data: RunData, decision: Decision) -> Iterator[str]:
    """Warns that the run is not finished, unless the decision says so already."""
    already_said = any(check.rule == "run" for check in decision.leader.checks) and data.info.status != "partial"
    if data.info.status not in storage.ALL_TRIED and not already_said:
        why = f": {data.info.message.rstrip('.')}" if data.info.message else ""
        yield f"This run is not finished ({data.info.status}){why}."


def spent(data: RunData) -> str:
    """What the run paid, and what the cache saved. Empty if it made no call."""
    calls = data["calls"]
    if calls.empty:
        return ""
    cached = calls["cost_usd"][calls["from_cache"].astype(bool)]
    saved = spend.Money.of(cached)
    paid = f"Spent {spend.Money.of(calls['billed_usd'])} on {plural(len(calls) - len(cached), 'call')}"
    worth = "" if saved.total == 0 else f", saving {saved}"
    return paid + (f"; {len(cached):,} more came from the cache{worth}." if len(cached) else ".")


def deciding_scorer(paired: Paired) -> str:
    return decision_of(paired).leader.weightiest_scorer(paired.scales) or paired.headline


def worst(paired: Paired, most: int) -> tuple[pd.DataFrame, int]:
    """The largest falls on the scorer that the decision rests on, and how many there are in all."""
    fallen = paired.changed(-1, deciding_scorer(paired))
    return fallen.head(most), len(fallen)


def aligned(table: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def render_text(paired: Paired) -> str:
    top = opening(paired)
    decision = top.decision
    lines = [decision.sentence, *(f"- {reason}" for reason in top.reasons), *top.notes]
    lines += [f"Warning: {alert}" for alert in top.alerts]
    lines += ["", *aligned(ranking_cells(paired, decision)), *filter(None, [ranking_caption(paired, decision)])]
    lines += ["", *aligned(score_cells(paired, top.rows))]
    closing = [_largest_falls(paired), spent(paired.data)]
    if decision.is_gate:
        closing = [wording.gate_line(decision), *_further_checks(top), *decision.notes, *closing]
    if any(closing):
        lines += ["", *filter(None, closing)]
    return "\n".join(lines)


def _further_checks(top: Opening) -> list[str]:
    """The rules that other variants than the leading one did not pass."""
    checks = [check for standing in top.decision.candidates[1:] for check in standing.checks]
    checks = [check for check in checks if check.status != "passed" and check.message not in top.reasons]
    return [f"  {check.status:<9}  {check.message}" for check in checks]


def _largest_falls(paired: Paired) -> str:
    fallen, count = worst(paired, 3)
    if not count:
        return ""
    names = []
    for row in fallen.to_dict("records"):
        whose = f" in {row['variant']}" if len(paired.variants) > 1 else ""
        names.append(f"{row['case_id']}{whose} ({row['diff']:+.3g})")
    joint = ", most of all" if count > len(names) else ":"
    scorer = deciding_scorer(paired)
    noun = scorer if scorer.endswith("score") else f"{scorer} score"
    return f"{plural(count, noun)} fell{joint} {', '.join(names)}."
