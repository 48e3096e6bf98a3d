"""All that a screen says of a run, as data. Renderers lay it out and compute nothing, so the screens agree."""

import math
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from evalkit.analysis.changes.find import changes_of
from evalkit.analysis.compare import Paired, once
from evalkit.analysis.decision.decide import decision_of
from evalkit.analysis.decision.decision import Decision
from evalkit.analysis.moves import Move, changed, with_answers
from evalkit.analysis.stats.intervals import cases_needed
from evalkit.core.numbers import decimals, number
from evalkit.core.text import plural, some
from evalkit.data import storage
from evalkit.data.storage import RunData
from evalkit.report.scoreboard import Entry, Row, scoreboard
from evalkit.report.sections import agents, claims, classes, corrections, cost, coverage, judges, tries

# What the sections say beside the decision, wherever it is shown.
_ALERTS = [agents.alerts, judges.alerts, classes.alerts, tries.alerts, claims.alerts, corrections.alerts]
_NOTES = [agents.notes, tries.notes, coverage.notes]
MOST_CHANGES = 3
_MOST_FALLS = 25
_MOST_LISTED = 4
_SMALL = 0.01  # A share of the scale. Nobody would collect enough cases to prove a smaller change.


class Summary(NamedTuple):
    name: str
    size: str  # Such as "30 cases".
    decision: Decision
    objections: list[str]  # For a screen with no room for the reasons: all that stands in the way of shipping.
    notes: list[str]
    alerts: list[str]
    gate: str  # Such as "Gate failed." Empty where the suite has no gate.
    scoreboard: list[Entry]  # The baseline, then the other variants, the best first.
    scorer: str  # The one that the advice rests on most.
    falls: list[Move]  # The worst ones. They hold the cases' inputs, answers and reasons.
    fall_count: int
    spent: str
    what_if: str  # What serving would cost at another model's list price.
    changed_heading: str
    changed: list[str]  # The clearest changes in the leading variant's answers, each with a few of its cases.

    @property
    def leader(self) -> Entry:
        return next(entry for entry in self.scoreboard if entry.variant == self.decision.leader.variant)


@once
def summarise(paired: Paired) -> Summary:
    info, decision = paired.data.info, decision_of(paired)
    entries, leader = scoreboard(paired), decision.leader.variant
    scorer = decision.leader.weightiest_scorer(paired.scales) or paired.headline
    worst, fall_count = _falls(paired, decision, scorer)
    whose = f" of {leader}" if len(paired.variants) > 1 else ""
    which = ", outside the holdout" if info.held_out else ""
    return Summary(
        name=info.suite.name,
        size=_size(paired.data),
        decision=decision,
        objections=_objections(decision),
        notes=[
            *_lone_variant(paired, entries[0].rows[0]),
            *_cases_needed(paired, decision),
            *_early_stop(paired),
            *(note for find in _NOTES for note in find(paired)),
        ],
        alerts=[
            *_unfinished(paired.data, decision),
            *info.flags,
            *(warning for warning in decision.warnings if warning not in _objections(decision)),
            *_gaps(paired, [row for entry in entries for row in entry.rows]),
            *(info.baseline.changes if info.baseline else []),
            *(alert for find in _ALERTS for alert in find(paired)),
        ],
        gate=decision.gate_line if decision.is_gate else "",
        scoreboard=entries,
        scorer=scorer,
        falls=worst,
        fall_count=fall_count,
        spent=cost.spent(paired.data),
        what_if=cost.what_if_sentence(paired),
        changed_heading="What changed in the answers" + whose + which,
        changed=_changed(paired, leader) if paired.variants else [],
    )


def _changed(paired: Paired, variant: str) -> list[str]:
    found, otherwise = changes_of(paired, variant)
    lines = [f"{change.sentence} See {some(change.case_ids, 3)}." for change in found[:MOST_CHANGES]]
    return lines or ([otherwise] if otherwise else [])


def _falls(paired: Paired, decision: Decision, scorer: str) -> tuple[list[Move], int]:
    """Confirmed breaks on any score, then the worst other falls on this one; and how many there are in all."""
    breaks = [case for case in decision.rechecked if case.suspect.rule == "break"]
    states = {(case.suspect.case_id, case.suspect.variant, case.suspect.scorer): case.state for case in breaks}
    broken = dict.fromkeys(case.suspect.scorer for case in breaks if case.state == "confirmed")
    scorers = sorted(broken, key=lambda name: name != scorer)
    confirmed = [fall for name in scorers for fall in changed(paired, -1, name) if states.get(fall[:3]) == "confirmed"]
    others = (fall for fall in changed(paired, -1, scorer) if states.get(fall[:3]) != "confirmed")
    worst = list(islice(chain(confirmed, others), _MOST_FALLS))
    count = sum(int((paired.differences(scorer, variant) < 0).sum()) for variant in paired.variants)
    count += sum(fall.scorer != scorer for fall in confirmed)
    moves = with_answers(paired, worst)
    return [move._replace(recheck=states.get(fall[:3], "")) for move, fall in zip(moves, worst, strict=True)], count


def _size(data: RunData) -> str:
    info, cases = data.info, plural(len(data["cases"]), "case")
    if info.early_stop and info.early_stop.stopped:
        return f"stopped early, after {info.early_stop.n:,} of {cases}"
    if info.decided_on_held_out:
        return f"{len(info.held_out):,} held out of {cases}"
    return cases


def _objections(decision: Decision) -> list[str]:
    """A message for each kind of rule that failed, or else the main open question; and what the labels say."""
    leader, by_rule = decision.leader, dict[str, str]()
    of_labels = [check for check in leader.checks if check.rule == "labels"]
    for check in [*(leader.failed or leader.open_questions[:1]), *of_labels]:
        by_rule.setdefault(check.rule, check.message)
    by_rule.pop("regression", None)  # The sentence and the scoreboard both say it already.
    return list(by_rule.values())


def _lone_variant(paired: Paired, row: Row) -> Iterator[str]:
    if not paired.variants and row.n and row.passed is not None:
        yield (
            f"{row.passed:,} of {plural(row.n, 'case')} {'is' if 1 in (row.passed, row.n) else 'are'} acceptable. "
            f"The mean {row.scorer} is {row.level} on a scale of {row.scale.low:g} to {row.scale.high:g}, "
            f"and likely lies from {row.interval}."
        )


def _cases_needed(paired: Paired, decision: Decision) -> Iterator[str]:
    """Where the headline is inconclusive and nothing else decides, how many cases would settle it."""
    leader = decision.leader
    test = next((change.test for change in leader.changes if change.scorer == paired.headline), None)
    if test is None or test.verdict != "inconclusive" or leader.advice in ("ship", "hold"):
        return
    if paired.with_silence_as_a_loss(paired.headline, leader.variant):  # More cases would not make silence a gain.
        return
    span, differences = paired.scales[paired.headline].span, paired.pairs(paired.headline, leader.variant)["diff"]
    if abs(test.mean) >= _SMALL * span:
        clusters = paired.independence.clusters(differences.index)
        needed = cases_needed(differences, span, abs(test.mean), paired.comparisons(paired.headline), clusters)
        needed = max(needed, math.ceil(1.2 * test.n))
        size = number(abs(test.mean), decimals((test.high - test.low) / 2))
        yield f"If the change of {size} is real, about {float(f'{needed:.2g}'):,.0f} cases would show it."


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
    incomplete = [f"{row.variant} on {row.scorer}, {row.scored}" for row in rows if row.scored]
    if incomplete:
        more = f"; and {len(incomplete) - _MOST_LISTED} more" if len(incomplete) > _MOST_LISTED else ""
        listed = "; ".join(incomplete[:_MOST_LISTED])
        yield f"Some scores are missing, and are left out rather than counted as zero: {listed}{more}."
    outputs = paired.data["outputs"]
    is_cut = (outputs["finish_reason"] == "length") & outputs["failure"].isna()
    cut = outputs["variant"][is_cut].value_counts()
    counts = {name: int(cut[name]) for name in paired.all_variants if name in cut}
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
