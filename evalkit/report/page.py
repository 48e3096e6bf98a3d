"""The report: one self-contained HTML file."""

import base64
import functools
import gzip
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from importlib.metadata import version
from importlib.resources import files
from typing import Any

import pandas as pd

from evalkit.analysis import spend
from evalkit.analysis.compare import Paired
from evalkit.analysis.slices import Groups, groups, slices
from evalkit.core.text import clean
from evalkit.report import cases, figures
from evalkit.report.diff import edits
from evalkit.report.sections.grid import prompt_grid
from evalkit.report.sections.listing import further_sections
from evalkit.report.sections.parts import ANSWERS_PER_DAY, Section, View, asset, fill
from evalkit.report.sections.tries import author_notes
from evalkit.report.summary import MOST_CHANGES, summarise

# In bytes. The cases' texts may take 1 MB for 50 cases, and more for more, until the page is 24 MB.
_ROOM_FOR_50_CASES, _ROOM_PER_CASE, _LARGEST_PAGE = 1_000_000, 40_000, 24_000_000
_SCRIPTS = ("tables.js", "tabs.js", "text.js", "model.js", "chat.js", "list.js")
_MOST_CHARTED = 60  # Pairs of scorer and variant.
_FEWEST_SLICED, _FEWEST_IN_CHARTED_SLICE = 20, 10  # Cases. With fewer, an interval spans most of the scale.
# Each tab's title, by the lowest `Section.order` that it holds.
_TABS = {10: "Why", 20: "Scores", 30: "Cases", 50: "Hallucinations", 60: "Cost", 66: "The judge"}


def _pack_plotly() -> str:
    """Gzipped, as it is nearly all of a small report. charts.js unpacks it."""
    script = (files("plotly") / "package_data" / "plotly.min.js").read_bytes()
    # Plotly 5 asks the network for the style of its maps as it loads. No figure here is a map.
    script = script.replace(b"https://unpkg.com/maplibre-gl@^4.3.2/dist/maplibre-gl.css", b"")
    return base64.b64encode(gzip.compress(script, compresslevel=5, mtime=0)).decode()


@functools.cache
def _packed_plotly() -> Future[str]:
    """Packed once, in a thread, so that the rest of a page is made meanwhile."""
    return ThreadPoolExecutor(1).submit(_pack_plotly)


def _charts(paired: Paired, sliced: dict[str, pd.DataFrame], by: Groups) -> Iterator[tuple[str, figures.Figure]]:
    """Keyed by kind, then the places of the scorer, variant and column that the figure is of."""
    variants = list(enumerate(paired.variants, 1)) or [(0, paired.baseline)]
    for scorer_index, scorer in enumerate(paired.scales):
        yield f"distribution,{scorer_index}", figures.distribution(paired, scorer)
        if scorer not in sliced:
            continue
        for variant_index, variant in variants:
            place = f"{scorer_index},{variant_index}"
            if variant != paired.baseline:
                yield f"differences,{place}", figures.differences(paired, scorer, variant)
                yield f"scatter,{place}", figures.scatter(paired, scorer, variant)
            rows = sliced[scorer]
            for column_index, column in enumerate(by):
                column_rows = rows[(rows["variant"] == variant) & (rows["column"] == column)]
                if column_rows["n"].median() >= _FEWEST_IN_CHARTED_SLICE:
                    yield f"slices,{place},{column_index}", figures.slices(paired, column_rows)


def _spend(paired: Paired, answers_per_day: float) -> tuple[dict[str, Any], dict[str, figures.Figure]]:
    data, calls = paired.data, paired.data["calls"]
    each = spend.per_answer(data)
    charts = {}
    if calls["cost_usd"].sum() > 0:
        charts["spending"] = figures.spending(data)
    if len(each) > 1 and each["serving_usd"].sum() > 0:
        charts["quality"] = figures.quality_against_cost(paired, paired.headline)
    if len(charts) < 2 and each["latency_s"].sum() > 0:
        charts["latency"] = figures.latency(data)
    values = {
        "each": each.to_dict("index"),
        "lines": spend.breakdown(data).to_dict("records"),
        "charts": list(charts),
        "answers_per_day": answers_per_day,
        "answers_per_month": answers_per_day * spend.DAYS_IN_MONTH,
        "free": calls["error"].isna().any() and not calls["cost_usd"].ne(0).any(),
    }
    return values, charts


def _tabs(sections: list[Section]) -> dict[str, list[Section]]:
    tabs: dict[str, list[Section]] = {}
    for section in sorted(sections, key=lambda section: section.order):
        start = max((order for order in _TABS if order <= section.order), default=min(_TABS))
        tabs.setdefault(_TABS[start], []).append(section)
    return tabs


def render_page(
    paired: Paired,
    *,
    title: str | None = None,
    note: str | None = None,
    answers_per_day: float = ANSWERS_PER_DAY,
) -> str:
    _packed_plotly()
    data, summary = paired.data, summarise(paired)
    by = groups(data)
    charted = list(paired.scales)[: max(1, _MOST_CHARTED // max(len(paired.variants), 1))]
    sliced = {scorer: slices(paired, scorer, by if len(data["cases"]) >= _FEWEST_SLICED else {}) for scorer in charted}
    charts = dict(_charts(paired, sliced, by))
    values: dict[str, Any] = {"paired": paired, "summary": summary, "columns": list(by)}
    values["grid"] = prompt_grid(paired, summary.scoreboard)

    def section(order: int, name: str, heading: str, **section_values: Any) -> Section:
        return Section(order, name, heading, fill(f"page/{name}", **values, **section_values))

    parts = [section(30, "cases", "Cases")]
    if data["scores"]["score"].notna().any():
        parts.append(section(21, "scores", "Scores"))
    if any(len(rows) for rows in sliced.values()):
        rows = pd.concat(sliced.values())
        clear = rows[rows["verdict"].isin(("better", "worse"))].sort_values("diff")
        findings = {scorer: clear[clear["scorer"] == scorer].to_dict("records") for scorer in sliced}
        parts.append(section(25, "slices", "Slices", findings=findings, looks=max(map(len, sliced.values()))))
    if len(data["calls"]) or data["outputs"]["latency_s"].sum() > 0:
        money, spend_charts = _spend(paired, answers_per_day)
        parts.append(section(60, "spend", "Spend", **money))
        charts |= spend_charts
    if summary.gate:
        confirmed_first = sorted(summary.decision.rechecked, key=lambda case: case.state != "confirmed")
        heading = summary.gate.removesuffix(".") if summary.gate.startswith("Gate") else "Gate"
        parts.append(section(15, "gate", heading, cases=confirmed_first))
    opening = fill(
        "page/report",
        **values,
        info=data.info,
        title=title or data.info.suite.name,
        note=note or "\n".join(author_notes(paired)),
        edits=edits(paired),
        repeats=int(data["scores"]["repeat"].max()) + 1 if len(data["scores"]) else 1,
        tabs=_tabs([*parts, *further_sections(View(paired, answers_per_day))]),
        most_changes=MOST_CHANGES,
        css=asset("report.css") + asset("chat.css"),
        version=version("prompt-evalkit"),
    )
    top, tail = (
        clean(str(opening)),
        scripts(charts, *_SCRIPTS),
    )
    room_left = _LARGEST_PAGE - sum(len(part.encode()) for part in (top, *tail))
    room_earned = _ROOM_FOR_50_CASES + _ROOM_PER_CASE * max(len(data["cases"]) - 50, 0)
    room = max(min(room_earned, room_left), _ROOM_FOR_50_CASES)
    listing = cases.payload(paired, summary, by, room)
    return "".join([top, '<script type="application/json" id="case-data">', listing, "</script>\n", *tail])


def scripts(charts: dict[str, figures.Figure], *script_names: str) -> list[str]:
    """The end of a page. Plotly comes last, so that the rest works while it loads."""
    code = "\n".join(asset(name) for name in ("charts.js", *script_names))
    return [
        f'<script type="application/json" id="chart-data">{cases.script_json(charts)}</script>\n',
        f'<script>(() => {{\n"use strict";\n{code}}})();</script>\n<script type="text/plain" id="packed-plotly">',
        _packed_plotly().result(),
        "</script>\n</body>\n</html>\n",
    ]
