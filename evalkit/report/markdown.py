"""The summary in Markdown: the run's summary.md, and the pull request comment, which adds the worst cases' answers."""

from urllib.parse import quote

from evalkit.analysis.compare import Paired
from evalkit.analysis.moves import Move
from evalkit.core.text import digest, shorten
from evalkit.report.markdown_blocks import byte_size, fold_out, inline, join_lines, table, take_fitting
from evalkit.report.scoreboard import as_cells
from evalkit.report.sections import blame, instructions, patterns, proposal
from evalkit.report.summary import Summary, summarise

LIMIT = 65_536  # GitHub's limit is in characters. We count bytes, which are never fewer.
_CELL = 600
_ICONS = {"passed": "✅", "failed": "❌", "undecided": "⚠️"}
_RECHECKS = {"confirmed": ", a confirmed break", "cleared": ", did not hold on fresh samples", "accepted": ", accepted"}


def marker(key: str) -> str:
    """The hidden first line by which a comment is found again."""
    return f"<!-- evalkit {digest(key)[:12]} -->"


def render_summary(paired: Paired) -> str:
    summary = summarise(paired)
    falls = [f"- {inline(_fall_title(fall), 400)}" for fall in summary.falls]
    sentence = inline(summary.decision.sentence, 1200)
    return _joined([sentence, *_blocks(summary), *_falls(summary, falls), inline(summary.spent, 200)])


def render_comment(paired: Paired, report_url: str | None = None) -> str:
    summary = summarise(paired)
    opening = f"{marker(summary.name)}\n**{inline(summary.decision.sentence, 1200)}**"
    blocks = [
        opening,
        *_blocks(summary),
        *instructions.comment(paired),
        *blame.comment(paired),
        *proposal.comment(paired),
        *patterns.comment(paired),
    ]
    footer = inline(summary.spent, 200)
    if baseline := paired.data.info.baseline:
        footer += f" The baseline is {inline(baseline.ref, 100)} at {baseline.commit[:7]}."
    if report_url:
        footer += f" [Full report]({quote(report_url[:2000], safe=':/?&=#%+~@')})"
    room = LIMIT - byte_size(_joined([*blocks, footer])) - 300
    falls = take_fitting(map(_fall_with_answers, summary.falls), room)
    return _joined([*blocks, *_falls(summary, falls), footer.strip()])


def _joined(blocks: list[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


def _blocks(summary: Summary) -> list[str]:
    """What follows the decision's sentence."""
    decision, heading, notes, rules = summary.decision, inline(summary.name, 100), summary.notes, ""
    if summary.gate:
        is_unsure = decision.verdict == "passed" and decision.advice == "unsure"
        status = "no rule failed" if is_unsure else f"gate {decision.verdict}"
        heading, notes = f"{_ICONS[decision.verdict]} {heading}: {status}", [*notes, *decision.notes]
        checks = [f"- {_ICONS[check.status]} {inline(check.message, 1500)}" for check in decision.rule_checks]
        rules = fold_out(f"Every rule ({len(checks)})", join_lines(checks))
    return [
        join_lines(f"- {inline(reason, 1500)}" for reason in summary.decision.reasons),
        join_lines(f"- ⚠️ {inline(alert, 1000)}" for alert in summary.alerts),
        f"**{inline(summary.changed_heading, 200)}**" if summary.changed else "",
        join_lines(f"- {inline(change, 600)}" for change in summary.changed),
        f"#### {heading}",
        table(as_cells(summary.scoreboard)),
        join_lines(inline(note, 1000) for note in [*notes, summary.what_if] if note),
        rules,
    ]


def _falls(summary: Summary, shown: list[str]) -> list[str]:
    return [f"#### Worst regressions ({len(shown)} of {summary.fall_count})", *shown] if summary.fall_count else []


def _fall_title(fall: Move) -> str:
    change = f"{round(fall.before.mean, 3):g} → {round(fall.after.mean, 3):g}{_RECHECKS.get(fall.recheck, '')}"
    return f"{shorten(fall.case_id, 100)}: {shorten(fall.scorer, 100)} {change} ({shorten(fall.after.variant, 100)})"


def _fall_with_answers(fall: Move) -> str:
    before, after = fall.before, fall.after
    rows = [
        ["", before.variant, after.variant],
        ["tools called", before.tools, after.tools],
        ["answer", before.answer or "", after.answer or ""],
        ["reason", before.reason or "", after.reason or ""],
    ]
    asked = f"**Input:** {inline(fall.input, _CELL)}\n\n" if fall.input else ""
    return fold_out(_fall_title(fall), asked + table([row for row in rows if any(row[1:])], _CELL))
