"""Prompts down the side and models along the top, with each pair's score, change, advice and cost."""

import math
from collections import defaultdict
from typing import Any

from evalkit.analysis.decision.decide import decision_of
from evalkit.core.numbers import decimals, number
from evalkit.core.text import dollars, to_json
from evalkit.data.storage import SuiteInfo
from evalkit.report.scoreboard import ranking_caption, scoreboard
from evalkit.report.sections.parts import Section, View, fill


def grid_cells(suite: SuiteInfo) -> dict[str, tuple[str, str]]:
    """The row and column of each variant in the grid. A plain variant joins the column whose model it has."""
    models = {name: keys["model"] for name, keys in suite.variants.items() if "model" in keys}
    from_lists = {}
    for name in models:
        prompt, at_sign, column = name.partition("@")
        if at_sign:
            from_lists[name] = (prompt, column)
    if len({to_json(models[name]) for name in from_lists}) < 2:  # Names such as old@prod and new@dev make no grid.
        return {}
    cells = {}
    for name, model in models.items():
        columns = [column for other, (_, column) in from_lists.items() if models[other] == model]
        if name in from_lists:
            cells[name] = from_lists[name]
        elif columns and (name, columns[0]) not in from_lists.values():
            cells[name] = (name, columns[0])
    return cells


def section(view: View) -> Section | None:
    paired = view.paired
    cells = grid_cells(paired.data.info.suite)
    models = list(dict.fromkeys(model for _, model in cells.values()))
    if len(models) < 2 or paired.data.info.sources:  # Merged runs name their variants NAME@RUN.
        return None
    decision = decision_of(paired)
    standings = {standing.variant: standing for standing in decision.standings}
    scale = paired.scales[paired.headline]
    rows = {row.variant: row for row in scoreboard(paired) if row.scorer == paired.headline}
    grid: dict[str, dict[str, Any]] = defaultdict(dict)
    for variant, (prompt, model) in cells.items():
        if variant not in standings or variant not in rows:
            continue
        standing = standings[variant]
        grid[prompt][model] = {
            "row": rows[variant],
            "mean": number(standing.means.get(paired.headline, math.nan), decimals((scale.high - scale.low) / 20)),
            "advice": standing.label.replace("_", " "),
            "cost": dollars(1000 * standing.cost_usd),
            "latency": None if math.isnan(standing.latency_p95_s) else f"{standing.latency_p95_s:.2f} s",
            "picked": variant == decision.pick,
        }
    caption = ranking_caption(paired, decision)
    picked = decision.pick in cells
    html = fill("sections/grid", paired=paired, scale=scale, models=models, grid=grid, caption=caption, picked=picked)
    return Section(10, "grid", "Prompts by models", html)
