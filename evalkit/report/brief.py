"""The brief: one page for someone who decides and will not read the report.

It has no script and only inline styles, so that it survives an e-mail. Every text and list is capped, so that it fits
one sheet of paper whatever the run holds.
"""

import math
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from evalkit.analysis import spend
from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.decision import Decision
from evalkit.analysis.decision.standing import Change, Standing
from evalkit.core.numbers import decimals, number
from evalkit.core.text import clean, dollars, plural
from evalkit.report.chats import tools_called
from evalkit.report.diff import Piece, edits
from evalkit.report.sections import patterns, what_if
from evalkit.report.sections.parts import TEMPLATES, View
from evalkit.report.verdict_text import opening

_MOST_SCORERS = 4
_MOST_WARNINGS = 2
_MOST_LINES = 3  # The most lines in a part that a feature adds.
_EDIT_WIDTH = 520
_AROUND_A_CHANGE = 45


class ScoreLine(NamedTuple):
    scorer: str
    before: str
    after: str
    verdict: str
    meaning: str


class TellingCase(NamedTuple):
    heading: str
    question: str
    answers: list[tuple[str, str]]  # The variant with its score, and its answer.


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


def _meaning(change: Change) -> str:
    """The interval, in words that need no statistics."""
    test = change.test
    places = decimals((test.high - test.low) / 2)
    if test.verdict == "inconclusive":
        worse, better = (number(max(end, 0), places) for end in (-test.low, test.high))
        return f"No clear change: it could be {worse} worse, or {better} better."
    nearest, furthest = (number(end, places) for end in sorted((abs(test.low), abs(test.high))))
    size = f"{nearest} to {furthest}" if nearest.strip("0.") else f"up to {furthest}"
    return f"{test.verdict.capitalize()}, and not by chance: likely by {size}."


def _score_lines(decision: Decision, leader: Standing) -> list[ScoreLine]:
    """Proven losses first, then gains, as a long list is cut."""
    if not leader.changes:
        return [ScoreLine(name, "", number(mean, 2), "", "") for name, mean in leader.means.items()]
    baseline = next(standing for standing in decision.standings if standing.is_baseline)
    order = ("worse", "better", "inconclusive")
    lines = []
    for change in sorted(leader.changes, key=lambda change: order.index(change.test.verdict)):
        places = decimals(change.scale.span / 2)
        before, after = (number(side.means[change.scorer], places) for side in (baseline, leader))
        if change.scorer in decision.scales and change.acceptable_before + change.acceptable_after:
            before += f" ({change.acceptable_before:,} of {change.test.n:,} acceptable)"
            after += f" ({change.acceptable_after:,} of {change.test.n:,})"
        name = f"{fit(change.scorer, 22)} ({change.scale.low:g} to {change.scale.high:g})"
        lines.append(ScoreLine(name, before, after, change.test.verdict, _meaning(change)))
    return lines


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


def _cost_lines(decision: Decision, answers_per_day: float) -> Iterator[str]:
    baselines = [standing for standing in decision.standings if standing.is_baseline]
    for standing in (*baselines, decision.leader):
        name = fit(standing.variant, 30)
        if math.isnan(standing.cost_usd):
            yield f"{name}: unknown, as it has no price."
        else:
            monthly = standing.cost_usd * answers_per_day * spend.DAYS_IN_MONTH
            yield f"{name}: {dollars(1000 * standing.cost_usd)} per 1,000 answers, and {dollars(monthly)} a month."


def _main_problems(view: View, leader: Standing) -> list[tuple[str, list[str]]]:
    lines = []
    for problem in patterns.main_problems(view):
        variants = dict.fromkeys((view.paired.baseline, leader.variant))
        if not any(problem.counts.get(name) for name in variants):
            continue
        counts = ", ".join(f"{problem.counts.get(name, 0):,} in {fit(name, 20)}" for name in variants)
        lines.append(f"{fit(problem.name, 60)}: {counts}.")
    return [("Why cases fail", lines)] if lines else []


def _telling_cases(paired: Paired, leader: Standing) -> Iterator[TellingCase]:
    """On the scorer that weighs most: the largest rise and fall, or the two largest falls for an edit that is held."""
    scorer = leader.weightiest_scorer(paired.scales)
    if scorer is None or paired.data["outputs"].empty:
        return
    moves = paired.differences(scorer, leader.variant).sort_values(kind="stable")
    falls, rises = list(moves.index[moves < 0]), list(moves.index[moves > 0][::-1])
    confirmed = {case for check in leader.failed if check.scorer == scorer for case in check.cases}
    falls.sort(key=lambda case: case not in confirmed)
    one_of_each_first = [*rises[:1], *falls[:1], *rises[1:], *falls[1:]]
    chosen = [*falls, *rises] if leader.advice == "hold" else one_of_each_first
    outputs = paired.data["outputs"]
    questions = paired.data["cases"].set_index("case_id")["input"].fillna("")
    for case_id in chosen[:2]:
        answers = []
        for variant in (paired.baseline, leader.variant):
            texts = outputs["output"][(outputs["case_id"] == case_id) & (outputs["variant"] == variant)].dropna()
            score = round(paired.means[scorer][variant][case_id], decimals(paired.scales[scorer].span / 2))
            text = next(iter(texts), "")
            if tools := tools_called(outputs, case_id, variant, text):
                text = f"(Called {fit(tools, 70)}.) {text}"
            answers.append((f"{fit(variant, 24)}, scored {score:g}", fit(text or "(no text)", 170)))
        heading = f"{fit(case_id, 30)} {'fell' if moves[case_id] < 0 else 'rose'} on {fit(scorer, 22)}"
        yield TellingCase(heading, fit(questions[case_id], 150), answers)


def _case_count(paired: Paired) -> str:
    info, cases = paired.data.info, plural(len(paired.data["cases"]), "case")
    if info.early_stop and info.early_stop.stopped:
        return f"stopped early, after {info.early_stop.n:,} of {cases}"
    if info.decided_on_held_out:
        return f"{len(info.held_out):,} held out of {cases}"
    return cases


def render_brief(view: View, title: str | None = None, note: str | None = None) -> str:
    paired = view.paired
    top = opening(paired)
    decision, leader = top.decision, top.decision.leader
    scores = _score_lines(decision, leader)
    open_questions = [check.message for check in leader.open_questions] if decision.advice == "unsure" else []
    warnings = [*open_questions[:1], *top.alerts]
    page = TEMPLATES.get_template("page/brief.html.j2").render(
        fit=fit,
        title=fit(title or paired.data.info.suite.name, 70),
        count=_case_count(paired),
        date=(paired.data.info.created or "")[:10],
        opening=top,
        note=fit(note or "", 240),
        warnings=[fit(warning, 230) for warning in warnings[:_MOST_WARNINGS]],
        more_warnings=max(len(warnings) - _MOST_WARNINGS, 0),
        baseline=fit(paired.baseline, 24) if paired.variants else "",
        variant=fit(leader.variant, 24),
        edit=list(_edit_pieces(paired, leader.variant)),
        scores=scores[:_MOST_SCORERS],
        more_scores=max(len(scores) - _MOST_SCORERS, 0),
        answers_per_day=view.answers_per_day,
        costs=list(_cost_lines(decision, view.answers_per_day)),
        parts=[
            (heading, [fit(line, 125) for line in lines[:_MOST_LINES]])
            for heading, lines in (*what_if.brief(view), *_main_problems(view, leader))
        ],
        cases=[] if view.redact else list(_telling_cases(paired, leader)),
        more_variants=len(decision.candidates) - 1,
    )
    return clean(page)
