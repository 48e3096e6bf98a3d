"""The report's section on the gate: each rule, and the fresh samples behind them."""

from evalkit.analysis.decision.decision import Decision
from evalkit.report.sections.parts import Section, fill

_MOST_CASES = 200
_STATE_ORDER = ("confirmed", "accepted", "cleared", "open")


def gate_section(decision: Decision) -> Section:
    cases = sorted(decision.rechecked, key=lambda case: _STATE_ORDER.index(case.state))
    html = fill(
        "page/gate",
        checks=decision.rule_checks,
        notes=decision.notes,
        cases=cases[:_MOST_CASES],
        cut=len(cases) - _MOST_CASES,
    )
    title = "Gate" if decision.verdict == "passed" and decision.advice == "unsure" else f"Gate {decision.verdict}"
    return Section(15, "gate", title, html)
