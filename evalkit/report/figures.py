"""Figures as plain plotly dicts, for the page and the notebook. None grows with the number of cases.

A mark's `customdata` is the filter that shows its cases in the page's list.
"""

import html
import math
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import urlencode

import numpy as np
import pandas as pd

from evalkit.analysis import spend
from evalkit.analysis.compare import Paired
from evalkit.analysis.decision.rechecks import ROUNDING
from evalkit.analysis.stats.intervals import Floats
from evalkit.analysis.tables import Level, level
from evalkit.core.numbers import with_interval
from evalkit.core.scale import Scale
from evalkit.core.text import dollars, plural, printable, shorten
from evalkit.data.storage import RunData
from evalkit.report.colours import BETTER, INK, NEUTRAL, SERIES, WORSE

Figure = dict[str, Any]
_GRID = "rgba(135,145,160,0.22)"
_GUIDE = {"color": NEUTRAL, "width": 1, "dash": "dot"}
_NAME_WIDTH = 26
_MOST_SINGLE_MARKS = 150  # With more cases than this, one mark stands for several.


def label(text: object, limit: int = 60) -> str:
    """Escape text so that plotly does not read it as markup, nor a notebook as mathematics."""
    return html.escape(shorten(printable(str(text)), limit), quote=False).replace("$", "&#36;")


def rounded(values: Iterable[float]) -> list[float | None]:
    return [None if math.isnan(value) else float(f"{value:.6g}") for value in values]


def axis(title: str = "", **keys: Any) -> dict[str, Any]:
    return {
        "title": {"text": title, "standoff": 8},
        "gridcolor": _GRID,
        "zeroline": False,
        "automargin": True,
        "fixedrange": True,
        **keys,
    }


def _wrapped(name: object) -> str:
    """A long name goes on in a second line. It is not cut, as names often differ only at the end."""
    text = str(name)
    if len(text) <= _NAME_WIDTH:
        return label(text)
    middle = text.index("@") if "@" in text[1:] else len(text) // 2
    return f"{label(text[:middle])}<br>{label(text[middle:])}"


def named_axis(names: Sequence[object], downwards: bool = True, **keys: Any) -> dict[str, Any]:
    """An axis with names at the positions 0, 1, 2..., so that a name such as `2024` is not taken for a number."""
    ends = [-0.5, len(names) - 0.5]
    texts = [_wrapped(name) for name in names]
    keys |= {"tickvals": list(range(len(names))), "ticktext": texts}
    return axis(showgrid=False, ticklabelstandoff=8, range=ends[::-1] if downwards else ends, **keys)


def figure(title: str, traces: list[dict[str, Any]], x: dict[str, Any], y: dict[str, Any], **layout: Any) -> Figure:
    legend = {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"}
    base = {"title": {"text": title}, "xaxis": x, "yaxis": y, "height": 340, "showlegend": False, "legend": legend}
    return {"data": [{"hoverinfo": "text"} | trace for trace in traces], "layout": base | layout}


def live(plain: Figure) -> Any:
    """As a plotly figure, for a notebook. It has no background, so it suits a light theme and a dark one."""
    from evalkit.report.svg import NotebookFigure

    layout = plain["layout"]
    look = {"template": "plotly_white", "height": layout["height"] + 60, "margin": {"l": 10, "r": 20, "t": 70, "b": 10}}
    look |= {"paper_bgcolor": "rgba(0,0,0,0)", "plot_bgcolor": "rgba(0,0,0,0)", "font": {"color": INK}}
    return NotebookFigure(plain["data"], layout | look)


def _line(x: Sequence[float], y: Sequence[float], y_on: str = "y") -> dict[str, Any]:
    return {"type": "line", "x0": x[0], "x1": x[1], "y0": y[0], "y1": y[1], "yref": y_on, "line": _GUIDE}


def _colours(signs: Iterable[float]) -> list[str]:
    return [WORSE if sign < 0 else BETTER if sign > 0 else NEUTRAL for sign in signs]


def _range_filter(values: Floats) -> str:
    return f"{float(values.min())!r}~{float(values.max())!r}"


def _range_text(values: Floats, sign: str = "") -> str:
    return " to ".join(dict.fromkeys(f"{end:{sign}.3g}" for end in (values.min(), values.max())))


def _step(scale: Scale) -> float:
    """The width of a bin: a whole point where the scale has few."""
    width = scale.high - scale.low
    return 1.0 if 2 <= width <= 12 and float(width).is_integer() else width / 10


def error_bars(middle: Any, low: Any, high: Any, colour: str = NEUTRAL) -> dict[str, Any]:
    middle, low, high = (np.asarray(values, dtype=float) for values in (middle, low, high))
    reach = {"array": rounded((high - middle).clip(0)), "arrayminus": rounded((middle - low).clip(0))}
    return {"type": "data", "color": colour, "thickness": 2, "width": 0} | reach


def _bin_hover(variant: str, scores: Floats) -> str:
    return f"{label(variant)}: {plural(len(scores), 'case')} at {_range_text(scores)}" if len(scores) else ""


def _bin_filter(paired: Paired, variant: str, scores: Floats) -> str:
    if not len(scores):
        return ""
    if variant == paired.baseline and paired.variants:
        return urlencode({"x": _range_filter(scores)})
    return urlencode({"y": _range_filter(scores), "variant": variant})


def distribution(paired: Paired, scorer: str) -> Figure:
    """Bars for up to three variants; for more, a row of shaded cells each."""
    scale, variants = paired.scales[scorer], paired.all_variants
    # A bin starts at its label, and one starts at the pass mark, so that the bars agree with the acceptable count.
    step = _step(scale)
    grid = scale.low + step * np.arange(round(scale.span / step) + 1)
    starts = sorted({float(f"{start:.6g}"): start for start in (*grid, scale.pass_at)}.values())
    centres = rounded(starts)
    counts, hovers, filters = [], [], []
    for variant in variants:
        scores = paired.independence.count_once(paired.means[scorer])[variant].dropna().to_numpy()
        bins = np.searchsorted(starts, scores + ROUNDING, side="right") - 1
        parts = [scores[bins == place] for place in range(len(starts))]
        counts.append([len(part) for part in parts])
        hovers.append([_bin_hover(variant, part) for part in parts])
        filters.append([_bin_filter(paired, variant, part) for part in parts])
    x_title = f"{label(scorer)}, rounded down (acceptable from {scale.pass_at:g})"
    x = axis(x_title, showgrid=False, tickvals=centres, tickangle=0)
    title = "How the scores are spread"
    if len(variants) > len(SERIES):
        shades = [[0, "rgba(111,91,208,0.04)"], [1, "rgba(111,91,208,0.75)"]]
        cells = {
            "type": "heatmap",
            "x": centres,
            "z": counts,
            "colorscale": shades,
            "showscale": False,
            "text": [[str(count or "") for count in row] for row in counts],
            "texttemplate": "%{text}",
            "xgap": 2,
            "ygap": 2,
            "hovertext": hovers,
            "customdata": filters,
        }
        return figure(title, [cells], x, named_axis(variants), height=100 + 28 * len(variants))
    colours = SERIES if paired.variants else SERIES[1:]
    bars = [
        {
            "type": "bar",
            "name": label(variant),
            "x": centres,
            "y": counts[index],
            "marker": {"color": colours[index]},
            "hovertext": hovers[index],
            "customdata": filters[index],
        }
        for index, variant in enumerate(variants)
    ]
    whole_ticks = {"dtick": 1} if max(map(max, counts)) < 6 else {}
    return figure(title, bars, x, axis("cases", **whole_ticks), showlegend=True, bargap=0.25, height=280)


def differences(paired: Paired, scorer: str, variant: str) -> Figure:
    """A bar for each case, worst first. Of many cases, each bar is the mean of an equal share."""
    change = paired.differences(scorer, variant).sort_values(kind="stable")
    places: list[float]
    if len(change) <= _MOST_SINGLE_MARKS:
        places, heights = list(range(1, len(change) + 1)), rounded(change)
        hovers = [f"{label(case)}: {moved:+.3g}" for case, moved in change.items()]
        filters = [urlencode({"case": case}) for case in change.index]
    else:
        parts = np.array_split(np.asarray(change, dtype=np.float64), 100)
        places = [(index + 0.5) * len(change) / 100 for index in range(100)]
        heights = rounded(part.mean() for part in parts)
        hovers = [f"{plural(len(part), 'case')}: {_range_text(part, '+')}" for part in parts]
        filters = [urlencode({"d": _range_filter(part)}) for part in parts]
    bars = {"type": "bar", "x": places, "y": heights, "marker": {"color": _colours(height or 0 for height in heights)}}
    reach = 1.1 * (float(change.abs().max()) if change.any() else paired.scales[scorer].span)
    return figure(
        f"The change in each case, {label(variant, 24)} less {label(paired.baseline, 24)}",
        [bars | {"hovertext": hovers, "customdata": filters}],
        axis("cases, worst first", showgrid=False, showticklabels=len(change) > 5),
        axis(f"change in {label(scorer, 24)}", zeroline=True, zerolinecolor=NEUTRAL, range=[-reach, reach]),
        bargap=0.2,
        hovermode="x",
    )


def scatter(paired: Paired, scorer: str, variant: str) -> Figure:
    """The variant's scores against the baseline's. Cases that lie close together are drawn as one larger point."""
    scale, means = paired.scales[scorer], paired.means[scorer]
    change = paired.differences(scorer, variant)
    before, after = (means[name].reindex(change.index).to_numpy() for name in (paired.baseline, variant))
    cell = _step(scale) / (4 if len(change) <= _MOST_SINGLE_MARKS else 2)
    places = np.column_stack([(before / cell).round(), (after / cell).round(), np.sign(change.to_numpy())])
    points, point_of_case, counts = np.unique(places, axis=0, return_inverse=True, return_counts=True)
    members = [np.flatnonzero(point_of_case == point) for point in range(len(points))]
    hovers, filters = [], []
    for cases in members:
        case_id, x, y = change.index[cases[0]], before[cases], after[cases]
        alone = len(cases) == 1
        hovers.append(f"{label(case_id) if alone else plural(len(cases), 'case')}: {x.mean():.3g} → {y.mean():.3g}")
        filters.append(urlencode({"case": case_id} if alone else {"x": _range_filter(x), "y": _range_filter(y)}))
    size = 7 + 23 * np.sqrt(counts / max([20, *counts]))
    marker = {"color": _colours(points[:, 2]), "size": size.round().tolist(), "opacity": 0.85, "line": {"width": 0}}
    dots: Figure = {
        "type": "scatter",
        "mode": "markers",
        "x": rounded(before[cases].mean() for cases in members),
        "y": rounded(after[cases].mean() for cases in members),
        "marker": marker,
        "hovertext": hovers,
        "customdata": filters,
    }
    margin = 0.08 * (scale.high - scale.low)
    ends = [scale.low - margin, scale.high + margin]
    return figure(
        "Case against case: those below the line fell",
        [dots],
        axis(label(paired.baseline, 30), range=ends),
        axis(label(variant, 30), range=ends),
        shapes=[_line(ends, ends) | {"layer": "below"}],
    )


def slices(paired: Paired, rows: pd.DataFrame) -> Figure:
    """`rows` are those of `analysis.slices` for one column and variant."""
    first = rows.iloc[0]
    measure = "diff" if paired.variants else "mean"
    rows = rows.sort_values(measure, kind="stable")
    records = rows.to_dict("records")
    spec = "+.3g" if paired.variants else ".3g"
    marker = {
        "size": 11,
        "color": [{"worse": WORSE, "better": BETTER}.get(verdict, SERIES[1]) for verdict in rows["verdict"]],
        "symbol": [
            {"worse": "triangle-down", "better": "triangle-up"}.get(verdict, "circle") for verdict in rows["verdict"]
        ],
    }
    dots = {
        "type": "scatter",
        "mode": "markers",
        "x": rounded(rows[measure]),
        "y": list(range(len(rows))),
        "marker": marker,
        "error_x": error_bars(rows[measure], rows["ci_low"], rows["ci_high"]),
        "hovertext": [
            f"{with_interval(row[measure], row['ci_low'], row['ci_high'], spec)} {row['verdict']}" for row in records
        ],
        "customdata": [urlencode({"column": row["column"], "value": row["value"]}) for row in records],
    }
    guide = 0 if paired.variants else paired.scales[first["scorer"]].pass_at
    axis_title = f"change in {label(first['scorer'], 24)}" if paired.variants else label(first["scorer"])
    return figure(
        f"{label(first['variant'], 24)} by {label(first['column'], 24)} (number of cases)",
        [dots],
        axis(axis_title),
        named_axis([f"{shorten(row['value'], 18)} ({row['n']:,})" for row in records]),
        shapes=[_line([guide, guide], [0, 1], "paper")],
        height=90 + 28 * len(rows),
        hovermode="y",
    )


def _bars(names: Sequence[object], series: dict[str, tuple[Any, list[str]]]) -> list[dict[str, Any]]:
    return [
        {
            "type": "bar",
            "orientation": "h",
            "name": name,
            "y": list(range(len(names))),
            "x": rounded(values),
            "marker": {"color": colour},
            "hovertext": [f"{name}: {label(text)}" for text in texts],
        }
        for (name, (values, texts)), colour in zip(series.items(), (SERIES[1], NEUTRAL, SERIES[2]), strict=False)
    ]


def spending(data: RunData) -> Figure:
    """The price of each variant's calls, cached or not. A bar leaves out unpriced calls, and its name says so."""
    calls = data["calls"]
    use = np.select([calls["purpose"] != "run", calls["scorer"].isna()], ["further checks", "serving"], "judging")
    series = {}
    for name in ("serving", "judging", "further checks"):
        if name in use:
            sums = [spend.Money.of(calls["cost_usd"][(use == name) & (calls["variant"] == v)]) for v in data.variants]
            series[name] = ([money.known for money in sums], [str(money) for money in sums])
    unpriced = set(calls["variant"][calls["cost_usd"].isna()])
    names = [f"{v} (+ unknown)" if v in unpriced else v for v in data.variants]
    layout = {"barmode": "stack", "showlegend": True, "height": max(240, 110 + 28 * len(names)), "bargap": 0.4}
    x = axis("US dollars, cached or not", rangemode="tozero", exponentformat="none")
    return figure("What the calls cost", _bars(names, series), x, named_axis(names), **layout)


def latency(data: RunData) -> Figure:
    per_answer = spend.per_answer(data)
    times = {f"p{percentile}": per_answer[f"latency_p{percentile}_s"] for percentile in (50, 95)}
    series = {name: (seconds, [f"{time:.3g} s" for time in seconds]) for name, seconds in times.items()}
    layout = {"showlegend": True, "height": max(240, 110 + 28 * len(per_answer)), "bargap": 0.35}
    bars = _bars(data.variants, series)
    return figure("How long an answer takes", bars, axis("seconds"), named_axis(data.variants), **layout)


def quality_against_cost(paired: Paired, scorer: str) -> Figure:
    """Variants whose cost is unknown are not drawn, and the title says so."""
    serving = spend.per_answer(paired.data)["serving_usd"]
    cost = 1000 * serving[paired.all_variants].dropna()
    known = pd.DataFrame([level(paired, scorer, name) for name in cost.index], columns=Level._fields)
    unknown = len(paired.all_variants) - len(cost)
    dots = {
        "type": "scatter",
        "mode": "markers+text",
        "x": rounded(cost),
        "y": rounded(known["mean"]),
        "text": [_wrapped(name) for name in cost.index],
        "textposition": "middle right",
        "error_y": error_bars(known["mean"], known["ci_low"], known["ci_high"]),
        "cliponaxis": False,
        "marker": {"size": 11, "color": [SERIES[0] if name == paired.baseline else SERIES[1] for name in cost.index]},
        "hovertext": [
            f"{label(name)}: {mean:.3g} for {label(dollars(price))}"
            for name, mean, price in zip(cost.index, known["mean"], cost, strict=True)
        ],
    }
    return figure(
        "Quality against cost" + (f" ({plural(unknown, 'variant')} of unknown cost left out)" if unknown else ""),
        [dots],
        axis("US dollars to serve 1,000 answers", range=[0, 1.25 * max([0, *cost]) or 1], exponentformat="none"),
        axis(label(scorer, 24)),
        height=max(240, 110 + 28 * len(paired.all_variants)),
    )
