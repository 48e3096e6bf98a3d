"""The brief: one page for someone who decides and will not read the report.

It has no script and only inline styles, so that it survives an e-mail. Every text and list is capped, so that it fits
one sheet of paper whatever the run holds.
"""

import math
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from evalkit.analysis import spend
from evalkit.analysis.compare import Paired
from evalkit.analysis.moves import Move, changed, with_answers
from evalkit.analysis.stats.intervals import Interval
from evalkit.core.numbers import decimals, number
from evalkit.core.text import clean, dollars
from evalkit.report.diff import Piece, edits
from evalkit.report.scoreboard import Row
from evalkit.report.sections import cost, patterns
from evalkit.report.sections.parts import fill
from evalkit.report.summary import Summary, summarise

_MOST_SCORERS = 4
_MOST_WARNINGS = 2
_MOST_LINES = 3  # Under one heading.
_MOST_LINES_ABOVE, _LINES_PER_CASE = 17, 4  # The changes, warnings and scores share their room with the cases.
_WORST_FIRST = ("worse", "better", "inconclusive", "")
_EDIT_WIDTH = 520
_AROUND_A_CHANGE = 45


class ScoreLine(NamedTuple):
    scorer: str
    before: str
    after: str
    verdict: str
    meaning: str


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def fit(text: object, width: int) -> str:
    """On one line, and cut to about the room that `width` Latin letters take."""
    line = " ".join(str(text)[: 20 * width].split())
    if _width(line) <= width:
        return line
    line = line[:width]
    while _width(line) >= width:
        line = line[:-1]
    return f"{line}…"


def _meaning(test: Interval) -> str:
    """The interval, in words that need no statistics."""
    places = decimals((test.high - test.low) / 2)
    if test.verdict == "inconclusive":
        worse, better = (number(max(end, 0), places) for end in (-test.low, test.high))
        return f"No clear change: it could be {worse} worse, or {better} better."
    nearest, furthest = (number(end, places) for end in sorted((abs(test.low), abs(test.high))))
    size = f"{nearest} to {furthest}" if nearest.strip("0.") else f"up to {furthest}"
    return f"{test.verdict.capitalize()}, and not by chance: likely by {size}."


def _score_line(row: Row) -> ScoreLine:
    name = f"{fit(row.scorer, 22)} ({row.scale.low:g} to {row.scale.high:g})"
    before, after = (number(mean, decimals(row.scale.span / 2)) for mean in (row.baseline_mean, row.mean))
    if row.moves is None:
        return ScoreLine(name, "", after, "", "")
    if row.acceptable:
        before += f" ({row.moves.acceptable_before:,} of {row.n:,} acceptable)"
        after += f" ({row.acceptable})"
    return ScoreLine(name, before, after, row.moves.test.verdict, _meaning(row.moves.test))


def _edit_pieces(paired: Paired, variant: str) -> Iterator[Piece]:
    """The changes with a few words around each, until the room is used up."""
    fields = next((edit.fields for edit in edits(paired) if edit.variant == variant), {}) if paired.variants else {}
    room = _EDIT_WIDTH
    for name, pieces in fields.items():
        for piece in (Piece("name", name), *pieces):
            if room <= 0:
                yield Piece("same", "… The report has the whole edit.")
                return
            text = " ".join(piece.text.split())
            if piece.kind == "gap":
                text = "…"
            elif piece.kind == "same" and len(text) > 2 * _AROUND_A_CHANGE:
                text = f"{text[:_AROUND_A_CHANGE].rpartition(' ')[0]} … {text[-_AROUND_A_CHANGE:].partition(' ')[2]}"
            text = fit(text, max(min(room, _EDIT_WIDTH // 2), 20))
            room -= _width(text) + 1
            yield piece._replace(text=text)


def _cost_parts(paired: Paired, summary: Summary, answers_per_day: float) -> dict[str, Iterable[str]]:
    def amounts(cost_usd: float) -> str:
        monthly = cost_usd * answers_per_day * spend.DAYS_IN_MONTH
        return f"{dollars(1000 * cost_usd)} per 1,000 answers, and {dollars(monthly)} a month."

    lines = []
    for entry in summary.scoreboard[:2]:
        price = "unknown, as it has no price." if math.isnan(entry.cost_usd) else amounts(entry.cost_usd)
        lines.append(f"{fit(entry.variant, 30)}: {price}")
    parts: dict[str, Iterable[str]] = {f"Cost, at {answers_per_day:,.10g} answers a day": lines}
    for whose, by_variant in cost.what_if_costs(paired).items():
        lines = [f"{variant} would cost {amounts(cost_usd)}" for variant, cost_usd in by_variant.items()]
        parts[f"What if: these tokens at {whose} list price"] = lines
    return parts


def _main_problems(paired: Paired, summary: Summary) -> Iterator[str]:
    variants = [entry.variant for entry in summary.scoreboard[:2]]
    for pattern in patterns.main_patterns(paired):
        if any(pattern.cases[name] for name in variants):
            counts = ", ".join(f"{len(pattern.cases[name]):,} in {fit(name, 20)}" for name in variants)
            yield f"{fit(pattern.name, 70)}: {counts}."


def _telling_cases(paired: Paired, summary: Summary) -> list[Move]:
    """The largest rise and fall, or the two worst falls for an edit that is held."""
    variant = summary.leader.variant
    falls = [fall for fall in summary.falls if fall.after.variant == variant]
    rises = with_answers(paired, [rise for rise in changed(paired, 1, summary.scorer) if rise.variant == variant][:2])
    return [*falls, *rises] if summary.decision.leader.advice == "hold" else [*rises[:1], *falls, *rises[1:]]


def render_brief(paired: Paired, title: str | None, note: str | None, answers_per_day: float) -> str:
    summary = summarise(paired)
    scores = sorted(map(_score_line, summary.leader.rows), key=lambda line: _WORST_FIRST.index(line.verdict))
    parts = _cost_parts(paired, summary, answers_per_day) | {"Why cases fail": _main_problems(paired, summary)}
    warnings = [fit(warning, 230) for warning in (*summary.objections, *summary.alerts[:_MOST_WARNINGS])]
    lines_above = len(summary.changed) + 2 * (len(warnings) + len(scores[:_MOST_SCORERS]))
    room_for_cases = max(min((_MOST_LINES_ABOVE - lines_above) // _LINES_PER_CASE, 2), 0)
    page = fill(
        "page/brief",
        fit=fit,
        title=fit(title or summary.name, 70),
        date=(paired.data.info.created or "")[:10],
        summary=summary,
        note=fit(note or "", 240),
        warnings=warnings,
        more_warnings=len(summary.alerts[_MOST_WARNINGS:]),
        baseline=fit(paired.baseline, 24) if paired.variants else "",
        variant=fit(summary.leader.variant, 24),
        edit=list(_edit_pieces(paired, summary.leader.variant)),
        scores=scores[:_MOST_SCORERS],
        more_scores=len(scores[_MOST_SCORERS:]),
        parts={heading: list(lines)[:_MOST_LINES] for heading, lines in parts.items()},
        cases=_telling_cases(paired, summary)[:room_for_cases] if paired.data.has_answers else [],
        more_variants=len(summary.decision.candidates) - 1,
    )
    return clean(str(page))
