"""The report: one self-contained HTML file."""

import base64
import functools
import gzip
from concurrent.futures import Future, ThreadPoolExecutor
from importlib.metadata import version
from importlib.resources import files

from evalkit.analysis.changes.find import changes_of
from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.decide import decision_of
from evalkit.analysis.slices import groups
from evalkit.core.text import clean
from evalkit.report import cases, figures
from evalkit.report.diff import edits
from evalkit.report.sections import (
    agents,
    blame,
    calibration,
    claims,
    classes,
    corrections,
    cost,
    coverage,
    instructions,
    judges,
    labelling,
    patterns,
    proposal,
    scores,
)
from evalkit.report.sections.parts import Section, asset, fill, filled
from evalkit.report.summary import MOST_CHANGES, summarise

# In bytes. The cases' texts may take 1 MB for 50 cases, and more for more, until the page is 24 MB.
_ROOM_FOR_50_CASES, _ROOM_PER_CASE, _LARGEST_PAGE = 1_000_000, 40_000, 24_000_000
_SCRIPTS = ("tables.js", "tabs.js", "text.js", "model.js", "chat.js", "list.js")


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


def _gate_section(paired: Paired) -> Section | None:
    decision = decision_of(paired)
    title = decision.gate_line.removesuffix(".") if decision.gate_line.startswith("Gate") else "Gate"
    confirmed_first = sorted(decision.rechecked, key=lambda case: case.state != "confirmed")
    return filled("gate", title, decision=decision, cases=confirmed_first) if decision.is_gate else None


def _tabs(paired: Paired, answers_per_day: float) -> dict[str, list[Section]]:
    """To add a section, list it here. One that has nothing to show is None, and a tab with no section is left out."""
    tabs: dict[str, list[Section | None]] = {
        "Why": [
            instructions.section(paired),
            coverage.section(paired),
            _gate_section(paired),
            blame.section(paired),
            proposal.section(paired),
            patterns.section(paired),
        ],
        "Scores": [
            scores.table_section(paired),
            scores.charts_section(paired),
            classes.section(paired),
            scores.fields_section(paired),
            scores.slices_section(paired),
            agents.section(paired),
        ],
        "Cases": [filled("cases", "Cases", paired=paired, summary=summarise(paired), columns=list(groups(paired)))],
        "Hallucinations": [claims.section(paired), corrections.section(paired)],
        "Cost": [cost.spend_section(paired, answers_per_day), cost.what_if_section(paired, answers_per_day)],
        "The judge": [
            judges.pairwise_section(paired),
            judges.cascade_section(paired),
            calibration.section(paired),
            judges.health_section(paired),
            labelling.section(paired),
        ],
    }
    return {title: list(filter(None, sections)) for title, sections in tabs.items() if any(sections)}


def render_page(
    paired: Paired, title: str | None = None, note: str | None = None, answers_per_day: float = cost.ANSWERS_PER_DAY
) -> str:
    _packed_plotly()
    data, summary, tabs = paired.data, summarise(paired), _tabs(paired, answers_per_day)
    opening = fill(
        "page/report",
        paired=paired,
        summary=summary,
        grid=scores.prompt_grid(paired),
        info=data.info,
        title=title or data.info.suite.name,
        note=note or (data.info.tried and data.info.tried.note),
        edits=edits(paired),
        repeats=int(data["scores"]["repeat"].max()) + 1 if len(data["scores"]) else 1,
        tabs=tabs,
        changes={variant: changes_of(paired, variant) for variant in paired.variants},
        most_changes=MOST_CHANGES,
        css=asset("report.css") + asset("chat.css"),
        version=version("prompt-evalkit"),
    )
    charts = {key: chart for tab in tabs.values() for section in tab for key, chart in section.charts.items()}
    top, tail = clean(str(opening)), scripts(charts, *_SCRIPTS)
    room_left = _LARGEST_PAGE - sum(len(part.encode()) for part in (top, *tail))
    room_earned = _ROOM_FOR_50_CASES + _ROOM_PER_CASE * max(len(data["cases"]) - 50, 0)
    room = max(min(room_earned, room_left), _ROOM_FOR_50_CASES)
    listing = cases.payload(paired, summary, room)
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
