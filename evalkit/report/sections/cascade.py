"""Tiered judging: the saving, and the audit of the cheap judge."""

from typing import Any

from evalkit.analysis.cascade_audit import audit
from evalkit.analysis.compare import Paired
from evalkit.core.text import plural
from evalkit.report.sections.parts import Section, View, fill


def _finding(row: dict[Any, Any]) -> str:
    judge = f"The cheap judge of {row['scorer']}"
    if not row["audited"]:
        return f"{judge} was not audited, so the audit is too small to tell whether it can be trusted."
    agreed = (
        f"it agreed with the strong judge on {row['agreed']} of {plural(row['audited'], 'audited case')} "
        f"(between {row['ci_low']:.0%} and {row['ci_high']:.0%}; {row['min_agreement']:.0%} is needed)"
    )
    return {
        "fit": f"{judge} is fit: {agreed}.",
        "unfit": f"{judge} is unfit: {agreed}. Do not rely on these scores; use the strong judge alone.",
        "unknown": f"{judge} is unproven, as the audit is too small to tell: {agreed}. Raise `audit`.",
    }[row["fitness"]]


def alerts(paired: Paired) -> list[str]:
    rows = audit(paired.data).to_dict("records")
    return [_finding(row) for row in rows if row["fitness"] != "fit" and row["escalated"] < row["cases"]]


def section(view: View) -> Section | None:
    rows = [row | {"finding": _finding(row)} for row in audit(view.paired.data).to_dict("records")]
    return Section(70, "cascade", "Tiered judging", fill("sections/cascade", rows=rows)) if rows else None
