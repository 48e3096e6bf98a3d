"""The history of a suite: its opening words, its table and its page."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd

from evalkit.core.frames import records
from evalkit.core.numbers import number
from evalkit.core.text import clean, dollars, plural, printable, shorten, some
from evalkit.data.storage import FINISHED
from evalkit.report.notebook import card, report_link
from evalkit.report.page import scripts
from evalkit.report.sections.parts import TEMPLATES, asset
from evalkit.report.terminal import aligned
from evalkit.workflows.editing.history_figures import cases, minute, runs, scores, spending
from evalkit.workflows.editing.versions import Versions

_MOST_DRIFTS = 3
_MOST_HOLDS = 3


class Line(NamedTuple):
    """One row of the table of runs."""

    when: str
    version: str
    kind: str
    cases: str
    mean: str
    change: str
    verdict: str
    advice: str
    broke: list[str]
    paid: str
    note: str
    report: str | None  # The link to its run's report.


def _lines(versions: Versions, start: Path) -> list[Line]:
    """The latest first. Links lead from the folder `start`."""
    lines, places = [], versions.places
    for point, row in zip(versions.points, records(versions.runs), strict=True):
        compared_with = "its last run" if row["baseline"] == row["version"] else row["baseline"]
        held_out = " held out" if point.run.info.decided_on_held_out else ""
        lines.append(
            Line(
                when=minute(row["created"]),
                version=row["version"],
                kind=row["kind"] + ("" if row["status"] == FINISHED else f" ({row['status']})"),
                cases=f"{row['n']:,}{held_out}",
                mean=number(row["mean"], places) if row["n"] else "",
                change=f"{number(row['diff'], places, True)} on {compared_with}" if compared_with else "",
                verdict=row["verdict"] or "",
                advice="" if row["advice"] in (None, "baseline") else row["advice"].replace("_", " "),
                broke=["(held out)" if case_id in versions.held_out else case_id for case_id, *_ in point.breaks],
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
        if point.change is None or point.compared_with != point.version:
            continue
        change = f"{number(point.change.mean, versions.places, True)}, {point.change.verdict}"
        sentence = f"On {minute(point.run.info.created)} UTC, {point.version} moved with no edit ({change})"
        if ids := [case.case_id for case in point.breaks if case.case_id not in versions.held_out]:
            sentence += f", and {plural(len(ids), 'case')} broke: {some(ids, 10)}"
        if point.change.verdict == "worse":
            proven.append(f"{sentence}. The model, the judge or your application has changed.")
        elif ids:
            doubtful.append(f"{sentence}. That may be noise.")
    return [*proven, *doubtful][:_MOST_DRIFTS]


class Overview(NamedTuple):
    """What the text, the card and the page all show."""

    lead: str
    evidence: str
    best_report: str | None
    reasons: list[str]
    warnings: list[str]
    lines: list[Line]


def _overview(versions: Versions, start: Path) -> Overview:
    best, points = versions.best, versions.timeline.points
    mean = f"{number(best.mean, versions.places)} on {plural(best.cases, 'case')}"
    reasons = []
    if not best.point.is_baseline:
        reasons.append(f"Its {best.point.kind} of {minute(best.point.run.info.created)} said: {best.point.sentence()}")
    highest, told = versions.ranking[0], [best.point]
    if highest.mean > best.mean:
        told.append(highest.point)
        reasons.append(
            f"{highest.version} has a higher mean ({number(highest.mean, versions.places)}), "
            f"but its {highest.point.kind} did not say to ship it. It said: {highest.point.sentence()}"
        )
    for hold in [point for point in versions.holds.values() if point not in told][-_MOST_HOLDS:]:
        when = minute(hold.run.info.created)
        reasons.append(f"{hold.version} is held. Its {hold.kind} of {when} said: {hold.sentence()}")
    kinds = {point.kind for point in versions.timeline.versions[best.version].points if not point.is_baseline}
    if kinds == {"try"}:
        reasons.append("It has not been confirmed, and the best of many tries looks good partly by luck.")
    broke = len({case.case_id for point in points for case in point.breaks})
    breaks = f"; {plural(broke, 'case')} broke on {versions.scorer} along the way" if broke else ""
    bills = pd.concat(versions.timeline.bills)
    paid = dollars(bills.sum(skipna=False))
    if bills.hasnans and bills.sum():  # The calls that a stop cut off have no known price.
        paid = f"at least {dollars(bills.sum())}"
    run_count = plural(len({point.run for point in points}), "run")
    reasons.append(f"{plural(len(versions.names), 'version')} in {run_count}{breaks}. Paid in all: {paid}.")
    note = f" (note: {best.point.record.note})" if best.point.record.note else ""
    return Overview(
        lead=f"Best so far{', but held' if best.version in versions.holds else ''}: {best.version}",
        evidence=f"its mean {versions.scorer} is {mean}{note}",
        best_report=report_link(best.point.run.folder, start),
        reasons=reasons,
        warnings=[*_drift(versions), *versions.flags],
        lines=_lines(versions, start),
    )


def render_text(versions: Versions) -> str:
    overview = _overview(versions, Path())
    table = [["when (UTC)", *Line._fields[1:-1]]]
    for line in overview.lines:
        table.append([*line[:8], f"{len(line.broke):,}", line.paid, shorten(line.note, 80)])
    opening = [f"{overview.lead}; {overview.evidence}.", *(f"- {reason}" for reason in overview.reasons)]
    warnings = [f"Warning: {warning}" for warning in overview.warnings]
    return printable("\n".join([*opening, *warnings, "", *aligned(table)]))


def render_card(versions: Versions) -> str:
    return card("history/card", **_overview(versions, Path())._asdict())


def render_page(versions: Versions, title: str, folder: Path) -> str:
    """`folder` is where the page will lie."""
    charts = {chart.__name__: chart(versions) for chart in (runs, scores, spending, cases)}
    top = TEMPLATES.get_template("history/page.html.j2").render(
        _overview(versions, folder)._asdict(), title=title, css=asset("report.css")
    )
    return "".join([clean(top), *scripts(charts)])
