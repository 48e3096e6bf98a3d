"""A still picture of a figure, for viewers that run no script, such as GitHub and nbconvert.

It draws what evalkit's figures use: bars, marks, lines, error bars and shaded cells. Plotly's own export needs a
browser, which a kernel may not have.
"""

import html
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from plotly.colors import hex_to_rgb
from plotly.graph_objects import Figure

from evalkit.report.colours import INK, NEUTRAL, SERIES

Trace = dict[str, Any]
_WIDTH, _TOP, _RIGHT, _BOTTOM = 860, 64, 50, 52
_LETTER = 6.6  # About the width of a letter, in pixels.


class _Axis:
    """Turns values into pixels, from `start` to `end`."""

    def __init__(self, keys: dict[str, Any], values: Sequence[float]) -> None:
        low, high = min(values, default=0), max(values, default=1)
        margin = 0.06 * (high - low) or 0.5
        ends = keys.get("range") or (low - margin * (low != 0), high + margin)
        self.low, self.high = float(ends[0]), float(ends[1])
        self.title = keys.get("title", {}).get("text", "")
        self.has_grid = keys.get("showgrid", True)
        ticks = keys.get("tickvals") or _round_numbers(*sorted((self.low, self.high)))
        self.ticks = list(zip(ticks, keys.get("ticktext") or [f"{tick:g}" for tick in ticks], strict=False))
        self.start, self.end = 0.0, 1.0

    def __call__(self, value: float) -> float:
        return float(self.start + (value - self.low) / (self.high - self.low or 1) * (self.end - self.start))


def _round_numbers(low: float, high: float) -> list[float]:
    rough = (high - low) / 7 or 1
    power = 10 ** math.floor(math.log10(rough))
    step = next(size * power for size in (1, 2, 5, 10) if size * power >= rough)
    return [count * step for count in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _tag(name: str, text: object = "", **keys: object) -> str:
    values = {key: f"{value:.1f}" if isinstance(value, float) else str(value) for key, value in keys.items()}
    attributes = "".join(f' {key.replace("_", "-")}="{html.escape(value)}"' for key, value in values.items())
    return f"<{name}{attributes}>{html.escape(html.unescape(str(text)))}</{name}>"  # Labels come escaped for plotly.


def _text(text: object, x: float, y: float, anchor: str = "middle", **keys: object) -> str:
    return _tag("text", text, x=x, y=y + 4, text_anchor=anchor, **keys)


def _line(x1: float, y1: float, x2: float, y2: float, stroke: str = NEUTRAL, **keys: object) -> str:
    return _tag("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=stroke, **keys)


def _box(xs: Sequence[float], ys: Sequence[float], fill: str) -> str:
    return _tag("rect", x=min(xs), y=min(ys), width=abs(xs[1] - xs[0]), height=abs(ys[1] - ys[0]), fill=fill)


def _nth(value: Any, index: int) -> Any:
    """Plotly takes one value for all the marks, or one for each."""
    return value[index] if isinstance(value, list | tuple) else value


def _colour(trace: Trace, index: int = 0) -> str:
    return str(_nth(trace.get("marker", {}).get("color") or trace.get("line", {}).get("color", SERIES[1]), index))


def _step(places: Sequence[float]) -> float:
    return float(min(np.diff(sorted(set(places))), default=1))


def _bars(traces: list[Trace], stacked: bool) -> Iterator[tuple[Sequence[float], Sequence[float], str, Any]]:
    """Each bar's x and y extent, colour and label."""
    heights: dict[float, float] = {}
    for number, trace in enumerate(traces):
        lying = trace.get("orientation") == "h"
        places, sizes = (trace["y"], trace["x"]) if lying else (trace["x"], trace["y"])
        room = 0.76 * _step(places)
        width = room if stacked else room / len(traces)
        for index, (place, size) in enumerate(zip(places, sizes, strict=True)):
            foot = heights.get(place, 0.0) if stacked else 0.0
            heights[place] = foot + (size or 0)
            edge = place - room / 2 + (0 if stacked else number * width)
            across, along = (edge, edge + width), (foot, heights[place])
            xs, ys = (along, across) if lying else (across, along)
            yield xs, ys, _colour(trace, index), _nth(trace.get("text", ""), index)


def _cells(trace: Trace) -> Iterator[tuple[Sequence[float], Sequence[float], str, Any]]:
    shades = np.array(trace["z"], dtype=float)
    columns = trace.get("x") or range(shades.shape[1])
    low, high, half = trace.get("zmin", 0), trace.get("zmax", np.nanmax(shades, initial=0) or 1), _step(columns) * 0.48
    stops, colours = zip(*trace["colorscale"], strict=True)
    channels = np.array([_channels(colour) for colour in colours]).T
    for row, column in np.argwhere(~np.isnan(shades)).tolist():
        *rgb, alpha = (np.interp((shades[row, column] - low) / (high - low), stops, each) for each in channels)
        fill = f"rgba({','.join(f'{part:.0f}' for part in rgb)},{alpha:.2f})"
        text = trace["text"][row][column] if "text" in trace else ""
        yield (columns[column] - half, columns[column] + half), (row - 0.45, row + 0.45), fill, text


def _channels(colour: str) -> list[float]:
    parts = hex_to_rgb(colour) if colour.startswith("#") else colour.partition("(")[2].rstrip(")").split(",")
    return [*map(float, parts), 1.0][:4]


def _points(trace: Trace) -> Iterator[tuple[int, dict[str, float], dict[str, tuple[float, float]]]]:
    """Each mark's number, its x and y, and how far its error bars reach on each."""
    for index, (x, y) in enumerate(zip(trace["x"], trace["y"], strict=True)):
        if x is not None and y is not None:
            middle, reach = {"x": x, "y": y}, {}
            for side, value in middle.items():
                bars = trace.get(f"error_{side}", {})
                below, above = (_nth(bars.get(key), index) or 0 for key in ("arrayminus", "array"))
                reach[side] = (value - below, value + above)
            yield index, middle, reach


def _marks(trace: Trace, x: _Axis, y: _Axis) -> Iterator[str]:
    mode, marker, points = trace.get("mode", "markers"), trace.get("marker", {}), list(_points(trace))
    if "lines" in mode:
        corners = " ".join(f"{x(middle['x']):.1f},{y(middle['y']):.1f}" for _, middle, _ in points)
        yield _tag("polyline", points=corners, fill="none", stroke=_colour(trace))
    for index, middle, reach in points if "markers" in mode else []:
        across, down, colour = x(middle["x"]), y(middle["y"]), _colour(trace, index)
        yield _line(x(reach["x"][0]), down, x(reach["x"][1]), down)
        yield _line(across, y(reach["y"][0]), across, y(reach["y"][1]))
        symbol, radius = _nth(marker.get("symbol"), index), float(_nth(marker.get("size", 8), index)) / 2
        if glyph := {"x": "×", "triangle-up": "▲", "triangle-down": "▼"}.get(symbol):
            yield _text(glyph, across, down, fill=colour, font_size=15)
        else:
            fill = "none" if symbol == "circle-open" else colour
            yield _tag("circle", cx=across, cy=down, r=radius, fill=fill, stroke=colour)
        if "text" in mode:
            on_the_left = _nth(trace.get("textposition", ""), index) == "middle left"
            offset, anchor = (-10, "end") if on_the_left else (10, "start")
            yield _text(_nth(trace.get("text", ""), index), across + offset, down, anchor)


def _frame(layout: dict[str, Any], traces: list[Trace], x: _Axis, y: _Axis) -> Iterator[str]:
    """The title, the legend, the axes and the guide lines."""
    yield _text(layout.get("title", {}).get("text", ""), 10, 18, "start", font_size=16)
    left = x.start
    for trace in traces if layout.get("showlegend") else []:
        yield _box((left, left + 10), (39, 49), _colour(trace))
        yield _text(trace.get("name", ""), left + 15, 44, "start")
        left += 35 + _LETTER * len(trace.get("name", ""))
    needed = sum(_LETTER * len(text) + 10 for _, text in x.ticks)
    for value, text in x.ticks[:: math.ceil(needed / (x.end - x.start)) or 1]:
        yield _text(text, x(value), y.start + 14)
        yield _line(x(value), y.start, x(value), y.end, stroke_opacity="0.25" if x.has_grid else "0")
    for value, text in y.ticks:
        yield _text(text, x.start - 8, y(value), "end")
        yield _line(x.start, y(value), x.end, y(value), stroke_opacity="0.25" if y.has_grid else "0")
    yield _text(x.title, (x.start + x.end) / 2, y.start + 36)
    yield _text(y.title, -(y.start + y.end) / 2, 14, transform="rotate(-90)")
    for shape in layout.get("shapes", []):
        ends = (y.start, y.end) if shape.get("yref") == "paper" else (y(shape["y0"]), y(shape["y1"]))
        yield _line(x(shape["x0"]), ends[0], x(shape["x1"]), ends[1], stroke_dasharray="2 3")


def render_svg(figure: dict[str, Any]) -> str:
    layout, traces = figure["layout"], figure["data"]
    scatters = [trace for trace in traces if trace["type"] == "scatter"]
    cells = [cell for trace in traces if trace["type"] == "heatmap" and trace["z"] for cell in _cells(trace)]
    bars = list(_bars([trace for trace in traces if trace["type"] == "bar"], layout.get("barmode") == "stack"))
    extents = [box[:2] for box in (*cells, *bars)]
    extents += [(reach["x"], reach["y"]) for trace in scatters for _, _, reach in _points(trace)]
    x = _Axis(layout.get("xaxis", {}), [value for xs, _ in extents for value in xs])
    y = _Axis(layout.get("yaxis", {}), [value for _, ys in extents for value in ys])
    height = layout.get("height", 400)
    x.start, x.end = 40 + _LETTER * max((len(text) for _, text in y.ticks), default=0), _WIDTH - _RIGHT
    y.start, y.end = height - _BOTTOM, _TOP
    parts = list(_frame(layout, traces, x, y))
    parts += [_box([*map(x, xs)], [*map(y, ys)], fill) for xs, ys, fill, _ in (*cells, *bars)]
    parts += [_text(text, x(sum(xs) / 2), y(sum(ys) / 2)) for xs, ys, _, text in cells if text]
    parts += [_text(text, x(sum(xs) / 2), y(ys[1]) - 9) for xs, ys, _, text in bars if text]
    parts += [part for trace in scatters for part in _marks(trace, x, y)]
    size = f'viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}" height="{height}"'
    look = f'font-family="sans-serif" font-size="12" fill="{INK}"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} {look}>{"".join(parts)}</svg>'


class NotebookFigure(Figure):  # type: ignore[misc]
    """A plotly figure that saves a still picture beside itself, which is what GitHub and nbconvert show."""

    def _ipython_display_(self) -> None:
        from IPython.display import display

        bundle = self._repr_mimebundle_()
        # A user may have added what the picture cannot draw, such as dates. The live figure must still show.
        with suppress(LookupError, TypeError, ValueError):
            bundle["image/svg+xml"] = render_svg(self.to_dict())
        display(bundle, raw=True)
