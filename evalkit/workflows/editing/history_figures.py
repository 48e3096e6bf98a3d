"""The four figures of a history."""

from typing import Any

from evalkit.core.text import dollars, plural
from evalkit.report import figures
from evalkit.report.colours import BETTER, NEUTRAL, SERIES, WORSE
from evalkit.report.figures import Figure, axis, figure, label, named_axis, rounded
from evalkit.workflows.editing.versions import Versions

_MARKS = {"worse": (WORSE, "triangle-down"), "better": (BETTER, "triangle-up")}
_MOST_MAPPED = 80
_MOST_NAMED = 24  # With more versions than this, an axis names only some.


def minute(created: str) -> str:
    return created[:16].replace("T", " ")


def _version_axis(names: list[str], **keys: Any) -> Figure:
    every_name, step = named_axis(names, downwards=False, **keys), -(-len(names) // _MOST_NAMED)
    return every_name | {"tickvals": every_name["tickvals"][::step], "ticktext": every_name["ticktext"][::step]}


def runs(versions: Versions) -> Figure:
    """Every run in order of time. A line joins the plain runs' baselines, so that drift shows as a step."""
    table, points = versions.runs, versions.points
    order = {run: index for index, run in enumerate(dict.fromkeys(point.run for point in points))}
    table = table.assign(place=[order[point.run] for point in points])
    baselines = table[[point.is_baseline and point.kind == "run" for point in points]]
    line = {"type": "scatter", "mode": "lines", "x": baselines["place"].tolist(), "y": rounded(baselines["mean"])}
    styles = [_MARKS.get(verdict, (NEUTRAL, "circle")) for verdict in table["verdict"]]
    marks: Figure = {"type": "scatter", "mode": "markers+text", "x": table["place"].tolist()}
    marks["y"] = rounded(table["mean"])
    marks["marker"] = {"size": 11, "color": [colour for colour, _ in styles], "symbol": [shape for _, shape in styles]}
    marks["error_y"] = figures.error_bars(table["mean"], table["ci_low"], table["ci_high"]) | {"thickness": 1}
    marks["text"] = [label(name, 16) if len(order) <= _MOST_NAMED else "" for name in table["version"]]
    marks["textposition"] = ["middle left" if point.is_baseline else "middle right" for point in points]
    marks["hovertext"] = [
        f"{label(row['version'])}, {row['kind']} of {minute(row['created'])}: {row['mean']:.3g}, {row['broke']:,} broke"
        for row in table.to_dict("records")
    ]
    return figure(
        "Every run, oldest first: ▲ better, ▼ worse",
        [line | {"line": {"color": NEUTRAL, "width": 1}, "hoverinfo": "skip"}, marks | {"cliponaxis": False}],
        _version_axis([minute(run.info.created)[5:] for run in order]),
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
    scales = [versions.scales[version.judge] for version in versions.timeline.versions.values()]
    shares = (mapped.to_numpy() - [scale.low for scale in scales]) / [scale.high - scale.low for scale in scales]
    colour_scale = [[0, "#f3b183"], [0.5, "#e9ebef"], [1, "#8dbfe8"]]
    cells: Figure = {"type": "heatmap", "z": [rounded(row) for row in shares]}
    cells |= {"colorscale": colour_scale, "zmin": 0, "zmax": 1, "showscale": False, "xgap": 2, "ygap": 2}
    rows = zip(map(label, mapped.index), mapped.to_numpy().tolist(), strict=True)
    cells["hovertext"] = [[f"{case}: {score:.3g}" for score in row] for case, row in rows]
    broke = versions.breaks[versions.breaks["case_id"].isin(mapped.index)]
    crosses: Figure = {"type": "scatter", "mode": "markers", "hoverinfo": "skip"}
    crosses["y"] = [mapped.index.get_loc(case_id) for case_id in broke["case_id"]]
    crosses["x"] = [versions.names.index(name) for name in broke["version"]]
    title_note = f" (the first {len(mapped)} of {len(grid):,} cases)" if len(mapped) < len(grid) else ""
    return figure(
        f"Each case, from low (orange) to high (blue); × is where it broke{title_note}",
        [cells | {"hoverongaps": False}, crosses | {"marker": {"symbol": "x", "size": 9, "color": "#1a2130"}}],
        _version_axis(versions.names, side="top"),
        named_axis(list(mapped.index)),
        height=70 + 17 * len(mapped),
    )
