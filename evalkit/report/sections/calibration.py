"""The judges beside the labels that `evalkit calibrate` kept with the run."""

import math

from markupsafe import Markup

from evalkit.analysis.calibration.agreement import LEAST_KAPPA, Estimate
from evalkit.analysis.calibration.analysis import Agreement, Calibrated
from evalkit.analysis.calibration.corrected import Corrected
from evalkit.analysis.compare import Paired
from evalkit.core.errors import EvalkitError
from evalkit.core.frames import records
from evalkit.core.numbers import with_interval
from evalkit.core.text import dollars, plural, shorten
from evalkit.report.sections.parts import Section, fill

_GOOD = 0.6
_WORST_SHOWN = 5
_MOST_SHOWN = 30


def _figure(figure: Estimate, form: str = ".2f") -> str:
    return "unknown" if math.isnan(figure.value) else with_interval(*figure, form)


def _standing(judge: Agreement) -> str:
    """Ranks alone would praise a judge that passes every failure, so the levels must agree too."""
    if judge.kappa.high < LEAST_KAPPA:
        return "disagrees with the labels on how good the answers are"
    if math.isnan(judge.spearman.value):
        return "cannot be ranked against the labels, as its scores or the labels never vary"
    if judge.spearman.low <= 0:
        return "is not shown to agree with the labels"
    if judge.failures and judge.false_passes > judge.failures / 2:
        return "passes most of the answers that the labels fail"
    if judge.spearman.low >= _GOOD and judge.kappa.value >= _GOOD:
        return "agrees well with the labels"
    return "agrees weakly with the labels" if judge.spearman.high < _GOOD else "agrees in part with the labels"


def _basis(judge: Agreement, calibrated: Calibrated) -> str:
    """What the figures rest on, as in "40 answers"."""
    parts = [plural(judge.n, "answer")]
    if judge.pass_or_fail:
        parts.append(f"as pass or fail at {calibrated.paired.scales[judge.scorer].pass_at:g}")
    if judge.held_as_examples:
        parts.append(f"{judge.held_as_examples:,} of them from the cases of its own examples")
    return ", ".join(parts)


def _label(label: float, scorer: str, calibrated: Calibrated) -> str:
    if scorer not in calibrated.pass_or_fail:
        return f"{label:.3g}"
    return {0.0: "fail", 1.0: "pass"}.get(label, f"pass by {label:.0%}")


def _price(judge: Agreement) -> str:
    return dollars(1000 * judge.cost_per_answer_usd)


def _best_judge(calibrated: Calibrated) -> list[str]:
    if len(calibrated.ranking) < 2:
        return []
    best, best_value = calibrated.ranking[0], calibrated.best_value
    lead = f"{best.scorer} ranks answers most like the labels"
    if best_value is None:
        return [f"{lead}, but none can be called the best value: no judge with a known price clearly agrees with them."]
    if best_value is best:
        return [f"{lead}, and at {_price(best)} for 1,000 answers it is also the best value."]
    return [
        f"{lead}, but {best_value.scorer} is the best value: these labels cannot show it to agree less, "
        f"and 1,000 answers cost {_price(best_value)} against {_price(best)}."
    ]


def _findings(calibrated: Calibrated) -> list[str]:
    # Use the first of several like judges. Each gives a valid interval, but picking the narrowest would not.
    judges = [judge for judge in calibrated.agreements if judge.scorer not in calibrated.rivals[1:]]
    measure = {judge.scorer: judge.scorer + ("'s pass rate" if judge.pass_or_fail else "") for judge in judges}
    corrected = Corrected(calibrated)
    results = [
        f"As the labellers would score {measure[each.scorer]}, {each.variant} against {calibrated.paired.baseline} is "
        f"{each.estimate.verdict}: {with_interval(*each.estimate, '+.2f', named=True)} on "
        f"{plural(each.n, 'labelled case')}, where the judge says {each.by_judge:+.2f}."
        for each in corrected.differences()
        if each.scorer in measure
    ] or [
        f"As the labellers would score {measure[each.scorer]}, the mean of {each.variant} is "
        f"{with_interval(*each.estimate, '.2f', named=True)}, where the judge says {each.by_judge:.2f}."
        for each in corrected.means()
        if each.scorer in measure
    ]
    if not all(label.random for label in calibrated.labels):
        results.append(
            "Labels that are not known to be a random sample do not correct the result. "
            "If the answers were drawn at random, say so with --random (random=True in Python)."
        )
    among_raters = [
        f"On {judge.scorer}, the {judge.raters} raters agree with each other at a Krippendorff's alpha of "
        f"{judge.alpha:.2f}, and the judge with their mean at a kappa of {judge.kappa.value:.2f}."
        for judge in judges
        if not math.isnan(judge.alpha)
    ]
    return [*among_raters, *_best_judge(calibrated), *results]


def _between_raters(calibrated: Calibrated, most: int) -> list[str]:
    lines = []
    for row in calibrated.rater_disagreements().head(most).to_dict("records"):
        labels = (f"{rater} {_label(label, row['scorer'], calibrated)}" for rater, label in row["labels"].items())
        lines.append(f"{row['case_id']}, {row['variant']}, {row['scorer']}: {', '.join(labels)}")
    return lines


def render_text(calibrated: Calibrated) -> str:
    lines = [
        f"{judge.scorer} {_standing(judge)} ({_basis(judge, calibrated)}; 95% intervals in brackets).\n"
        f"  rank correlation {_figure(judge.spearman)}, kappa {_figure(judge.kappa)}, "
        f"judge minus labels {_figure(judge.bias, '+.2f')}\n"
        f"  It passes {judge.false_passes:,} that the labels fail, and fails {judge.false_fails:,} that they pass."
        for judge in calibrated.agreements
    ]
    lines += _findings(calibrated)
    if between_raters := _between_raters(calibrated, _WORST_SHOWN):
        lines += ["Where the raters differ most:", *(f"  {line}" for line in between_raters)]
    if worst := records(calibrated.disagreements(_WORST_SHOWN).head(2 * _WORST_SHOWN)):
        lines.append("The worst disagreements:")
    for row in worst:
        answer = f": {shorten(' '.join(row['output'].split()), 70)}" if row["output"] is not None else ""
        scores = f"labelled {_label(row['label'], row['scorer'], calibrated)}, {row['scorer']} {row['score']:.3g}"
        lines.append(f"  {row['case_id']}, {row['variant']}, {scores}{answer}")
        if row["comment"]:
            lines.append(f"    Comment: {shorten(' '.join(row['comment'].split()), 200)}")
    if worst and calibrated.teachable:
        lines.append("To propose a better judge from these labels, add --teach (in Python, call .teach() on this).")
    return "\n".join(lines + [f"Note: {note}" for note in calibrated.notes])


def render_html(calibrated: Calibrated) -> Markup:
    return fill(
        "sections/calibration",
        calibrated=calibrated,
        findings=_findings(calibrated),
        between_raters=_between_raters(calibrated, _MOST_SHOWN),
        worst=records(calibrated.disagreements(_WORST_SHOWN).head(_MOST_SHOWN)),
        label=_label,
        figure=_figure,
        standing=_standing,
        basis=_basis,
        price=_price,
    )


def section(paired: Paired) -> Section | None:
    if not paired.data.labels:
        return None
    try:
        html = render_html(Calibrated(paired, paired.data.labels))
    except EvalkitError as error:
        html = Markup('<p class="alert">The labels kept with this run cannot be used: {}</p>').format(error)
    return Section("calibration", "The judge against the labels", html)
