"""The pull request comment."""

import html
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

import pandas as pd

from evalkit.analysis.compare import Paired, with_texts
from evalkit.analysis.gate import Decision, decide
from evalkit.report.board import cells
from evalkit.report.markdown import inert
from evalkit.report.sections.blame import listing
from evalkit.report.sections.gate import confirmed
from evalkit.report.words import spent, verdict
from evalkit.store import RunData
from evalkit.text import digest, printable, shorten

LIMIT = 65_536  # GitHub's, in characters. Bytes are counted here, as they are never fewer.
_FOLDS = 25
_PART = 8000  # Bytes for each of the parts above the folds.
_CELL = 600
_ICONS = {"passed": "✅", "failed": "❌", "undecided": "⚠️"}


def marker(key: str) -> str:
    """The hidden first line by which a comment is found again."""
    return f"<!-- evalkit {digest(key)[:12]} -->"


def render_comment(data: RunData, report_url: str | None = None) -> str:
    paired, name = Paired(data), data.meta["suite"]["name"]
    said = verdict(paired)
    decision = decide(data) if data.meta["suite"].get("gate") else None
    checks = [] if decision is None else decision._checks
    title = (
        _text(name, 100)
        if decision is None
        else f"{_ICONS[decision.verdict]} {_text(name, 100)}: gate {decision.verdict}"
    )
    repeated = confirmed(paired)
    alerts = [alert for alert in said.alerts if alert not in repeated]
    head, *rows = (_row(row, 100) for row in cells(paired, said.rows))
    top = [
        f"{marker(name)}\n### {title}",
        _text(said.sentence, 800),
        _lines(
            f"- {_ICONS[check.status]} {_text(check.message, 1500)}" for check in checks if check.status != "passed"
        ),
        _lines(f"- ⚠️ {_text(alert, 1000)}" for alert in alerts),
        _lines([head, "|" + " --- |" * (head.count(" | ") + 1), *rows]),
        _lines(_text(note, 1000) for note in (*said.notes, *(() if decision is None else decision._notes))),
        *_blame(data),
    ]
    if passed := [f"- {_text(check.message, 1500)}" for check in checks if check.status == "passed"]:
        top.append(_fold(f"Rules that passed ({len(passed)})", _lines(passed)))
    footer = _footer(data, report_url)
    room = LIMIT - _size("\n\n".join([*top, footer])) - 300
    return "\n\n".join(filter(None, [*top, *_regressions(paired, decision, room), footer])) + "\n"


def _size(text: str) -> int:
    return len(text.encode())


def _text(text: Any, limit: int) -> str:
    return "" if pd.isna(text) else inert(shorten(str(text), limit))


def _row(texts: Iterable[Any], limit: int) -> str:
    return f"| {' | '.join(_text(text, limit) for text in texts)} |"


def _fit(blocks: Iterable[str], room: int) -> list[str]:
    kept = []
    for block in blocks:
        if (room := room - _size(block) - 2) < 0:
            break
        kept.append(block)
    return kept


def _lines(lines: Iterable[str]) -> str:
    every = list(lines)
    kept = _fit(every, _PART)
    return "\n".join(kept) + (f"\n\n…and {len(every) - len(kept):,} more lines in the report." * (kept != every))


def _fold(summary: str, body: str) -> str:
    """A summary is HTML, where Markdown's backslashes would show."""
    plain = html.escape(re.sub(r"\\(.)", r"\1", inert(summary)), quote=False)
    return f"<details><summary>{plain}</summary>\n\n{body}\n\n</details>"


def _code(text: str, language: str) -> str:
    every = [shorten(line, 1000) for line in printable(text).splitlines()]
    kept = _fit(every, _PART // 2)
    body = "\n".join(kept + ["(the rest is in the report)"] * (kept != every))
    body = re.sub(r"([`~])(?=\1\1)", "\\1\u200b", body)  # No run of them can then close the fence.
    return f"```{language}\n{body}\n```"


def _blame(data: RunData) -> list[str]:
    if not (found := data.meta.get("blame")):
        return []
    parts = [f"**Blame.** {_text(found['summary'], 1000)}"]
    if diff := listing(data):
        parts.append(_code(diff, "diff"))
    mended = found["prompt"].items()
    return parts + [_fold(f"The {key} prompt with that reverted", _code(text, "text")) for key, text in mended]


def _regressions(paired: Paired, decision: Decision | None, room: int) -> list[str]:
    """Confirmed breaks on any scorer, then the headline's other falls, the worst first."""
    rechecked = [] if decision is None else decision._rechecked
    states = {
        (c.suspect.case_id, c.suspect.variant, c.suspect.scorer): c.state
        for c in rechecked
        if c.suspect.rule == "break"
    }
    rows: list[dict[Any, Any]] = []
    total = 0
    for scorer in dict.fromkeys([paired.headline, *(key[2] for key in states if states[key] == "confirmed")]):
        fallen = paired.changed(-1, scorer)
        keys = fallen[["case_id", "variant", "scorer"]].itertuples(index=False, name=None)
        fallen = fallen.assign(state=[states.get(key, "") for key in keys])
        broken = fallen["state"] == "confirmed"
        fallen = pd.concat([fallen[broken], fallen[~broken & (scorer == paired.headline)]])
        total += len(fallen)
        rows += with_texts(fallen.head(_FOLDS), paired).to_dict("records")
    rows.sort(key=lambda row: row["state"] != "confirmed")
    folds = _fit((_regression(row, paired.baseline) for row in rows[:_FOLDS]), room)
    more = [f"{total - len(folds)} more not shown. The report has them."] * (total > len(folds))
    return [f"#### Worst regressions ({len(folds)} of {total})", *folds, *more] if total else []


def _regression(row: dict[Any, Any], baseline: str) -> str:
    state = {"confirmed": ", a confirmed break", "cleared": ", did not hold on fresh samples", "accepted": ", accepted"}
    change = f"{round(row['baseline_score'], 3):g} → {round(row['score'], 3):g}{state.get(row['state'], '')}"
    table = [_row(["", baseline, row["variant"]], 100), "| --- | --- | --- |"]
    for label, column in (("answer", "output"), ("reason", "reason")):
        if not pd.isna(row.get(column)):
            table.append(_row([label, row[f"baseline_{column}"], row[column]], _CELL))
    asked = _text(row.get("input"), _CELL)
    body = (f"**Input:** {asked}\n\n" if asked else "") + "\n".join(table)
    return _fold(f"{shorten(row['case_id'], 100)}: {shorten(row['scorer'], 100)} {change}", body)


def _footer(data: RunData, report_url: str | None) -> str:
    parts = [inert(spent(data))]
    if baseline := data.meta.get("baseline"):
        parts.append(f"The baseline is {_text(baseline['ref'], 100)} at {baseline['commit'][:7]}.")
    if report_url:
        parts.append(f"[Full report]({quote(report_url[:2000], safe=':/?&=#%+~@')})")
    return " ".join(filter(None, parts))
