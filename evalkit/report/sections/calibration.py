"""The judges beside the labels that `evalkit calibrate` kept with the run."""

import math
from typing import Any

from markupsafe import Markup

from evalkit.analysis.calibration.analysis import Calibrated
from evalkit.analysis.calibration.corrected import Corrected
from evalkit.analysis.calibration.labels import stored_labels
from evalkit.core.errors import EvalkitError
from evalkit.core.numbers import with_interval
from evalkit.core.text import dollars, plural, shorten
from evalkit.report.sections.parts import Section, View, fill

_GOOD = 0.6
_WORST_SHOWN = 5
_MOST_SHOWN = 30


def _figure(row: dict[Any, Any], name: str, form: str = ".2f") -> str:
    if math.isnan(row[name]):
        return "unknown"
    return with_interval(row[name], row[f"{name}_low"], row[f"{name}_high"], form)


def _estimate(row: dict[Any, Any], form: str) -> str:
    return with_interval(row["estimate"], row["ci_low"], row["ci_high"], form, named=True)


def _standing(row: dict[Any, Any]) -> str:
    if math.isnan(row["spearman"]):
        return "cannot be ranked against the labels, as its scores or the labels never vary"
    if row["spearman_low"] <= 0:
        return "is not shown to agree with the labels"
    if row["spearman_low"] >= _GOOD:
        return "agrees well with the labels"
    return "agrees weakly with the labels" if row["spearman_high"] < _GOOD else "agrees in part with the labels"


def _basis(row: dict[Any, Any], calibrated: Calibrated) -> str:
    """What the figures rest on, as in "40 answers"."""
    parts = [plural(row["n"], "answer")]
    if row["pass_or_fail"]:
        parts.append(f"as pass or fail at {calibrated.paired.scales[row['scorer']].pass_at:g}")
    if row["held_as_examples"]:
        parts.append(f"{row['held_as_examples']:,} of them from the cases of its own examples")
    return ", ".join(parts)


def _label(row: dict[Any, Any], calibrated: Calibrated) -> str:
    if row["scorer"] not in calibrated.pass_or_fail:
        return f"{row['label']:.3g}"
    return {0: "fail", 1: "pass"}.get(row["label"], f"pass by {row['label']:.0%}")


def _price(row: dict[Any, Any]) -> str:
    return dollars(1000 * row["cost_per_answer_usd"])


def _best_judge(calibrated: Calibrated) -> list[str]:
    table = calibrated.summary[calibrated.summary["scorer"].isin(calibrated.rivals)].dropna(subset="spearman")
    if len(table) < 2:
        return []
    rows = table.sort_values("spearman", ascending=False, kind="stable").to_dict("records")
    best, best_value = rows[0], next((row for row in rows if row["best_value"]), None)
    lead = f"{best['scorer']} ranks answers most like the labels"
    if best_value is None:
        cause = "no judge clearly agrees with them" if best["spearman_low"] <= 0 else "its price is unknown"
        return [f"{lead}, but none can be called the best value, as {cause}."]
    if best_value is best:
        return [f"{lead}, and at {_price(best)} for 1,000 answers it is also the best value."]
    return [
        f"{lead}, but {best_value['scorer']} is the best value: these labels cannot tell the two apart, "
        f"and 1,000 answers cost {_price(best_value)} against {_price(best)}."
    ]


def _corrected_results(calibrated: Calibrated) -> list[str]:
    if not calibrated.random:
        return [
            "These labels are not known to be a random sample, so they do not correct the result. "
            "If the answers were drawn by lot, say so with --random (random=True in Python)."
        ]
    # Use the first of several like judges. Each gives a valid interval, but picking the narrowest would not.
    corrected = Corrected(calibrated)
    differences, means = (
        rows[~rows["scorer"].isin(calibrated.rivals[1:])] for rows in (corrected.differences, corrected.means)
    )
    measure = {name: f"{name}'s pass rate" if name in calibrated.pass_or_fail else name for name in calibrated.rated}
    lines = [
        f"As the labellers would score {measure[row['scorer']]}, {row['variant']} against {row['baseline']} is "
        f"{row['verdict']}: {row['estimate']:+.2f} (95% interval {row['ci_low']:+.2f} to {row['ci_high']:+.2f}, "
        f"{plural(row['n'], 'labelled case')}), where the judge says {row['judge_diff']:+.2f}."
        for row in differences.to_dict("records")
    ]
    return lines or [
        f"As the labellers would score {measure[row['scorer']]}, the mean of {row['variant']} is "
        f"{_estimate(row, '.2f')}, where the judge says {row['judge_mean']:.2f}."
        for row in means.to_dict("records")
    ]


def render_text(calibrated: Calibrated) -> str:
    lines = [
        f"{row['scorer']} {_standing(row)} ({_basis(row, calibrated)}; 95% intervals in brackets).\n"
        f"  rank correlation {_figure(row, 'spearman')}, kappa {_figure(row, 'kappa')}, "
        f"judge minus labels {_figure(row, 'bias', '+.2f')}\n"
        f"  It passes {row['false_passes']:,} that the labels fail, and fails {row['false_fails']:,} that they pass."
        for row in calibrated.summary.to_dict("records")
    ]
    lines += [*_best_judge(calibrated), *_corrected_results(calibrated)]
    if worst := calibrated.disagreements(_WORST_SHOWN).head(2 * _WORST_SHOWN).to_dict("records"):
        lines.append("The worst disagreements:")
    for row in worst:
        answer = f": {shorten(' '.join(row['output'].split()), 70)}" if isinstance(row["output"], str) else ""
        scores = f"labelled {_label(row, calibrated)}, {row['scorer']} {row['score']:.3g}"
        lines.append(f"  {row['case_id']}, {row['variant']}, {scores}{answer}")
        if isinstance(row["comment"], str):
            lines.append(f"    Comment: {shorten(' '.join(row['comment'].split()), 200)}")
    if worst and calibrated.teachable:
        lines.append("To propose a better judge from these labels, add --teach (in Python, call .teach() on this).")
    return "\n".join(lines + [f"Note: {note}" for note in calibrated.notes])


def render_html(calibrated: Calibrated, redact: bool = False) -> Markup:
    rows = [
        row
        | {name: _figure(row, name) for name in ("spearman", "kappa")}
        | {"bias": _figure(row, "bias", "+.2f"), "standing": _standing(row), "price": _price(row)}
        | {"basis": _basis(row, calibrated)}
        for row in calibrated.summary.to_dict("records")
    ]
    worst = calibrated.disagreements(_WORST_SHOWN).head(_MOST_SHOWN).to_dict("records")
    for row in worst:
        row["label"] = _label(row, calibrated)
        for name in ("input", "output", "reason", "comment"):
            row[name] = shorten(row[name], 600) if isinstance(row[name], str) and not redact else ""
    findings = [*_best_judge(calibrated), *_corrected_results(calibrated)]
    return fill(
        "sections/calibration", rows=rows, findings=findings, worst=worst, notes=calibrated.notes, redact=redact
    )


def section(view: View) -> Section | None:
    try:
        if (stored := stored_labels(view.paired.data)) is None:
            return None
        html = render_html(Calibrated(view.paired, *stored), view.redact)
    except EvalkitError as error:
        html = Markup('<p class="alert">The labels kept with this run cannot be used: {}</p>').format(error)
    return Section(72, "calibration", "The judge against the labels", html)
