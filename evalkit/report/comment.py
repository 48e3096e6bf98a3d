"""The pull request comment."""

from typing import Any
from urllib.parse import quote

import pandas as pd

from evalkit.analysis.compare import Paired, with_texts
from evalkit.analysis.decision.decision import Decision
from evalkit.core.text import digest, shorten
from evalkit.data.storage import RunData
from evalkit.report.chats import tools_called
from evalkit.report.comment_blocks import byte_size, fold_out, inert, inline, join_lines, table_row, take_fitting
from evalkit.report.scoreboard import ranking_caption, ranking_cells, score_cells
from evalkit.report.sections import blame, patterns
from evalkit.report.verdict_text import deciding_scorer, opening, spent

LIMIT = 65_536  # GitHub's limit is in characters. We count bytes, which are never fewer.
_FOLDS = 25
_CELL = 600
_ICONS = {"passed": "✅", "failed": "❌", "undecided": "⚠️"}


def marker(key: str) -> str:
    """The hidden first line by which a comment is found again."""
    return f"<!-- evalkit {digest(key)[:12]} -->"


def render_comment(paired: Paired, report_url: str | None = None) -> str:
    top, name = opening(paired), paired.data.info.suite.name
    decision = top.decision
    gate = f"{_ICONS[decision.verdict]} {inline(name, 100)}: {_gate_status(decision)}" if decision.is_gate else ""
    blocks = [
        f"{marker(name)}\n**{inline(decision.sentence, 1200)}**",
        join_lines(f"- {inline(reason, 1500)}" for reason in top.reasons),
        join_lines(f"- ⚠️ {inline(alert, 1000)}" for alert in top.alerts),
        f"#### {gate or inline(name, 100)}",
        _table(ranking_cells(paired, decision)),
        inline(ranking_caption(paired, decision), 200),
        _table(score_cells(paired, top.rows)),
        join_lines(inline(note, 1000) for note in (*top.notes, *(decision.notes if decision.is_gate else ()))),
        *blame.comment(paired),
        *patterns.comment(paired),
    ]
    if decision.is_gate:
        rules = [f"- {_ICONS[check.status]} {inline(check.message, 1500)}" for check in decision.rule_checks]
        blocks.append(fold_out(f"Every rule ({len(rules)})", join_lines(rules)))
    footer = _footer(paired.data, report_url)
    room = LIMIT - byte_size("\n\n".join([*blocks, footer])) - 300
    return "\n\n".join(filter(None, [*blocks, *_regressions(paired, decision, room), footer])) + "\n"


def _gate_status(decision: Decision) -> str:
    return (
        "no rule failed" if decision.verdict == "passed" and decision.advice == "unsure" else f"gate {decision.verdict}"
    )


def _table(cells: list[list[str]]) -> str:
    head, *rows = (table_row(row, 100) for row in cells)
    return join_lines([head, "|" + " --- |" * len(cells[0]), *rows])


def _regressions(paired: Paired, decision: Decision, room: int) -> list[str]:
    """Confirmed breaks on any scorer, then the other falls on the deciding one, the worst first."""
    states = {
        (c.suspect.case_id, c.suspect.variant, c.suspect.scorer): c.state
        for c in decision.rechecked
        if c.suspect.rule == "break"
    }
    rows: list[dict[Any, Any]] = []
    total, main_scorer = 0, deciding_scorer(paired)
    for scorer in dict.fromkeys([main_scorer, *(key[2] for key in states if states[key] == "confirmed")]):
        fallen = paired.changed(-1, scorer)
        keys = fallen[["case_id", "variant", "scorer"]].itertuples(index=False, name=None)
        fallen = fallen.assign(state=[states.get(key, "") for key in keys])
        broken = fallen["state"] == "confirmed"
        fallen = pd.concat([fallen[broken], fallen[~broken & (scorer == main_scorer)]])
        total += len(fallen)
        rows += with_texts(fallen.head(_FOLDS), paired).to_dict("records")
    rows.sort(key=lambda row: row["state"] != "confirmed")
    folds = take_fitting((_regression(row, paired) for row in rows[:_FOLDS]), room)
    more = [f"{total - len(folds)} more not shown. The report has them."] * (total > len(folds))
    return [f"#### Worst regressions ({len(folds)} of {total})", *folds, *more] if total else []


def _regression(row: dict[Any, Any], paired: Paired) -> str:
    baseline = paired.baseline
    state = {"confirmed": ", a confirmed break", "cleared": ", did not hold on fresh samples", "accepted": ", accepted"}
    change = f"{round(row['baseline_score'], 3):g} → {round(row['score'], 3):g}{state.get(row['state'], '')}"
    table = [table_row(["", baseline, row["variant"]], 100), "| --- | --- | --- |"]
    sides = ((baseline, row.get("baseline_output")), (row["variant"], row.get("output")))
    tools = [tools_called(paired.data["outputs"], row["case_id"], variant, output) for variant, output in sides]
    if any(tools):
        table.append(table_row(["tools called", *(names or "none" for names in tools)], _CELL))
    for label, column in (("answer", "output"), ("reason", "reason")):
        if not pd.isna(row.get(column)):
            table.append(table_row([label, row[f"baseline_{column}"], row[column]], _CELL))
    asked = inline(row.get("input"), _CELL)
    body = (f"**Input:** {asked}\n\n" if asked else "") + "\n".join(table)
    return fold_out(f"{shorten(row['case_id'], 100)}: {shorten(row['scorer'], 100)} {change}", body)


def _footer(data: RunData, report_url: str | None) -> str:
    parts = [inert(spent(data))]
    if baseline := data.info.baseline:
        parts.append(f"The baseline is {inline(baseline.ref, 100)} at {baseline.commit[:7]}.")
    if report_url:
        parts.append(f"[Full report]({quote(report_url[:2000], safe=':/?&=#%+~@')})")
    return " ".join(filter(None, parts))
