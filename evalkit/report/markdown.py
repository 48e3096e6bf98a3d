"""The run's summary.md."""

from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.wording import gate_line
from evalkit.core.text import shorten
from evalkit.report.comment_blocks import inert
from evalkit.report.scoreboard import ranking_caption, ranking_cells, score_cells
from evalkit.report.verdict_text import opening, spent, worst


def _table(rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(map(inert, row))} |" for row in rows]
    return "\n".join([lines[0], "|" + " --- |" * len(rows[0]), *lines[1:]])


def render_summary(paired: Paired) -> str:
    top, data = opening(paired), paired.data
    parts = [inert(top.decision.sentence), "\n".join(f"- {inert(reason)}" for reason in top.reasons)]
    parts += [*map(inert, top.notes), *(f"> **Warning:** {inert(alert)}" for alert in top.alerts)]
    parts += [f"## {inert(data.info.suite.name)}", _table(ranking_cells(paired, top.decision))]
    parts += [inert(ranking_caption(paired, top.decision)), _table(score_cells(paired, top.rows))]
    if top.decision.is_gate:
        parts.append(gate_line(top.decision))
    fallen, count = worst(paired, 10)
    if count:
        rows = [
            [shorten(case, 100), variant, f"{before:.3g}", f"{after:.3g}"]
            for case, variant, _, before, after, _ in fallen.itertuples(index=False)
        ]
        parts += [
            f"## Largest falls ({len(rows)} of {count:,})",
            _table([["case", "variant", "before", "after"], *rows]),
        ]
    return "\n\n".join(filter(None, [*parts, inert(spent(data))])) + "\n"
