"""What the sections say beside the decision, wherever it is shown."""

from evalkit.analysis.compare import Paired
from evalkit.report.sections import (
    agents,
    cascade,
    claims,
    classes,
    corrections,
    coverage,
    judge_health,
    pairwise,
    tries,
)

ALERTS = [
    agents.alerts,
    judge_health.alerts,
    cascade.alerts,
    classes.alerts,
    tries.alerts,
    claims.alerts,
    corrections.alerts,
    pairwise.alerts,
]
NOTES = [agents.notes, tries.notes, coverage.notes]


def further_alerts(paired: Paired) -> list[str]:
    return [alert for find in ALERTS for alert in find(paired)]


def further_notes(paired: Paired) -> list[str]:
    return [note for find in NOTES for note in find(paired)]
