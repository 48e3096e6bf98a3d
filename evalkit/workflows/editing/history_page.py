"""The history of a suite: its figures, its table and its page."""

from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from evalkit.core.frames import records
from evalkit.core.numbers import decimals, number
from evalkit.core.text import clean, dollars, plural, printable, shorten, some
from evalkit.data.storage import FINISHED
from evalkit.report import figures
from evalkit.report.colours import BETTER, NEUTRAL, SERIES, WORSE
from evalkit.report.figures import Figure, axis, figure, label, named_axis, rounded
from evalkit.report.notebook import card, report_link
from evalkit.report.page import scripts
from evalkit.report.sections.parts import TEMPLATES, asset
from evalkit.report.terminal import aligned
from evalkit.workflows.editing.versions import Versions

_MOST_MAPPED = 80
_MOST_DRIFTS = 3
_MOST_NAMED = 24  # With more versions than this, an axis names only some.


def _version_axis(names: list[str], **keys: Any) -> dict[str, Any]:
    every_name, step = named_axis(names, downwards=False, **keys), -(-len(names) // _MOST_NAMED)
    return every_name | {"tickvals": every_name["tickvals"][::step], "ticktext": every_name["ticktext"][::step]}


def runs(versions: Versions) -> Figure:
    """Every run in order of time. A line joins the plain runs' baselines, so that drift shows as a step."""
    table, points = versions.runs, versions.points
    order = {run: index for index, run in enumerate(dict.fromkeys(point.run for point in points))}
    table = table.assign(place=[order[point.run] for point in points])
    baselines = table[[point.is_baseline and point.kind == "run" for point in points]]
    line = {"type": "scatter", "mode": "lines", "x": baselines["place"].tolist(), "y": rounded(baselines["mean"])}
    marks: Figure = {
        "type": "scatter",
        "mode": "markers+text",
        "x": table["place"].tolist(),
        "y": rounded(table["mean"]),
    }
    marker_styles = {"worse": (WORSE, "triangle-down"), "better": (BETTER, "triangle-up")}
    colours, symbols = zip(
        *(marker_styles.get(verdict, (NEUTRAL, "circle")) for verdict in table["verdict"]), strict=True
    )
    marks["marker"] = {"size": 11, "color": list(colours), "symbol": list(symbols)}
    marks["error_y"] = figures.error_bars(table["mean"], table["ci_low"], table["ci_high"]) | {"thickness": 1}
    marks["text"] = [label(name, 16) if len(order) <= _MOST_NAMED else "" for name in table["version"]]
    marks["textposition"] = ["middle left" if point.is_baseline else "middle right" for point in points]
    marks["hovertext"] = [
        f"{label(row['version'])}, {row['kind']} of {_minute(row['created'])}: "
        f"{row['mean']:.3g}, {row['broke']:,} broke"
        for row in table.to_dict("records")
    ]
    return figure(
        "Every run, oldest first: ▲ better, ▼ worse",
        [line | {"line": {"color": NEUTRAL, "width": 1}, "hoverinfo": "skip"}, marks | {"cliponaxis": False}],
        _version_axis([_minute(run.info.created)[5:] for run in order]),
        axis(label(versions.scorer)),
    )


def scores(versions: Versions) -> Figure:
    """A line for each judge. A version that was scored on fewer cases has an open mark."""
    table, lines = versions.table, []
    for index, (judge, rows) in enumerate(table.groupby("judge", sort=False)):
        colour = SERIES[(index + 1) % len(SERIES)]
        means, counts = rows["mean"], rows["n"]
        symbols = ["circle" if count == table["n"].max() else "circle-open" for count in counts]
        tooltips = [f"{mean:.3g} on {plural(count, 'case')}" for mean, count in zip(means, counts, strict=True)]
        lines.append(
            {"type": "scatter", "mode": "lines+markers", "name": f"judge {judge:.0f}", "x": rows.index.tolist()}
            | {"y": rounded(means), "line": {"color": colour, "width": 1}}
            | {"marker": {"size": 11, "symbol": symbols}, "hovertext": tooltips}
            | {"error_y": figures.error_bars(means, rows["ci_low"], rows["ci_high"], colour)}
        )
    x = _version_axis(versions.names)
    return figure("The mean score of each version", lines, x, axis(label(versions.scorer)), showlegend=len(lines) > 1)


def spending(versions: Versions) -> Figure:
    table = versions.table
    series = {"serving 1,000 answers": table["serving_usd"] * 1000, "paid to evaluate it": table["billed_usd"]}
    bars = [
        {"type": "bar", "name": name, "x": table.index.tolist(), "y": rounded(amounts.fillna(0))}
        | {"marker": {"color": colour}, "text": [label(dollars(amount)) for amount in amounts]}
        | {"textposition": "outside", "cliponaxis": False}
        for (name, amounts), colour in zip(series.items(), SERIES[1::-1], strict=True)
    ]
    tallest = max(0, *(amounts.fillna(0).max() for amounts in series.values()))
    y = axis("US dollars", range=[0, 1.15 * tallest or 1])  # There is room for the label above the tallest bar.
    return figure("What each version costs", bars, _version_axis(versions.names), y, showlegend=True)


def cases(versions: Versions) -> Figure:
    """Scores as a share of their scale. A cross marks where a case broke."""
    grid = versions.grid
    mapped = grid.head(_MOST_MAPPED)
    scales = [versions.scales[version.latest.judge] for version in versions.timeline.versions.values()]
    shares = (mapped.to_numpy() - [scale.low for scale in scales]) / [scale.high - scale.low for scale in scales]
    colour_scale = [[0, "#f3b183"], [0.5, "#e9ebef"], [1, "#8dbfe8"]]
    cells: Figure = {"type": "heatmap", "z": [rounded(row) for row in shares]}
    cells |= {"colorscale": colour_scale, "zmin": 0, "zmax": 1, "showscale": False, "xgap": 2, "ygap": 2}
    rows = zip(map(label, mapped.index), mapped.to_numpy().tolist(), strict=True)
    cells["hovertext"] = [[f"{case}: {score:.3g}" for score in row] for case, row in rows]
    broke = versions.breaks[versions.breaks["case_id"].isin(mapped.index)]
    crosses = {
        "type": "scatter",
        "mode": "markers",
        "hoverinfo": "skip",
        "y": mapped.index.get_indexer(pd.Index(broke["case_id"])).tolist(),
    }
    crosses["x"] = [versions.names.index(name) for name in broke["version"]]
    title_note = f" (the first {len(mapped)} of {len(grid):,} cases)" if len(mapped) < len(grid) else ""
    return figure(
        f"Each case, from low (orange) to high (blue); × is where it broke{title_note}",
        [cells | {"hoverongaps": False}, crosses | {"marker": {"symbol": "x", "size": 9, "color": "#1a2130"}}],
        _version_axis(versions.names, side="top"),
        named_axis(list(mapped.index)),
        height=70 + 17 * len(mapped),
    )


class Line(NamedTuple):
    """One row of the table of runs."""

    when: str
    version: str
    kind: str
    cases: str
    mean: str
    change: str
    verdict: str
    broke: list[str]
    paid: str
    note: str
    report: str | None  # The link to its run's report.


def _minute(created: str) -> str:
    return created[:16].replace("T", " ")


def _decimal_places(versions: Versions) -> int:
    return decimals(max(scale.high - scale.low for scale in versions.scales.values()) / 20)


def _lines(versions: Versions, start: Path) -> list[Line]:
    """The latest first. Links lead from the folder `start`."""
    lines, places = [], _decimal_places(versions)
    for point, row in zip(versions.points, records(versions.runs), strict=True):
        compared_with = "its last run" if row["baseline"] == row["version"] else row["baseline"]
        held_out = " held out" if point.run.info.decided_on_held_out else ""
        lines.append(
            Line(
                when=_minute(row["created"]),
                version=row["version"],
                kind=row["kind"] + ("" if row["status"] == FINISHED else f" ({row['status']})"),
                cases=f"{row['n']:,}{held_out}",
                mean=number(row["mean"], places) if row["n"] else "",
                change=f"{number(row['diff'], places, True)} on {compared_with}" if compared_with else "",
                verdict=row["verdict"] or "",
                broke=[case.case_id for case in point.breaks],
                paid=dollars(row["billed_usd"]),
                note=row["note"] or "",
                report=report_link(point.run.folder, start),
            )
        )
    return lines[::-1]


def _drift(versions: Versions) -> list[str]:
    """The latest runs in which an unchanged version did worse than before."""
    proven: list[str] = []
    doubtful: list[str] = []
    for point in reversed(versions.points):
        if point.change is None or point.baseline != point.version:
            continue
        change = f"{number(point.change.mean, _decimal_places(versions), True)}, {point.change.verdict}"
        sentence = f"On {_minute(point.run.info.created)} UTC, {point.version} moved with no edit ({change})"
        if ids := [case.case_id for case in point.breaks]:
            sentence += f", and {plural(len(ids), 'case')} broke: {some(ids, 10)}"
        if point.change.verdict == "worse":
            proven.append(f"{sentence}. The model, the judge or your application has changed.")
        elif ids:
            doubtful.append(f"{sentence}. That may be noise.")
    return [*proven, *doubtful][:_MOST_DRIFTS]


def _values(versions: Versions, start: Path) -> dict[str, Any]:
    best, points = versions.best, versions.timeline.points
    mean = f"{number(best.mean, _decimal_places(versions))} on {plural(best.cases, 'case')}"
    reasons = []
    if best.decision:
        reasons.append(
            f"Its {best.point.kind} of {_minute(best.point.run.info.created)} said: {best.decision.sentence}"
        )
    if (other := best.passed_over) and other.decision and other.mean > best.mean:
        reasons.append(
            f"{other.version} has a higher mean ({number(other.mean, _decimal_places(versions))}), "
            f"but its {other.point.kind} did not say to ship it. It said: {other.decision.sentence}"
        )
    kinds = {point.kind for point in versions.timeline.versions[best.version].points if not point.is_baseline}
    if kinds == {"try"}:
        reasons.append("It has not been confirmed, and the best of many tries looks good partly by luck.")
    broke = versions.breaks["case_id"].nunique()
    bills = pd.Series([point.billed_usd for point in points])
    paid = dollars(bills.sum(skipna=False))
    if bills.hasnans and bills.sum():  # The calls that a stop cut off have no known price.
        paid = f"at least {dollars(bills.sum())}"
    reasons.append(
        f"{plural(len(versions.names), 'version')} in {plural(len({point.run for point in points}), 'run')}; "
        f"{plural(broke, 'case') if broke else 'no case'} broke along the way. Paid in all: {paid}."
    )
    note = f" (note: {best.point.note})" if best.point.note else ""
    return {
        "lead": f"Best so far: {best.version}",
        "evidence": f"its mean {versions.scorer} is {mean}{note}",
        "best_report": report_link(best.point.run.folder, start),
        "reasons": reasons,
        "warnings": [*_drift(versions), *versions.flags],
        "lines": _lines(versions, start),
    }


def render_text(versions: Versions) -> str:
    values = _values(versions, Path())
    table = [["when (UTC)", "version", "kind", "cases", "mean", "change", "verdict", "broke", "paid", "note"]]
    for line in values["lines"]:
        table.append([*line[:7], f"{len(line.broke):,}", line.paid, shorten(line.note, 80)])
    opening = [f"{values['lead']}; {values['evidence']}.", *(f"- {reason}" for reason in values["reasons"])]
    warnings = [f"Warning: {warning}" for warning in values["warnings"]]
    return printable("\n".join([*opening, *warnings, "", *aligned(table)]))


def render_card(versions: Versions) -> str:
    return card("history/card", **_values(versions, Path()))


def render_page(versions: Versions, title: str, folder: Path) -> str:
    """`folder` is where the page will lie."""
    charts = {chart.__name__: chart(versions) for chart in (runs, scores, spending, cases)}
    top = TEMPLATES.get_template("history/page.html.j2").render(
        _values(versions, folder), title=title, css=asset("report.css")
    )
    return "".join([clean(top), *scripts(charts)])
