"""The summary as plain text."""

from evalkit.analysis.compare import Paired
from evalkit.core.text import plural
from evalkit.report.scoreboard import as_cells
from evalkit.report.summary import Summary, summarise

_MOST_FALLS = 3


def aligned(table: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def render_text(paired: Paired) -> str:
    summary = summarise(paired)
    lines = [summary.decision.sentence, *(f"- {reason}" for reason in summary.decision.reasons), *summary.notes]
    lines += [f"Warning: {alert}" for alert in summary.alerts]
    if summary.changed:
        lines += ["", f"{summary.changed_heading}:", *(f"- {change}" for change in summary.changed)]
    lines += ["", *aligned(as_cells(summary.scoreboard))]
    closing = [*_gate(summary), _largest_falls(summary), summary.what_if, summary.spent]
    if any(closing):
        lines += ["", *filter(None, closing)]
    return "\n".join(lines)


def _gate(summary: Summary) -> list[str]:
    """The gate's verdict, with the rules that other variants than the leading one did not pass."""
    if not summary.gate:
        return []
    checks = [check for standing in summary.decision.others for check in standing.checks]
    reasons = summary.decision.reasons
    checks = [check for check in checks if check.status != "passed" and check.message not in reasons]
    return [summary.gate, *(f"  {check.status:<9}  {check.message}" for check in checks), *summary.decision.notes]


def _largest_falls(summary: Summary) -> str:
    names = []
    for fall in summary.falls[:_MOST_FALLS]:
        whose = f" in {fall.after.variant}" if len(summary.scoreboard) > 2 else ""
        names.append(f"{fall.case_id}{whose} ({fall.diff:+.3g} on {fall.scorer})")
    joint = ", most of all" if summary.fall_count > len(names) else ":"
    return f"{plural(summary.fall_count, 'score')} fell{joint} {', '.join(names)}." if names else ""
