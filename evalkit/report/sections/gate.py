"""The gate's decision, and the fresh samples behind it."""

from typing import TYPE_CHECKING

from evalkit.analysis.compare import Paired
from evalkit.report.sections import Section, View, fill

if TYPE_CHECKING:
    from evalkit.analysis.gate import Decision

_MOST = 200


def _decision(paired: Paired) -> "Decision | None":
    """The suite's gate speaks of its own baseline only."""
    data = paired.data
    if not data.meta["suite"].get("gate") or paired.baseline != data.variants[0]:
        return None
    from evalkit.analysis.gate import decide

    return decide(data)


def alerts(paired: Paired) -> list[str]:
    """A break can hide under an inconclusive mean, so the verdict names it."""
    found = list(paired.data.meta.get("baseline", {}).get("changes", []))
    if not paired.data["rechecks"].empty and (decision := _decision(paired)) is not None:
        shown = paired.variants or [paired.baseline]
        failed = [check for check in decision._checks if check.status == "failed" and check.variant in shown]
        found = [check.message for check in failed if check.rule in ("break", "critical")] + found
    return found


def section(view: View) -> Section | None:
    if (decision := _decision(view.paired)) is None:
        return None
    order = ("confirmed", "accepted", "cleared", "open")
    cases = sorted(decision._rechecked, key=lambda case: order.index(case.state))
    html = fill("gate", checks=decision._checks, cases=cases[:_MOST], cut=len(cases) - _MOST)
    return Section(15, "gate", f"Gate {decision.verdict}", html)
